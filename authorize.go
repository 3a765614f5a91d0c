package execlayer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/policy"
)

// denial is why a call or an attempt is not allowed.
type denial struct {
	reason    string // fit for a message
	cause     error
	undecided bool // nobody said no: the check itself failed
}

// decide asks the policy and the tool whether the context's actor may go at
// least as far as need with these arguments. Every doubt denies.
func (l *Layer) decide(ctx context.Context, t *tool, args json.RawMessage, need policy.Level) (policy.Decision, *denial) {
	known := secretsIn(args, t.terms.SecretArgs)
	d, err := l.askPolicy(ctx, t, args)
	if err != nil {
		l.cfg.Logger.Error("execlayer: the policy failed", "tool", t.name, "error", known.text(err))
		return policy.Decision{Rule: d.Rule, Version: d.Version}, &denial{"the policy could not be evaluated", err, true}
	}
	d.Reason = known.scrub(d.Reason)
	switch {
	case d.Level == policy.RequireApproval && t.info.ReadOnly:
		return d, &denial{reason: "the policy asks for approval, and approvals are for writes"}
	case d.Level < need && d.Reason != "":
		return d, &denial{reason: machine.Brief(d.Reason)}
	case d.Level < need:
		return d, &denial{reason: fmt.Sprintf("the policy gives this actor the level %q for it", d.Level)}
	}
	if err := t.authorize.run(ctx, args); err != nil {
		kind, _ := mark.Of(err)
		return d, &denial{l.quote(err, known, "its authorization check failed"), err, kind == mark.NotApplied}
	}
	return d, nil
}

func (l *Layer) askPolicy(ctx context.Context, t *tool, args json.RawMessage) (d policy.Decision, err error) {
	if l.cfg.Policy == nil {
		return policy.Decision{Level: policy.Execute}, nil
	}
	actor := ActorFrom(ctx)
	actor.Roles = slices.Clone(actor.Roles)
	err = guard(func() (err error) {
		d, err = l.cfg.Policy.Decide(ctx, policy.Call{
			Actor: actor, Tool: t.info.Name, Effects: slices.Clone(t.info.Effects),
			ReadOnly: t.info.ReadOnly, Irreversible: t.info.Irreversible, Args: slices.Clone(args),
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
	if i := slices.IndexFunc(d.Limits, func(m policy.Limit) bool { return m.Amount < 0 || m.Per < 0 || len(m.Name) > maxName }); i >= 0 {
		d.Level, d.Reason = policy.Deny, fmt.Sprintf("the limit %.100q has a negative amount or span, or too long a name", d.Limits[i].Name)
	}
	return d, nil
}

// quote returns a hook's error as a message may give it. A panic is logged, and
// the message says otherwise.
func (l *Layer) quote(err error, known secrets, otherwise string) string {
	if p, ok := errors.AsType[*panicError](err); ok {
		l.cfg.Logger.Error("execlayer: a tool or a hook panicked", "error", known.text(p), "stack", p.stack)
		return otherwise
	}
	return machine.Clip(known.text(err), maxReason)
}

// authorize is the stage that every call passes, replays too.
func (c *call) authorize() *result {
	need := policy.Suggest
	if c.tool.info.ReadOnly {
		need = policy.Read
	}
	var no *denial
	if c.decision, no = c.l.decide(c.ctx, c.tool, c.args.JSON, need); no != nil {
		return refusal(Denied, c.tool.name, no.reason, no.cause)
	}
	return nil
}

// checkRules runs a tool's Validate. An error marked NotApplied is undecided.
func (l *Layer) checkRules(ctx context.Context, t *tool, args json.RawMessage) *denial {
	err := t.validate.run(ctx, args)
	if err == nil {
		return nil
	}
	kind, _ := mark.Of(err)
	return &denial{l.quote(err, secretsIn(args, t.terms.SecretArgs), "its validation failed"), err, kind == mark.NotApplied}
}

// validate is the stage that only a call which would begin something passes.
func (c *call) validate() *result {
	if c.validated || c.tool.validate == nil {
		return nil
	}
	c.validated, c.again = true, true // it may be slow: read the record and the pauses again
	if no := c.l.checkRules(c.ctx, c.tool, c.args.JSON); no != nil {
		status := Invalid
		if no.undecided {
			status = Unavailable
		}
		c.object(refusal(status, c.tool.name, no.reason, no.cause))
	}
	return nil
}
