package records

import (
	"context"
	"iter"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Summary is what the indexes know of a record without reading it.
type Summary struct {
	ID      string
	Tool    string         `wire:"1"`
	Updated time.Time      `wire:"2"`
	Timers  machine.Timers `wire:"3"`
}

// isOpen reports whether r belongs to the small set that workers and operators watch.
func isOpen(r *machine.Record) bool { return !r.Done() || r.Flag != "" || r.NotifyPending }

// indexes returns the index entries that r must have. Their keys depend on
// stored fields alone, so any release can find the ones that another wrote.
func indexes(r *machine.Record) []ledger.Change {
	if !r.Exists() {
		return nil
	}
	id := idBytes(r.ID)
	entries := make([]ledger.Change, 0, 4)
	add := func(key string, value []byte) {
		entries = append(entries, ledger.Change{Key: key, Value: value, Expect: ledger.AnyVersion})
	}
	summary := func() []byte { return wire.Marshal(&Summary{Tool: r.Tool, Updated: r.Updated, Timers: r.Timers()}) }
	if isOpen(r) {
		add(openPrefix+timeBytes(r.Wake)+id, summary())
	} else {
		add(closedPrefix+timeBytes(r.Updated)+id, []byte{})
		if len(r.FollowUps) > 0 && !r.Wake.IsZero() {
			add(agingPrefix+timeBytes(r.Wake)+id, summary()) // a recheck needs a process that has the tool
		} else if !r.Wake.IsZero() {
			add(agingPrefix+timeBytes(r.Wake)+id, []byte{})
		}
	}
	if r.MayHold() {
		for _, scope := range r.Scopes() {
			add(holdPrefix+string(scope[:])+id, []byte{})
		}
	}
	return entries
}

func appendIndexChanges(changes []ledger.Change, u Update) []ledger.Change {
	before, now := indexes(u.Old), indexes(u.New)
	for _, b := range before {
		if !slices.ContainsFunc(now, func(c ledger.Change) bool { return c.Key == b.Key }) {
			changes = append(changes, ledger.Change{Key: b.Key, Expect: ledger.AnyVersion})
		}
	}
	for _, n := range now {
		// A summary is always written again; the other entries are only their keys.
		if len(n.Value) > 0 || !slices.ContainsFunc(before, func(c ledger.Change) bool { return c.Key == n.Key }) {
			changes = append(changes, n)
		}
	}
	if u.New.Round > max(1, u.Old.Round) {
		changes = append(changes, ledger.Change{Key: roundKey(u.New.ID, u.New.Round), Value: []byte(idBytes(u.New.ID)), Expect: ledger.AnyVersion})
	}
	return changes
}

func roundKey(id string, round int) string { return roundPrefix + idBytes(machine.RoundKey(id, round)) }

func summarize(e ledger.Entry) (Summary, error) {
	var s Summary
	if e.Key[:1] == agingPrefix && len(e.Value) == 0 {
		s.Timers.Age = timeIn(e.Key)
	} else if err := decode("the index of open records", e.Value, &s); err != nil {
		return s, err
	}
	s.ID = idAtEnd(e.Key)
	return s, nil
}

// Due yields the records whose first timer is between from, if that is set, and now,
// the open ones first. It calls next with the first timer after now in each index.
func (db *DB) Due(ctx context.Context, from, now time.Time, next func(time.Time)) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		for _, prefix := range []string{openPrefix, agingPrefix} {
			r := ledger.Range{From: prefix, To: prefix + timeBytes(time.Time{})}
			if !from.IsZero() {
				r.From += timeBytes(from)
			}
			for e, err := range db.scan(ctx, r) {
				if err != nil {
					yield(Summary{}, err)
					return
				}
				if at := timeIn(e.Key); at.After(now) {
					next(at)
					break
				}
				if !yield(summarize(e)) {
					return
				}
			}
		}
	}
}

// Open returns every record that is unfinished, flagged or owed a notice.
func (db *DB) Open(ctx context.Context) ([]Summary, error) {
	var open []Summary
	for e, err := range db.scan(ctx, prefixed(openPrefix)) {
		if err != nil {
			return nil, err
		}
		s, err := summarize(e)
		if err != nil {
			return nil, err
		}
		open = append(open, s)
	}
	return open, nil
}
