package execlayer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/seam"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Approve adds the context's actor to an intent's approvers. Once it has enough
// of them, the worker runs the stored arguments with no further call. The
// requester cannot approve.
//
// Here and below, seen is the [ledger.Record.Ref] of the record that the person
// was shown. If the record has changed since, the error is [ErrStale].
func (l *Layer) Approve(ctx context.Context, seen ledger.Ref, note string) error {
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		return l.carryOut(ctx, r, machine.Approve{Order: o})
	})
}

// Reject stops an intent that is a draft, awaiting approval or due. The caller
// is shown the note. Every later round of that intent needs approval, whatever
// the policy says, until one is approved.
func (l *Layer) Reject(ctx context.Context, seen ledger.Ref, note string) error {
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		return l.carryOut(ctx, r, machine.Reject{Order: o})
	})
}

// Submit sends a draft on, with edited as its arguments unless that is nil, and
// makes the context's actor its requester. An edit cannot change a key field,
// and a secret field left masked keeps its value.
//
// The submission is authorized and validated as that actor's own call: here if
// the tool is wrapped here, where a bad edit is an [*Error] with status Invalid,
// and in any case before it is sent. If it does not pass, it is a draft again.
func (l *Layer) Submit(ctx context.Context, seen ledger.Ref, edited json.RawMessage) error {
	note, _ := ctx.Value(seam.NoteKey{}).(string)
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		e := machine.Submit{Order: o}
		_, _, err := machine.Step(r, e, machine.Session{}, l.now())
		if err != nil {
			return err
		}
		if edited != nil && len(bytes.Trim(edited, "\ufeff \t\r\n")) == 0 {
			return invalidEdit("the edit is empty; give none to submit it as it is", nil)
		}
		if t := l.tools.get(r.Tool); t != nil {
			e.Edit, err = l.checkSubmission(ctx, t, &r, edited)
		} else if edited != nil {
			e.Edit, err = l.uncheckedEdit(&r, edited)
		}
		if err != nil {
			return err
		}
		return l.carryOut(ctx, r, e)
	})
}

func invalidEdit(why string, cause error) error {
	return &Error{cause: cause, Reply: Reply{Status: Invalid, Message: "The draft was not submitted" + sentence(why)}}
}

func (l *Layer) checkSubmission(ctx context.Context, t *tool, r *machine.Record, edited json.RawMessage) (*machine.Arguments, error) {
	in, err := l.sealer.openInput(r)
	var edit *machine.Arguments
	if err == nil && edited != nil {
		edit = new(machine.Arguments)
		*edit, in.args, err = l.checkEdit(t, r, r.Arguments(), edited)
	}
	if err != nil {
		return nil, invalidEdit(err.Error(), err)
	}
	s := scopeOf(ctx).inside(l)
	s.actor.Tenant = r.Actor.Tenant
	ctx = s.into(ctx)
	if _, no := l.decide(ctx, t, in.args, policy.RequireApproval); no != nil {
		return nil, fmt.Errorf("%w: you cannot submit this: %s", ErrForbidden, no.reason)
	}
	if no := l.checkRules(ctx, t, in.args); no != nil && !no.undecided {
		return nil, invalidEdit(no.reason, no.cause)
	}
	return edit, nil
}

// uncheckedEdit stores an edit for a process that has the tool to check.
func (l *Layer) uncheckedEdit(r *machine.Record, edited json.RawMessage) (*machine.Arguments, error) {
	spec, err := params.New[json.RawMessage](nil, params.Fields{Secret: r.Terms.SecretArgs})
	if err != nil {
		return nil, err
	}
	args, err := spec.Parse(edited)
	if err != nil {
		return nil, invalidEdit(err.Error(), err)
	}
	edit, err := l.sealer.sealArgs(r.ID, params.Args{JSON: args.JSON}, r.Terms.SecretArgs)
	if err != nil {
		return nil, invalidEdit("it changes a secret field, and this process has no key to seal it; leave that field as "+masked, err)
	}
	return &edit, nil
}

// MarkSucceeded records outside word that an intent's effect happened, with its
// output if that is known. It suits webhooks too: it is never [ErrStale] within
// a round, and a repeat returns nil. If the intent had failed, it is flagged.
// A webhook finds its record by [ledger.Query.IdempotencyKey]; if that key is an
// earlier round's, the error is ErrStale.
//
// On a transaction that was left open, it commits.
func (l *Layer) MarkSucceeded(ctx context.Context, seen ledger.Ref, output json.RawMessage, note string) error {
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) (err error) {
		if r.Tool == machine.TransactionTool {
			return l.resolve(ctx, r.ID, o, true)
		}
		e := machine.MarkSucceeded{Order: o}
		if len(output) > 0 {
			e.Note = secretsIn(output, r.Terms.SecretOutput).scrub(e.Note)
			if e.Output, e.RemoteID, err = l.markedOutput(&r, output); err != nil {
				return &Error{cause: err, Reply: Reply{Status: Invalid, Message: "Nothing was marked, because the output is not usable" +
					sentence(err.Error()) + " Correct it, or give none."}}
			}
		}
		if err := l.carryOut(ctx, r, e); err != nil {
			return err
		}
		return l.undoneLate(ctx, &r)
	})
}

func (l *Layer) markedOutput(r *machine.Record, output json.RawMessage) (stored machine.Payload, remoteID string, err error) {
	if len(output) > params.MaxOutput {
		return stored, "", fmt.Errorf("it is larger than %d bytes", params.MaxOutput)
	}
	var compact json.RawMessage
	if compact, err = json.Marshal(output); err != nil {
		return stored, "", fmt.Errorf("it is not JSON: %w", json.Unmarshal(output, new(json.RawMessage)))
	}
	if t := l.tools.get(r.Tool); t != nil {
		if remoteID, err = t.readOutput(compact); err != nil {
			return stored, "", err
		}
	}
	known := l.sealer.secretsOf(*r)
	stored, err = l.sealer.sealOutput(r.ID, compact, r.Terms.SecretOutput, &known)
	return stored, known.scrub(remoteID), err
}

// MarkFailed records a person's word that an intent's effect did not happen. It
// is [ErrRunning] for as long as a request could still land: until LookupLag,
// or else one Timeout, after the last attempt ended.
//
// On a transaction that was left open, it aborts. On one whose rollback left
// effects behind, it says that they have been reversed by hand.
func (l *Layer) MarkFailed(ctx context.Context, seen ledger.Ref, note string) error {
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		if r.Tool == machine.TransactionTool {
			return l.resolve(ctx, r.ID, o, false)
		}
		return l.carryOut(ctx, r, machine.MarkFailed{Order: o})
	})
}

// ClearFlag records that a person has dealt with a settled record's flag. On a
// transaction whose rollback left effects behind, it accepts them.
func (l *Layer) ClearFlag(ctx context.Context, seen ledger.Ref, note string) error {
	return l.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		if r.Tool != machine.TransactionTool {
			return l.carryOut(ctx, r, machine.ClearFlag{Order: o})
		}
		_, err := l.stepTransaction(ctx, r.ID, nil, func([]machine.Record) machine.Event { return machine.ClearFlag{Order: o} })
		return err
	})
}

// order runs an operator's action on the record that seen refers to.
func (l *Layer) order(ctx context.Context, seen ledger.Ref, note string, action func(machine.Record, machine.Order) error) error {
	return l.operate(ctx, func(a Actor) error {
		id, _, err := machine.ParseRef(seen)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrNotFound, err)
		}
		r, err := l.loadFor(ctx, a, id)
		if err != nil {
			return err
		}
		steps, err := l.db.LoadAll(ctx, r.Steps)
		if err != nil {
			return err
		}
		note = l.sealer.secretsOf(append(steps, r)...).scrub(note)
		if err := action(r, machine.Order{Seen: seen, By: a, Note: note}); err != nil {
			return err
		}
		l.emitNow()
		return nil
	})
}

// carryOut stores a person's action, under today's terms where the tool is wrapped here.
func (l *Layer) carryOut(ctx context.Context, r machine.Record, e machine.Event) error {
	var s machine.Session
	if t := l.tools.get(r.Tool); t != nil {
		s.Terms = &t.terms
	}
	_, _, err := l.apply(ctx, r, e, s)
	return err
}
