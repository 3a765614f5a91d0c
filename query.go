package execlayer

import (
	"context"
	"fmt"
	"iter"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// operate runs an operator's action, as the context's actor.
func (l *Layer) operate(ctx context.Context, action func(Actor) error) error {
	s := scopeOf(ctx)
	if !l.enter(s.layer == l) {
		return ErrClosed
	}
	defer l.leave()
	if s.actor.ID == "" {
		return fmt.Errorf("%w: nobody is acting; name the person with WithActor", ErrForbidden)
	}
	if err := checkNames(s.actor, Request{}); err != nil {
		return fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return action(s.actor)
}

// sees reports whether a may see and touch a tenant's records.
func sees(a Actor, tenant string) bool { return a.Tenant == tenant || a.Tenant == "" && a.ID != "" }

// loadFor returns a record that a may see. Another tenant's looks like none.
func (l *Layer) loadFor(ctx context.Context, a Actor, id string) (machine.Record, error) {
	l.backlog.save(ctx, id)
	r, err := l.db.Load(ctx, id)
	if err == nil && (!r.Exists() || !sees(a, r.Actor.Tenant)) {
		return machine.Record{}, ErrNotFound
	}
	return r, err
}

// Get returns an intent's record as it stands now.
//
// Get and the other methods for operators act as the context's actor, and
// return [ErrForbidden] if there is none. An actor with a tenant sees and
// touches only that tenant's records. Beyond that, and an approval's roles, the
// application decides who may reach these methods.
func (l *Layer) Get(ctx context.Context, id string) (rec ledger.Record, err error) {
	err = l.operate(ctx, func(a Actor) error {
		r, err := l.loadFor(ctx, a, id)
		if err == nil {
			rec = machine.View(r, l.now())
		}
		return err
	})
	return rec, err
}

// List yields the records that match q, in order of their last stored event.
// An error ends it. A record that changes meanwhile may come at its old place,
// its new one, or neither.
//
// Flagged, NeedsPerson and unsettled States read only the open records, and
// IDPrefix and IdempotencyKey only their matches. Any other query reads every
// record in its time range.
func (l *Layer) List(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Record, error] {
	return visible(ctx, l, func() iter.Seq2[ledger.Record, error] { return l.db.List(ctx, q, l.now) },
		func(r ledger.Record) string { return r.Actor.Tenant })
}

// Audit yields the events that match q in time order: every call, refused ones
// and reads too, and every change to a record. An error ends it.
//
// Events reach the trail in batches, a fraction of a second after they happen.
// A crash can lose that last batch; a record's own History is always durable.
func (l *Layer) Audit(ctx context.Context, q ledger.AuditQuery) iter.Seq2[ledger.Event, error] {
	return visible(ctx, l, func() iter.Seq2[ledger.Event, error] {
		_ = l.backlog.flushTrail() // a ledger that cannot be written can still be read
		return l.db.Events(ctx, q)
	}, func(e ledger.Event) string { return e.Tenant })
}

// visible yields the items that the context's actor may see. The loop's body is
// the application's and may be slow, so Close does not wait for it, but ends it.
func visible[T any](ctx context.Context, l *Layer, items func() iter.Seq2[T, error], tenant func(T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		var all iter.Seq2[T, error]
		if err := l.operate(ctx, func(Actor) error { all = items(); return nil }); err != nil {
			yield(none, err)
			return
		}
		s := scopeOf(ctx)
		for item, err := range all {
			if l.closing.Err() != nil && s.layer != l {
				err = ErrClosed
			}
			if err != nil {
				yield(none, err)
				return
			}
			if sees(s.actor, tenant(item)) && !yield(item, nil) {
				return
			}
		}
	}
}
