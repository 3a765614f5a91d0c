package machine

import (
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
)

// Looked is the end of a lookup that began at Began, when the record was Before.
//
// Finding the effect settles the round. Not finding it proves much less: the
// request may still be on its way, or the service's search may lag its writes.
type Looked struct {
	Before *Record
	Began  time.Time
	Result
}

func (e Looked) apply(t *transition) error {
	event := ledger.Event{Round: e.Before.Round, Attempt: e.Before.Attempts, Detail: e.Detail}
	if e.OK {
		event.Kind = ledger.EventFound
		t.succeed(e.Before, e.Result, event)
		t.countCopies(e.Before, e.Copies, 0)
		return nil
	}
	if e.Before.State == ledger.Accepted {
		t.polled(e, event)
		return nil
	}
	if e.Mark == mark.Accepted {
		t.takeAcceptance(e.Before, e.RemoteID, false)
		return nil
	}
	// Half an effect stays there, whatever has been claimed since.
	if e.Mark == mark.Partial && !t.Partial && t.inProgress() && t.IdempotencyKey == e.Before.IdempotencyKey {
		t.Partial, t.Change.Dirty = true, true
	}
	// The lookup cannot speak for an attempt that was claimed after it began.
	if t.Serial != e.Before.Serial || t.State != ledger.Unknown && t.State != ledger.Running {
		return nil
	}
	// "Not found" counts only if no attempt was running, and the lookup began
	// after the last one's effect would have become visible.
	quiet := t.State == ledger.Unknown && e.Before.State == ledger.Unknown
	conclusive := quiet && !t.clockBehind() && !e.Began.Before(later(t.searchableAt(), e.Before.Latest))
	event.Kind = ledger.EventNotFound
	switch {
	// The service itself says that nothing under this key did or will apply.
	case e.Mark == mark.RefusedUnderKey && !t.partStands():
		event.Kind, t.Spent = ledger.EventRefused, true // even if the attempt has yet to return
		t.settle(ledger.Failed, e.Detail)
	case e.Mark == mark.Partial:
		event.Kind, t.Partial, t.Reason = ledger.EventPartial, true, Brief(e.Detail)
		t.Searched = t.Searched || conclusive
		if t.Terms.Dedupes > 0 {
			// While the service knows the key, it would answer a resend as it did the
			// first, and the missing part would stay missing.
			t.NotBefore = later(t.NotBefore, t.lastEnded().Add(t.Terms.Dedupes))
		}
		t.putOff(time.Time{})
	case e.Failed:
		// A lookup that could not ask has learned nothing, so the doubt stays.
		event.Kind = ledger.EventLookupFailed
		t.putOff(time.Time{})
		t.Revisit = later(t.Revisit, t.stamp().Add(e.Wait))
	case conclusive && t.absenceCounts() && !t.partStands():
		// Nothing applied, so it is safe to send again. If one of these attempts
		// turns out to have succeeded after all, Disproved makes that an alarm.
		t.Disproved = t.Serial
		t.retry("a lookup found that no attempt had an effect")
	default:
		// Not found, but that is no proof. Once waiting longer cannot help,
		// Searched lets the record be flagged for a person.
		t.Searched = t.Searched || conclusive
		t.putOff(time.Time{})
	}
	t.log(event)
	return nil
}

// unboundedLag is how long lookups go on before a person is called, where the
// tool declares no lag. Most searches catch up within seconds, and calling
// someone at the first miss would page them for nothing.
const unboundedLag = 5 * time.Minute

// searchableAt returns when "not found" stops being worth waiting out.
func (r *Record) searchableAt() time.Time {
	if r.Terms.Lookup && r.Terms.LookupLag == 0 {
		return r.lastEnded().Add(unboundedLag)
	}
	return r.visibleAt()
}
