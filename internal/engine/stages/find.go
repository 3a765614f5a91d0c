package stages

import (
	"fmt"

	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/policy"
)

// Identify works out which intent the call names, and the round that it would begin.
func Identify(c *Call) Verdict {
	s := &c.scope
	id, err := c.tool.IntentID(s, &c.args)
	if err != nil {
		return answer(c.refuse(reply.Invalid, err))
	}
	p := &c.proposal
	*p = c.tool.NewRound(id, s.Actor, s.Request, c.secrets)
	p.Digest, p.KeyDigest, p.Within = c.args.Digest, c.args.Key, s.Within
	// Any retry of an intent named by its key fields alone has the same identity, and needs no hold.
	p.Holds = s.Intent != nil || !c.tool.HasBusinessKey()
	if s.Txn != nil {
		p.Transaction, p.Bound = s.Txn.ID(), true
	}
	if err := c.readReceipt(); err != nil {
		return answer(reply.LedgerDown(c.name, err))
	}
	args, err := c.run.Keys.SealArgs(p.ID, c.args, c.tool.Terms.SecretArgs)
	if err != nil {
		return answer(c.refuse(reply.Unavailable, err))
	}
	p.Args, p.SealedArgs, p.SecretSum = args.Shown, args.Sealed, args.SecretSum
	return goOn
}

// Find reads the call's intent, and answers unless the call would begin a round.
// A repeat joins the stored round, and other arguments conflict with it.
func Find(c *Call) Verdict {
	j := c.run.Journal
	j.Save(c.ctx, c.proposal.ID)
	var err error
	c.stored, c.controls, err = j.DB.LoadWithControls(c.ctx, c.proposal.ID)
	if v := c.left(); v != goOn {
		return v
	}
	if err != nil {
		c.run.Process.Complain("execlayer: cannot read the ledger", err)
		return answer(reply.LedgerDown(c.name, err))
	}

	now, present := c.run.Process.Now(), &c.stored
	if present.Exists() {
		aged, _, _ := machine.Step(c.stored, nil, machine.Session{Terms: &c.tool.Terms}, now)
		present = &aged
	}
	switch machine.Admit(present, c.ask()) {
	case machine.Join:
		return answer(c.offerOwn(c.join(), present))
	case machine.Conflict:
		// The answer is true whether or not this is stored.
		_, _, _ = j.Apply(c.ctx, c.stored, machine.Conflicted{}, machine.Session{Terms: &c.tool.Terms})
		res := reply.InConflict(present, c.proposal.Transaction, now)
		if c.sharesChat(present) && !present.Matches(c.proposal.Digest) && c.mayRead(present) {
			res.Quote(present.Args)
		}
		return answer(c.offerOwn(res, present))
	case machine.Begin:
	}
	if c.expired() {
		return answer(reply.Refusal(reply.Denied, c.name, fmt.Sprintf("its request is more than %v old; ask the user again", c.tool.Terms.Expiry), nil))
	}
	return goOn
}

// sharesChat reports whether the reply goes to a model in the conversation that r's
// arguments came from. Anyone who guesses a business key reaches its intent, and must not
// learn them. A typed, nested or transactional call's error may be logged or stored for others.
func (c *Call) sharesChat(r *machine.Record) bool {
	p := &c.proposal
	toModel := c.scope.Typed == nil && c.scope.Outer == "" && p.Transaction == ""
	return toModel && r.Actor.ID == p.Actor.ID && p.Conversation != "" && r.Conversation == p.Conversation
}

// ask describes the call to the machine. An intent that the application named
// is that one operation for ever, so RepeatAfter does not apply to it.
func (c *Call) ask() machine.Ask {
	ask := machine.Ask{Proposal: &c.proposal, Arrived: c.arrived, Written: c.scope.Request.Time,
		Nested: c.scope.Outer != "", NeverReplay: c.scope.Remote.NeverReplay}
	switch {
	case c.scope.Intent != nil:
	case c.scope.StandIn > 0:
		ask.RepeatAfter, ask.Endless = c.scope.StandIn, true
	default:
		ask.RepeatAfter = c.tool.RepeatAfter
	}
	return ask
}

// expired reports whether the call's request is too old to start anything. A
// message that a queue delivers a week late may no longer be what its user wants.
func (c *Call) expired() bool {
	asked := c.scope.Request.Time
	return !asked.IsZero() && c.arrived.Sub(asked) > c.tool.Terms.Expiry
}

// join answers a repeat of the stored round. One that changes nothing needs no drive, and no write.
func (c *Call) join() *reply.Result {
	if c.stored.Done() {
		caller, now := c.caller(), c.run.Process.Now()
		if r, act, _ := machine.Step(c.stored, nil, machine.Session{Caller: &caller}, now); !r.Change.Dirty {
			return reply.Of(c.run.Keys, &r, act, true, now)
		}
	}
	return c.newDrive().Join(c.stored)
}

func (c *Call) caller() machine.Caller {
	return machine.Caller{Actor: c.scope.Actor.ID, Request: c.scope.Request.ID, Digest: c.args.Digest}
}

func (c *Call) newDrive() *driver.Drive {
	return c.run.Driver.For(c.ctx, c.tool, c.proposal.ID, driver.Caller{
		Caller: c.caller(), Typed: c.scope.Typed != nil, NoSend: c.expired() || c.decision.Level == policy.Suggest,
		Silent: c.scope.Remote.MayHaveLeft,
	})
}
