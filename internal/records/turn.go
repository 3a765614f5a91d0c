package records

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Turn says which process is looking an intent up, so that its replicas do not
// all ask the service the same question. It is only advice: a lookup cannot cause
// an effect, so nothing is lost if a turn is ignored or outlived. It has a key of
// its own, which a release that knows nothing of turns never reads.
type Turn struct {
	Owner uint64    `wire:"1"`
	Until time.Time `wire:"2"` // when its owner is presumed dead

	version ledger.Version
}

func turnKey(id string) string { return turnPrefix + idBytes(id) }

// turnIn returns the turn that e holds. One that cannot be read counts as over.
func turnIn(e ledger.Entry) Turn {
	var t Turn
	if wire.Unmarshal(e.Value, &t) != nil {
		t = Turn{}
	}
	t.version = e.Version
	return t
}

// TakeTurn stores want, unless another owner's turn stands at now. It returns the
// turn in force. After [ledger.ErrConflict] another process has just taken it.
func (db *DB) TakeTurn(ctx context.Context, id string, want Turn, now time.Time) (Turn, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	got, err := db.store.Get(ctx, turnKey(id))
	if err != nil {
		return Turn{}, err
	}
	// A turn much longer than this one was taken by a clock that is ahead.
	stored := turnIn(got[0])
	if left := stored.Until.Sub(now); stored.Owner != want.Owner && left > 0 && left/2 <= want.Until.Sub(now) {
		return stored, nil
	}
	want.version, err = db.store.Swap(ctx, ledger.Change{Key: turnKey(id), Value: wire.Marshal(&want), Expect: stored.version})
	return want, err
}

// EndTurn gives up a turn from TakeTurn. If that fails, the turn runs out by itself.
func (db *DB) EndTurn(ctx context.Context, id string, t Turn) {
	ctx, cancel := detach(ctx)
	defer cancel()
	_, _ = db.store.Swap(ctx, ledger.Change{Key: turnKey(id), Expect: t.version})
}

// TrimTurns deletes the turns that dead processes have left behind.
func (db *DB) TrimTurns(ctx context.Context, now time.Time) error {
	for e, err := range db.scan(ctx, prefixed(turnPrefix)) {
		if err == nil && turnIn(e).Until.Before(now) {
			_, err = db.store.Swap(ctx, ledger.Change{Key: e.Key, Expect: e.Version})
		}
		if err != nil && !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
	return nil
}
