package execlayer

import (
	"context"
	"errors"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// resolve stores a person's word on a transaction.
func (l *Layer) resolve(ctx context.Context, id string, o machine.Order, happened bool) error {
	_, err := l.stepTransaction(ctx, id, nil, func(steps []machine.Record) machine.Event {
		return machine.Resolve{Order: o, Steps: steps, Happened: happened}
	})
	return err
}

// stepTransaction stores the event that a transaction's steps call for. If that
// ends the transaction, the same write releases them.
func (l *Layer) stepTransaction(ctx context.Context, id string, caller *machine.Caller, event func(steps []machine.Record) machine.Event) (machine.Record, error) {
	for range records.MaxRaces {
		txn, err := l.reload(ctx, id)
		if err != nil {
			return txn, err
		}
		stored, err := l.db.LoadAll(context.WithoutCancel(ctx), txn.Steps)
		if err != nil {
			return txn, err
		}
		now, steps := l.now(), make([]machine.Record, len(stored))
		for i := range stored {
			steps[i], _, _ = machine.Step(stored[i], nil, machine.Session{}, now)
		}
		next, _, err := machine.Step(txn, event(steps), machine.Session{Lease: l.cfg.Lease, Caller: waiting(ctx, caller)}, now)
		if err != nil {
			return txn, err
		}
		updates := []records.Update{{Old: &txn, New: &next}}
		// A step that time has ended is stored first and alone, since its charge goes back with it.
		if i := slices.IndexFunc(steps, func(r machine.Record) bool { return len(r.Change.Refund) > 0 }); i >= 0 {
			if _, _, err := l.apply(ctx, stored[i], nil, machine.Session{}); err != nil {
				return txn, err
			}
			continue
		}
		for i := range stored {
			if next.Done() {
				steps[i], _, _ = machine.Step(stored[i], machine.Released{Transaction: &next}, machine.Session{}, now)
			}
			updates = append(updates, records.Update{Old: &stored[i], New: &steps[i]})
		}
		if next.Aborted && next.Done() && !txn.Done() {
			if updates, err = l.dropUndos(ctx, stored, updates); err != nil {
				return txn, err
			}
		}
		if err := l.db.Commit(ctx, updates...); errors.Is(err, ledger.ErrConflict) {
			continue
		} else if err != nil {
			return txn, err
		}
		for _, u := range updates {
			l.announce(u.New)
		}
		return next, nil
	}
	return machine.Record{}, ledger.ErrConflict
}

// waiting returns caller, unless its context says that it has gone.
func waiting(ctx context.Context, caller *machine.Caller) *machine.Caller {
	if ctx.Err() != nil {
		return nil
	}
	return caller
}
