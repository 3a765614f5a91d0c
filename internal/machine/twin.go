package machine

import (
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// A twin of a call is an earlier intent of the same tool and actor, with the same
// key fields or, if the tool has none, the same arguments. A user who types "try
// again" makes one, and so does a user who really wants a second mug refunded.
// Nothing in the call tells the two apart.

// Scope names a set of intents, such as all the twins of one call.
type Scope = [16]byte

// TwinScope returns the name of r's twins. It is stored, and must never change.
func (r *Record) TwinScope() Scope {
	if r.KeyDigest != (Digest{}) {
		return r.twinScope(r.KeyDigest)
	}
	return r.twinScope(r.Digest)
}

func (r *Record) twinScope(d Digest) Scope {
	return derive("twin", r.Actor.Tenant, r.Asker(), r.Tool, string(d[:]))
}

// TwinScopes is TwinScope, and for an edited draft also the scope of what its
// drafter asked for, since that is what the drafter would repeat.
func (r *Record) TwinScopes() []Scope {
	if r.KeyDigest == (Digest{}) && r.Edited() {
		return []Scope{r.TwinScope(), r.twinScope(r.DraftDigest)}
	}
	return []Scope{r.TwinScope()}
}

// IsTwin reports whether r is a twin of the proposal p.
func (r *Record) IsTwin(p *Record) bool {
	if r.Tool != p.Tool || r.Asker() != p.Actor.ID || r.Actor.Tenant != p.Actor.Tenant {
		return false
	}
	if p.KeyDigest != (Digest{}) {
		return r.KeyDigest == p.KeyDigest
	}
	return r.Matches(p.Digest)
}

// InDoubt reports whether an effect of r may exist that nobody has confirmed.
func (r *Record) InDoubt(now time.Time) bool { return r.Exists() && r.Status(now) == Unknown }

// Blocks reports whether r is a twin of p that may have had its effect without
// its requester knowing. The layer has told that requester to "repeat this same
// call later", so this holds at any age, and in any request or conversation. Once
// the twin succeeds it holds until that is heard, or for Expiry.
func (r *Record) Blocks(p *Record, now time.Time) bool {
	switch {
	case !r.Holds || !r.IsTwin(p):
		return false
	case r.State == ledger.Succeeded:
		return r.unheardIn(p.RequestID) && now.Before(r.owedUntil())
	}
	// A resend that is waiting is no longer in doubt, but its requester was told that it is.
	return r.InDoubt(now) || !r.Done() && r.Spent
}

// owedUntil returns how long a success that was once in doubt, or accepted, waits
// to be heard. An older program that stored the success did not lengthen HoldEnd.
func (r *Record) owedUntil() time.Time {
	if r.State != ledger.Succeeded || !r.Spent || r.Known && len(r.Pinned) == 0 {
		return time.Time{}
	}
	return later(r.HoldEnd, r.Settled.Add(r.Terms.Expiry))
}

// Questioning is [Holding] for a call whose tool has ConfirmRepeats. A reply that
// was returned may still never have reached the user, since the turn can die after
// it. So this does not ask whether a twin was heard: the caller must say that it
// means another, with a receipt.
func Questioning(r, p *Record, now time.Time) Hold {
	if r.IsTwin(p) {
		// With a business key, the twin is the call's own intent, and Admit has judged it.
		standing := r.Exists() && !r.Done() || r.State == ledger.Succeeded && now.Before(r.RepeatsUntil)
		if r.Holds && standing {
			return Held
		}
	} else if r.MayHold() && r.unheardIn(p.RequestID) && r.isNear(p) && now.Before(r.Asked.Add(p.ConfirmRepeats)) {
		return r.holdOrWait(now) // key fields do not rule this out, since a model can reword a key
	}
	return Holding(r, p, now)
}

// A Hint says where a call that r could hold must find r, and until when.
type Hint struct {
	Scope Scope
	Until time.Time // zero: for as long as the round is open
}

// Hints returns where r must be listed for its twins to find it. While it is
// likely to hold the calls near it, it is listed for those as well. That second
// list leaves out what waits for a person, and so stays short when [Record.Scopes]
// has thousands of such records.
func (r *Record) Hints() []Hint {
	var hints []Hint
	until := r.owedUntil()
	if r.State == ledger.Succeeded {
		until = later(until, r.RepeatsUntil)
	}
	if r.Holds && (!r.Done() || r.contested() || until.After(r.Latest)) {
		for _, scope := range r.TwinScopes() {
			hints = append(hints, Hint{scope, until})
		}
	}
	usual := r.State == ledger.Running && !r.Doubted && r.Told == "" && !r.Attended.IsZero()
	if r.MayHold() && !r.WaitsForPerson() && !usual {
		for _, scope := range r.Scopes() {
			hints = append(hints, Hint{scope, r.HoldEnd})
		}
	}
	return hints
}

// Cleared is one round that a receipt lets a call past, along with its older twins.
type Cleared struct {
	Scope   Scope     `wire:"1"`
	Place   time.Time `wire:"2"`
	ID      string    `wire:"3"`
	Key     string    `wire:"4"`
	Request string    `wire:"5"`
	// InDoubt says that the reader was told only that it may have happened. That
	// lets other calls past it. Its twins must first be told how it ended.
	InDoubt bool `wire:"6"`
}

// Clearance is what one receipt stands for. It is never changed in place.
type Clearance []Cleared

// maxCleared bounds a Clearance. The entries that were added first make way.
const maxCleared = 1000

// place orders r among its twins, even one begun before its tool had ConfirmRepeats.
func (r *Record) place() time.Time {
	if r.Place.IsZero() {
		return r.Created
	}
	return r.Place
}

// PlaceAfter returns the Place of a round that begins now, after one placed at last.
// It is later even if the clock has stood still, or gone back.
func PlaceAfter(last, now time.Time) time.Time { return later(now, last.Add(1)) }

// With returns c and r's round, for a caller in request who is being told of it.
// It drops what that makes needless, but for twins in that request, on which the
// identity of a confirmed call rests.
func (c Clearance) With(r *Record, request string, now time.Time) Clearance {
	for _, scope := range r.TwinScopes() {
		entry := Cleared{Scope: scope, Place: r.place(), ID: r.ID, Key: r.IdempotencyKey, Request: r.RequestID, InDoubt: r.InDoubt(now)}
		c = append(slices.DeleteFunc(slices.Clone(c), func(old Cleared) bool {
			covered := old.Scope == scope && !old.Place.After(entry.Place) && (old.InDoubt || !entry.InDoubt)
			return covered && (old.Request == entry.Request || old.Request != request)
		}), entry)
	}
	return c[max(0, len(c)-maxCleared):]
}

// Confirmable reports whether any receipt could let p past r. Only proof or a
// person ends a twin's doubt, and a business key allows one effect whatever is said.
func Confirmable(r, p *Record, now time.Time) bool {
	return !r.IsTwin(p) || p.Holds && !r.InDoubt(now)
}

// Clears reports whether c lets p past r.
func (c Clearance) Clears(r, p *Record, now time.Time) bool {
	if len(c) == 0 || !Confirmable(r, p, now) {
		return false
	}
	scopes, twin := r.TwinScopes(), r.IsTwin(p)
	return slices.ContainsFunc(c, func(e Cleared) bool {
		return slices.Contains(scopes, e.Scope) && !r.place().After(e.Place) && (!twin || !e.InDoubt)
	})
}

// InRequest returns the latest twin of p that c names in p's own request, if any.
// The call then needs an identity of its own, or it would replay that twin.
func (c Clearance) InRequest(p *Record) (latest Cleared, found bool) {
	scope := p.TwinScope()
	for _, e := range c {
		if e.Scope == scope && e.Request == p.RequestID && !e.InDoubt && (!found || e.Place.After(latest.Place)) {
			latest, found = e, true
		}
	}
	return latest, found
}

// NewestFirst orders twins so that a receipt for the first clears the rest.
func NewestFirst(a, b *Record) int { return b.place().Compare(a.place()) }
