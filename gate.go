package execlayer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/policy"
)

// send takes an attempt that is due through the chain's checks, as the stored
// actor with the stored arguments, and claims it if it passes.
func (f *flight) send() error {
	err := f.step(f.gate())
	if e, ok := errors.AsType[*machine.LimitError](err); ok {
		return f.step(machine.Postponed{Reason: fmt.Sprintf("it is waiting for room under the limit %q", e.Name), Until: e.Until})
	}
	return err
}

func (f *flight) gate() machine.Event {
	ctx, in, obstacle := f.prepare()
	if obstacle != nil {
		return obstacle
	}
	f.authorized = ctx
	ctx, cancel := f.l.withDeadline(ctx, f.l.now().Add(f.tool.terms.Timeout)) // nobody else would end a check that hangs
	defer cancel()
	claim := machine.Claim{Seen: f.rec.Ref(), Token: newToken()}
	var no *denial
	if s := f.rec.Submission; s != nil && s.Unchecked {
		if edit, plain, err := f.l.checkEdit(f.tool, &f.rec, s.Args, in.args); err != nil {
			no = &denial{reason: "the edit is not valid: " + err.Error(), undecided: errors.Is(err, errNoKey)}
		} else {
			claim.Checked, in.args = &edit, plain
		}
	}
	if no == nil && f.tool.decodes(in.args) != nil {
		no = &denial{reason: "its stored arguments no longer fit the tool"}
	}
	if no == nil {
		claim.Decision, no = f.l.decide(ctx, f.tool, in.args, policy.RequireApproval)
	}
	if no == nil && f.rec.Recheck {
		no = f.l.checkRules(ctx, f.tool, in.args)
	}
	switch {
	case ctx.Err() != nil:
		return machine.Postponed{Reason: "its checks took too long"}
	case no != nil && no.undecided && (f.session.Caller == nil || f.ctx.Err() != nil || f.rec.Recheck || f.rec.Undoes != ""):
		return machine.Postponed{Reason: no.reason}
	case no != nil:
		f.cause = joinErrors(no.cause, f.cause)
		return machine.Forbidden{Seen: claim.Seen, Decision: claim.Decision, Reason: no.reason}
	}
	pauses, err := f.l.db.Pauses(ctx)
	switch {
	case err != nil:
		return machine.Postponed{Reason: "its records cannot be reached"}
	case isPaused(pauses, f.tool, f.rec.Actor.Tenant):
		return machine.Postponed{Reason: "an operator has paused it"}
	}
	return claim
}

// prepare returns the context and the input for work on the flight's record,
// or the event that puts the work off.
func (f *flight) prepare() (context.Context, input, machine.Event) {
	in, err := f.l.sealer.openInput(&f.rec)
	if err != nil {
		f.l.complain("execlayer: cannot open an intent's secrets", err)
		return nil, in, machine.Postponed{Reason: "its secret fields cannot be opened"}
	}
	ctx, err := f.context()
	if err != nil {
		f.l.cfg.Logger.Warn("execlayer: Resume failed; trying again later", "intent", f.id,
			"error", secretsIn(in.args, f.tool.terms.SecretArgs).text(err))
		return nil, in, machine.Postponed{Reason: "the application cannot resume it yet"}
	}
	return ctx, in, nil
}

// context returns a context that never ends, with the stored actor and request.
// Its values are the caller's if that is the requester, and otherwise Resume's.
func (f *flight) context() (context.Context, error) {
	r := &f.rec
	if c := f.session.Caller; c != nil && c.Actor == r.Actor.ID {
		return f.asStored(f.ctx), nil
	}
	if f.l.cfg.Resume == nil {
		return f.asStored(context.Background()), nil // never another actor's credentials
	}
	// Resume is asked once for each attempt or lookup, so that it can always be fresh.
	limit, cancel := f.l.withDeadline(f.asStored(context.Background()), f.l.now().Add(f.tool.terms.Timeout))
	defer cancel()
	var ctx context.Context
	err := guard(func() (err error) {
		if ctx, err = f.l.cfg.Resume(limit, machine.View(*r, f.l.now())); err == nil && ctx == nil {
			return errors.New("it returned no context")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f.asStored(ctx), nil
}

func (f *flight) asStored(ctx context.Context) context.Context {
	r, s := &f.rec, scopeOf(ctx).inside(f.l)
	if s.actor.ID != r.Actor.ID || s.actor.Tenant != r.Actor.Tenant || s.actor.ID == "" && s.actor.Roles == nil {
		s.actor = r.Actor // the same actor keeps its fresher roles
	}
	if s.outer = ""; !f.began {
		s.request = Request{ID: r.RequestID, Conversation: r.Conversation, Text: r.RequestText, Model: r.Model}
	}
	return s.into(context.WithoutCancel(ctx))
}

// checkEdit checks a person's edit of a draft as a call's arguments are
// checked, and returns it both as stored and in the clear.
func (l *Layer) checkEdit(t *tool, r *machine.Record, drafted machine.Arguments, edit json.RawMessage) (machine.Arguments, json.RawMessage, error) {
	original, err := l.sealer.open(r.ID, drafted.Shown, drafted.Sealed)
	if err == nil && len(t.terms.SecretArgs) > 0 {
		edit, err = params.Unmask(edit, original, t.terms.SecretArgs)
	}
	var args params.Args
	if err == nil {
		args, err = t.spec.Parse(edit)
	}
	if err == nil && args.Key != r.KeyDigest {
		err = fmt.Errorf("it changes a key field of %q, which would make it another operation; reject the draft instead", t.identity.Key)
	}
	if err != nil {
		return machine.Arguments{}, nil, err
	}
	stored, err := l.sealer.sealArgs(r.ID, args, t.terms.SecretArgs)
	return stored, args.JSON, err
}

// joinErrors is errors.Join, except that a lone error stays itself.
func joinErrors(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return errors.Join(a, b)
}
