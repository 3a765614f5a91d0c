package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"

	"example.com/execlayer"
	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/retry"
)

// route is the way to the server that a tool's function finds in its context.
type route struct {
	s    *session
	meta rpc.Value
	call *call // nil for the worker
}

type routeKey struct{}

// attempt is one tools/call sent to the server, with the questions and the task that may follow.
type attempt struct {
	route
	intent, tool, key string
	args              json.RawMessage // that the layer is running
	twin              twin            // of a write
	sent              rpc.Value       // the arguments to send in their place, if they are marked or are the rest of a batch
	search            *search         // of a write
	begun             bool            // the server has asked for input, and may have done part of the work

	// Under the proxy's lock.
	task      task
	question  *rpc.Message // that awaits its continuation
	continued chan<- *call

	done     chan struct{}
	response *rpc.Message // the final one, or a request for input
	err      error        // why there is none
}

// newAttempt returns an attempt by the context's route.
func newAttempt(ctx context.Context, name string, args json.RawMessage, key string) *attempt {
	a := &attempt{intent: execlayer.AttemptFrom(ctx).IntentID, tool: name, args: args, key: key, done: make(chan struct{})}
	a.route, _ = ctx.Value(routeKey{}).(route)
	return a
}

// arguments returns the client's own bytes, unless the layer is running other arguments than theirs.
func (a *attempt) arguments() rpc.Value {
	if c := a.call; c != nil && (c.opaque || sameMeaning(rpc.Value(c.args), a.args)) {
		return c.request.Params.Get("arguments")
	}
	return rpc.Value(a.args)
}

// request returns what to send.
func (a *attempt) request() *rpc.Message {
	var m *rpc.Message
	args := a.sent
	if args == nil {
		args = a.arguments()
	}
	if c := a.call; c == nil {
		m = ownCall(a.tool, args, a.meta)
	} else if m = c.request; !bytes.Equal(m.Params.Get("arguments"), args) {
		m = m.With(args, "params", "arguments")
	}
	if a.call != nil && a.call.own.Load() != nil {
		m = m.With(rpc.NewID(), "id") // a session may use an id only once
	}
	if field := a.s.p.declared(a.tool).keyField; field != nil {
		m = m.With(rpc.Encode(a.key), append([]string{"params", "arguments"}, field...)...)
	}
	sent := a.s.user.catalog.mirror(m)
	if sent != m && a.call != nil && m == a.call.request {
		maps.Copy(sent.Header, m.Header) // for the server to check
	}
	return sent
}

func sameMeaning(given rpc.Value, stored json.RawMessage) bool {
	if !given.Given() {
		given = rpc.Value("{}")
	}
	canonical := func(data []byte) []byte {
		v, err := canon.Parse(data, canon.Limits{Bytes: params.MaxArgs, Depth: params.MaxDepth, Values: params.MaxValues})
		if err != nil {
			return data
		}
		v.Normalize()
		return v.Append(nil)
	}
	return bytes.Equal(given, stored) || bytes.Equal(canonical(given), canonical(stored))
}

// send makes the attempt's request, and waits for its response.
func (a *attempt) send(ctx context.Context) (*rpc.Message, error) {
	c := a.call
	if c == nil {
		return a.s.conn.Start(ctx, a.request(), nil)()
	}
	c.awaitTurn()
	wait := a.s.conn.Start(ctx, a.request(), func(m *rpc.Message) { a.related(c, m) })
	c.own.Store(a)
	c.begin()
	return wait()
}

// related passes on what the server sends in the course of sender's request. A
// write's progress goes to every call that waits for it, under that call's own
// token: a retry that heard none would time out as the first call did.
func (a *attempt) related(sender *call, m *rpc.Message) {
	if a.twin == (twin{}) || m.Method != rpc.Progress || m.Params.Get("progressToken").Key() != sender.progressToken().Key() {
		sender.related(m)
		return
	}
	for _, c := range a.audience() {
		if token := c.progressToken(); token.Given() {
			c.related(m.With(token, "params", "progressToken"))
		}
	}
}

// audience returns the calls that wait for a write: its own, and the retries that have joined it.
func (a *attempt) audience() (calls []*call) {
	a.s.p.mu.Lock()
	defer a.s.p.mu.Unlock()
	for c := range a.s.p.calls {
		if c.twin == a.twin && c.ctx.Err() == nil {
			calls = append(calls, c)
		}
	}
	return calls
}

// complete sends a write, and follows it to its final response.
func (a *attempt) complete(d declaration) (*rpc.Message, error) {
	r, err := a.send(context.Background())
	for err == nil && needsInput(r) && a.staysOpen(d, r) {
		r, err = a.awaitInput(r)
	}
	if err == nil && taskID(r) != nil {
		return a.awaitTask(r)
	}
	return r, err
}

// runRead is a read's function. The response reaches the client through the attempt.
func (p *Proxy) runRead(ctx context.Context, name string, args json.RawMessage) (json.RawMessage, error) {
	a := newAttempt(ctx, name, args, "")
	defer close(a.done)
	if a.response, a.err = a.send(ctx); a.err == nil && isError(a.response) {
		return nil, errors.New(serverError)
	}
	return json.RawMessage("{}"), a.err
}

// runWrite is a write's function. Nothing cancels its request: a server that is
// told to cancel may still finish the write, and then keeps the reply to itself.
func (p *Proxy) runWrite(ctx context.Context, name string, args json.RawMessage, key string) (json.RawMessage, error) {
	a := newAttempt(ctx, name, args, key)
	if a.call == nil && rpc.Value(args).Get(digestOnly) != nil {
		return nil, retry.Refused(errors.New("only a digest of its arguments is stored, so its client must make the call again"))
	}
	d := p.declared(name)
	if a.call != nil {
		a.twin = a.call.twin
	} else {
		a.twin = p.twinOf(a.s.user, name, execlayer.RequestFrom(ctx).ID, rpc.Value(args))
	}
	if a.call != nil && a.s.tracksRounds() {
		a.s.rounds.put(a.key, true)
	}
	a.search = p.newSearch(ctx, name, args)
	var err error
	if a.sent, err = a.search.toSend(ctx, a.arguments); errors.Is(err, errAllLanded) {
		return a.search.batchResult(), nil
	} else if err != nil {
		return nil, err
	}
	p.recall.errors.drop(a.intent)
	p.recall.writes.put(a.twin.series(), a.twin)
	p.mu.Lock()
	p.attempts[a] = true
	p.mu.Unlock()
	finish := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.attempts, a)
		close(a.done)
	}
	if !a.s.spawn(func() {
		defer finish()
		if a.response, a.err = a.complete(d); a.err == nil {
			a.response = a.search.withEarlier(a.response)
		}
	}) {
		a.err = upstream.ErrNotSent
		finish()
	}
	// Past its deadline an attempt goes on waiting for the late reply, which
	// keeps any other from starting. Only a tool that is safe to resend gives up.
	var giveUp <-chan struct{}
	if d.Timeout > 0 && (d.Idempotent || d.ServiceDedupes > 0) {
		giveUp = ctx.Done()
	}
	select {
	case <-a.done:
		return a.outcome(d)
	case <-giveUp:
		return nil, ctx.Err()
	}
}

func (p *Proxy) findAttempt(match func(*attempt) bool) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	for a := range p.attempts {
		if match(a) {
			return a
		}
	}
	return nil
}

func (p *Proxy) attemptOf(intent string) *attempt {
	return p.findAttempt(func(a *attempt) bool { return a.intent == intent })
}
