package proxy

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// call is one request of a client's, and what the client has heard of it.
type call struct {
	s       *session
	request *rpc.Message
	out     outlet
	ctx     context.Context // ends when the client stops waiting
	cancel  context.CancelCauseFunc
	detach  func() bool // after it, the end of the client's stream no longer ends ctx

	// Of a tools/call.
	name         string
	listed       listing
	args         json.RawMessage // as the layer is given them
	twin         twin
	conversation string
	opaque       bool      // the layer was given a digest in their place
	named        bool      // the host named its intent
	confirms     bool      // it is held with a receipt, and not on a guess at what was heard
	separateFrom string    // the receipt that it came with
	hidden       []string  // the intents that its reply may not quote
	withheld     bool      // its reply leaves out what belongs to someone else
	answers      *question // of the proxy's, if it continues one
	answerGiven  rpc.Value
	own          atomic.Pointer[attempt] // the attempt that it made

	*account
	waiting   atomic.Pointer[time.Time] // since when, by the proxy's clock, its client has had no word
	arrived   time.Time                 // in real time
	at        time.Time                 // the same, by the proxy's clock
	begin     func()
	begun     chan struct{} // it has been sent, or never will be
	answering sync.Once
	answered  chan struct{}
}

// account is what a call's reply tells of an intent.
type account struct {
	p       *Proxy
	user    *user
	about   twin          // the call that made the intent
	id      string        // the request's
	order   int           // of the request in its session
	sent    time.Time     // when the reply was; zero until the call is over
	decided chan struct{} // closed when the layer has given its answer
	intent  atomic.Pointer[string]
	unheard sync.Once
}

func (s *session) newCall(stream context.Context, m *rpc.Message, out outlet) *call {
	c := &call{
		s: s, request: m, arrived: time.Now(), at: s.p.now(), out: out,
		account: &account{p: s.p, user: s.user, id: m.ID.Key(), decided: make(chan struct{})},
		begun:   make(chan struct{}), answered: make(chan struct{}),
	}
	c.waiting.Store(&c.at)
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	stop := context.AfterFunc(stream, func() { c.cancel(nil) })
	c.detach = func() bool { return stop() && stream.Err() == nil }
	c.begin = sync.OnceFunc(func() { close(c.begun) })
	return c
}

// decide notes the intent whose ending the reply will report, or "". It is called once.
func (c *call) decide(intent string) {
	c.intent.Store(&intent)
	close(c.decided)
}

// told returns the intent whose ending the reply reports, or "".
func (r *account) told() string {
	if intent := r.intent.Load(); intent != nil {
		return *intent
	}
	return ""
}

// missed tells the layer that the reply did not arrive, and returns once it
// knows. The call's context must have ended.
func (r *account) missed() {
	<-r.decided
	if intent := r.told(); intent != "" {
		r.unheard.Do(func() {
			r.owe(intent)
			r.markUnheard(intent)
		})
	}
}

func (r *account) markUnheard(intent string) {
	if err := r.p.writes.MarkUnheard(r.user.acting(context.Background()), intent); err != nil {
		r.p.cfg.Logger.Error("a reply was lost and the ledger could not be told, so a retry will run again", "intent", intent, "error", err)
	}
}

// owe notes that the client has yet to be told of an intent.
func (r *account) owe(intent string) {
	r.p.recall.debts.put(intent, debt{intent, r.about, r.p.now()})
}

// turnWait is how long a call can keep later ones waiting. One that joins another is never sent.
const turnWait = time.Second

// awaitTurn lets the client's earlier calls go first, so that a read does not
// overtake a write which is still waiting for the ledger.
func (c *call) awaitTurn() {
	if c.s.shared {
		return
	}
	for _, earlier := range c.s.open(func(o *call) bool { return o.order < c.order && o.request.Method == rpc.CallTool }) {
		select {
		case <-earlier.begun:
		case <-time.After(turnWait - time.Since(earlier.arrived)):
		}
	}
}

func (c *call) progressToken() rpc.Value { return c.request.Params.Get("_meta", "progressToken") }

// related passes on what the server sends in the course of the call.
func (c *call) related(m *rpc.Message) { c.s.toClient(c.out, m) }

// answer sends the call's one response, if m is one and the client still waits.
// If it does not arrive, the call's context ends.
func (c *call) answer(m *rpc.Message) {
	c.answering.Do(func() {
		defer close(c.answered)
		c.waiting.Store(nil)
		c.begin()
		waiting := c.detach() && (c.ctx.Err() == nil || c.left())
		if m == nil || !waiting || c.out(m) != nil {
			c.cancel(nil)
		}
	})
}
