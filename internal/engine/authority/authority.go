// Package authority asks the application whether a call may go ahead: its
// policy, and the tool's own Authorize and Validate. Every doubt denies.
package authority

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Authority makes the same checks for callers, the worker and operators, so
// that no way in is less strict than another.
type Authority struct {
	Policy policy.Policy // nil: everything executes
	Keys   secret.Keys
	DB     *records.DB
	Log    *slog.Logger
	Wary   bool // approvals must be signed, so the ledger's writers are not trusted
}

// Question is what the policy is asked about, beside the actor and the tool.
type Question struct {
	Args                 json.RawMessage
	SeparateFrom, Within string // as in [policy.Call]
}

// Denial is why a call or an attempt is not allowed.
type Denial struct {
	Reason    string // fit for a message
	Cause     error
	Undecided bool // nobody said no: the check itself failed, and may pass later
}

// Decide asks the policy and the tool whether the context's actor may go at
// least as far as need with these arguments.
func (a *Authority) Decide(ctx context.Context, t *tool.Tool, q Question, need policy.Level) (policy.Decision, *Denial) {
	known := secret.In(q.Args, t.Terms.SecretArgs)
	d, err := a.askPolicy(ctx, t, q)
	if err != nil {
		a.Log.Error("execlayer: the policy failed", "tool", t.Name, "error", known.Text(err))
		return policy.Decision{Rule: d.Rule, Version: d.Version}, &Denial{"the policy could not be evaluated", err, true}
	}
	d.Reason = known.Scrub(d.Reason)
	switch {
	case d.Level == policy.RequireApproval && t.Info.ReadOnly:
		return d, &Denial{Reason: "the policy asks for approval, and approvals are for writes"}
	case d.Level < need && d.Reason != "":
		return d, &Denial{Reason: machine.Brief(d.Reason)}
	case d.Level < need:
		return d, &Denial{Reason: fmt.Sprintf("the policy gives this actor the level %q for it", d.Level)}
	}
	if err := t.Authorize.Run(ctx, q.Args); err != nil {
		return d, a.denial(err, known, "its authorization check failed")
	}
	return d, nil
}

// DecideStored is Decide for a stored round, with its arguments in the clear. The
// policy is told all that it was when the call was made, or the worker's attempt
// could be judged otherwise than the caller's.
func (a *Authority) DecideStored(ctx context.Context, t *tool.Tool, r *machine.Record, args json.RawMessage, need policy.Level) (policy.Decision, *Denial) {
	q := Question{Args: args, SeparateFrom: r.SeparateFrom}
	if a.Policy != nil && r.RequestID != "" && r.Drafter == "" { // a submitted draft is the person's own call
		var err error
		if q.Within, err = a.DB.Within(ctx, r); err == nil && a.Wary && q.Within != "" {
			var parent machine.Record
			if parent, err = a.DB.Parent(ctx, r); parent.Tool != q.Within || parent.Actor.ID != r.Actor.ID || parent.Actor.Tenant != r.Actor.Tenant {
				q.Within = "" // the note alone could be anyone's
			}
		}
		if err != nil {
			return policy.Decision{}, &Denial{"its records cannot be reached", err, true}
		}
	}
	return a.Decide(ctx, t, q, need)
}

func (a *Authority) askPolicy(ctx context.Context, t *tool.Tool, q Question) (d policy.Decision, err error) {
	if a.Policy == nil {
		return policy.Decision{Level: policy.Execute}, nil
	}
	// The policy gets copies, so that it cannot change what then runs.
	actor := scope.Of(ctx).Actor
	actor.Roles = slices.Clone(actor.Roles)
	err = process.Guard(func() (err error) {
		d, err = a.Policy.Decide(ctx, policy.Call{
			Actor: actor, Tool: t.Info.Name, Effects: slices.Clone(t.Info.Effects),
			ReadOnly: t.Info.ReadOnly, Irreversible: t.Info.Irreversible, Args: slices.Clone(q.Args),
			SeparateFrom: q.SeparateFrom, Within: q.Within,
		})
		return err
	})
	switch {
	case err != nil:
		return d, err
	case d.Level < policy.Deny || d.Level > policy.Execute:
		return d, fmt.Errorf("it gave the unknown level %d", int(d.Level))
	case d.Approvals < 0:
		return d, errors.New("it asked for a negative number of approvals")
	}
	// A negative amount, which a model can put in its arguments, would make room under a cap.
	if i := slices.IndexFunc(d.Limits, func(m policy.Limit) bool { return m.Amount < 0 || m.Per < 0 || len(m.Name) > scope.MaxName }); i >= 0 {
		d.Level, d.Reason = policy.Deny, fmt.Sprintf("the limit %.100q has a negative amount or span, or too long a name", d.Limits[i].Name)
	}
	return d, nil
}

// Validate runs a tool's business rules.
func (a *Authority) Validate(ctx context.Context, t *tool.Tool, args json.RawMessage) *Denial {
	if err := t.Validate.Run(ctx, args); err != nil {
		return a.denial(err, secret.In(args, t.Terms.SecretArgs), "its validation failed")
	}
	return nil
}

// denial reads a hook's error. One marked NotApplied says that the hook could not tell.
func (a *Authority) denial(err error, known secret.Values, ifPanic string) *Denial {
	kind, _ := mark.Of(err)
	return &Denial{tool.Quote(a.Log, err, known, ifPanic), err, kind == mark.NotApplied}
}

// MayRead authorizes the context's actor for r's stored call, as a replay of it
// would be. Without that, a record's ID would be enough to read its output.
func (a *Authority) MayRead(ctx context.Context, t *tool.Tool, r *machine.Record) *Denial {
	in, err := a.Keys.OpenInput(r)
	if t == nil || err != nil {
		return &Denial{Reason: "this process cannot authorize " + r.Tool}
	}
	_, no := a.DecideStored(ctx, t, r, in.Args, policy.Suggest)
	return no
}

// CheckEdit checks a person's edit of a draft as a call's arguments are
// checked, and returns it both as stored and in the clear.
func (a *Authority) CheckEdit(t *tool.Tool, r *machine.Record, drafted machine.Arguments, edit json.RawMessage) (machine.Arguments, json.RawMessage, error) {
	original, err := a.Keys.Open(r.ID, drafted.Shown, drafted.Sealed)
	if err == nil && len(t.Terms.SecretArgs) > 0 {
		edit, err = params.Unmask(edit, original, t.Terms.SecretArgs) // the person saw only the mask
	}
	var args params.Args
	if err == nil {
		args, err = t.Spec.Parse(edit)
	}
	if err == nil && args.Key != r.KeyDigest {
		err = fmt.Errorf("it changes a key field of %q, which would make it another operation; reject the draft instead", t.Identity.Key)
	}
	if err != nil {
		return machine.Arguments{}, nil, err
	}
	stored, err := a.Keys.SealArgs(r.ID, args, t.Terms.SecretArgs)
	return stored, args.JSON, err
}

// Covers reports whether p stops a tenant's writes of a tool.
func Covers(p ledger.Pause, tool, tenant string) bool {
	return (p.Tool == "" || p.Tool == tool) && (p.Tenant == "" || p.Tenant == tenant)
}

// Paused reports whether any of pauses stops a tenant's writes of t, or of its undo, under any name that it has had.
func Paused(pauses []ledger.Pause, t *tool.Tool, tenant string) bool {
	return slices.ContainsFunc(pauses, func(p ledger.Pause) bool { return (p.Tool == "" || t.HadName(p.Tool)) && Covers(p, p.Tool, tenant) })
}
