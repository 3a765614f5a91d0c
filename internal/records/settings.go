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

// Identity is the settings that decide which of a tool's calls are one intent.
type Identity struct {
	Version    int      `wire:"1"`
	Namespace  string   `wire:"2"`
	Key        []string `wire:"3"` // sorted
	Ignore     []string `wire:"4"` // sorted
	PerRequest bool     `wire:"5"`
}

// KnowsTool reports whether any application has wrapped a write of this name.
func (db *DB) KnowsTool(ctx context.Context, tool string) (bool, error) {
	got, err := db.store.Get(ctx, toolPrefix+tool)
	return err == nil && got[0].Version != ledger.Absent, err
}

// KeyFields returns the key fields that a tool was last wrapped with.
func (db *DB) KeyFields(ctx context.Context, tool string) ([]string, error) {
	got, err := db.store.Get(ctx, toolPrefix+tool)
	if err != nil || got[0].Version == ledger.Absent {
		return nil, err
	}
	var id Identity
	err = decode("the settings of "+tool, got[0].Value, &id)
	return id.Key, err
}

// EditIdentity replaces a tool's stored settings, nil if there are none, with
// what f makes of them. f may run more than once.
func (db *DB) EditIdentity(ctx context.Context, tool string, f func(*Identity) (Identity, error)) error {
	return db.edit(ctx, toolPrefix+tool, func(value []byte) ([]byte, error) {
		var stored *Identity
		if value != nil {
			stored = new(Identity)
			if err := decode("the settings of "+tool, value, stored); err != nil {
				return nil, err
			}
		}
		next, err := f(stored)
		return wire.Marshal(&next), err
	})
}
