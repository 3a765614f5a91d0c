package operator

import (
	"context"
	"iter"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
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
	return visible(ctx, d, q.Tool, func(name string) iter.Seq2[ledger.Record, error] {
		q := q
		q.Tool = name
		return d.Journal.DB.List(ctx, q, d.Process.Now)
	}, func(r ledger.Record) (string, string) { return r.Actor.Tenant, r.Tool })
}

// Audit yields the events that match q.
func (d *Desk) Audit(ctx context.Context, q ledger.AuditQuery) iter.Seq2[ledger.Event, error] {
	return visible(ctx, d, q.Tool, func(name string) iter.Seq2[ledger.Event, error] {
		q := q
		q.Tool = name
		d.Journal.EmitNow() // what waits in memory, if it can be stored; a ledger that cannot be written can still be read
		return d.Journal.DB.Events(ctx, q)
	}, func(e ledger.Event) (string, string) { return e.Tenant, e.Tool })
}

// visible yields the items that the context's actor may see. The loop's body is
// the application's and may be slow, so Close does not wait for it, but ends it.
// If the tool whose name is asked for was renamed, its items under its first name count too.
func visible[T any](ctx context.Context, d *Desk, name string, items func(tool string) iter.Seq2[T, error], whose func(T) (tenant, tool string)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		var all iter.Seq2[T, error]
		var known records.Declared
		err := d.operate(ctx, func(policy.Actor) (err error) {
			if name != "" && len(name) <= tool.MaxName {
				known, err = d.Journal.DB.Declared(ctx, name)
			}
			if known.FirstName == "" {
				all = items(name)
			} else {
				all = items("")
			}
			return err
		})
		if err != nil {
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
			tenant, of := whose(item)
			wanted := known.FirstName == "" || of == name || of == known.FirstName
			if wanted && journal.Sees(s.Actor, tenant) && !yield(item, nil) {
				return
			}
		}
	}
}
