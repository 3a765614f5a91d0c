package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
)

// callTool takes a tools/call through the layer, and answers it.
func (c *call) callTool() {
	ctx, err := c.prepare()
	if errors.Is(err, errNoAnswer) {
		c.unavailable(err)
		return
	} else if err != nil {
		c.decide("")
		c.answer(rpc.Failure(c.request.ID, rpc.CodeInvalidParams, err.Error()+"; the call was not sent"))
		return
	}
	read := c.p.isRead(c.name, c.listed)
	if err = c.p.wrap(c.name, read, c.listed.schema != nil); err == nil {
		c.args, err = c.spell(ctx)
	}
	if err != nil {
		c.unavailable(err)
		return
	}
	if read {
		c.decide("")
		c.answer(c.render(c.through(ctx, c.p.reads)))
		return
	}
	c.write(ctx)
}

func (c *call) unavailable(cause error) {
	c.decide("")
	c.p.cfg.Logger.Error("cannot take a call", "tool", c.name, "error", cause)
	c.answer(c.render(execlayer.Reply{Status: execlayer.Unavailable,
		Message: "This call could not be checked and recorded, so it sent nothing. The proxy's log says why. Repeat the same call later."}))
}

// prepare checks the call, and returns the context that the layer needs for it.
func (c *call) prepare() (context.Context, error) {
	params := c.request.Params
	if why := rpc.Ambiguity(params, "name", "arguments", "_meta"); why != "" {
		return nil, errors.New(why)
	}
	if c.name = params.Get("name").Text(); c.name == "" {
		return nil, errors.New(`tools/call needs the "name" of a tool`)
	}
	var err error
	if c.listed, err = c.s.describe(c); err != nil {
		return nil, err
	}
	ctx, err := c.identify(c.s.user.acting(c.ctx))
	if err != nil {
		return nil, err
	}
	meta := protocolMeta(c.request)
	if meta != nil {
		c.s.offer(meta)
	}
	return context.WithValue(ctx, routeKey{}, route{s: c.s, meta: meta, call: c}), nil
}

// digestOnly is the one member of stored arguments that stand in for the real ones.
const digestOnly = "execlayer/sha256"

// through calls a layer. The layer refuses JSON that two readers could take
// differently, or that is very large. Where nothing in the file reads the
// arguments, that is the server's affair, and their digest stands in for them.
// A person who approves a call reads them, so there it cannot.
func (c *call) through(ctx context.Context, layer *execlayer.Layer) execlayer.Reply {
	reply := layer.Call(ctx, c.p.fullName(c.name), c.args)
	if reply.Status == execlayer.Invalid && c.p.cfg.File.rules == nil && !c.p.declared(c.name).readsArguments() {
		c.opaque = true
		reply = layer.Call(ctx, c.p.fullName(c.name), fmt.Appendf(nil, `{%q:"%x"}`, digestOnly, sha256.Sum256(c.args)))
	}
	return reply
}

// write sees a write through, and notes whether its client heard the reply.
func (c *call) write(ctx context.Context) {
	c.p.enter(c)
	defer c.p.exit(c)
	if question := c.continueAttempt(); question != nil {
		c.decide("")
		c.pose(question)
		return
	}
	reply, held := c.heldByError(ctx)
	switch {
	case held:
	case c.answers != nil && c.answers.twin == c.twin:
		reply = c.carryOut(ctx, c.answers, c.answerGiven)
	default:
		reply = c.consult(ctx, c.send(ctx))
	}
	reply = c.note(reply)
	if c.s.isLeaving() {
		c.cancel(errLeft)
	}
	if c.ctx.Err() != nil {
		c.missed()
	}
	if c.left() && reply.Status.Open() {
		c.answerLate(reply)
	}
	if c.answer(c.render(reply)); c.ctx.Err() != nil {
		c.missed()
	}
}

// send takes a write through the layer.
func (c *call) send(ctx context.Context) execlayer.Reply {
	reply := c.through(ctx, c.p.writes)
	if reply.Status == execlayer.Unknown && c.p.declared(c.name).Timeout == 0 {
		return c.outlast(ctx, reply)
	}
	return reply
}

// note decides what a write's reply tells its client, and returns the reply as that client may see it.
func (c *call) note(reply execlayer.Reply) execlayer.Reply {
	intent, ended := reply.IntentID, !reply.Status.Open() && reply.Status != execlayer.Conflict
	if reply.Status == execlayer.Held && c.confirms {
		c.decide("") // it uses nothing up, so it does not matter whether it arrives
		if c.withheld = slices.Contains(c.hidden, intent); c.withheld {
			reply.IntentID = ""
		}
		return reply
	} else if reply.Status == execlayer.Held {
		defer c.decide(intent)
		return c.held(reply)
	}
	reply, c.about = c.withhold(reply), c.twin
	if intent != "" && reply.Status != execlayer.Conflict && c.s.tracksRounds() {
		c.s.rounds.put(c.record(intent).IdempotencyKey, true)
	}
	if ended && !c.withheld {
		c.p.recall.debts.drop(intent)
		c.decide(intent)
		return reply
	}
	if reply.Status.Open() && c.ctx.Err() != nil {
		c.owe(intent)
	}
	c.decide("")
	return reply
}

// left reports whether the call's client has closed its side, and may still be reading.
func (c *call) left() bool { return errors.Is(context.Cause(c.ctx), errLeft) }

// outlast waits for an attempt of this process that has run past the layer's
// Timeout: a slow tool that would have worked without the proxy must work with it.
func (c *call) outlast(ctx context.Context, reply execlayer.Reply) execlayer.Reply {
	a := c.p.attemptOf(reply.IntentID)
	if a == nil {
		return reply
	}
	select {
	case <-a.done:
	case <-ctx.Done():
		return reply
	}
	a.recorded()
	if outcome := c.p.writes.Outcome(ctx, a.intent); outcome.IntentID == a.intent {
		if outcome.Replayed = c.own.Load() != a; c.confirms && outcome.Status.Done() && c.mayHaveLeft() {
			c.markUnheard(a.intent)
		}
		return outcome
	}
	return reply
}

// answerLate gives the server's reply to a client that has left, in case it still reads.
func (c *call) answerLate(reply execlayer.Reply) {
	a := c.own.Load()
	if a == nil {
		a = c.p.attemptOf(reply.IntentID)
	}
	if a != nil {
		if <-a.done; a.response != nil {
			c.answer(a.response.With(c.request.ID, "id"))
		}
	}
}

// enter registers a write, once the ledger knows of every reply that has been
// missed so far. This call may be the retry of one.
func (p *Proxy) enter(c *call) {
	var gone []*call
	p.mu.Lock()
	for other := range p.calls {
		if other.ctx.Err() != nil {
			gone = append(gone, other)
		}
	}
	p.mu.Unlock()
	for _, other := range gone {
		other.missed()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[c] = true
}

func (p *Proxy) exit(c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.calls, c)
}

func (c *call) isWrite() bool {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	return c.p.calls[c]
}
