package records

import (
	"context"

	"example.com/execlayer/ledger"
)

// Tally is an event that counts what a run of swaps has done. Each swap rewrites
// it, so wherever a crash ends the run, the trail has the true count.
type Tally struct {
	trail *Trail
	event func(n int) ledger.Event
	key   string // of its batch; empty until one is stored
	count int
}

// Tally returns a tally whose event, for a count of n, is event(n).
func (t *Trail) Tally(event func(n int) ledger.Event) *Tally { return &Tally{trail: t, event: event} }

// swap stores changes together with a count that is n higher.
func (t *Tally) swap(ctx context.Context, n int, changes []ledger.Change) error {
	batch := t.trail.Changes(t.event(t.count + n))[0]
	if t.key != "" {
		// A batch that a checkpoint has signed, or is about to, must not change.
		batch.Key, batch.Expect = t.key, ledger.AnyVersion
		changes = append(changes, moveFence(), ledger.Change{Key: witnessKey(BatchKey(t.key[len(trailPrefix):])), Expect: ledger.Absent})
	}
	_, err := t.trail.db.store.Swap(ctx, append(changes, batch)...)
	if t.key, t.count = batch.Key, t.count+n; err != nil {
		t.key, t.count = "", 0 // the next try begins another event
	}
	return err
}
