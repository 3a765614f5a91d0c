package machine

import (
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// Hold is what an earlier intent does to a call.
type Hold int

// The holds.
const (
	Free   Hold = iota
	Held        // the call may be a retry of it
	Unsure      // the same, unless its caller is alive and hears the outcome: wait and see
)

// Holding says whether r, stepped to the present, stops a call from beginning p.
// Their scopes overlap, so they have one tenant, actor and tool. It is the rule
// for every tool; [Questioning] adds to it for one with ConfirmRepeats.
//
// An agent whose refund timed out may ask again in a new request or in other
// words. That call has another ID, and would pay twice. So until the requester has
// heard how r ended, r holds the calls that have its arguments, or come from its
// request or conversation. A twin that may have had its effect holds more: see
// [Record.Blocks].
func Holding(r, p *Record, now time.Time) Hold {
	if !r.Blocks(p, now) && !r.mayBeRetriedBy(p, now) {
		return Free
	}
	return r.holdOrWait(now)
}

// HoldingAcrossChats is Holding for a caller who may have opened a new conversation
// in order to try again. A twin that is running there may be about to fall into
// doubt, since its process may be dead, so the call waits to see.
func HoldingAcrossChats(r, p *Record, now time.Time) Hold {
	if r.Holds && r.State == ledger.Running && r.IsTwin(p) {
		return r.holdOrWait(now)
	}
	return Holding(r, p, now)
}

// holdOrWait is the hold of a round that a call may be retrying. Two calls made
// side by side are usually two wishes: if the first caller is still there and gets
// its answer, the second was no retry.
func (r *Record) holdOrWait(now time.Time) Hold {
	if r.Told == "" && r.attended(now) {
		return Unsure
	}
	return Held
}

// mayBeRetriedBy reports whether r is unheard, and p is so like it, or so near
// it, that it may be the same wish.
func (r *Record) mayBeRetriedBy(p *Record, now time.Time) bool {
	switch {
	case !r.MayHold() || !r.unheardIn(p.RequestID):
		return false
	case p.KeyDigest != Digest{}:
		// The tool's key fields say which calls are the same, so there is no need to guess.
		return r.Conversation == p.Conversation && r.KeyDigest == p.KeyDigest
	case r.Conversation == p.Conversation && r.Matches(p.Digest):
		return true
	case r.State == ledger.Succeeded && r.Spent && !r.Erased && !now.Before(r.usualHoldEnd()):
		return false // its hold was lengthened for its twins alone
	}
	return r.isNear(p)
}

// isNear reports whether p comes from r's request or conversation. A round that
// waits for a person has sent nothing and may wait for days, so nothing is near it.
func (r *Record) isNear(p *Record) bool {
	return !r.WaitsForPerson() && (r.inRequest(p.RequestID) || p.Conversation != "" && p.Conversation == r.Conversation)
}

// unheardIn reports whether the requester, in this request, has yet to hear how r ended.
func (r *Record) unheardIn(request string) bool {
	return !r.Known || slices.Contains(r.Pinned, request)
}

// usualHoldEnd returns when r stops holding calls that are only like it or near it.
func (r *Record) usualHoldEnd() time.Time { return r.Asked.Add(max(r.Terms.Expiry, r.ConfirmRepeats)) }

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
	gone := r.State.Settled() && r.State != ledger.Succeeded && !r.contested()
	return !r.HoldEnd.IsZero() && !gone && (!r.Known || len(r.Pinned) > 0)
}

// Scopes returns names such that any two intents of which one could hold the
// other by being like it or near it share at least one. They index the holds, so a call reads only the few
// records that concern it. They are stored, and must never change.
func (r *Record) Scopes() [][16]byte {
	scope := func(kind, name string) [16]byte {
		return derive("hold", r.Actor.Tenant, r.Asker(), r.Tool, kind, name)
	}
	var scopes [][16]byte
	if r.KeyDigest != (Digest{}) {
		if r.Holds || r.ConfirmRepeats == 0 {
			scopes = append(scopes, scope("key", string(r.KeyDigest[:])+r.Conversation))
		}
		// With ConfirmRepeats, a call that rewords a key is held too.
		if r.ConfirmRepeats > 0 && r.Conversation != "" {
			scopes = append(scopes, scope("conversation", r.Conversation))
		} else if r.ConfirmRepeats > 0 && r.RequestID != "" {
			scopes = append(scopes, scope("request", r.RequestID))
		}
		return scopes
	}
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
