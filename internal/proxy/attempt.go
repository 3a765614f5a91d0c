package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"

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

// attempt is one tools/call sent to the server.
type attempt struct {
	route
	intent string
	task   task

	done     chan struct{}
	response *rpc.Message // the final one, or a request for input
	err      error        // why there is none
}

// newAttempt returns an attempt by the context's route, and its request: the
// client's own bytes, unless the layer is running other arguments than theirs.
func (p *Proxy) newAttempt(ctx context.Context, name string, args json.RawMessage, key string) (*attempt, *rpc.Message) {
	a := &attempt{intent: execlayer.AttemptFrom(ctx).IntentID, done: make(chan struct{})}
	a.route, _ = ctx.Value(routeKey{}).(route)
	var m *rpc.Message
	if c := a.call; c == nil {
		m = ownRequest(rpc.CallTool, rpc.Value(nil).With(rpc.Encode(name), "name").With(rpc.Value(args), "arguments"), a.meta)
	} else if m = c.request; !c.opaque && !sameMeaning(m.Params.Get("arguments"), args) {
		m = m.With(rpc.Value(args), "params", "arguments")
	}
	if field := p.cfg.File.tools[name].keyField; field != nil {
		m = m.With(rpc.Encode(key), append([]string{"params", "arguments"}, field...)...)
	}
	if listed, _ := p.catalog.get(name); len(listed.mirrored) > 0 && m.Version() != "" {
		sent := *m
		if sent.Header = listed.header(m.Params.Get("arguments")); a.call != nil && m == a.call.request {
			maps.Copy(sent.Header, m.Header) // for the server to check
		}
		m = &sent
	}
	return a, m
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
func (a *attempt) send(ctx context.Context, m *rpc.Message) (*rpc.Message, error) {
	if a.call == nil {
		return a.s.conn.Start(ctx, m, nil)()
	}
	a.call.awaitTurn()
	wait := a.s.conn.Start(ctx, m, a.call.related)
	a.call.own.Store(a)
	a.call.begin()
	return wait()
}

// runRead is a read's function. The response reaches the client through the attempt.
func (p *Proxy) runRead(ctx context.Context, name string, args json.RawMessage) (json.RawMessage, error) {
	a, m := p.newAttempt(ctx, name, args, "")
	defer close(a.done)
	if a.response, a.err = a.send(ctx, m); a.err == nil && isError(a.response) {
		return nil, errors.New("the server answered with an error")
	}
	return json.RawMessage("{}"), a.err
}

// runWrite is a write's function. Nothing cancels its request: a server that is
// told to cancel may still finish the write, and then keeps the reply to itself.
func (p *Proxy) runWrite(ctx context.Context, name string, args json.RawMessage, key string) (json.RawMessage, error) {
	a, m := p.newAttempt(ctx, name, args, key)
	if a.call == nil && rpc.Value(args).Get(digestOnly) != nil {
		return nil, retry.Refused(errors.New("only a digest of its arguments is stored, so its client must make the call again"))
	}
	d := p.cfg.File.tools[name]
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
		if a.response, a.err = a.send(context.Background(), m); a.err == nil && taskID(a.response) != nil {
			a.response, a.err = a.awaitTask(a.response)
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

// storedError is the member of a stored output that holds a JSON-RPC error.
const storedError = "execlayer/error"

// outcome tells the layer what a write's response proves.
func (a *attempt) outcome(d declaration) (json.RawMessage, error) {
	// Such an intent happens once, so an error must not be taken for that once.
	once := len(d.KeyFields) > 0 && !d.Idempotent || a.call != nil && a.call.named
	switch r := a.response; {
	case errors.Is(a.err, upstream.ErrNotSent):
		return nil, retry.NotApplied(a.err)
	case a.err != nil:
		return nil, a.err
	case needsInput(r):
		// The continuation starts the same round again, under the same key and approval.
		return nil, retry.NotApplied(errors.New("the server asked the client for input"))
	case isError(r) && d.refuses(r):
		return nil, retry.Refused(errors.New(errorText(r)))
	case isError(r) && once:
		return nil, errors.New("the server answered with an error: " + errorText(r))
	case r.Error != nil:
		return json.RawMessage(rpc.Value(nil).With(r.Error, storedError)), nil
	case r.Result == nil:
		return nil, errors.New("the server's reply has no result")
	}
	return json.RawMessage(a.response.Result), nil
}

func needsInput(r *rpc.Message) bool { return r.Result.Get("resultType").Text() == "input_required" }

func isError(r *rpc.Message) bool { return r.Error != nil || r.Result.Get("isError").True() }

// errorText returns the words of a JSON-RPC error, or of a result.
func errorText(r *rpc.Message) string {
	if r.Error != nil {
		return r.Error.Get("message").Text()
	}
	var texts []string
	for _, block := range r.Result.Get("content").Items() {
		if text := block.Get("text").Text(); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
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
