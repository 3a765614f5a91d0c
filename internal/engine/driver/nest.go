package driver

import (
	"context"
	"sync/atomic"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
)

// nest follows the wrapped writes that one attempt makes. Say book_trip books a
// hotel and then returns an error: the hotel stands, so the trip has not failed.
type nest struct {
	journal *journal.Journal
	claimed *machine.Record
	noted   atomic.Bool
	writes  atomic.Int32 // that have not failed
}

// Enter counts a nested write. The first is noted in the outer record before it
// is made, so that not even a crash lets the outer intent fail with it standing.
func (n *nest) Enter(ctx context.Context) error {
	if n.writes.Add(1); n.noted.Load() {
		return nil
	}
	_, _, err := n.journal.ApplyTo(ctx, n.claimed.ID, machine.Nesting{Claimed: n.claimed}, machine.Session{})
	n.noted.Store(err == nil)
	return err
}

// Leave takes back the count of a nested write that had no effect.
func (n *nest) Leave(s reply.Status) {
	if !s.Done() && !s.Open() && s != reply.Undone {
		n.writes.Add(-1)
	}
}
