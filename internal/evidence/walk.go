package evidence

import (
	"context"
	"maps"
	"slices"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Bounds on one step of a walk, which is all that is held in memory at once.
const (
	stepBatches = 256
	stepBytes   = 128 << 10
	stepEvents  = 1024
	stepRecords = 128
)

// pager reads a part of the trail in steps of about stepBytes.
type pager struct {
	db       *records.DB
	from, to records.BatchKey
	limit    int
}

// read returns the next batches, and the same ones again until they are passed.
func (p *pager) read(ctx context.Context) ([]records.Batch, error) {
	return p.db.Batches(ctx, p.from, p.to, max(p.limit, 4))
}

func (p *pager) pass(page []records.Batch) {
	size := 1
	for i := range page {
		size += page[i].Size()
	}
	p.from, p.limit = page[len(page)-1].Key.Next(), min(len(page)*stepBytes/size, 4*len(page), stepBatches)
}

// pacer makes a long walk give way to calls. It shares their disk, and often
// their processors, so while they are being made it rests most of the time.
// This is real time, as is all that concerns the ledger's load.
type pacer struct {
	db     *records.DB
	began  time.Time        // the work since the last rest
	newest records.BatchKey // when it last looked
	called time.Time        // when it last saw that change
}

const (
	workSlice  = 25 * time.Millisecond
	restFactor = 15
	quietAfter = time.Second // several flushes of a busy trail
)

// rest is called between steps.
func (p *pacer) rest(ctx context.Context) error {
	if p.began.IsZero() {
		p.began = time.Now()
	}
	worked := time.Since(p.began)
	if worked < workSlice {
		return ctx.Err()
	}
	defer func() { p.began = time.Now() }()
	newest, err := p.db.LastBatch(ctx, records.BatchesAt(time.Now().Add(time.Minute)))
	if err != nil {
		return err
	}
	if first := p.newest == records.TrailStart; newest != p.newest && (!first || time.Since(newest.Time()) < quietAfter) {
		p.called = time.Now()
	}
	if p.newest = newest; time.Since(p.called) < quietAfter {
		select {
		case <-time.After(min(restFactor*worked, 5*time.Second)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// ofRecord reports whether e is part of a record's history, and not only of the trail.
func ofRecord(e *ledger.Event) bool {
	return e.IntentID != "" && e.Round > 0 && e.State != "" && e.Kind != ledger.EventCalled
}

// witnessed is an event with its witness, and the position of its batch in the log.
type witnessed struct {
	*ledger.Event
	witness  *records.EventWitness
	position int64
}

// byIntent holds the events of one step that belong to records, in order.
type byIntent map[string][]witnessed

func (m byIntent) add(events []ledger.Event, w *records.Witness) {
	for i := range events {
		if e := &events[i]; ofRecord(e) {
			m[e.IntentID] = append(m[e.IntentID], witnessed{e, &w.Events[i], w.Position})
		}
	}
}

// each calls f with each record, whether or not it exists, and its events.
func (m byIntent) each(ctx context.Context, db *records.DB, f func(*machine.Record, []witnessed) error) error {
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(m)), stepRecords) {
		rs, err := db.LoadAll(ctx, ids)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if err := f(&rs[i], m[id]); err != nil {
				return err
			}
		}
	}
	return nil
}
