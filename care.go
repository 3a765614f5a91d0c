package execlayer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Prune deletes the settled, unflagged intents that were last updated before a
// time, and returns how many. If progress is not nil, it is called with the count so far.
//
// This gives up the protection that Retention keeps: a repeat of a pruned call
// is a new intent and has its effect again, unless the service still knows the
// key. Prune only what nothing can ask for any more.
func (l *Layer) Prune(ctx context.Context, before time.Time, progress func(pruned int)) (n int, err error) {
	err = l.operate(ctx, func(a Actor) error {
		if before.IsZero() || before.After(l.now()) {
			return errors.New("execlayer: Prune needs a time in the past")
		}
		err := l.db.Prune(ctx, before, func(r *machine.Record) bool {
			return sees(a, r.Actor.Tenant) && !r.Bound
		}, tally(&n, progress))
		if n > 0 {
			l.emitNow(ledger.Event{Time: l.now(), Kind: ledger.EventPruned, Tenant: a.Tenant, Actor: a.ID,
				Detail: fmt.Sprintf("%d intents last updated before %s", n, before.UTC().Format(time.RFC3339))})
		}
		return err
	})
	return n, err
}

// Verify reads the whole ledger, while it is in use, and returns an error that
// wraps [ledger.ErrDamaged] if a record is unreadable or disagrees with the
// indexes. If progress is not nil, it is called with the records checked so far.
// It needs an operator who spans all tenants.
func (l *Layer) Verify(ctx context.Context, progress func(records int)) error {
	return l.operate(ctx, func(a Actor) error {
		if a.Tenant != "" {
			return fmt.Errorf("%w: checking the ledger reads every tenant's records", ErrForbidden)
		}
		return l.db.Verify(ctx, tally(new(int), progress))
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
