package machine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Claim takes the right to make one attempt. Its decision is RequireApproval or Execute.
type Claim struct {
	Seen     ledger.Ref // the record that was authorized
	Decision policy.Decision
	Token    uint64     // random, not zero
	Checked  *Arguments // the checked form of a submitted edit
}

func (e Claim) apply(t *turn) error {
	if t.Ref() == e.Seen && t.next().Do == Send {
		if e.Checked != nil {
			t.setArgs(*e.Checked)
		}
		t.Submission = nil
		t.claim(e)
	}
	return nil
}

func (t *turn) claim(c Claim) {
	d := c.Decision
	t.Rule, t.PolicyVersion = d.Rule, d.Version
	if !t.cleared(d) || t.behind() || t.now.Before(t.NotBefore) {
		return
	}
	if !t.Charged && t.Undoes == "" && len(d.Limits) > 0 {
		t.Charges, t.Charged = Charges(d.Limits, t.now), true
		t.Change.Debits = t.Charges
	}
	t.Doubted, t.Ended = t.State == ledger.Unknown, t.ended()
	t.State, t.Reason, t.Token = ledger.Running, "", c.Token
	t.Deadline, t.Lease = t.now.Add(t.s.Terms.Timeout), t.now.Add(t.s.Lease)
	t.Recheck, t.Barred, t.Searched = false, false, false
	t.NotBefore, t.Revisit, t.Attended = time.Time{}, time.Time{}, time.Time{}
	t.Attempts, t.Tries, t.Serial = t.Attempts+1, t.Tries+1, t.Serial+1
	if t.FirstSent.IsZero() {
		t.FirstSent = t.now
	}
	t.claimed = true
	t.log(ledger.Event{Kind: ledger.EventSent, Attempt: t.Attempts})
}

// Forbidden says that the next attempt was not allowed, or is no longer valid.
type Forbidden struct {
	Seen     ledger.Ref
	Decision policy.Decision // if the policy was asked
	Reason   string
}

func (e Forbidden) apply(t *turn) error {
	if t.Ref() == e.Seen {
		t.Rule, t.PolicyVersion = cmp.Or(e.Decision.Rule, t.Rule), cmp.Or(e.Decision.Version, t.PolicyVersion)
		t.forbid(e.Decision.Rule, e.Reason)
	}
	return nil
}

func (t *turn) forbid(rule, reason string) {
	kind := ledger.EventDenied
	switch {
	case t.State == ledger.Unknown: // that says nothing of the attempts already made
		t.postponed = true
		if t.Barred {
			return
		}
		t.Barred, t.Reason = true, Brief(reason)
		t.backOff(time.Time{})
	case t.Submission != nil:
		kind = ledger.EventReturned
		t.unsubmit(reason)
	default:
		t.settle(ledger.Failed, reason)
	}
	t.log(ledger.Event{Kind: kind, Rule: rule, Detail: reason})
}

// Postponed says that nothing could be done for now.
type Postponed struct {
	Reason string
	Until  time.Time // when the obstacle will be gone, if that is known
}

func (e Postponed) apply(t *turn) error {
	t.postponed, t.until = true, e.Until
	if !t.working() || t.State == ledger.Running {
		return nil
	}
	t.backOff(e.Until)
	if t.State == ledger.Due && !e.Until.IsZero() {
		t.expect(e.Until)
	}
	if reason := Brief(e.Reason); reason != t.Reason {
		t.Reason = reason
		t.log(ledger.Event{Kind: ledger.EventPostponed, Detail: reason})
	}
	return nil
}

// Nudged says that what put the work off may be gone.
type Nudged struct{}

func (Nudged) apply(t *turn) error {
	if t.working() && t.Revisit.After(t.now) {
		t.Revisit, t.Visits, t.Change.Dirty = t.stamp(), 0, true
	}
	return nil
}

// Renewed says that the attempt with this token is still running.
type Renewed struct{ Token uint64 }

func (e Renewed) apply(t *turn) error {
	if t.Token == e.Token {
		// A run that hangs for days is renewed ever less often. A longer lease only delays a takeover.
		lease := max(t.s.Lease, t.stamp().Sub(t.Deadline)/8)
		t.State, t.Lease, t.Change.Dirty = ledger.Running, t.stamp().Add(lease), true
	}
	return nil
}

// Nesting says that an attempt is about to make a nested write.
// From then on the service cannot prove that the round did nothing: it can
// allow a resend, in which the nested write replays, but not a failure.
type Nesting struct{ Claimed *Record }

func (e Nesting) apply(t *turn) error {
	switch serial := e.Claimed.Serial; {
	case serial <= t.Disproved:
		return errors.New("the attempt that it is nested in has been given up")
	case !t.Done() && t.Round == e.Claimed.Round && (t.Nested == 0 || serial < t.Nested):
		t.Nested, t.Change.Dirty = serial, true
	}
	return nil
}

// Result is how an attempt or a lookup ended.
type Result struct {
	OK       bool // it succeeded, or found the effect
	Output   Payload
	RemoteID string

	Failed bool // it returned an error; with OK false too, a lookup found nothing
	Mark   mark.Kind
	Wait   time.Duration
	Detail string
}

// Returned is the end of the attempt that Claimed holds the claim for.
type Returned struct {
	Claimed *Record
	Unsent  string // why the tool was never run, if it was not
	Nested  bool   // a write nested in it did not fail
	Result
}

func (e Returned) apply(t *turn) error {
	event := ledger.Event{Round: e.Claimed.Round, Attempt: e.Claimed.Attempts, Detail: e.Detail}
	if e.OK {
		event.Kind = ledger.EventSucceeded
		t.succeed(e.Claimed, e.Result, event)
		return nil
	}
	if t.Token != e.Claimed.Token {
		return nil
	}
	if e.Nested {
		e.Mark = mark.None // whatever it says of itself
	} else if t.Nested == t.Serial {
		t.Nested = 0
	}
	if t.behind() {
		t.Ended = t.ended() // this clock cannot say when it ended
	}
	t.Token, t.Ended = 0, later(t.Ended, t.stamp())
	t.NotBefore = t.stamp().Add(max(t.backoff(t.Tries), e.Wait))
	refused := e.Mark == mark.Refused || e.Mark == mark.RefusedUnderKey
	switch {
	case refused:
		event.Kind, t.Spent = ledger.EventRefused, true
	case e.Mark == mark.NotApplied:
		event.Kind = ledger.EventNotApplied
	default:
		event.Kind, t.Spent = ledger.EventInDoubt, true
	}
	switch {
	// Doubt is sticky: only what the service stored under the key speaks for earlier attempts.
	case e.Mark == mark.RefusedUnderKey && t.Terms.Dedupes > 0 && t.Nested == 0, refused && !t.Doubted:
		t.settle(ledger.Failed, e.Detail)
	case t.Doubted, e.Mark == mark.None:
		t.State = ledger.Unknown
		t.backOff(time.Time{})
	default:
		notBefore := t.NotBefore
		if t.retry(cmp.Or(e.Unsent, "the service could not take it")); e.Wait > 0 {
			t.until, t.NotBefore = notBefore, notBefore // a failure keeps it, for a call that starts again
		}
	}
	t.log(event)
	return nil
}

// retry makes another attempt due, if one is left, when none has applied.
func (t *turn) retry(otherwise string) {
	if t.Tries >= t.Terms.Attempts {
		t.settle(ledger.Failed, otherwise)
		return
	}
	t.State, t.Token, t.Doubted, t.Revisit = ledger.Due, 0, false, t.stamp()
	t.Overdue = later(t.Overdue, t.NotBefore.Add(patience))
}

// Looked is the end of a lookup that began at Began, when the record was Before.
type Looked struct {
	Before *Record
	Began  time.Time
	Result
}

func (e Looked) apply(t *turn) error {
	event := ledger.Event{Round: e.Before.Round, Attempt: e.Before.Attempts, Detail: e.Detail}
	if e.OK {
		event.Kind = ledger.EventFound
		t.succeed(e.Before, e.Result, event)
		return nil
	}
	if t.Serial != e.Before.Serial || t.State != ledger.Unknown && t.State != ledger.Running {
		return nil
	}
	quiet := t.State == ledger.Unknown && e.Before.State == ledger.Unknown
	conclusive := quiet && !t.behind() && !e.Began.Before(later(t.visibleAt(), e.Before.Latest))
	event.Kind = ledger.EventNotFound
	switch {
	case e.Mark == mark.RefusedUnderKey && t.Nested == 0:
		event.Kind = ledger.EventRefused
		t.settle(ledger.Failed, e.Detail)
	case e.Failed:
		event.Kind = ledger.EventLookupFailed
		t.backOff(time.Time{})
		t.Revisit = later(t.Revisit, t.stamp().Add(e.Wait))
	case conclusive && t.absenceCounts() && t.Nested == 0:
		t.Disproved = t.Serial
		t.retry("no attempt reached the service")
	default:
		t.Searched = t.Searched || conclusive
		t.backOff(time.Time{})
	}
	t.log(event)
	return nil
}

// succeed takes news, however late, that from's round had its effect.
func (t *turn) succeed(from *Record, res Result, event ledger.Event) {
	own := from.IdempotencyKey == t.IdempotencyKey
	// A lookup or a person vouches for the round, not for one attempt of it.
	contradicts := from.Serial <= t.Disproved && (event.Kind == ledger.EventSucceeded || !own)
	if from.Round <= t.Won { // a success is never overwritten
		if contradicts || !own && (from.Terms.Idempotent || from.Round == t.Round) {
			t.alarm(ledger.FlagContradicted)
		}
		if own && t.State == ledger.Succeeded && t.Output == nil && !t.Erased {
			t.setOutput(res)
		}
		t.log(event)
		return
	}
	if !own {
		t.log(ledger.Event{Kind: ledger.EventSuperseded, Args: t.Args})
		t.adopt(from)
		t.Charged, t.Bound = false, false
	} else if t.Erased {
		t.Args, t.SealedArgs, t.Terms, t.Erased = from.Args, from.SealedArgs, from.Terms, false
	}
	if t.Undoes != "" {
		t.Alarm = "" // the effect is reversed after all
	} else if contradicts || t.State.Settled() {
		t.alarm(ledger.FlagContradicted)
	}
	if !t.Charged && len(from.Charges) > 0 {
		t.Charges, t.Charged = slices.Clone(from.Charges), true
		for i := range t.Charges {
			t.Charges[i].At = t.stamp()
		}
		t.Change.Debits, t.Change.Forced, t.Change.Refund = t.Charges, true, nil
	}
	if contradicts || t.State.Settled() {
		t.ask() // whoever was told "failed" is held again
	}
	t.Won = t.Round
	t.settle(ledger.Succeeded, "")
	t.setOutput(res)
	t.log(event)
}

func (t *turn) setOutput(res Result) {
	t.Output, t.SealedOutput = res.Output.Shown, res.Output.Sealed
	if res.RemoteID != "" {
		t.RemoteID = Brief(res.RemoteID)
	}
}
