package driver

import (
	"context"
	"errors"
	"sync"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
)

// nest follows the wrapped writes that one attempt makes. Say book_trip books a
// hotel and then returns an error: the hotel stands, so the trip has not failed.
type nest struct {
	journal *journal.Journal
	claimed *machine.Record

	mu     sync.Mutex
	writes int  // that have not failed
	noted  bool // the outer record says that it has nested writes
	ended  bool // the attempt has returned; a goroutine that it left behind may still call
	barred bool // and was reported to have done nothing
}

// Enter counts a nested write. The first is noted in the outer record before it
// is made, so that not even a crash lets the outer intent fail with it standing.
func (n *nest) Enter(ctx context.Context) error {
	n.mu.Lock()
	n.writes++
	barred, noted := n.barred, n.noted && !n.ended
	n.mu.Unlock()
	switch {
	case barred:
		return errors.New("the attempt that it is nested in has been given up")
	case noted:
		return nil
	}
	_, _, err := n.journal.ApplyTo(ctx, n.claimed.ID, machine.Nesting{Claimed: n.claimed}, machine.Session{})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noted = n.noted || err == nil
	return err
}

// Leave takes back the count of a nested write that had no effect.
func (n *nest) Leave(s reply.Status) {
	if !s.MayStand() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.writes--
	}
}

// end reports whether a nested write stands, as the attempt returns r. If none
// does and the attempt failed, the record is about to say that nothing was nested,
// so no write may come after.
func (n *nest) end(r tool.Returned) (stands bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ended = true
	n.barred = n.writes == 0 && (r.Mark.NothingApplied() || n.noted && r.Err != nil && r.Mark != mark.Accepted)
	return n.writes > 0
}
