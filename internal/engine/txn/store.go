package txn

import (
	"context"
	"errors"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Resolve stores a person's word on a transaction.
func (c *Coordinator) Resolve(ctx context.Context, id string, o machine.Order, happened bool) error {
	_, err := c.Step(ctx, id, nil, func(steps []machine.Record) machine.Event {
		return machine.Resolve{Order: o, Steps: steps, Happened: happened}
	})
	return err
}

// Step stores the event that a transaction's steps call for. If that
// ends the transaction, the same write releases them, so that a crash
// cannot leave a step bound to a transaction that is over.
func (c *Coordinator) Step(ctx context.Context, id string, caller *machine.Caller, event func(steps []machine.Record) machine.Event) (machine.Record, error) {
	for range records.MaxRaces {
		txn, err := c.Journal.Reload(ctx, id)
		if err != nil {
			return txn, err
		}
		stored, err := c.Journal.DB.LoadAll(context.WithoutCancel(ctx), txn.Steps)
		if err != nil {
			return txn, err
		}
		now, steps := c.Process.Now(), make([]machine.Record, len(stored))
		for i := range stored {
			steps[i], _, _ = machine.Step(stored[i], nil, machine.Session{}, now)
		}
		next, _, err := machine.Step(txn, event(steps), machine.Session{Lease: c.Journal.Lease, Caller: waiting(ctx, caller)}, now)
		if err != nil {
			return txn, err
		}
		updates := []records.Update{{Old: &txn, New: &next}}
		// A step that time has ended is stored first and alone, since its charge goes back with it.
		if i := slices.IndexFunc(steps, func(r machine.Record) bool { return len(r.Change.Refund) > 0 }); i >= 0 {
			if _, _, err := c.Journal.Apply(ctx, stored[i], nil, machine.Session{}); err != nil {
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
			if updates, err = c.dropUndos(ctx, stored, updates); err != nil {
				return txn, err
			}
		}
		if err := c.Journal.DB.Commit(ctx, updates...); errors.Is(err, ledger.ErrConflict) {
			continue
		} else if err != nil {
			return txn, err
		}
		for _, u := range updates {
			c.Journal.Announce(u.New)
		}
		return next, nil
	}
	return machine.Record{}, ledger.ErrConflict
}

// waiting returns caller, unless its context says that it has gone: an
// ending must not be stored as heard when nobody is there to hear it.
func waiting(ctx context.Context, caller *machine.Caller) *machine.Caller {
	if ctx.Err() != nil {
		return nil
	}
	return caller
}
