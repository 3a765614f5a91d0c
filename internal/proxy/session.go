package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
)

// outlet sends a message to a client. An error means that it did not arrive.
type outlet func(*rpc.Message) error

// session joins one connection to the server with its client or, if it is
// shared, with every client that has no session.
type session struct {
	p    *Proxy
	conn upstream.Conn
	clientSide
	work sync.WaitGroup
	gone chan struct{} // closed when leaving is set

	rounds    recents[bool]      // the keys of those that its own calls have reached
	questions recents[*question] // by their ids
	warned    atomic.Bool        // the file has been checked against a whole tool list

	listing chan struct{} // held while the proxy asks for the tool list
	listed  vintage       // of the list that it last got

	mu           sync.Mutex
	client       string    // the name that it gave in initialize
	capabilities rpc.Value // likewise
	version      string    // the revision that the server answered with
	count        int       // of its requests so far
	calls        map[*call]bool
	answered     []*account           // the latest writes, whose cancellations may yet arrive
	asked        map[string]rpc.Value // the server's requests that the client has yet to answer
	tasks        []ownTask
	leaving      bool // the client will send no more
	closed       bool
}

// clientSide describes a session's client.
type clientSide struct {
	user      *user
	other     outlet           // for what belongs to no request
	person    *execlayer.Actor // who can be asked there, if anyone
	shared    bool
	anonymous bool // other people's clients act as the same user
	stays     bool // it cannot begin another session
}

const (
	maxCalls    = 4096 // under way in one session
	maxAnswered = 1024
	// crossing is how long after a reply a cancellation may have crossed it. Later
	// ones are from clients that cancel all their past requests when a user stops a turn.
	crossing = time.Minute
)

func (p *Proxy) newSession(side clientSide) (*session, error) {
	s := &session{
		p: p, clientSide: side, gone: make(chan struct{}),
		listing: make(chan struct{}, 1), calls: map[*call]bool{}, asked: map[string]rpc.Value{},
	}
	s.mu.Lock() // the server may speak before conn is set
	defer s.mu.Unlock()
	var err error
	s.conn, err = s.user.Server.Connect(upstream.Options{
		Shared: s.shared, Stays: s.stays, Renewed: s.user.catalog.forget, Logger: p.cfg.Logger, Other: func(m *rpc.Message) { s.toClient(nil, m) },
	})
	return s, err
}

// spawn runs f on a goroutine that close waits for, unless the session has closed.
func (s *session) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.work.Go(f)
	}
	return !s.closed
}

// toClient passes on a request or a notification from the server, by preference to out.
func (s *session) toClient(out outlet, m *rpc.Message) {
	if m.Method == "notifications/tools/list_changed" {
		s.user.catalog.forget()
	}
	s.mu.Lock()
	unanswerable := m.IsRequest() && (s.leaving || len(s.asked) >= maxCalls)
	if m.IsRequest() && !unanswerable {
		s.asked[m.ID.Key()] = m.ID
	} else if m.Method == rpc.Cancelled {
		delete(s.asked, m.Params.Get("requestId").Key())
	}
	s.mu.Unlock()
	lost := unanswerable || (out == nil || out(m) != nil) && s.other(m) != nil
	if lost && m.IsRequest() {
		s.decline(m.ID, "the client has gone")
	}
}

// decline answers a request of the server's, which might otherwise wait for ever.
func (s *session) decline(id rpc.Value, why string) {
	s.spawn(func() { _ = s.notify(context.Background(), rpc.Failure(id, rpc.CodeInternal, why)) })
}

// notify takes a notification or a response from the client.
func (s *session) notify(ctx context.Context, m *rpc.Message) error {
	switch m.Method {
	case rpc.CallTool:
		return &rpc.Fault{Code: rpc.CodeInvalidRequest, Reason: `tools/call needs an "id"`}
	case rpc.Cancelled:
		s.cancel(m)
		return nil
	case "":
		if s.takeAnswer(m) {
			return nil
		}
		s.mu.Lock()
		delete(s.asked, m.ID.Key())
		s.mu.Unlock()
	}
	err := s.conn.Send(ctx, m)
	if err == nil && m.Method == rpc.Initialized && !s.shared {
		s.offer(nil)
	}
	return err
}

// offer lets the worker reach the server through this session.
func (s *session) offer(meta rpc.Value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	if !s.leaving {
		s.p.routes[s] = route{s: s, meta: meta}
	}
}

// cancel ends the call that a notice names. The connection passes that on for
// any request but a write, which it was given without the call's context. It
// returns once the ledger knows, since the retry may be the very next message.
func (s *session) cancel(notice *rpc.Message) {
	if s.shared {
		return // an id says nothing of whose call it is; these clients close the stream instead
	}
	id := notice.Params.Get("requestId").Key()
	var missed []*account
	s.mu.Lock()
	for c := range s.calls {
		if c.id == id {
			c.cancel(upstream.Cancelled{Notice: notice})
			missed = append(missed, c.account)
		}
	}
	for _, r := range slices.Backward(s.answered) {
		if missed == nil && r.id == id && s.p.now().Sub(r.sent) < crossing {
			missed = append(missed, r)
		}
	}
	s.mu.Unlock()
	for _, r := range missed {
		r.missed()
	}
}

// open returns the calls under way that match.
func (s *session) open(match func(*call) bool) (calls []*call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.calls {
		if match(c) {
			calls = append(calls, c)
		}
	}
	return calls
}

// request takes a request from a client that listens on out until stream ends.
// The channel is closed when it has been answered, or never will be.
func (s *session) request(stream context.Context, m *rpc.Message, out outlet) <-chan struct{} {
	c := s.newCall(stream, m, out)
	if s.person != nil && m.Method == rpc.CallTool {
		c.answers, c.answerGiven = c.takeAnswer()
	}
	if m.Method == rpc.CallTool {
		c.cleanArguments()
	}
	s.mu.Lock()
	admitted := !s.closed && len(s.calls) < maxCalls
	if admitted {
		s.count++
		s.calls[c], c.order = true, s.count
		s.work.Add(1)
	}
	if m.Method == rpc.Initialize && !s.shared {
		s.client, s.capabilities = m.Params.Get("clientInfo", "name").Text(), m.Params.Get("capabilities")
	}
	s.mu.Unlock()
	if !admitted {
		c.answer(rpc.Failure(m.ID, rpc.CodeInternal, "too many requests are under way, or the session is closing; this one was not sent"))
		c.cancel(nil)
		return c.answered
	}
	run := c.callTool
	if m.Method != rpc.CallTool {
		run = c.relay() // sent before the next message is read, so order is kept
	}
	go func() {
		defer s.work.Done()
		run()
		s.retire(c)
	}()
	return c.answered
}

// relay sends a request on, and returns the function that brings back its response.
func (c *call) relay() func() {
	s, m := c.s, c.request
	c.decide("")
	if own := s.answerOwnTask(m); own != nil {
		return func() { c.answer(own) }
	}
	_, edition := s.user.catalog.get("")
	wait := s.conn.Start(c.ctx, m, c.related)
	return func() {
		response, err := wait()
		if err != nil {
			c.answer(undelivered(m.ID, err))
			return
		}
		if response.Error == nil && m.Version() != "" {
			s.offer(protocolMeta(m))
		}
		if m.Method == rpc.Initialize && !s.shared {
			s.mu.Lock()
			s.version = response.Result.Get("protocolVersion").Text()
			s.mu.Unlock()
		}
		if m.Method == rpc.ListTools && response.Error == nil {
			whole := !m.Params.Get("cursor").Given() && !response.Result.Get("nextCursor").Given()
			s.learn(response.Result.Get("tools").Items(), vintage{edition, c.at, ttlOf(response)}, whole)
			response = s.offerReceipts(response)
		}
		c.followTask(response)
		c.answer(response)
		if c.ctx.Err() != nil {
			c.missed()
		}
	}
}

// retire keeps of a finished call only what a late cancellation needs.
func (s *session) retire(c *call) {
	c.answer(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, c)
	c.cancel(nil)
	intent := c.told()
	if s.shared || intent == "" {
		return
	}
	// A newer reply about an intent stands for the older, whose round may be over.
	s.answered = slices.DeleteFunc(s.answered, func(old *account) bool { return old.told() == intent && old.order < c.order })
	c.sent = s.p.now()
	s.answered = append(s.answered[max(0, len(s.answered)+1-maxAnswered):], c.account)
}
