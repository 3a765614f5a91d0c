package records

import (
	"context"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// backfillDone is the value of backfillKey once every record has been looked at.
// Until then it is the key to go on from, so that a restart loses nothing.
const backfillDone = "done"

// Backfill writes the hints that an older program left out: those of a tool's open
// records and, once for the whole ledger, of every rejection. Without them a call
// would not find a twin that was in doubt, or rejected, before the upgrade.
// Each read and write has its own timeout, since a large ledger takes a while.
func (db *DB) Backfill(tool string) error {
	ctx := context.Background()
	open, err := bounded(ctx, db.Open)
	if err != nil {
		return err
	}
	var ids []string
	for _, s := range open {
		if s.Tool == tool {
			ids = append(ids, s.ID)
		}
	}
	for page := range slices.Chunk(ids, listBatch) {
		if _, err := bounded(ctx, func(ctx context.Context) (bool, error) { return true, db.backfillOpen(ctx, page) }); err != nil {
			return err
		}
	}
	for done := false; !done && err == nil; {
		done, err = bounded(ctx, db.backfillRejections)
	}
	return err
}

func bounded[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	return f(ctx)
}

func (db *DB) backfillOpen(ctx context.Context, ids []string) error {
	rs, err := db.LoadAll(ctx, ids)
	if err != nil {
		return err
	}
	var wanted []ledger.Change
	for i := range rs {
		wanted = append(wanted, hints(&rs[i])...)
	}
	return db.putMissing(ctx, wanted)
}

// backfillRejections looks at the next page of records, and reports whether that was the last.
func (db *DB) backfillRejections(ctx context.Context) (done bool, _ error) {
	got, err := db.store.Get(ctx, backfillKey)
	if err != nil || string(got[0].Value) == backfillDone {
		return true, err
	}
	r := prefixed(recordPrefix)
	r.From, r.Limit = max(r.From, string(got[0].Value)), 4096
	page, err := db.store.Scan(ctx, r)
	if err != nil {
		return false, err
	}
	var wanted []ledger.Change
	next := backfillDone
	for _, e := range page {
		// A record that cannot be read is refused when it is used, and must not stop every tool here.
		if r, err := decodeRecord(e); err == nil && r.Distrust != nil {
			wanted = append(wanted, rejections(&r)...)
		}
		next = e.Key + "\x00"
	}
	if err := db.putMissing(ctx, wanted); err != nil {
		return false, err
	}
	// Another process may be further on. If so, its place stands.
	return next == backfillDone, db.edit(ctx, backfillKey, func(stored []byte) ([]byte, error) {
		if string(stored) != string(got[0].Value) {
			return stored, nil
		}
		return []byte(next), nil
	})
}

// putMissing stores those of entries whose keys are absent.
func (db *DB) putMissing(ctx context.Context, entries []ledger.Change) error {
	if len(entries) == 0 {
		return nil
	}
	entries = lastOfEachKey(entries)
	keys := make([]string, len(entries))
	for i, c := range entries {
		keys[i] = c.Key
	}
	got, err := db.store.Get(ctx, keys...)
	if err != nil {
		return err
	}
	var missing []ledger.Change
	for i, e := range got {
		if e.Version == ledger.Absent {
			missing = append(missing, entries[i])
		}
	}
	if len(missing) > 0 {
		_, err = db.swap(ctx, "", machine.Change{}, missing)
	}
	return err
}

// lastOfEachKey drops the changes that a later one replaces, since a swap names each key once.
func lastOfEachKey(changes []ledger.Change) []ledger.Change {
	last := make(map[string]int, len(changes))
	for i, c := range changes {
		last[c.Key] = i
	}
	kept := changes[:0]
	for i, c := range changes {
		if last[c.Key] == i {
			kept = append(kept, c)
		}
	}
	return kept
}
