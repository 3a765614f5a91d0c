package machine

import (
	"slices"

	"example.com/execlayer/ledger"
)

// A queue can deliver a message again long after it was answered. Its call must not
// bring back an amount that the user has since changed, or pay again after a bounce
// that its writer knew nothing of. The history says which requests have been here before.

// hasOutlived reports whether the call's request is an old one, which may begin no round.
func (r *Record) hasOutlived(a Ask) bool {
	p := a.Proposal
	same := r.Matches(p.Digest)
	switch {
	case r.inRequest(p.RequestID), a.Nested, a.Endless, p.Terms.Idempotent:
		return false
	case r.State == ledger.Succeeded, r.restartable() && same:
		return false // the usual rules for a deliberate repeat, and for starting again, decide
	case same && !a.Written.IsZero() && a.Written.Before(r.Settled):
		return true // it cannot be asking for a new try
	}
	return p.RequestID != "" && slices.ContainsFunc(r.History, func(e ledger.Event) bool {
		if e.RequestID != p.RequestID || e.Actor != p.Actor.ID || e.Kind != ledger.EventRequested && e.Kind != ledger.EventTold {
			return false
		}
		if e.Round < r.Round {
			return r.Asker() == p.Actor.ID // its actor has asked again since
		}
		return same && !e.State.Settled() // it asked while this round was open
	})
}

// maxJoiners bounds the requests that a round notes. A program that polls under
// ever new ones must not push the round's evidence out of the history.
const maxJoiners = 8

// isNewTo reports whether c joins an open round from a request that the history should note.
func (c *Caller) isNewTo(r *Record) bool {
	if r.Done() || c.Request == "" || c.Request == r.RequestID {
		return false
	}
	told := 0
	for _, e := range r.History {
		if e.Kind == ledger.EventTold && e.Round == r.Round {
			if told++; e.RequestID == c.Request || told == maxJoiners {
				return false
			}
		}
	}
	return true
}
