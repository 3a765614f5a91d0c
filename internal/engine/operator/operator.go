// Package operator carries out what people do to records and to the ledger. The
// root package documents each action; here is who may take it, and how it is stored.
package operator

import (
	"context"
	"fmt"
	"sync/atomic"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/engine/txn"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Desk takes operators' actions. It sends nothing itself: what an action makes
// due is the worker's, so that it runs as its requester and not as the operator.
type Desk struct {
	Process   *process.Process
	Journal   *journal.Journal
	Tools     *tool.Registry
	Authority *authority.Authority
	Txns      *txn.Coordinator
	Keys      secret.Keys
	Approvals evidence.ApprovalKeys

	swept atomic.Pointer[sweep] // of the last checkpoint
}

// operate runs an operator's action as the context's actor. There must be one,
// or the audit trail could not say who acted.
func (d *Desk) operate(ctx context.Context, action func(policy.Actor) error) error {
	s := scope.Of(ctx)
	if !d.Process.Enter(s.Process == d.Process) {
		return process.ErrClosed
	}
	defer d.Process.Leave()
	if s.Actor.ID == "" {
		return fmt.Errorf("%w: nobody is acting; name the person with WithActor", machine.ErrForbidden)
	}
	if err := scope.CheckNames(s.Actor, scope.Request{}); err != nil {
		return fmt.Errorf("%w: %w", machine.ErrForbidden, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return action(s.Actor)
}

// order runs an operator's action on the record that seen refers to.
func (d *Desk) order(ctx context.Context, seen ledger.Ref, note string, action func(machine.Record, machine.Order) error) error {
	return d.operate(ctx, func(a policy.Actor) error {
		id, _, err := machine.ParseRef(seen)
		if err != nil {
			return fmt.Errorf("%w: %w", journal.ErrNotFound, err)
		}
		r, err := d.Journal.LoadFor(ctx, a, id)
		if err != nil {
			return err
		}
		steps, err := d.Journal.DB.LoadAll(ctx, r.Steps)
		if err != nil {
			return err
		}
		note = d.Keys.SecretsOf(append(steps, r)...).Scrub(note)
		if err := action(r, machine.Order{Seen: seen, By: a, Note: note, AsSeen: scope.Of(ctx).AsSeen}); err != nil {
			return err
		}
		d.Journal.EmitNow()
		return nil
	})
}

// carryOut stores a person's action, under today's terms where the tool is wrapped here.
func (d *Desk) carryOut(ctx context.Context, r machine.Record, e machine.Event) error {
	var s machine.Session
	if t := d.Tools.Get(r.Tool); t != nil {
		s.Terms = &t.Terms
	}
	_, _, err := d.Journal.Apply(d.Journal.Trail().Along(ctx), r, e, s)
	return err
}

// invalid refuses what a person typed.
func invalid(message string, cause error) error {
	return reply.Error{Result: &reply.Result{Cause: cause, Reply: reply.Reply{Status: reply.Invalid, Message: message}}}
}
