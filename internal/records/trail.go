package records

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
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
	batches  []ledger.Change // keyed already, so that none can be stored twice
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

// pack turns the events gathered into batches that wait for the next Flush.
func (t *Trail) pack() {
	for events := range bySpan(t.events) {
		if t.unsaved >= maxUnsaved {
			t.dropped += len(events)
			continue
		}
		batch := t.batch(events)
		t.batches, t.unsaved = append(t.batches, batch), t.unsaved+len(batch.Value)
	}
	clear(t.events)
	t.events = t.events[:0]
}

// bySpan sorts events, and yields them in runs that lie within batchSpan of their first.
func bySpan(events []ledger.Event) iter.Seq[[]ledger.Event] {
	slices.SortStableFunc(events, func(a, b ledger.Event) int { return a.Time.Compare(b.Time) })
	return func(yield func([]ledger.Event) bool) {
		for rest := events; len(rest) > 0; {
			n := slices.IndexFunc(rest, func(e ledger.Event) bool { return e.Time.Sub(rest[0].Time) > batchSpan })
			if n < 0 {
				n = len(rest)
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// batch returns the change that stores a run of events under this writer's next key.
func (t *Trail) batch(events []ledger.Event) ledger.Change {
	for i := range events {
		foldApproval(&events[i])
	}
	t.sequence++
	key := trailPrefix + timeBytes(events[0].Time) + string(binary.BigEndian.AppendUint32(t.writer[:], t.sequence))
	return ledger.Change{Key: key, Value: wire.Marshal(&eventBatch{events}), Expect: ledger.Absent}
}

// Changes returns what stores events as part of another swap, in place of Add.
func (t *Trail) Changes(events ...ledger.Event) (changes []ledger.Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pack() // what happened earlier in the same instant keeps its place
	for run := range bySpan(slices.Clone(events)) {
		changes = append(changes, t.batch(run))
	}
	return changes
}

type alongKey struct{}

// Along returns a context under which [DB.Commit] stores a change's events in
// the same swap as the change, and marks it InTrail. It is for what people do:
// a crash must not leave an approval in force that the trail has never heard of.
func (t *Trail) Along(ctx context.Context) context.Context {
	return context.WithValue(ctx, alongKey{}, t)
}

// eventsAlong returns the changes that store the events of updates, if ctx asks for that.
func (db *DB) eventsAlong(ctx context.Context, updates []Update) []ledger.Change {
	t, _ := ctx.Value(alongKey{}).(*Trail)
	if t == nil || t.db != db {
		return nil
	}
	var events []ledger.Event
	for _, u := range updates {
		events, u.New.Change.InTrail = append(events, u.New.Change.Events...), true
	}
	return t.Changes(events...)
}

// foldApproval stores an approval's ID and digest in two fields that its event
// has no other use for. With fields of their own, the first release could not
// read any batch that held an approval.
func foldApproval(e *ledger.Event) {
	if e.Kind == ledger.EventApproved {
		e.RequestID, e.Status = e.ApprovalID, e.Digest
	}
}

// unfold gives a stored event the fields that are not stored as such.
func unfold(e *ledger.Event) {
	if e.Kind == ledger.EventApproved {
		e.ApprovalID, e.Digest, e.RequestID, e.Status = e.RequestID, e.Status, "", ""
	}
	if e.Attempt > 0 {
		e.IdempotencyKey = machine.RoundKey(e.IntentID, e.Round)
	}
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
	if err := t.store(ctx, batches); err != nil {
		return 0, err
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

// store writes the batches that are not stored yet. A flush that failed may have
// applied, and writing one again would bring back text that has been erased since.
func (t *Trail) store(ctx context.Context, batches []ledger.Change) error {
	ctx, cancel := detach(ctx)
	defer cancel()
	if len(batches) == 0 {
		return nil
	}
	if _, err := t.db.store.Swap(ctx, batches...); !errors.Is(err, ledger.ErrConflict) {
		return err
	}
	keys := make([]string, len(batches))
	for i, b := range batches {
		keys[i] = b.Key
	}
	stored, err := t.db.store.Get(ctx, keys...)
	var missing []ledger.Change
	for i, e := range stored {
		if e.Version == ledger.Absent {
			missing = append(missing, batches[i])
		}
	}
	if err == nil && len(missing) > 0 {
		_, err = t.db.store.Swap(ctx, missing...)
	}
	return err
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
					unfold(&ev)
					pending = append(pending, ev)
				}
			}
			slices.SortStableFunc(pending, func(a, b ledger.Event) int { return a.Time.Compare(b.Time) })
		}
		emit(time.Time{})
	}
}
