package evidence

import (
	"context"
	"time"

	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Blanking chooses the events whose text is to go.
type Blanking struct {
	// Erased has the records that have been erased, with when each was last updated.
	// A later event is of a new round, which its record still describes.
	Erased map[string]time.Time
	// Loose, if set, picks further events among those that no record holds.
	Loose func(ledger.Event) bool
	// Along, if set, returns changes to store in each swap that blanks one of those.
	Along    func() []ledger.Change
	Progress func(batches int) // may be nil
}

// Blank removes the text and arguments of chosen events from the whole trail.
// Who did what, and when, stays. For a signed event it keeps the text's hash,
// and so needs no key. It is safe to run again, and beside a checkpoint.
func Blank(ctx context.Context, db *records.DB, b Blanking) error {
	var seen int
	var loose bool
	edit := func(batch *records.Batch) ([]ledger.Event, error) {
		if seen++; b.Progress != nil {
			b.Progress(seen)
		}
		if !b.mayTouch(batch) {
			return nil, nil
		}
		events, err := batch.Events()
		changed := false
		for i := range events {
			e, w := &events[i], new(records.EventWitness)
			if batch.Witness != nil && i < len(batch.Witness.Events) {
				w = &batch.Witness.Events[i]
			}
			updated, erased := b.Erased[e.IntentID]
			switch {
			case !hasText(e) && w.Salt == nil:
				continue
			case erased && e.Kind != ledger.EventErased && (!ofRecord(e) || !e.Time.After(updated)):
			case b.Loose != nil && hasText(e) && b.Loose(*e):
				loose = true
			default:
				continue
			}
			if hasText(e) {
				w.Erased = textHash(e, w)
				e.Detail, e.Args = erasedText, nil
			}
			w.Salt, changed = nil, true
		}
		if !changed {
			return nil, err
		}
		return events, nil
	}
	return db.RewriteBatches(ctx, edit, func() []ledger.Change {
		defer func() { loose = false }()
		if loose && b.Along != nil {
			return b.Along()
		}
		return nil
	})
}

// mayTouch saves decoding the whole trail in order to erase a few records.
func (b *Blanking) mayTouch(batch *records.Batch) bool {
	if b.Loose != nil || len(b.Erased) > 16 {
		return true
	}
	for id := range b.Erased {
		if batch.MayMention(id) {
			return true
		}
	}
	return false
}

// Text reports whether e has text that [Blank] could remove, and whether it is
// part of a record's history, which must then be erased with it.
func Text(e ledger.Event) (has, inHistory bool) { return hasText(&e), ofRecord(&e) }

type deferKey struct{}

// Defer makes Layer.Erase add to erased, and leave the trail to its caller, who
// can then [Blank] it for many records in one pass.
func Defer(ctx context.Context, erased map[string]time.Time) context.Context {
	return context.WithValue(ctx, deferKey{}, erased)
}

// Deferred returns the map that was given to [Defer], or nil.
func Deferred(ctx context.Context) map[string]time.Time {
	erased, _ := ctx.Value(deferKey{}).(map[string]time.Time)
	return erased
}
