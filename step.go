package execlayer

import (
	"context"
	"errors"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// store steps a record and stores the result, starting again from a fresh read
// whenever another writer got there first. On an error it returns the step
// that it could not store. The caller announces a stored one.
func (l *Layer) store(ctx context.Context, r machine.Record, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	s.Lease = l.cfg.Lease
	for range records.MaxRaces {
		old := r
		next, act, err := machine.Step(old, e, s, l.now())
		if err == nil {
			err = l.db.Commit(ctx, records.Update{Old: &old, New: &next})
		}
		if !errors.Is(err, ledger.ErrConflict) {
			return next, act, err
		}
		if r, err = l.reload(ctx, old.ID); err != nil {
			return next, act, err
		}
	}
	return r, machine.Action{}, ledger.ErrConflict
}

// apply is store and announce.
func (l *Layer) apply(ctx context.Context, r machine.Record, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	next, act, err := l.store(ctx, r, e, s)
	if err == nil {
		l.announce(&next)
	}
	return next, act, err
}

// applyTo is apply on an intent's stored record.
func (l *Layer) applyTo(ctx context.Context, id string, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	r, err := l.reload(ctx, id)
	if err != nil {
		return r, machine.Action{}, err
	}
	return l.apply(ctx, r, e, s)
}

// reload reads a record for work that goes on whether or not its caller waits.
func (l *Layer) reload(ctx context.Context, id string) (machine.Record, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), defaultTimeout)
	defer cancel()
	r, err := l.db.Load(ctx, id)
	if err == nil && !r.Exists() {
		err = ErrNotFound
	}
	return r, err
}

// announce tells the worker and the audit trail of a stored step.
func (l *Layer) announce(r *machine.Record) {
	if r.Change.Dirty {
		l.worker.wakeAt(r.Wake)
		l.emit(r.Change.Events...)
	}
}
