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
		if r.Doubted || r.Aborted || r.overran(now) {
			return Unknown
		}
		return Pending
	case ledger.Succeeded:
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

// attend notes whether a caller still waits, and what it is told.
func (t *turn) attend(act *Action) {
	c := t.s.Caller
	drove := t.s.Drives && (t.claimed || t.s.Sent > 0 || t.s.Looked > 0)
	if c == nil || t.outlived(c) != "" {
		return
	}
	if act.Do != Rest && c.Left == "" {
		if drove && t.Change.Dirty {
			t.Attended = later(t.stamp(), act.Until).Add(t.s.Lease)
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
func (t *turn) hear(actor, request string) {
	if !t.State.Settled() {
		return
	}
	if t.Heard.IsZero() {
		t.Heard, t.Change.Dirty = t.stamp(), true
		if t.State != ledger.Succeeded {
			t.pin(request)
		}
	}
	if !t.Known && actor == t.Asker() {
		t.Known, t.Change.Dirty = true, true
	}
}

func (t *turn) tell(s Status, c *Caller) {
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

const maxPinned = 16

// pin keeps the ending unheard for the rest of a request other than the round's own.
func (t *turn) pin(request string) {
	if request != "" && request != t.RequestID && !slices.Contains(t.Pinned, request) {
		keep := t.Pinned[max(0, len(t.Pinned)+1-maxPinned):]
		t.Pinned, t.Change.Dirty = append(slices.Clip(keep), request), true
	}
}

func (r *Record) heardBy(request string) bool {
	return !r.Heard.IsZero() && !slices.Contains(r.Pinned, request)
}

// Missed says that the reply which reported a round's ending never arrived.
type Missed struct{}

func (Missed) apply(t *turn) error {
	if !t.Heard.IsZero() {
		t.Heard, t.Known = time.Time{}, false
		t.tell(Unknown, &Caller{Left: Unknown})
		t.Change.Dirty = true
	}
	return nil
}

// HeldUp says that a call was held by this intent and told how it ended.
type HeldUp struct{ Actor, Request string }

func (e HeldUp) apply(t *turn) error {
	if t.State == ledger.Succeeded {
		t.hear(e.Actor, e.Request)
		t.pin(e.Request)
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
func Holding(r, p *Record, now time.Time) Hold {
	if !r.MayHold() || r.Known && !slices.Contains(r.Pinned, p.RequestID) {
		return Free
	}
	alike := r.Conversation == p.Conversation && r.Matches(p.Digest)
	near := r.inRequest(p.RequestID) || p.Conversation != "" && p.Conversation == r.Conversation
	if p.KeyDigest != (Digest{}) {
		alike, near = r.Conversation == p.Conversation && r.KeyDigest == p.KeyDigest, false
	}
	stored := r.State == ledger.Draft || r.State == ledger.AwaitingApproval
	switch {
	case !alike && (!near || stored):
		return Free
	case r.Told == "" && r.attended(now):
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

// MayHold reports whether r could hold any call.
func (r *Record) MayHold() bool {
	gone := r.State.Settled() && r.State != ledger.Succeeded
	return !r.HoldEnd.IsZero() && !gone && (!r.Known || len(r.Pinned) > 0)
}

// Scopes returns names such that any two intents of which one could hold the
// other share at least one.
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
