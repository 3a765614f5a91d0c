package machine

import (
	"fmt"
	"strings"
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
)

// No client can stop a network from delivering one request twice, or a request
// from landing later than any declared lag. It can notice. So a round that was
// sent is looked up again after it has ended: once LookupLag has passed, and at the
// end of Recheck. A recheck only reports. It sends nothing and deletes nothing.

// recheckPatience is how long after its last recheck was due a round is still
// tried, if the lookup keeps failing.
const recheckPatience = 24 * time.Hour

// planRechecks plans the rechecks of a round that has just ended or been displaced.
func (t *transition) planRechecks() {
	if t.Terms.Recheck == 0 || t.Attempts == 0 || t.State == ledger.Undone {
		return
	}
	w := t.ownFollowUp()
	w.Last, w.Failures = t.stamp().Add(max(t.Terms.Recheck, t.Terms.LookupLag)), 0
	// With no lag declared, an early look could only raise a false alarm.
	if w.Next = w.Last; t.Terms.LookupLag > 0 {
		w.Next = t.stamp().Add(t.Terms.LookupLag)
	}
	t.setFollowUp(w)
}

// recheckAt returns when the next recheck is due; zero is never.
func (r *Record) recheckAt() (at time.Time) {
	for _, w := range r.FollowUps {
		at = sooner(at, w.Next)
	}
	return at
}

// DueRecheck returns the round whose recheck is due first, with its own key and arguments.
func (r *Record) DueRecheck() Record {
	at := r.recheckAt()
	w, _ := r.findFollowUp(func(w FollowUp) bool { return w.Next.Equal(at) })
	round, _ := r.followed(w)
	return round
}

// staleAt returns when w's recheck is given up if no process ever takes it, as
// when its tool is gone. Otherwise it would put off Retention for ever.
func (r *Record) staleAt(w FollowUp) time.Time {
	if w.Next.IsZero() {
		return time.Time{}
	}
	return w.Last.Add(max(r.Terms.Retention, 7*recheckPatience))
}

func (t *transition) dropStaleRechecks() {
	for _, w := range t.FollowUps {
		if at := t.staleAt(w); t.passed(at) {
			w.Next = time.Time{}
			t.setFollowUp(w)
			t.log(ledger.Event{Kind: ledger.EventLookupFailed, Time: at, Round: w.Round, Detail: "no process with its tool came to recheck it"})
		}
	}
}

// Rechecked is the end of a recheck that began at Began, of the round in Of.
type Rechecked struct {
	Of    *Record
	Began time.Time
	Result
}

func (e Rechecked) apply(t *transition) error {
	w, _ := t.followUp(e.Of.IdempotencyKey)
	e.judge(t)
	t.countCopies(e.Of, e.Copies, w.Copies)
	return nil
}

// judge compares what the service says of the round with what the record does.
func (e Rechecked) judge(t *transition) {
	event := ledger.Event{Kind: ledger.EventRechecked, Round: e.Of.Round, Attempt: e.Of.Attempts, Detail: e.Detail}
	w, followed := t.followUp(e.Of.IdempotencyKey)
	// Another process may have made this same recheck meanwhile.
	due := followed && !w.Next.IsZero() && !w.Next.After(e.Began)
	if !followed {
		w = FollowUp{Round: e.Of.Round, Key: e.Of.IdempotencyKey, State: e.Of.State}
	}
	state := w.State
	if w.Key == t.IdempotencyKey {
		state = t.State
	}
	stood := state == ledger.Succeeded || state == ledger.Undone
	// A lookup that lags may still call a job pending that has since ended.
	answered := !e.Failed || e.Mark == mark.RefusedUnderKey || e.Mark == mark.Partial || e.Mark == mark.Accepted && !stood && !w.Accepted
	if due && !t.moveRecheck(w, e, answered) || !due && (stood || !e.OK) {
		return
	}
	switch {
	case !answered:
		event.Kind = ledger.EventLookupFailed
	case e.OK && !stood:
		event.Kind = ledger.EventFound
		t.lateSuccess(w, e.Result, event)
		return
	case e.Mark == mark.Accepted:
		t.takeAcceptance(e.Of, e.RemoteID, false)
		return
	case e.Mark == mark.Partial && !stood && state.Settled():
		event.Kind = ledger.EventPartial
		t.strandPart() // callers were told that none of it happened
	case !e.OK && state == ledger.Succeeded && e.Of.State == ledger.Succeeded:
		// The service itself answered "done", which outweighs its search.
		event.Kind = ledger.EventRecheckMissed
	}
	t.log(event)
}

// moveRecheck sets w's next recheck after one that was due, and reports whether
// that one is worth an event. Of a run of failures, only the first and last are.
func (t *transition) moveRecheck(w FollowUp, e Rechecked, answered bool) (worthTelling bool) {
	switch {
	case answered && e.Began.Before(w.Last):
		w.Next, w.Failures = w.Last, 0
	case answered, t.passed(w.Last.Add(recheckPatience)):
		w.Next, w.Failures = time.Time{}, 0
	default:
		w.Failures++
		w.Next = t.stamp().Add(max(e.Wait, time.Second<<min(w.Failures, 12)))
	}
	t.setFollowUp(w)
	return w.Failures <= 1
}

// maxRemoteIDs bounds the ids that a record lists.
const maxRemoteIDs = 32

// countCopies tells a person if a lookup found more effects of from's round than
// they have been told of. A second look at the same two must not call them again.
func (t *transition) countCopies(from *Record, ids []string, told int) {
	own := from.IdempotencyKey == t.IdempotencyKey
	w, followed := t.followUp(from.IdempotencyKey)
	if own {
		told = max(told, t.Copies)
	}
	if len(ids) <= max(1, told) {
		return
	}
	if own {
		t.Copies = len(ids)
	}
	if w.Copies = len(ids); followed {
		t.setFollowUp(w)
	}
	var named []string
	for _, id := range ids[:min(len(ids), maxRemoteIDs)] {
		if id != "" {
			named = append(named, Brief(id))
		}
	}
	if t.RemoteIDs, t.Doubled = named, from.Round; own {
		t.Doubled = t.Round
	}
	t.raiseAlarm(ledger.FlagDoubled)
	if own || w.State == ledger.Undone {
		t.noteStray() // only one of them was taken back
	}
	t.news = true
	detail := fmt.Sprintf("%d effects", len(ids))
	if len(named) > 0 {
		detail += ": " + strings.Join(named, ", ")
	}
	t.log(ledger.Event{Kind: ledger.EventDoubled, Round: from.Round, Attempt: from.Attempts, Detail: detail})
}
