package machine

import (
	"slices"

	"example.com/execlayer/ledger"
)

// succeed takes the news that the round in from had its effect.
//
// The news can come at any time. A process that was frozen for an hour may report
// a success after a person has marked the round failed, or after a new round has
// replaced it. The effect is real all the same, so the record must say so. Where
// someone may have acted on the failure, there may be two effects, and an alarm
// tells a person.
func (t *transition) succeed(from *Record, res Result, event ledger.Event) {
	// own is false if another round has replaced the one that succeeded.
	own := from.IdempotencyKey == t.IdempotencyKey
	// Word that a round once happened agrees with its having been taken back.
	w, _ := t.followUp(from.IdempotencyKey)
	takenBack := own && t.State == ledger.Undone || w.State == ledger.Undone
	// The news contradicts the record if that attempt was declared to have had no
	// effect. A lookup or a person vouches for the round and not for one attempt
	// of it, so their word may be about a later attempt, and contradicts nothing.
	contradicts := t.givenUp(from) && (event.Kind == ledger.EventSucceeded || !own && !takenBack)
	// A recorded success is never overwritten, since callers have been given its
	// output. Late news can only raise an alarm or supply an output that was missing.
	if from.Round <= t.Won || takenBack {
		if contradicts || !own && (from.Terms.Idempotent || from.Round == t.Round) {
			t.contradict()
		}
		if own && t.State == ledger.Succeeded && t.Output == nil && !t.Erased {
			t.setOutput(res)
		}
		t.notePastEnding(from, ledger.Succeeded)
		t.log(event)
		return
	}
	// An attempt that outran its deadline had callers told "unknown" too.
	wasInDoubt := own && t.overran(t.now)
	t.revive(from, contradicts, t.State == ledger.Accepted)
	t.Won, t.Spent = t.Round, t.Spent || wasInDoubt
	t.settle(ledger.Succeeded, "")
	if t.Spent && (t.Holds || t.ConfirmRepeats > 0) {
		// Its requester was told to repeat the call later, and may do so from anywhere.
		t.HoldEnd = later(t.HoldEnd, t.Settled.Add(t.Terms.expiryOrDay()))
	}
	if t.ConfirmRepeats > 0 {
		t.RepeatsUntil = t.Settled.Add(t.ConfirmRepeats)
	}
	t.setOutput(res)
	t.log(event)
}

// givenUp reports whether the attempt in from was declared to have had no effect.
// Disproved alone would say so of a round that succeeded, once a later round has failed.
func (r *Record) givenUp(from *Record) bool {
	sent := slices.IndexFunc(r.History, func(e ledger.Event) bool {
		return e.Kind == ledger.EventSent && e.Round == from.Round && e.Attempt == from.Attempts
	})
	if sent >= 0 && r.Omitted == 0 && from.Round < r.Round {
		for _, e := range r.History[sent:] {
			if e.Round != from.Round || e.State == ledger.Due || e.State == ledger.Failed {
				break
			} else if e.State == ledger.Succeeded || e.State == ledger.Undone {
				return false
			}
		}
	}
	return from.Serial <= r.Disproved
}

// revive makes the round in from the one that stands, on news that the service
// has it. In the usual case it stands already, and nothing changes.
//
// If news of a round that it displaces is still to come, that round keeps its
// number and the record takes the next. Otherwise its failure could be taken for from's.
func (t *transition) revive(from *Record, contradicts, newsToCome bool) {
	if from.IdempotencyKey != t.IdempotencyKey {
		// The round that succeeded takes the place of the one that replaced it,
		// which must not go on to cause a second effect.
		if !t.State.Settled() {
			t.planRechecks() // what it has sent may still land, and nothing else would look
		}
		t.supersede("")
		if newsToCome {
			t.Lost, t.Round = t.Round, t.Round+1 // its waiting caller must not be told that it was done
		}
		t.adoptRound(from)
		t.Charged, t.Bound = false, false
	} else if t.Erased {
		// Retention erased a failure. The success gets a retention of its own.
		t.Args, t.SealedArgs, t.Terms, t.Erased = from.Args, from.SealedArgs, from.Terms, false
	}
	if t.Undoes != "" {
		t.Alarm = "" // the effect is reversed after all
	} else if contradicts || t.State.Settled() {
		t.contradict()
	}
	// The charge was refunded when the round failed. The money has moved after
	// all, so it is charged again, even past the limit.
	if !t.Charged && len(from.Charges) > 0 {
		t.Charges, t.Charged = slices.Clone(from.Charges), true
		for i := range t.Charges {
			t.Charges[i].At = t.stamp()
		}
		t.Change.Debits, t.Change.Forced, t.Change.Refund = t.Charges, true, nil
	}
	if contradicts || t.State.Settled() {
		// Whoever was told "failed" may try again in other words, long after the
		// first hold ran out. Hold them afresh, until they hear of the success.
		t.restartExpiry()
	}
}

// setOutput stores what a success returned. A report with no remote ID does not
// wipe out one that is already known.
func (t *transition) setOutput(res Result) {
	t.Output, t.SealedOutput = res.Output.Shown, res.Output.Sealed
	if res.RemoteID != "" {
		t.RemoteID = Brief(res.RemoteID)
	}
}
