package machine

import (
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
)

// A 202, a queued job or a pending payment is neither a success nor a doubt. The
// service has the request, so sending it again could only double it, and it has
// not finished, so "done" could be untrue. The round waits in the state Accepted.

// takeAcceptance takes the news that the service has from's round. It comes from
// the attempt itself, or else from a lookup, which vouches only for the round.
// Like a success it can come late, and then contradicts a failure.
func (t *transition) takeAcceptance(from *Record, remoteID string, fromAttempt bool) {
	remoteID = Brief(remoteID)
	own := from.IdempotencyKey == t.IdempotencyKey
	w, _ := t.followUp(from.IdempotencyKey)
	// The same job again is no news, and must not reopen a round that has since ended.
	if w.Accepted && (remoteID == w.RemoteID || !fromAttempt) {
		return
	}
	// Two attempts that each got a job of their own may each have an effect.
	contradicts := w.Accepted || t.givenUp(from) && (fromAttempt || !own)
	switch {
	case w.Accepted, from.Round <= t.Won && (own || !t.refusedSince(from)):
		// A success is never overwritten. A webhook may simply have beaten Run's return.
		if contradicts {
			t.contradict()
		}
		if own && !w.Accepted {
			t.followAccepted(remoteID) // so that the job's later webhooks find it
		}
	case t.refusedSince(from):
		// The job has already failed. Reviving it would displace a later round, which may be paying.
		if !own {
			w.Round, w.Key, w.State, w.Accepted, w.RemoteID = from.keyRound(), from.IdempotencyKey, ledger.Failed, true, remoteID
			t.setFollowUp(w)
			break
		}
		t.RemoteID = remoteID
		t.followAccepted(remoteID)
	default:
		t.revive(from, contradicts, t.Attempts > 0)
		nested, partial, ended := t.Nested, t.Partial, t.lastEnded()
		t.reset(perAttempt) // the doubt is over, and so is any claim
		t.Nested, t.Partial, t.Ended = nested, partial, sooner(ended, t.stamp())
		t.State, t.Reason, t.Settled, t.Spent, t.RemoteID = ledger.Accepted, "", time.Time{}, true, remoteID
		// A slow job is normal, so nobody is called before Expiry.
		t.Overdue = t.stamp().Add(t.Terms.expiryOrDay())
		t.followAccepted(remoteID)
		t.putOff(time.Time{})
	}
	t.log(ledger.Event{Kind: ledger.EventAccepted, Round: from.Round, Attempt: from.Attempts, Detail: remoteID})
}

// refusedSince reports whether the service has refused from's round under its key
// since from was read. Any other refusal fails a round only once the earlier
// attempts are disproved, which makes it Due first, and says nothing of those.
func (r *Record) refusedSince(from *Record) bool {
	if from.State.Settled() || r.Omitted > 0 {
		return false
	}
	for _, e := range r.History {
		if e.Round == from.Round && e.Attempt >= from.Attempts && (e.State == ledger.Due || e.State == ledger.Failed) {
			return e.Kind == ledger.EventRefused
		}
	}
	return false
}

func (t *transition) followAccepted(remoteID string) {
	w := t.ownFollowUp()
	w.Accepted, w.RemoteID = true, remoteID
	t.setFollowUp(w)
}

// polled takes the end of a lookup of an accepted round that did not find its
// effect. A job that is not finished is not found, so that proves nothing.
func (t *transition) polled(e Looked, event ledger.Event) {
	if t.State != ledger.Accepted || t.IdempotencyKey != e.Before.IdempotencyKey {
		return
	}
	if e.Mark == mark.RefusedUnderKey && !t.partStands() {
		event.Kind = ledger.EventRefused
		t.settle(ledger.Failed, e.Detail)
		t.log(event)
		return
	}
	t.putOff(time.Time{})
	t.Revisit = later(t.Revisit, t.stamp().Add(e.Wait))
	// A job can take days. Only trouble is logged, and only when it is new.
	if event.Kind = ledger.EventLookupFailed; e.Mark == mark.Partial {
		event.Kind, t.Partial = ledger.EventPartial, true
	}
	if e.Failed && e.Mark != mark.Accepted && !t.lastLogged(event.Kind) {
		t.log(event)
	}
}

// lastLogged reports whether the latest event in the history is of this kind.
func (r *Record) lastLogged(kind ledger.EventKind) bool {
	return len(r.History) > 0 && r.History[len(r.History)-1].Kind == kind
}

// pastWord takes outside word that an earlier round, which was accepted, ended
// in state. It never fails or undoes the present round.
func (t *transition) pastWord(w FollowUp, state ledger.State, res Result, event ledger.Event) error {
	switch {
	case w.State == state, w.State == ledger.Undone:
		return nil // a webhook that is delivered again
	case state == ledger.Succeeded:
		t.lateSuccess(w, res, event)
		return nil
	case state == ledger.Undone && w.Copies > 1:
		return errOneOfSeveral
	case state == ledger.Failed && w.State == ledger.Succeeded:
		t.raiseAlarm(ledger.FlagContradicted) // callers were told of a success that is now denied
	}
	if from, _ := t.followed(w); from.Charged && !w.Refunded {
		t.Change.Refund, w.Refunded = from.Charges, true
	}
	w.State, t.news = state, true
	t.setFollowUp(w)
	t.log(event)
	return nil
}
