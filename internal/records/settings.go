package records

import (
	"context"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Controls is what every write reads along with its record.
type Controls struct {
	Pauses []ledger.Pause `wire:"1"`
	// Holding names the tools with key fields that have ever had an intent which
	// could hold a call. Most have not, and their calls need not look for one.
	Holding []string `wire:"2"`
}

func decodeControls(value []byte) (Controls, error) {
	if value == nil {
		return Controls{}, nil
	}
	var c Controls
	err := decode("the list of pauses", value, &c)
	return c, err
}

// Pauses returns the pauses in force.
func (db *DB) Pauses(ctx context.Context) ([]ledger.Pause, error) {
	got, err := db.store.Get(ctx, controlsKey)
	if err != nil {
		return nil, err
	}
	c, err := decodeControls(got[0].Value)
	return c.Pauses, err
}

// EditControls stores what f makes of the controls, with along in the same swap. f may run more than once.
func (db *DB) EditControls(ctx context.Context, f func(*Controls) error, along ...ledger.Change) error {
	return db.edit(ctx, controlsKey, func(value []byte) ([]byte, error) {
		c, err := decodeControls(value)
		if err == nil {
			err = f(&c)
		}
		if err != nil || len(c.Pauses)+len(c.Holding) == 0 {
			return nil, err
		}
		return wire.Marshal(&c), nil
	}, along...)
}
