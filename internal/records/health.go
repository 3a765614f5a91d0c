package records

import (
	"context"
	"fmt"

	"example.com/execlayer/ledger"
)

// Ping reads one small entry that every ledger has.
func (db *DB) Ping(ctx context.Context) error {
	got, err := db.store.Get(ctx, formatKey)
	if err == nil && got[0].Version == ledger.Absent {
		return fmt.Errorf("%w: it has been emptied since it was opened; restore a backup", ledger.ErrDamaged)
	}
	return err
}
