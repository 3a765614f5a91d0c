package records

import (
	"context"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

type pauseList struct {
	Pauses []ledger.Pause `wire:"1"`
}

func decodePauses(value []byte) ([]ledger.Pause, error) {
	var list pauseList
	if value == nil {
		return nil, nil
	}
	err := decode("the list of pauses", value, &list)
	return list.Pauses, err
}

// Pauses returns the pauses in force.
func (db *DB) Pauses(ctx context.Context) ([]ledger.Pause, error) {
	got, err := db.store.Get(ctx, pauseKey)
	if err != nil {
		return nil, err
	}
	return decodePauses(got[0].Value)
}

// EditPauses replaces the pauses with what f makes of them. f may run more than once.
func (db *DB) EditPauses(ctx context.Context, f func([]ledger.Pause) ([]ledger.Pause, error)) error {
	return db.edit(ctx, pauseKey, func(value []byte) ([]byte, error) {
		pauses, err := decodePauses(value)
		if err == nil {
			pauses, err = f(pauses)
		}
		if err != nil || len(pauses) == 0 {
			return nil, err
		}
		return wire.Marshal(&pauseList{pauses}), nil
	})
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
