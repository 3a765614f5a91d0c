package driver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/policy"
)

// newToken returns a value that tells one claim from every other, and is never zero.
func newToken() uint64 { return rand.Uint64() | 1 }

// send takes an attempt that is due through the chain's checks, as the stored
// actor with the stored arguments, and claims it if it passes. The checks run
// before every attempt, since access can be withdrawn while work waits.
func (v *Drive) send() error {
	err := v.step(v.check())
	if e, ok := errors.AsType[*machine.LimitError](err); ok {
		return v.step(machine.Postponed{Reason: fmt.Sprintf("it is waiting for room under the limit %q", e.Name), Until: e.Until})
	}
	return err
}

// findings are what the checks before an attempt came to.
type findings struct {
	claim    machine.Claim     // to make if nothing is in the way
	denial   *authority.Denial // of the arguments, the policy or the tool's hooks
	timedOut bool
	canWait  bool // no caller needs an answer now, or a person's approval would be lost
	blind    bool // the pauses could not be read
	paused   bool
}

// event decides what becomes of the attempt. Only a definite "no" ends a round:
// failing approved work over a check that could not be made would lose it.
func (f findings) event() machine.Event {
	switch {
	case f.timedOut:
		return machine.Postponed{Reason: "its checks took too long"}
	case f.denial != nil && f.denial.Undecided && f.canWait:
		return machine.Postponed{Reason: f.denial.Reason}
	case f.denial != nil:
		return machine.Forbidden{Seen: f.claim.Seen, Decision: f.claim.Decision, Reason: f.denial.Reason}
	case f.blind:
		return machine.Postponed{Reason: "its records cannot be reached"}
	case f.paused:
		return machine.Postponed{Reason: machine.ReasonPaused}
	}
	return f.claim
}

// check makes the checks, and returns the event that they call for.
func (v *Drive) check() machine.Event {
	ctx, in, obstacle := v.prepare(&v.rec)
	if obstacle != nil {
		return obstacle
	}
	d := v.driver
	v.authorized = ctx
	ctx, cancel := d.Process.WithDeadline(ctx, d.Process.Now().Add(v.tool.Terms.Timeout)) // nobody else would end a check that hangs
	defer cancel()
	f := findings{claim: machine.Claim{Seen: v.rec.Ref(), Token: newToken(), Proof: v.proof(&v.rec)}}
	f.denial = v.authorize(ctx, in, &f.claim)
	f.timedOut = ctx.Err() != nil
	f.canWait = v.session.Caller == nil || v.ctx.Err() != nil || v.rec.Revalidate || v.rec.Undoes != ""
	if f.denial == nil && !f.timedOut {
		pauses, err := d.Journal.DB.Pauses(ctx)
		f.blind, f.paused = err != nil, authority.Paused(pauses, v.tool, v.rec.Actor.Tenant)
	}
	e := f.event()
	if _, forbidden := e.(machine.Forbidden); forbidden {
		v.cause = reply.JoinCauses(f.denial.Cause, v.cause)
	}
	return e
}

// authorize checks the stored call as a new one would be checked, and fills in its claim.
func (v *Drive) authorize(ctx context.Context, in secret.Input, claim *machine.Claim) (no *authority.Denial) {
	a := v.driver.Authority
	if s := v.rec.Submission; s != nil && s.Unchecked {
		// The edit was made in a process that does not have the tool's schema.
		edit, plain, err := a.CheckEdit(v.tool, &v.rec, s.Args, in.Args)
		if err != nil {
			return &authority.Denial{Reason: "the edit is not valid: " + err.Error(), Undecided: errors.Is(err, secret.ErrNoKey)}
		}
		claim.Checked, in.Args = &edit, plain
	}
	if claim.Decision, no = a.DecideStored(ctx, v.tool, &v.rec, in.Args, policy.RequireApproval); no != nil {
		return no
	}
	if e := machine.NeverFits(claim.Decision.Limits); e != nil && !v.rec.Charged && v.rec.Undoes == "" {
		return &authority.Denial{Reason: e.Error() + ", however long it waited", Cause: e}
	}
	if v.rec.Revalidate {
		return a.Validate(ctx, v.tool, in.Args) // the world may have changed while it waited for a person
	}
	return nil
}

// prepare returns the context and the input for work on a round of the drive's
// intent, or the event that puts the work off.
func (v *Drive) prepare(r *machine.Record) (context.Context, secret.Input, machine.Event) {
	p := v.driver.Process
	in, err := v.driver.Keys.OpenInput(r)
	if err != nil {
		p.Complain("execlayer: cannot open an intent's secrets", err)
		return nil, in, machine.Postponed{Reason: "its secret fields cannot be opened"}
	}
	ctx, err := v.context(r)
	if errors.Is(err, scope.ErrNotMine) {
		return nil, in, machine.Declined{}
	}
	if err != nil {
		p.Log.Warn("execlayer: Resume failed; trying again later", "intent", v.id,
			"error", secret.In(in.Args, v.tool.Terms.SecretArgs).Text(err))
		return nil, in, machine.Postponed{Reason: "the application cannot resume it yet"}
	}
	if why := v.whyStale(r, in); why != "" {
		// It is put off and not failed: another replica, or a rollback, may still have the old declaration.
		return nil, in, machine.Postponed{Reason: machine.ReasonStaleArgs + why}
	}
	return ctx, in, v.takeTicket()
}

// whyStale says why today's declaration of the tool would not get r's arguments as
// they were authorized, or returns "". A lookup is spared them too: one that searched
// for order 0 would find nothing, and that would be taken for proof.
func (v *Drive) whyStale(r *machine.Record, in secret.Input) string {
	if r.Submission != nil && r.Submission.Unchecked {
		return "" // no declaration has seen this edit yet, and authorize checks it
	}
	err := v.tool.Spec.CheckStored(in.Args, func() [32]byte {
		if r.Undoes == "" {
			return r.Digest
		}
		step, _ := v.driver.Journal.Reload(v.ctx, r.Undoes) // if it cannot be read, nothing matches, and the undo waits
		return step.Digest
	})
	if err == nil {
		return ""
	}
	return in.Secrets(&v.tool.Terms).Text(err)
}

// context returns a context that never ends, with the stored actor and request.
// Its values are the caller's if that is the requester, and otherwise Resume's:
// another actor's context may carry credentials that this intent must not use.
func (v *Drive) context(r *machine.Record) (context.Context, error) {
	d := v.driver
	if c := v.session.Caller; c != nil && c.Actor == r.Actor.ID {
		return v.asStored(v.ctx, r), nil
	}
	if d.Resume == nil {
		return v.asStored(context.Background(), r), nil
	}
	// Resume is asked once for each attempt or lookup, so that it can always be fresh.
	limit, cancel := d.Process.WithDeadline(v.asStored(context.Background(), r), d.Process.Now().Add(v.tool.Terms.Timeout))
	defer cancel()
	var ctx context.Context
	err := process.Guard(func() (err error) {
		if ctx, err = d.Resume(limit, machine.View(*r, d.Process.Now())); err == nil && ctx == nil {
			return errors.New("it returned no context")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return v.asStored(ctx, r), nil
}

// asStored returns ctx without its end, and with the record's actor and request.
func (v *Drive) asStored(ctx context.Context, r *machine.Record) context.Context {
	s := scope.Of(ctx).Inside(v.driver.Process)
	if s.Actor.ID != r.Actor.ID || s.Actor.Tenant != r.Actor.Tenant || s.Actor.ID == "" && s.Actor.Roles == nil {
		s.Actor = r.Actor // the same actor keeps its fresher roles
	}
	if s.Outer, s.Within = "", ""; !v.began {
		s.Request = scope.Request{ID: r.RequestID, Conversation: r.Conversation, Text: r.RequestText, Model: r.Model}
	}
	return s.Into(context.WithoutCancel(ctx))
}
