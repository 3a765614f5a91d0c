package execlayer

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Call is a call as middleware sees it.
type Call struct {
	Tool string
	Args json.RawMessage // as given: not yet checked, and with secrets in the clear
}

// Handler answers a call.
type Handler func(context.Context, Call) Reply

// Middleware wraps the whole chain. It sees each caller's call once, however
// many attempts that takes, and does not see the worker's.
type Middleware func(Handler) Handler

// Call runs a tool on a model's raw arguments. Whatever happens, the answer is
// a value to hand back to the model.
func (l *Layer) Call(ctx context.Context, tool string, args json.RawMessage) Reply {
	reply := l.handler(ctx, Call{Tool: tool, Args: args})
	if f := scopeOf(ctx).onReply; f != nil {
		f(reply)
	}
	return reply
}

// call is one call on its way through the chain. It is reused once its caller
// is answered, so nothing that outlives the caller may point into it.
type call struct {
	l       *Layer
	ctx     context.Context // the caller's, as hooks and tools get it
	scope                   // the caller's, as it came
	raw     Call
	arrived time.Time

	tool     *tool
	args     params.Args
	secrets  secrets
	decision policy.Decision

	proposal      machine.Record   // the round that it would begin
	stored        machine.Record   // its intent, as last read
	controls      records.Controls // read with it
	perhapsStored bool             // a write that would begin its round failed, and may have applied

	// Why it cannot begin a round. That is said only once the record has been
	// read again, since a twin may just have succeeded and be the very cause.
	objection         *result
	unheld, validated bool
	again             bool // set by a stage to start again from find
}

// A stage returns the call's result, or nil to go on.
type stage func(*call) *result

// run is the chain.
func (c *call) run() *result {
	if r := c.through((*call).parse, (*call).authorize); r != nil {
		return r
	}
	if c.tool.info.ReadOnly {
		return c.read()
	}
	if c.nest == nil {
		return c.write()
	}
	var res *result
	if err := c.nest.enter(c.ctx); err != nil {
		res = refusal(Unavailable, c.tool.name, "the call that it is part of cannot go on", err)
	} else {
		res = c.write()
	}
	c.nest.leave(res.Status)
	return res
}

// write is the rest of the chain for a tool that changes something.
func (c *call) write() *result {
	if r := c.propose(); r != nil {
		return r
	}
	for range records.MaxRaces {
		if r := c.through(
			(*call).find,     // replay, join or conflict
			(*call).hold,     // a retry in disguise
			(*call).validate, // business rules
			(*call).begin,    // approval, limits and the claim, in one write; then attempt, retry and record
		); r != nil {
			return c.honest(r)
		}
	}
	return c.honest(ledgerDown(c.tool.name, ledger.ErrConflict))
}

func (c *call) through(stages ...stage) *result {
	c.again = false
	for _, s := range stages {
		if r := s(c); r != nil || c.again {
			return r
		}
	}
	return nil
}

// serve is the innermost Handler.
func (l *Layer) serve(ctx context.Context, raw Call) Reply {
	c := l.calls.Get().(*call)
	defer func() {
		*c = call{}
		l.calls.Put(c)
	}()
	c.l, c.scope, c.raw, c.arrived = l, scopeOf(ctx), raw, l.now()
	c.raw.Tool = machine.Clip(raw.Tool, maxToolName)
	if c.outer != "" {
		c.request.ID, c.request.Time = c.outer, time.Time{}
	}
	inside := c.inside(l)
	c.ctx = inside.into(ctx)
	if c.tool = l.tools.get(raw.Tool); c.tool != nil && c.tool.info.Name != raw.Tool {
		c.tool = nil
	}
	var res *result
	if l.enter(c.layer == l) {
		defer l.leave()
		res = c.run()
		l.emit(c.event(res))
	} else {
		res = refusal(Unavailable, c.raw.Tool, "the application is shutting down", ErrClosed)
	}
	if c.txn != nil {
		c.txn.note(c, res)
	}
	if c.typed != nil {
		c.typed.result.Store(res)
	}
	return res.Reply
}

// called is what the audit trail says of any answer to a caller, whose ids may not have been checked.
func (l *Layer) called(s *scope, tool string, res *result) ledger.Event {
	return ledger.Event{
		Time: l.now(), Kind: ledger.EventCalled, Tool: tool, IntentID: res.IntentID, Status: string(res.Status),
		Tenant: machine.Clip(s.actor.Tenant, maxName), Actor: machine.Clip(s.actor.ID, maxName),
		RequestID: machine.Clip(s.request.ID, maxName),
	}
}

// event is the call's entry in the audit trail.
func (c *call) event(res *result) ledger.Event {
	e := c.l.called(&c.scope, c.raw.Tool, res)
	e.Rule, e.Replayed = c.decision.Rule, res.Replayed
	recorded := res.IntentID != "" && res.Status != Conflict && res.Status != Held
	if recorded {
		return e
	}
	if res.Status != Succeeded {
		e.Detail = res.Message
		if res.Status == Unavailable && res.cause != nil {
			e.Detail += " Cause: " + c.secrets.text(res.cause)
		}
		e.Detail = machine.Brief(e.Detail)
	}
	if c.args.JSON != nil {
		e.Args, _ = params.Mask(machine.BriefArgs(c.args.JSON), c.tool.terms.SecretArgs)
	}
	return e
}

// refuse answers with an error's scrubbed text as the reason.
func (c *call) refuse(status Status, err error) *result {
	return refusal(status, c.raw.Tool, machine.Clip(c.secrets.text(err), maxReason), err)
}

// maxReason bounds the error that a message quotes.
const maxReason = 8 << 10

// gone answers a caller whose context ended before anything was stored.
func (c *call) gone() *result {
	if err := c.ctx.Err(); err != nil {
		return refusal(Unavailable, c.raw.Tool, "its caller stopped waiting", err)
	}
	return nil
}

// parse makes the one value that is authorized, approved, hashed and run.
func (c *call) parse() *result {
	if r := c.gone(); r != nil {
		return r
	}
	if c.tool == nil {
		return refusal(Invalid, fmt.Sprintf("%q", c.raw.Tool), "there is no such tool", nil)
	}
	err := checkNames(c.actor, c.request)
	if err == nil && c.typed != nil && c.raw.Args == nil {
		err = c.typed.unencodable
	}
	if err == nil {
		c.args, err = c.tool.spec.Parse(c.raw.Args)
	}
	if err != nil {
		c.args = params.Args{}
		return c.refuse(Invalid, err)
	}
	c.secrets = secretsIn(c.args.JSON, c.tool.terms.SecretArgs)
	return nil
}
