package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Prune deletes old settled records.
func (d *Desk) Prune(ctx context.Context, before time.Time, progress func(pruned int)) (n int, err error) {
	err = d.operate(ctx, func(a policy.Actor) error {
		if before.IsZero() || before.After(d.Process.Now()) {
			return errors.New("execlayer: Prune needs a time in the past")
		}
		now := d.Process.Now()
		event := func(n int) ledger.Event {
			return ledger.Event{Time: now, Kind: ledger.EventPruned, Tenant: a.Tenant, Actor: a.ID, Detail: evidence.PrunedDetail(n, before)}
		}
		err := d.Journal.DB.Prune(ctx, before, func(r *machine.Record) bool {
			return journal.Sees(a, r.Actor.Tenant) && !r.Bound
		}, d.Journal.Trail().Tally(event), tally(&n, progress))
		// A counter does not say whose it is, so only an operator of all tenants prunes them.
		if err == nil && a.Tenant == "" {
			err = d.Journal.DB.PruneCounters(ctx, before)
		}
		if n > 0 {
			d.Journal.Show(event(n))
		}
		return err
	})
	return n, err
}

// Verify checks the whole ledger.
func (d *Desk) Verify(ctx context.Context, progress func(records int)) error {
	return d.operate(ctx, func(a policy.Actor) error {
		if a.Tenant != "" {
			return fmt.Errorf("%w: checking the ledger reads every tenant's records", machine.ErrForbidden)
		}
		return d.Journal.DB.Verify(ctx, tally(new(int), progress))
	})
}

// tally returns a function that adds to total, and reports the sum.
func tally(total *int, progress func(int)) func(int) {
	return func(n int) {
		if *total += n; n > 0 && progress != nil {
			progress(*total)
		}
	}
}
