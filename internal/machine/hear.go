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

// Status returns what can truthfully be said of r.
func (r *Record) Status(now time.Time) Status {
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
		t.hear(c.Actor, c.Request)
		t.tell(act.Status, c)
	case drove && t.Told == "":
		t.tell(c.Left, c)
	}
}

// hear notes that a reply reports how the round ended, if it has.
func (t *transition) hear(actor, request string) {
	if !t.State.Settled() {
		return
	}
	if t.Heard.IsZero() {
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
	if t.Told == string(s) || t.Erased {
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
	if !t.Heard.IsZero() {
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

// Hold is what an earlier intent does to a call.
type Hold int

// The holds.
const (
	Free   Hold = iota
	Held        // the call may be a retry of it
	Unsure      // the same, unless its caller is alive and hears the outcome: wait and see
)

// Holding says whether r, stepped to the present, stops a call from beginning p.
// Their scopes overlap, so they have one tenant, actor and tool.
//
// An agent whose refund timed out may ask again in a new request or in other
// words. That call has another ID, and would pay twice. So until the requester has
// heard how r ended, r holds the calls that have its arguments, or come from its
// request or conversation.
func Holding(r, p *Record, now time.Time) Hold {
	if !r.MayHold() || r.Known && !slices.Contains(r.Pinned, p.RequestID) {
		return Free
	}
	alike := r.Conversation == p.Conversation && r.Matches(p.Digest)
	near := r.inRequest(p.RequestID) || p.Conversation != "" && p.Conversation == r.Conversation
	// The tool's key fields say which calls are the same, so there is no need to guess.
	if p.KeyDigest != (Digest{}) {
		alike, near = r.Conversation == p.Conversation && r.KeyDigest == p.KeyDigest, false
	}
	// A round that waits for a person has sent nothing and may wait for days, so
	// it holds only its own duplicates.
	stored := r.State == ledger.Draft || r.State == ledger.AwaitingApproval
	switch {
	case !alike && (!near || stored):
		return Free
	case r.Told == "" && r.attended(now):
		// Two calls made side by side are usually two wishes. If the first caller
		// is still there and gets its answer, the second was no retry.
		return Unsure
	}
	return Held
}

// attended reports whether a caller seems to be waiting for r in some process.
func (r *Record) attended(now time.Time) bool {
	if r.State == ledger.Running {
		return !r.Attended.IsZero() && !r.overran(now)
	}
	return now.Before(r.Attended)
}

// MayHold reports whether r could hold any call. A round that ended with no
// effect standing holds nothing, since a retry of it does no harm.
func (r *Record) MayHold() bool {
	gone := r.State.Settled() && r.State != ledger.Succeeded
	return !r.HoldEnd.IsZero() && !gone && (!r.Known || len(r.Pinned) > 0)
}

// Scopes returns names such that any two intents of which one could hold the
// other share at least one. They index the holds, so a call reads only the few
// records that concern it. They are stored, and must never change.
func (r *Record) Scopes() [][16]byte {
	scope := func(kind, name string) [16]byte {
		return derive("hold", r.Actor.Tenant, r.Asker(), r.Tool, kind, name)
	}
	if r.KeyDigest != (Digest{}) {
		return [][16]byte{scope("key", string(r.KeyDigest[:])+r.Conversation)}
	}
	var scopes [][16]byte
	switch {
	case r.Conversation != "":
		scopes = append(scopes, scope("conversation", r.Conversation))
	case r.DraftDigest != Digest{}:
		scopes = append(scopes, scope("arguments", string(r.DraftDigest[:])))
	default:
		scopes = append(scopes, scope("arguments", string(r.Digest[:])))
	}
	if r.RequestID != "" {
		scopes = append(scopes, scope("request", r.RequestID))
	}
	return scopes
}
