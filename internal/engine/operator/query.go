package operator

import (
	"context"
	"iter"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Get returns a record as it stands now.
func (d *Desk) Get(ctx context.Context, id string) (rec ledger.Record, err error) {
	err = d.operate(ctx, func(a policy.Actor) error {
		r, err := d.Journal.LoadFor(ctx, a, id)
		if err == nil {
			rec = machine.View(r, d.Process.Now())
			err = evidence.FillCoverage(ctx, d.Journal.DB, rec)
		}
		if fields := scope.Of(ctx).KeyFields; err == nil && fields != nil {
			*fields, err = d.Journal.DB.KeyFields(ctx, r.Tool)
		}
		return err
	})
	return rec, err
}

// List yields the records that match q.
func (d *Desk) List(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Record, error] {
	return visible(ctx, d, func() iter.Seq2[ledger.Record, error] { return d.Journal.DB.List(ctx, q, d.Process.Now) },
		func(r ledger.Record) string { return r.Actor.Tenant })
}

// Audit yields the events that match q.
func (d *Desk) Audit(ctx context.Context, q ledger.AuditQuery) iter.Seq2[ledger.Event, error] {
	return visible(ctx, d, func() iter.Seq2[ledger.Event, error] {
		d.Journal.EmitNow() // what waits in memory, if it can be stored; a ledger that cannot be written can still be read
		return d.Journal.DB.Events(ctx, q)
	}, func(e ledger.Event) string { return e.Tenant })
}

// visible yields the items that the context's actor may see. The loop's body is
// the application's and may be slow, so Close does not wait for it, but ends it.
func visible[T any](ctx context.Context, d *Desk, items func() iter.Seq2[T, error], tenant func(T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		var all iter.Seq2[T, error]
		if err := d.operate(ctx, func(policy.Actor) error { all = items(); return nil }); err != nil {
			yield(none, err)
			return
		}
		s := scope.Of(ctx)
		for item, err := range all {
			if d.Process.Closed() && s.Process != d.Process {
				err = process.ErrClosed
			}
			if err != nil {
				yield(none, err)
				return
			}
			if journal.Sees(s.Actor, tenant(item)) && !yield(item, nil) {
				return
			}
		}
	}
}
