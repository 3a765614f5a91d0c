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

	mu          sync.Mutex
	rand        *rand.Rand
	healed      bool
	idle        map[int]bool // the callers that have been told so
	calls       int
	sends       int
	effects     map[int][]effect // by order
	reports     []report
	jobs        map[string]*job // by key
	unannounced []*job
	wishes      map[int]string // by order: the receipt for a first effect, if its user wants a second
}

// Job is one call to make. The zero Job means that there are no more.
type Job struct {
	Call, Order int
	Issued      time.Time
	Patience    time.Duration // how long its caller waits
	Receipt     string        // set if the user wants a second one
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
	Intent, Key    string
	Call           int // zero for a worker's
	Sent, Deadline time.Time
}

// Answer has a receipt if there is an effect to tell of.
type Answer struct {
	Receipts []int
	Job      string // that the service has accepted, and not finished
	Fault    fault
}

type effect struct {
	Request
	receipt          int
	applied, visible time.Time
	stray            bool // the network's copy of a request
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
		jobs: map[string]*job{}, wishes: map[int]string{},
	}
}

func toolOf(order int) string {
	tools := [...]string{deduped, searchable, findable, idempotent, bare, confirmed, queued, rechecked}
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
	if s.rand.IntN(4) > 0 { // a model can forget its receipt
		job.Receipt = s.wishes[order]
	}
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
	if _, has := s.wishes[r.Job.Order]; !has && r.Reply.Receipt != "" && r.Reply.Earlier.Done() && s.rand.IntN(2) == 0 {
		s.wishes[r.Job.Order] = r.Reply.Receipt
	}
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
		*answer = s.apply(r)
	}
	time.Sleep(after)
	return nil
}

func (s *Service) apply(r Request) Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := now()
	if at.After(r.Deadline) {
		return Answer{}
	}
	tool := toolOf(r.Order)
	if e, ok := s.underKey(r.Order, r.Key); ok && (tool == idempotent || tool == deduped && !s.ignoreKeys) {
		return Answer{Receipts: []int{e.receipt}}
	}
	if tool == queued {
		return Answer{Job: s.accept(r, at)}
	}
	receipt := s.addEffect(r, at, false)
	if tool == rechecked && s.rand.IntN(4) == 0 {
		s.addEffect(r, at.Add(s.upTo(recheck/2)), true)
	}
	return Answer{Receipts: []int{receipt}}
}

// addEffect stores an effect that applies at the given time, which may be still to come.
func (s *Service) addEffect(r Request, at time.Time, stray bool) (receipt int) {
	receipt = 1 + s.rand.IntN(1<<30)
	s.effects[r.Order] = append(s.effects[r.Order], effect{r, receipt, at, at.Add(s.upTo(lookupLag)), stray})
	return receipt
}

// Find searches an index that lags.
func (s *Service) Find(r Request, answer *Answer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := now()
	for _, e := range s.effects[r.Order] {
		if e.Key == r.Key && !at.Before(e.visible) {
			answer.Receipts = append(answer.Receipts, e.receipt)
		}
	}
	switch j := s.jobs[r.Key]; {
	case j == nil || len(answer.Receipts) > 0:
	case j.receipt == 0 && at.After(j.ends):
		answer.Fault = declined
	default:
		answer.Job = j.id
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
