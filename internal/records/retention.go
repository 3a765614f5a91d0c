package records

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// DefaultAuditRetention applies until an application stores another.
const DefaultAuditRetention = 30 * 24 * time.Hour

type auditSettings struct {
	Retention time.Duration `wire:"1"`
}

// KeepEvents sets how long the audit trail is kept, for every process.
func (db *DB) KeepEvents(ctx context.Context, retention time.Duration) error {
	return db.edit(ctx, auditKey, func([]byte) ([]byte, error) { return wire.Marshal(&auditSettings{retention}), nil })
}

func decodeRetention(e ledger.Entry, otherwise time.Duration) (time.Duration, error) {
	if e.Version == ledger.Absent {
		return otherwise, nil
	}
	var settings auditSettings
	err := decode("the audit trail's retention", e.Value, &settings)
	return settings.Retention, err
}

// KeptUntil returns when a retention ends for every event of a batch.
func (k BatchKey) KeptUntil(retention time.Duration) time.Time {
	return k.Time().Add(batchSpan).Add(retention)
}

// TrimEvents deletes the batches whose events are all older than the trail's
// retention, which is otherwise if it was never set.
//
// A batch that is in the log stays for at least the retention that was signed
// with it. Anyone who can write the ledger can shorten the setting, so that
// must not be a way to make signed events vanish unnoticed.
func (db *DB) TrimEvents(ctx context.Context, now time.Time, otherwise time.Duration) error {
	got, err := db.store.Get(ctx, auditKey, logHeadKey)
	if err != nil {
		return err
	}
	retention, err := decodeRetention(got[0], otherwise)
	if err != nil {
		return err
	}
	before, logged := BatchesAt(now.Add(-retention).Add(-batchSpan)), got[1].Version != ledger.Absent

	// Witnesses are looked for by themselves, since the first release deletes a batch and leaves its witness.
	err = db.sweep(ctx, ledger.Range{From: witnessPrefix, To: witnessKey(before)}, func(page []ledger.Entry) (changes []ledger.Change, _ error) {
		for _, e := range page {
			key := BatchKey(e.Key[len(witnessPrefix):])
			w, err := decodeWitness(e)
			if err != nil {
				return nil, err
			}
			if now.After(key.KeptUntil(w.Retention)) {
				changes = append(changes, ledger.Change{Key: e.Key, Expect: ledger.AnyVersion}, ledger.Change{Key: key.stored(), Expect: ledger.AnyVersion})
			}
		}
		return changes, nil
	})
	if err != nil {
		return err
	}
	return db.sweep(ctx, ledger.Range{From: trailPrefix, To: before.stored()}, func(page []ledger.Entry) (changes []ledger.Change, _ error) {
		batches, err := db.withWitnesses(ctx, page)
		for _, b := range batches {
			if b.Witness == nil {
				changes = append(changes, ledger.Change{Key: b.Key.stored(), Expect: ledger.AnyVersion})
				if logged {
					changes = append(changes, ledger.Change{Key: witnessKey(b.Key), Expect: ledger.Absent})
				}
			}
		}
		if logged && len(changes) > 0 {
			changes = append(changes, moveFence())
		}
		return changes, err
	})
}

// sweep stores the changes that f makes of each page of r. A page whose changes
// lose a race is read again.
func (db *DB) sweep(ctx context.Context, r ledger.Range, f func([]ledger.Entry) ([]ledger.Change, error)) error {
	r.Limit = 64
	for races := 0; races < MaxRaces; {
		page, err := db.store.Scan(ctx, r)
		if err != nil || len(page) == 0 {
			return err
		}
		changes, err := f(page)
		if err == nil && len(changes) > 0 {
			_, err = db.store.Swap(ctx, changes...)
		}
		switch {
		case errors.Is(err, ledger.ErrConflict):
			races++
		case err != nil:
			return err
		default:
			r.From, races = page[len(page)-1].Key+"\x00", 0
		}
	}
	return ledger.ErrConflict
}
