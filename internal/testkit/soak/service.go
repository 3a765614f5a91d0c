package soak

import (
	"math/rand/v2"
	"sync"
	"time"

	"example.com/execlayer"
)

// Service deals out the calls and applies their effects. It and its messages are
// exported for net/rpc.
//
// It keeps to what the tools declare however slow the machine is: it drops a
// request that reaches it after its attempt's deadline, and works out what a
// lookup sees from the time of the effect.
type Service struct {
	called     chan struct{}
	ignoreKeys bool

	mu      sync.Mutex
	rand    *rand.Rand
	healed  bool
	idle    map[int]bool // the callers that have been told so
	calls   int
	sends   int
	effects map[int][]effect // by order
	reports []report
}

// Job is one call to make. The zero Job means that there are no more.
type Job struct {
	Call, Order int
	Issued      time.Time
	Patience    time.Duration // how long its caller waits
}

// Report is what a call was told.
type Report struct {
	Job   Job
	Reply execlayer.Reply
}

type report struct {
	Report
	at time.Time
}

// Request is an attempt or a lookup.
type Request struct {
	Order          int
	Key            string
	Call           int // zero for a worker's
	Sent, Deadline time.Time
}

// Answer has a receipt if there is an effect to tell of.
type Answer struct {
	Receipt int
	Fault   fault
}

type effect struct {
	Request
	receipt          int
	applied, visible time.Time
}

type fault int

const (
	busy fault = iota + 1
	declined
	dropped
	replyLost
	late // it lands long after it was sent, perhaps after its sender's death

	faultOdds = 40 // each fault strikes one request in this many
)

func newService(p Plan) *Service {
	return &Service{
		called: make(chan struct{}, 1), ignoreKeys: p.IgnoreKeys,
		rand: rand.New(rand.NewPCG(p.Seed, 2)), idle: map[int]bool{}, effects: map[int][]effect{},
	}
}

func toolOf(order int) string {
	tools := [...]string{deduped, searchable, findable, idempotent, bare}
	return tools[order%len(tools)]
}

// now reads the wall clock, which is the one that the processes share.
func now() time.Time { return time.Now().Round(0) }

func (s *Service) upTo(d time.Duration) time.Duration { return time.Duration(s.rand.Int64N(int64(d))) }

// heal ends the calls and the faults.
func (s *Service) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.healed = true
}

func (s *Service) allIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.idle) >= processes*callers
}

// Next deals each order to several callers at nearly the same moment, and now and then again later.
func (s *Service) Next(caller int, job *Job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.healed {
		s.idle[caller] = true
		return nil
	}
	s.calls++
	order := s.calls/6 + s.rand.IntN(3)
	if s.rand.IntN(4) == 0 {
		order = max(0, order-s.rand.IntN(60))
	}
	*job = Job{Call: s.calls, Order: order, Issued: now(), Patience: s.upTo(2 * timeout)}
	select {
	case s.called <- struct{}{}:
	default:
	}
	return nil
}

// Told keeps a reply for the judge.
func (s *Service) Told(r Report, _ *int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports = append(s.reports, report{r, now()})
	return nil
}

// Apply takes a while before and after the effect, so that kills fall on both sides of it.
func (s *Service) Apply(r Request, answer *Answer) error {
	s.mu.Lock()
	s.sends++
	before, after := s.upTo(20*time.Millisecond), s.upTo(40*time.Millisecond)
	if !s.healed {
		answer.Fault = fault(s.rand.IntN(faultOdds))
	}
	if answer.Fault == late {
		before = s.upTo(timeout)
	}
	s.mu.Unlock()

	time.Sleep(before)
	switch answer.Fault {
	case busy, declined, dropped:
	case replyLost:
		s.apply(r)
	default:
		answer.Receipt = s.apply(r)
	}
	time.Sleep(after)
	return nil
}

func (s *Service) apply(r Request) (receipt int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := now()
	if at.After(r.Deadline) {
		return 0
	}
	tool := toolOf(r.Order)
	if e, ok := s.underKey(r.Order, r.Key); ok && (tool == idempotent || tool == deduped && !s.ignoreKeys) {
		return e.receipt
	}
	receipt = 1 + s.rand.IntN(1<<30)
	s.effects[r.Order] = append(s.effects[r.Order], effect{r, receipt, at, at.Add(s.upTo(lookupLag))})
	return receipt
}

// Find searches an index that lags.
func (s *Service) Find(r Request, answer *Answer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.underKey(r.Order, r.Key); ok && !now().Before(e.visible) {
		answer.Receipt = e.receipt
	}
	return nil
}

func (s *Service) underKey(order int, key string) (effect, bool) {
	for _, e := range s.effects[order] {
		if e.Key == key {
			return e, true
		}
	}
	return effect{}, false
}
