package machine

import (
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// Status is what a reply says of an intent. The values are the root package's.
type Status string

// The statuses that a record can have.
const (
	Succeeded        Status = "succeeded"
	AlreadyDone      Status = "already_done"
	Failed           Status = "failed"
	Unknown          Status = "unknown"
	Pending          Status = "pending"
	AwaitingApproval Status = "awaiting_approval"
	Drafted          Status = "drafted"
	Undone           Status = "undone"
	Denied           Status = "denied"
	Replaced         Status = "conflict" // the round that the caller asked about is gone
)

// open reports whether s tells a caller to come back.
func (s Status) open() bool {
	return s == Unknown || s == Pending || s == AwaitingApproval || s == Drafted
}

// Status returns what can truthfully be said of r.
func (r *Record) Status(now time.Time) Status {
	if r.contested() {
		return Unknown
	}
	switch r.State {
	case ledger.Draft:
		return Drafted
	case ledger.AwaitingApproval:
		return AwaitingApproval
	case ledger.Due, ledger.Running:
		// "Pending" would suggest that nothing has gone wrong yet, when an effect
		// may already be out there.
		if r.Doubted || r.Aborted || r.overran(now) {
			return Unknown
		}
		return Pending
	case ledger.Accepted:
		return Pending
	case ledger.Succeeded:
		// The effect happened but its output is missing, as after erasure. Saying
		// "succeeded" would hand the caller a zero value as if it were the result.
		if r.Output == nil && !r.Terms.NoOutput {
			return AlreadyDone
		}
		return Succeeded
	case ledger.Failed:
		return Failed
	case ledger.Rejected:
		return Denied
	case ledger.Undone:
		return Undone
	default:
		return Unknown
	}
}

// trackCaller notes whether a caller still waits, and what it is told.
//
// While a caller drives the work, Attended keeps the worker from taking it over.
// An ending counts as heard only if the caller is still there to get the reply.
// One that has timed out may well ask again, and must be recognized when it does.
func (t *transition) trackCaller(act *Action) {
	c := t.session.Caller
	drove := t.session.Drives && (t.claimed || t.session.Sent > 0 || t.session.Looked > 0)
	// A caller from an earlier round hears nothing of this one.
	if c == nil || t.replacedStatus(c) != "" {
		return
	}
	if act.Do != Rest && c.Left == "" {
		// This rides on a write that is due anyway, and never costs one of its own.
		if drove && t.Change.Dirty {
			t.Attended = later(t.stamp(), act.Until).Add(t.session.Lease)
			if act.Do == Look {
				t.Attended = t.Attended.Add(t.Terms.Timeout)
			}
		}
		return
	}
	if drove && !t.Attended.IsZero() {
		t.Attended, t.Change.Dirty = time.Time{}, true
	}
	switch {
	case c.Left == "":
		t.reported = true
		knew := t.Known
		if !c.MayHaveLeft || t.State != ledger.Succeeded {
			t.hear(c.Actor, c.Request)
		}
		act.News = t.Known && !knew && Status(t.Told).open()
		if promised := act.Status.open(); t.ConfirmRepeats > 0 && c.Actor == t.Asker() && promised != t.Promised {
			t.Promised, t.Change.Dirty = promised, true
		}
		t.tell(act.Status, c)
	case drove && t.Told == "":
		t.tell(c.Left, c)
	}
}

// hear notes that a reply reports how the round ended, if it has, or that the
// service has accepted it. A caller who knows that has no reason to retry.
func (t *transition) hear(actor, request string) {
	if !t.State.Settled() && t.State != ledger.Accepted || t.contested() {
		return
	}
	if t.State.Settled() && t.Heard.IsZero() {
		t.Heard, t.Change.Dirty = t.stamp(), true
		// A request that has just been told "failed" must not get a new key by asking again.
		if t.State != ledger.Succeeded {
			t.keepUnheard(request)
		}
	}
	// That a colleague was told does not stop the requester from retrying, so
	// only the requester's own hearing lifts the hold.
	if !t.Known && actor == t.Asker() {
		t.Known, t.Change.Dirty = true, true
	}
}

// tell records what a caller was told, so that a person can later compare it with what happened.
func (t *transition) tell(s Status, c *Caller) {
	if t.Told == string(s) && !c.isNewTo(&t.Record) || t.Erased {
		return
	}
	// The usual case, an ending told as it is stored, needs no event of its own.
	usual := t.Told == "" && t.Done() && c.Left == "" && len(t.Change.Events) > 0
	t.Told, t.Change.Dirty = string(s), true
	if !usual {
		t.log(ledger.Event{Kind: ledger.EventTold, Status: t.Told, Actor: c.Actor, RequestID: c.Request})
	}
}

// maxPinned bounds Record.Pinned. The oldest request makes way.
const maxPinned = 16

// keepUnheard keeps the ending unheard for the rest of a request other than the
// round's own. An agent that is told "already done" often tries once more in the
// same request, and that try must not count as a fresh wish.
func (t *transition) keepUnheard(request string) {
	if request != "" && request != t.RequestID && !slices.Contains(t.Pinned, request) {
		keep := t.Pinned[max(0, len(t.Pinned)+1-maxPinned):]
		t.Pinned, t.Change.Dirty = append(slices.Clip(keep), request), true
	}
}

// heardBy reports whether a call in this request can be taken to know the ending.
func (r *Record) heardBy(request string) bool {
	return !r.Heard.IsZero() && !slices.Contains(r.Pinned, request)
}

// Missed says that the reply which reported a round's ending never arrived. The
// ending is unheard again, so that the caller's retry is not taken for a new wish.
type Missed struct{}

func (Missed) apply(t *transition) error {
	if !t.Heard.IsZero() || t.Known {
		t.Heard, t.Known = time.Time{}, false
		t.tell(Unknown, &Caller{Left: Unknown})
		t.Change.Dirty = true
	}
	return nil
}

// HeldUp says that a call was held by this intent and told how it ended. Its
// request stays held, since the agent may only reword the call once more. A later
// request from the same actor is free.
type HeldUp struct{ Actor, Request string }

func (e HeldUp) apply(t *transition) error {
	if t.State == ledger.Succeeded {
		t.hear(e.Actor, e.Request)
		t.keepUnheard(e.Request)
		t.tell(t.Status(t.now), &Caller{Actor: e.Actor, Request: e.Request})
	}
	return nil
}
