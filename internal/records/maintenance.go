package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

const maintenanceBatch = 256

// Prune deletes the closed records last updated before cutoff that choose picks,
// with their indexes. It calls pruned after each batch.
func (db *DB) Prune(ctx context.Context, cutoff time.Time, choose func(*machine.Record) bool, tally *Tally, pruned func(n int)) error {
	r := ledger.Range{From: closedPrefix, To: closedPrefix + timeBytes(cutoff)}
	batch := newPace(maintenanceBatch)
	for races := 0; races < MaxRaces; {
		r.Limit = batch.size
		page, err := db.store.Scan(ctx, r)
		if err != nil || len(page) == 0 {
			return err
		}
		rs, err := db.LoadAll(ctx, idsOf(page))
		if err != nil {
			return err
		}
		batch.saw(rs)
		rs = slices.DeleteFunc(rs, func(r machine.Record) bool {
			return !r.Exists() || isOpen(&r) || !r.Timers().Work.IsZero() || !r.Updated.Before(cutoff) || !choose(&r)
		})
		if len(rs) > 0 {
			if err := tally.swap(ctx, len(rs), deletions(rs)); errors.Is(err, ledger.ErrConflict) {
				races++
				continue
			} else if err != nil {
				return err
			}
			pruned(len(rs))
		}
		r.From = page[len(page)-1].Key + "\x00"
	}
	return ledger.ErrConflict
}

func idsOf(entries []ledger.Entry) []string {
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = idAtEnd(e.Key)
	}
	return ids
}

func deletions(rs []machine.Record) []ledger.Change {
	var changes []ledger.Change
	for _, r := range rs {
		changes = append(changes, ledger.Change{Key: recordKey(r.ID), Expect: r.Version})
		for _, key := range indexKeys(&r) {
			changes = append(changes, ledger.Change{Key: key, Expect: ledger.AnyVersion})
		}
		for _, c := range hints(&r) {
			changes = append(changes, drop(c.Key))
		}
		if r.RequestID != "" {
			changes = append(changes, drop(withinPrefix+idBytes(r.ID)))
		}
		for round := 2; round <= r.Round; round++ {
			changes = append(changes, ledger.Change{Key: roundKey(r.ID, round), Expect: ledger.AnyVersion})
		}
	}
	return changes
}

func indexKeys(r *machine.Record) []string {
	var keys []string
	for _, c := range indexes(r) {
		keys = append(keys, c.Key)
	}
	return keys
}

// Verify checks that every value can be read, that every record is in its
// indexes, and that every index entry belongs to a record. Others may write meanwhile.
func (db *DB) Verify(ctx context.Context, checked func(records int)) error {
	batch := newPace(maintenanceBatch)
	for r := (ledger.Range{Limit: maintenanceBatch}); ; {
		page, err := db.store.Scan(ctx, r)
		if err != nil || len(page) == 0 {
			return err
		}
		var rs []machine.Record
		var indexed []ledger.Entry
		for _, e := range page {
			switch e.Key[:1] {
			case recordPrefix:
				rs = append(rs, machine.Record{})
				rs[len(rs)-1], err = decodeRecord(e)
			case openPrefix, closedPrefix, agingPrefix, holdPrefix:
				indexed, err = append(indexed, e), readable(e)
			default:
				err = readable(e)
			}
			if err != nil {
				return err
			}
		}
		if err := errors.Join(db.verifyIndexed(ctx, rs), db.verifyOwned(ctx, indexed, &batch)); err != nil {
			return err
		}
		checked(len(rs))
		r.From = page[len(page)-1].Key + "\x00"
	}
}

func readable(e ledger.Entry) error {
	switch e.Key[:1] {
	case openPrefix:
		_, err := summarize(e)
		return err
	case auditKey:
		return decode("the audit trail's retention", e.Value, new(auditSettings))
	case controlsKey:
		_, err := decodeControls(e.Value)
		return err
	case counterPrefix:
		return decode("a limit's counter", e.Value, new(machine.Counter))
	case aheadPrefix:
		return decode("a limit's counter", e.Value, new(machine.Ahead))
	case toolPrefix:
		return decode("a tool's settings", e.Value, new(Identity))
	case declaredPrefix:
		return decode("a tool's declarations", e.Value, new(Declared))
	case trailPrefix:
		return decode("the audit trail", e.Value, new(eventBatch))
	}
	return nil
}

// verifyIndexed checks that each of rs, if it is still as read, has its index entries.
func (db *DB) verifyIndexed(ctx context.Context, rs []machine.Record) error {
	if len(rs) == 0 {
		return nil
	}
	var keys []string
	for _, r := range rs {
		keys = append(append(keys, recordKey(r.ID)), indexKeys(&r)...)
		if r.Round > 1 {
			keys = append(keys, roundKey(r.ID, r.Round))
		}
	}
	got, err := db.store.Get(ctx, keys...)
	i, current := -1, false
	for _, e := range got {
		if e.Key[:1] == recordPrefix {
			i++
			current = e.Version == rs[i].Version
		} else if current && e.Version == ledger.Absent {
			return fmt.Errorf("%w: record %s is missing from an index; restore a backup", ledger.ErrDamaged, rs[i].ID)
		}
	}
	return err
}

// verifyOwned checks that each of entries, if it is still there, is one that its record must have.
func (db *DB) verifyOwned(ctx context.Context, entries []ledger.Entry, batch *pace) error {
	for len(entries) > 0 {
		var keys []string
		for _, e := range entries[:min(batch.size, len(entries))] {
			keys = append(keys, e.Key, recordKey(idAtEnd(e.Key)))
		}
		got, err := db.store.Get(ctx, keys...)
		if err != nil {
			return err
		}
		var rs []machine.Record
		for pair := range slices.Chunk(got, 2) {
			r, err := decodeRecord(pair[1])
			if err != nil {
				return err
			}
			if pair[0].Version != ledger.Absent && !slices.Contains(indexKeys(&r), pair[0].Key) {
				return fmt.Errorf("%w: an index lists record %s, which is missing or differs; restore a backup", ledger.ErrDamaged, r.ID)
			}
			rs = append(rs, r)
		}
		entries = entries[len(rs):]
		batch.saw(rs)
	}
	return nil
}
