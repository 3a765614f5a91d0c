package sim

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/ledger/memledger"
)

// The tools' declarations, short so that a run covers them many times over.
const (
	timeout   = time.Second
	lease     = 400 * time.Millisecond
	lookupLag = 1500 * time.Millisecond
	keyWindow = 6 * time.Second
	expiry    = 8 * time.Second
	retention = 10 * time.Second
	recheck   = 5 * time.Second

	confirmRepeats = time.Minute // longer than a run, so no repeat gets by through age

	// slack is how far inside its declarations the world stays. It covers clock
	// skew, and the time between an operator's look and their mark.
	slack = 150 * time.Millisecond

	stormLasts = 14 * time.Second
	calmLasts  = 14 * time.Second

	approvalOver = 500  // amounts above this need approval
	spendingCap  = 1500 // for ever, over the tools that share it
)

// faults are one seed's chances, in thousandths. Many are zero in any one seed,
// so that the rest are not drowned.
type faults struct {
	crash, ledgerError, ledgerStall int  // for each ledger operation
	request, lookupError, overrun   int  // for each request
	leave                           int  // for each call
	wild                            int  // for each request of a tool with Recheck: it breaks what the tool declares
	redeclare                       bool // each life of a process declares its tools a little differently
	clockBack                       bool
	outage                          time.Duration // when requests begin to vanish, for longer than a key lasts; zero: never
	unattended                      bool          // no operator marks anything
}

// calm reports whether leases are always renewed while their owner lives.
func (f faults) calm() bool { return f.ledgerError == 0 && f.ledgerStall == 0 && !f.clockBack }

type world struct {
	seed    uint64
	began   time.Time
	faults  faults
	kinds   []kind
	store   *memledger.Store
	service service
	closing sync.WaitGroup

	mu         sync.Mutex
	hosts      []*process
	operator   *process
	leap       time.Duration // time that has passed outside the bubble
	calls      []*report
	known      map[string]bool          // operations that have a record
	approved   map[string]time.Duration // when, by the nonce of the arguments that were shown
	asked      map[string]time.Duration // when each call began, by its nonce
	wishes     map[string]*wish         // by operation, where a user may want more than one effect
	doubts     map[string]*doubt        // by intent
	rejections []rejection
	seen       map[string]int
	traced     bool
	trace      []string
	violations []string
}

func newWorld(seed uint64, traced bool) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	some := func(most int) int { return r.IntN(2) * r.IntN(most+1) }
	w := &world{
		seed: seed, began: time.Now(), store: memledger.New(), traced: traced,
		hosts: make([]*process, 1+r.IntN(3)),
		known: map[string]bool{}, approved: map[string]time.Duration{}, seen: map[string]int{},
		asked: map[string]time.Duration{}, wishes: map[string]*wish{}, doubts: map[string]*doubt{},
		faults: faults{
			wild: 100 + r.IntN(800), redeclare: r.IntN(3) == 0,
			crash: some(25), ledgerError: some(150), ledgerStall: some(30),
			request: 100 + r.IntN(700), lookupError: some(600), overrun: some(300),
			leave: some(400), clockBack: r.IntN(4) == 0,
			outage: time.Duration(r.IntN(2)*some(4000)) * time.Millisecond, unattended: r.IntN(3) == 0,
		},
	}
	for _, i := range r.Perm(len(kinds))[:2] {
		w.kinds = append(w.kinds, kinds[i])
	}
	// A rollback and a nested call create records, and outlive their caller: see holdClock.
	w.faults.clockBack = w.faults.clockBack && !slices.ContainsFunc(w.kinds, func(k kind) bool { return k.transacted || k.nests })
	w.service = service{w: w, keys: map[string]keyed{}, jobs: map[string]*job{}}
	return w
}

// now is the true time since the run began.
func (w *world) now() time.Duration { return time.Since(w.began) }

func (w *world) stormy() bool { return w.now() < stormLasts }

// dice returns random numbers that depend only on the seed, the time and the
// label, and so not on the order in which goroutines woken together ask.
func (w *world) dice(label ...string) dice {
	h := fnv.New64a()
	for _, s := range label {
		h.Write([]byte(s))
	}
	return dice{rand.New(rand.NewPCG(w.seed^h.Sum64(), uint64(w.now())*0x9e3779b97f4a7c15+h.Sum64())), w.stormy()}
}

type dice struct {
	*rand.Rand
	stormy bool
}

// fault reports whether a fault with this chance strikes. None does after the storm.
func (d dice) fault(thousandths int) bool { return d.IntN(1000) < thousandths && d.stormy }

func (d dice) upTo(most time.Duration) time.Duration { return 1 + time.Duration(d.Int64N(int64(most))) }

// note counts something that happened, and traces it with its details.
func (w *world) note(what string, details ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen[what]++; w.traced {
		w.trace = append(w.trace, fmt.Sprintf("%012.9f %s %v", w.now().Seconds(), what, details))
	}
}

func (w *world) violate(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.note("VIOLATION", text)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.violations = append(w.violations, text)
}

// run is a storm of calls and faults, then a calm in which all must come to rest.
func (w *world) run() {
	var people sync.WaitGroup
	w.operator = w.start("operator", false)
	for i := range w.hosts {
		people.Go(func() { w.supervise(i) })
	}
	people.Go(w.audit)
	people.Go(w.operate)
	d := w.dice("workload")
	for i := range 2 + d.IntN(5) {
		k, start := w.kinds[d.IntN(len(w.kinds))], d.upTo(stormLasts/3)
		op := fmt.Sprintf("%s-%d", k.name, i)
		for twin := range k.agents(d) {
			people.Go(func() {
				time.Sleep(start + w.dice(op, fmt.Sprint(twin)).upTo(3*time.Millisecond))
				switch {
				case k.confirms:
					w.customer(k, op, twin)
				case k.insisted:
					w.insist(k, op)
				default:
					w.agent(k, op, twin)
				}
			})
		}
	}
	people.Wait()
	time.Sleep(stormLasts + calmLasts - w.now())

	w.checkCalls()
	w.checkEffects()
	w.checkTwins()
	w.checkLedger()
	for _, p := range append(w.hosts, w.operator) {
		p.close()
	}
	w.closing.Wait()
	time.Sleep(10 * timeout) // tools that ignore their deadline are not Close's to wait for
}
