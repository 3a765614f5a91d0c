package execlayer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/seam"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// propose works out the call's identity, and the round that it would begin.
func (c *call) propose() *result {
	id, err := c.intentID()
	if err != nil {
		return c.refuse(Invalid, err)
	}
	args, err := c.l.sealer.sealArgs(id, c.args, c.tool.terms.SecretArgs)
	if err != nil {
		return c.refuse(Unavailable, err)
	}
	p := &c.proposal
	*p = c.l.newRecord(id, c.tool, c.actor, c.request, c.secrets)
	p.Args, p.SealedArgs, p.Digest, p.SecretSum, p.KeyDigest = args.Shown, args.Sealed, args.Digest, args.SecretSum, c.args.Key
	// Any retry of an intent named by its key fields alone has the same identity.
	p.Holds = c.intent != nil || c.tool.identity.PerRequest || len(c.tool.identity.Key) == 0
	if c.txn != nil {
		p.Transaction, p.Bound = c.txn.id, true
	}
	return nil
}

// newRecord returns a round with its evidence filled in.
func (l *Layer) newRecord(id string, t *tool, a Actor, r Request, known secrets) machine.Record {
	return machine.Record{Terms: t.terms, Record: ledger.Record{
		ID: id, Tool: t.name, Actor: a, RequestID: r.ID, Conversation: r.Conversation,
		RequestText: machine.Clip(known.scrub(r.Text), maxRequestText), Model: machine.Brief(r.Model),
		ToolVersion: t.version, Versions: l.cfg.Versions,
	}}
}

// expired reports whether the call's request is too old to start anything.
func (c *call) expired() bool {
	return !c.request.Time.IsZero() && c.arrived.Sub(c.request.Time) > c.tool.terms.Expiry
}

// object gives a reason not to begin, which find reports if the call still would.
func (c *call) object(r *result) { c.objection, c.again = r, true }

// find reads the call's intent, and answers unless the call would begin a round.
func (c *call) find() *result {
	c.l.backlog.save(c.ctx, c.proposal.ID)
	stored, controls, err := c.l.db.LoadWithControls(c.ctx, c.proposal.ID)
	if r := c.gone(); r != nil {
		return r
	}
	if err != nil {
		c.l.complain("execlayer: cannot read the ledger", err)
		return ledgerDown(c.tool.name, err)
	}
	c.stored, c.controls = stored, controls

	ask := machine.Ask{Proposal: &c.proposal, Arrived: c.arrived, Nested: c.outer != ""}
	if c.intent == nil {
		ask.RepeatAfter = c.tool.repeatAfter
		if d, ok := c.ctx.Value(seam.RepeatAfterKey{}).(time.Duration); ok {
			ask.RepeatAfter, ask.Endless = d, true
		}
	}
	now := c.l.now()
	present := &stored
	if stored.Exists() {
		aged, _, _ := machine.Step(stored, nil, machine.Session{Terms: &c.tool.terms}, now)
		present = &aged
	}
	switch machine.Admit(present, ask) {
	case machine.Join:
		if res := c.replay(); res != nil {
			return res
		}
		return c.flight().join(stored)
	case machine.Conflict:
		// The answer is true whether or not this is stored.
		_, _, _ = c.l.apply(c.ctx, stored, machine.Conflicted{}, machine.Session{Terms: &c.tool.terms})
		return conflict(present, c.proposal.Transaction, now)
	case machine.Begin:
	}
	if c.objection == nil && c.expired() {
		return refusal(Denied, c.tool.name, fmt.Sprintf("its request is more than %v old; ask the user again", c.tool.terms.Expiry), nil)
	}
	return c.objection
}

// replay answers a repeat that changes nothing, which needs no flight.
func (c *call) replay() *result {
	if !c.stored.Done() {
		return nil
	}
	r, act, _ := machine.Step(c.stored, nil, machine.Session{Caller: c.caller()}, c.l.now())
	if r.Change.Dirty {
		return nil
	}
	return c.l.answer(&r, act, true)
}

// begin stores the new round, with its claim if it may run, and sees it through.
func (c *call) begin() *result {
	if c.decision.Level == policy.Suggest {
		shown, _ := params.Mask(machine.BriefArgs(c.args.JSON), c.tool.terms.SecretArgs)
		return &result{Reply: Reply{Status: Suggested, Message: fmt.Sprintf(
			"This call of %s%s is valid, but may only be suggested. It sent nothing, and nothing will run. Tell the user what you propose.",
			c.tool.name, shown)}}
	}
	if r := c.gone(); r != nil {
		return r
	}
	f := c.flight()
	start := machine.Start{Proposal: &c.proposal, Claim: machine.Claim{Decision: c.decision, Token: newToken()}}
	f.rec, f.act, _ = machine.Step(c.stored, start, f.session, c.l.now())
	if f.act.Do == machine.Run && isPaused(c.controls.Pauses, c.tool, c.actor.Tenant) {
		return refusal(Unavailable, c.tool.name, "an operator has paused it", nil)
	}
	updates := []records.Update{{Old: &c.stored, New: &f.rec}}
	if c.txn != nil {
		enlisted, refused := c.enlist(&f.rec)
		if refused != nil {
			c.object(refused)
			return nil
		}
		updates = append(updates, enlisted)
	}

	f.began = true
	c.l.flights.add(f) // before the write, so that a parallel call never takes it for abandoned
	err := c.l.db.Commit(c.ctx, updates...)
	if err == nil {
		f.session.Caller.Round, f.authorized = f.rec.Round, f.asStored(c.ctx)
		c.l.announce(&f.rec)
		return f.carry()
	}
	c.l.flights.remove(f)
	return c.notBegun(&f.rec, err)
}

// notBegun answers a call whose first write failed, or sends it round again.
func (c *call) notBegun(next *machine.Record, err error) *result {
	if e, ok := errors.AsType[*machine.LimitError](err); ok {
		c.object(limited(c.tool.name, e, c.l.now()))
		return nil
	}
	if errors.Is(err, records.ErrUncertain) {
		c.perhapsStored = true
		if next.State == ledger.Running {
			c.l.disclaim(c.tool, *next)
		}
	}
	if errors.Is(err, ledger.ErrConflict) {
		return nil
	}
	c.l.complain("execlayer: cannot write the ledger", err)
	return ledgerDown(c.tool.name, err)
}

// honest replaces "this call sent nothing and never will" where its round may be stored after all.
func (c *call) honest(r *result) *result {
	if s := r.Status; !c.perhapsStored || s.Done() || s.Open() || s == Failed || s == Undone {
		return r
	}
	return &result{cause: r.cause, Reply: Reply{Status: Unknown, IntentID: c.proposal.ID, Message: c.tool.name +
		" may have been accepted, and may yet go through. Do not say that it failed or try another way. Repeat this same call to learn the outcome."}}
}

func newToken() uint64 { return rand.Uint64() | 1 }
