package records

import (
	"context"

	"example.com/execlayer/internal/machine"
)

// Room returns the *machine.LimitError that debits would get now, and stores nothing.
func (db *DB) Room(ctx context.Context, tenant string, debits []machine.Charge) error {
	s := &chargedSwap{tenant: tenant, change: machine.Change{Debits: debits}}
	if _, _, err := db.combine(ctx, []*chargedSwap{s}, false); err != nil {
		return err
	}
	return s.err
}
