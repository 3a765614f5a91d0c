package operator

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Submit sends a draft on, edited or not.
func (d *Desk) Submit(ctx context.Context, seen ledger.Ref, edited json.RawMessage) error {
	return d.order(ctx, seen, scope.Of(ctx).Note, func(r machine.Record, o machine.Order) error {
		e := machine.Submit{Order: o}
		// A stale page is reported first: correcting its edit would not help.
		_, _, err := machine.Step(r, e, machine.Session{}, d.Process.Now())
		if err != nil {
			return err
		}
		if edited != nil && len(bytes.Trim(edited, "\ufeff \t\r\n")) == 0 {
			return invalidEdit("the edit is empty; give none to submit it as it is", nil)
		}
		if t := d.Tools.Get(r.Tool); t != nil {
			e.Edit, err = d.checkSubmission(ctx, t, &r, edited)
		} else if edited != nil {
			e.Edit, err = d.uncheckedEdit(&r, edited)
		}
		if err != nil {
			return err
		}
		return d.carryOut(ctx, r, e)
	})
}

func invalidEdit(why string, cause error) error {
	return invalid("The draft was not submitted"+reply.Sentence(why), cause)
}

// checkSubmission checks a draft as the submitter's own call. Otherwise a draft
// would be a way to send what the policy does not allow that person.
func (d *Desk) checkSubmission(ctx context.Context, t *tool.Tool, r *machine.Record, edited json.RawMessage) (*machine.Arguments, error) {
	in, err := d.Keys.OpenInput(r)
	var edit *machine.Arguments
	if err == nil && edited != nil {
		edit = new(machine.Arguments)
		*edit, in.Args, err = d.Authority.CheckEdit(t, r, r.Arguments(), edited)
	}
	if err != nil {
		return nil, invalidEdit(err.Error(), err)
	}
	s := scope.Of(ctx).Inside(d.Process)
	s.Actor.Tenant = r.Actor.Tenant
	ctx = s.Into(ctx)
	if _, no := d.Authority.Decide(ctx, t, authority.Question{Args: in.Args, SeparateFrom: r.SeparateFrom}, policy.RequireApproval); no != nil {
		return nil, fmt.Errorf("%w: you cannot submit this: %s", machine.ErrForbidden, no.Reason)
	}
	if no := d.Authority.Validate(ctx, t, in.Args); no != nil && !no.Undecided {
		return nil, invalidEdit(no.Reason, no.Cause)
	}
	return edit, nil
}

// uncheckedEdit stores an edit for a process that has the tool to check.
func (d *Desk) uncheckedEdit(r *machine.Record, edited json.RawMessage) (*machine.Arguments, error) {
	spec, err := params.New[json.RawMessage](nil, params.Fields{Secret: r.Terms.SecretArgs})
	if err != nil {
		return nil, err
	}
	args, err := spec.Parse(edited)
	if err != nil {
		return nil, invalidEdit(err.Error(), err)
	}
	edit, err := d.Keys.SealArgs(r.ID, params.Args{JSON: args.JSON}, r.Terms.SecretArgs)
	if err != nil {
		return nil, invalidEdit("it changes a secret field, and this process has no key to seal it; leave that field as "+secret.Masked, err)
	}
	return &edit, nil
}
