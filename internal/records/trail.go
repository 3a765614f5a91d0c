package records

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"iter"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Bounds on one stored batch of events, and on what waits in memory.
const (
	batchEvents = 256
	batchSpan   = time.Minute
	maxUnsaved  = 32 << 20 // bytes
)

type eventBatch struct {
	Events []ledger.Event `wire:"1"`
}

// Trail gathers one process's audit events, and stores them in batches so that
// no call waits for the disk on their account.
type Trail struct {
	db     *DB
	writer [6]byte

	flushing latch.Latch // keeps a flush from returning before an earlier one's events are stored

	mu       sync.Mutex
	events   []ledger.Event
	batches  []ledger.Change // keyed already, so that storing one twice is harmless
	unsaved  int             // their bytes
	sequence uint32
	dropped  int
}

// Trail returns a new writer of the audit trail.
func (db *DB) Trail() *Trail {
	t := &Trail{db: db, flushing: latch.New()}
	rand.Read(t.writer[:])
	return t
}

// Add takes events for the next Flush, and reports whether that should come soon.
func (t *Trail) Add(events ...ledger.Event) (full bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.events = append(t.events, events...); len(t.events) >= batchEvents {
		t.pack()
	}
	return t.unsaved >= maxUnsaved/32
}

// pack turns the events gathered into batches, each within batchSpan of its key's time.
func (t *Trail) pack() {
	slices.SortStableFunc(t.events, func(a, b ledger.Event) int { return a.Time.Compare(b.Time) })
	for rest := t.events; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(e ledger.Event) bool { return e.Time.Sub(rest[0].Time) > batchSpan })
		if n < 0 {
			n = len(rest)
		}
		t.sequence++
		key := trailPrefix + timeBytes(rest[0].Time) + string(binary.BigEndian.AppendUint32(t.writer[:], t.sequence))
		if t.unsaved < maxUnsaved {
			value := wire.Marshal(&eventBatch{rest[:n]})
			t.batches, t.unsaved = append(t.batches, ledger.Change{Key: key, Value: value, Expect: ledger.AnyVersion}), t.unsaved+len(value)
		} else {
			t.dropped += n
		}
		rest = rest[n:]
	}
	clear(t.events)
	t.events = t.events[:0]
}

// Flush stores all that was added before it. On an error the events are kept
// for the next try. It returns how many have been dropped for want of room.
func (t *Trail) Flush(ctx context.Context) (dropped int, err error) {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	t.mu.Lock()
	t.pack()
	batches := slices.Clone(t.batches)
	t.mu.Unlock()
	if len(batches) > 0 {
		if _, err := t.db.swap(ctx, "", machine.Change{}, batches); err != nil {
			return 0, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range batches {
		t.unsaved -= len(b.Value)
	}
	t.batches = slices.Delete(t.batches, 0, len(batches))
	dropped, t.dropped = t.dropped, 0
	return dropped, nil
}

// Events yields the stored events that match q, in time order.
func (db *DB) Events(ctx context.Context, q ledger.AuditQuery) iter.Seq2[ledger.Event, error] {
	r := ledger.Range{From: trailPrefix, To: trailPrefix + timeBytes(q.Before)}
	if !q.After.IsZero() {
		r.From += timeBytes(q.After.Add(-batchSpan))
	}
	return func(yield func(ledger.Event, error) bool) {
		var pending []ledger.Event // sorted; batches from several writers overlap
		emit := func(upTo time.Time) bool {
			for ; len(pending) > 0 && (upTo.IsZero() || !pending[0].Time.After(upTo)); pending = pending[1:] {
				if !yield(pending[0], nil) {
					return false
				}
			}
			return true
		}
		for e, err := range db.scan(ctx, r) {
			var b eventBatch
			if err == nil {
				err = decode("the audit trail", e.Value, &b)
			}
			if err != nil {
				yield(ledger.Event{}, err)
				return
			}
			if !emit(timeIn(e.Key)) {
				return
			}
			for _, ev := range b.Events {
				if within(ev.Time, q.After, q.Before) && (q.Tool == "" || q.Tool == ev.Tool) && (q.IntentID == "" || q.IntentID == ev.IntentID) {
					if ev.Attempt > 0 {
						ev.IdempotencyKey = machine.RoundKey(ev.IntentID, ev.Round)
					}
					pending = append(pending, ev)
				}
			}
			slices.SortStableFunc(pending, func(a, b ledger.Event) int { return a.Time.Compare(b.Time) })
		}
		emit(time.Time{})
	}
}

type auditSettings struct {
	Retention time.Duration `wire:"1"`
}

// KeepEvents sets how long the audit trail is kept, for every process.
func (db *DB) KeepEvents(ctx context.Context, retention time.Duration) error {
	return db.edit(ctx, auditKey, func([]byte) ([]byte, error) { return wire.Marshal(&auditSettings{retention}), nil })
}

// TrimEvents deletes the batches whose events are all older than the trail's
// retention, which is otherwise if it was never set.
func (db *DB) TrimEvents(ctx context.Context, now time.Time, otherwise time.Duration) error {
	got, err := db.store.Get(ctx, auditKey)
	if err != nil {
		return err
	}
	settings := auditSettings{otherwise}
	if got[0].Version != ledger.Absent {
		if err := decode("the audit trail's retention", got[0].Value, &settings); err != nil {
			return err
		}
	}
	r := ledger.Range{From: trailPrefix, To: trailPrefix + timeBytes(now.Add(-settings.Retention).Add(-batchSpan)), Limit: 64}
	for {
		page, err := db.store.Scan(ctx, r)
		if err != nil || len(page) == 0 {
			return err
		}
		changes := make([]ledger.Change, len(page))
		for i, e := range page {
			changes[i] = ledger.Change{Key: e.Key, Expect: ledger.AnyVersion}
		}
		if _, err := db.store.Swap(ctx, changes...); err != nil {
			return err
		}
	}
}
