package machine

import (
	"cmp"
	"errors"
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
)

// Nesting says that an attempt is about to call another wrapped tool.
//
// Say book_trip calls book_hotel, which succeeds, and then book_trip's own service
// refuses. The hotel is booked, so that refusal no longer proves that the round
// did nothing. The round may be sent again, since book_hotel would then replay,
// but it may not fail.
type Nesting struct{ Claimed *Record }

func (e Nesting) apply(t *transition) error {
	switch serial := e.Claimed.Serial; {
	// This attempt was declared to have had no effect, so it must not begin one.
	case serial <= t.Disproved:
		return errors.New("the attempt that it is nested in has been given up")
	case !t.Done() && t.Round == e.Claimed.Round && (t.Nested == 0 || serial < t.Nested):
		t.Nested, t.Change.Dirty = serial, true
	}
	return nil
}

// Result is how an attempt or a lookup ended. On an error, Mark is what the
// error proves, and Wait is how long the service asked to be left alone.
type Result struct {
	OK       bool // it succeeded, or found the effect
	Output   Payload
	RemoteID string   // of the effect, or of the job that was accepted
	Copies   []string // the remote id of each effect, if a lookup found more than one

	Failed bool // it returned an error; with OK false too, a lookup found nothing
	Mark   mark.Kind
	Wait   time.Duration
	Detail string
}

// Returned is the end of the attempt that Claimed holds the claim for.
//
// An error alone proves nothing: a request that timed out may have gone through.
// So the round becomes unknown unless the error's mark says that nothing happened.
type Returned struct {
	Claimed *Record
	Unsent  string // why the tool was never run, if it was not
	Nested  bool   // a write nested in it did not fail
	Last    bool   // another attempt would end the same way until the caller acts
	Result
}

func (e Returned) apply(t *transition) error {
	event := ledger.Event{Round: e.Claimed.Round, Attempt: e.Claimed.Attempts, Detail: e.Detail}
	// A success counts whoever holds the claim by now: the effect is real.
	if e.OK {
		event.Kind = ledger.EventSucceeded
		t.succeed(e.Claimed, e.Result, event)
		return nil
	}
	// Only this attempt made nested writes, and they all failed.
	if t.Token == e.Claimed.Token && !e.Nested && t.Nested == t.Serial {
		t.Nested = 0
	}
	if e.Mark == mark.Accepted {
		t.takeAcceptance(e.Claimed, e.RemoteID, true)
		return nil
	}
	// The record has moved on to another attempt or an ending, of which this
	// attempt's error says nothing.
	if t.Token != e.Claimed.Token {
		return nil
	}
	if e.Mark == mark.Partial {
		t.Partial, t.Reason, e.Mark = true, Brief(e.Detail), mark.None
	}
	if e.Nested {
		// A nested write may have applied, so the tool's "nothing happened" proves nothing.
		e.Mark = mark.None
	}
	if t.clockBehind() {
		t.Ended = t.lastEnded() // this clock cannot say when it ended
	}
	t.Token, t.Ended = 0, later(t.Ended, t.stamp())
	t.NotBefore = t.stamp().Add(max(t.retryWait(t.Tries), e.Wait))
	// Once the service may have stored something under the key, the key is spent.
	refused := e.Mark.Refusal()
	switch {
	case refused:
		event.Kind, t.Spent = ledger.EventRefused, true
	case e.Mark == mark.NotApplied:
		event.Kind = ledger.EventNotApplied
	default:
		event.Kind, t.Spent = ledger.EventInDoubt, true
	}
	switch {
	// Say the first attempt timed out and the second is refused. The first may have
	// applied, and may even be why. Only a refusal that the service stored under the
	// key speaks for the earlier attempts too.
	case e.Mark == mark.RefusedUnderKey && t.Terms.Dedupes > 0 && !t.partStands(), refused && !t.Doubted:
		t.settle(ledger.Failed, e.Detail)
	case t.Doubted, e.Mark == mark.None:
		// This attempt or an earlier one may have applied.
		t.State = ledger.Unknown
		t.putOff(time.Time{})
	default:
		// No attempt has applied, so another cannot cause a second effect.
		notBefore := t.NotBefore
		if e.Last {
			t.Tries = max(t.Tries, t.Terms.Attempts)
		}
		if t.retry(cmp.Or(e.Unsent, "the service could not take it")); e.Wait > 0 {
			t.postponedUntil, t.NotBefore = notBefore, notBefore // a failure keeps it, for a call that starts again
		}
	}
	t.log(event)
	return nil
}

// partStands reports whether some of the round's effect may exist whatever its
// service says from now on: a nested write, or half of a batch. Such a round can
// be sent again, to finish it, but only a person can fail it.
func (r *Record) partStands() bool { return r.Nested != 0 || r.Partial }

// retry makes another attempt due, or fails the round for the given reason if
// none is left. Call it only on proof that no attempt has applied.
func (t *transition) retry(otherwise string) {
	if t.Tries >= t.Terms.Attempts {
		t.settle(ledger.Failed, otherwise)
		return
	}
	t.State, t.Token, t.Doubted, t.Revisit = ledger.Due, 0, false, t.stamp()
	t.Overdue = later(t.Overdue, t.NotBefore.Add(overdueAfter))
}
