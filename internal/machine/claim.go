package machine

import (
	"cmp"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Claim takes the right to make one attempt. Its decision is RequireApproval or
// Execute. The claim is stored before the tool runs, so a crash leaves a record
// which says that something may have been sent.
type Claim struct {
	Seen     ledger.Ref // the record that was authorized
	Decision policy.Decision
	Token    uint64     // random, not zero
	Checked  *Arguments // the checked form of a submitted edit
	Proof    *Proof     // nil unless approvals must be signed
}

func (e Claim) apply(t *transition) error {
	// The policy judged the record as it was then. If it has changed since, the
	// decision may be about other arguments, and nothing is claimed.
	if t.Ref() == e.Seen && e.Proof.judged(&t.Record) && t.next().Do == Send {
		if e.Checked != nil {
			t.setArgs(*e.Checked)
		}
		t.Submission = nil
		t.claim(e)
	}
	return nil
}

// claim begins an attempt, unless approval is missing or it is too early.
func (t *transition) claim(c Claim) {
	d := c.Decision
	t.Rule, t.PolicyVersion = d.Rule, d.Version
	// A clock that is behind would set a lease that others see as already over.
	if !t.checkApproval(d, c.Proof) || t.clockBehind() || t.now.Before(t.NotBefore) {
		return
	}
	// A round has one effect at most, so it is charged once however often it is
	// sent. An undo is free, so that a full limit cannot block a rollback.
	if !t.Charged && t.Undoes == "" && len(d.Limits) > 0 {
		t.Charges, t.Charged = Charges(d.Limits, t.now), true
		t.Change.Debits = t.Charges
	}
	// Running is about to replace Unknown. Doubted remembers it, or this attempt's
	// failure would be taken for the failure of them all.
	t.Doubted, t.Ended = t.State == ledger.Unknown, t.lastEnded()
	t.State, t.Reason, t.Token = ledger.Running, "", c.Token
	t.Deadline, t.Lease = t.now.Add(t.session.Terms.Timeout), t.now.Add(t.session.Lease)
	t.Revalidate, t.Barred, t.Searched = false, false, false
	t.NotBefore, t.Revisit, t.Attended = time.Time{}, time.Time{}, time.Time{}
	t.Attempts, t.Tries, t.Serial = t.Attempts+1, t.Tries+1, t.Serial+1
	// The service's memory of the key runs from the first send. Counting from
	// a later one would allow a resend after it has forgotten.
	if t.FirstSent.IsZero() {
		t.FirstSent = t.now
	}
	t.claimed = true
	t.log(ledger.Event{Kind: ledger.EventSent, Attempt: t.Attempts})
}

// Forbidden says that the next attempt was not allowed, or is no longer valid.
// Like a Claim, it is ignored if the record has changed since it was judged.
type Forbidden struct {
	Seen     ledger.Ref
	Decision policy.Decision // if the policy was asked
	Reason   string
}

func (e Forbidden) apply(t *transition) error {
	if t.Ref() == e.Seen {
		t.Rule, t.PolicyVersion = cmp.Or(e.Decision.Rule, t.Rule), cmp.Or(e.Decision.Version, t.PolicyVersion)
		t.forbid(e.Decision.Rule, e.Reason)
	}
	return nil
}

// forbid stops the next attempt. That ends the round only if nothing can have applied.
func (t *transition) forbid(rule, reason string) {
	kind := ledger.EventDenied
	switch {
	// Forbidding a resend says nothing of the attempts already made, so the
	// round stays unknown.
	case t.State == ledger.Unknown:
		t.postponed = true
		// The history need not say so again at every visit.
		if t.Barred {
			return
		}
		t.Barred, t.Reason = true, Brief(reason)
		t.putOff(time.Time{})
	case t.Submission != nil:
		// The person's edit was at fault, so they get the draft back to mend.
		kind = ledger.EventReturned
		t.unsubmit(reason)
	default:
		t.settle(ledger.Failed, reason)
	}
	t.log(ledger.Event{Kind: kind, Rule: rule, Detail: reason})
}

// Postponed says that nothing could be done for now, as during a pause or while
// a limit is full. The work stays as it is, and the worker comes back later.
type Postponed struct {
	Reason string
	Until  time.Time // when the obstacle will be gone, if that is known
}

func (e Postponed) apply(t *transition) error {
	t.postponed, t.postponedUntil = true, e.Until
	if !t.inProgress() || t.State == ledger.Running {
		return nil
	}
	t.putOff(e.Until)
	if t.State == ledger.Due && !e.Until.IsZero() {
		// A wait with a known end is no reason to call a person.
		t.setOverdue(e.Until)
	}
	// Only a new reason is logged, or a long pause would flood the history.
	if reason := Brief(e.Reason); reason != t.Reason {
		t.Reason = reason
		t.log(ledger.Event{Kind: ledger.EventPostponed, Detail: reason})
	}
	return nil
}

// Nudged says that what put the work off may be gone, so the worker comes back
// at once. It never shortens a wait that the service asked for.
type Nudged struct{}

func (Nudged) apply(t *transition) error {
	if t.inProgress() && t.Revisit.After(t.now) {
		t.Revisit, t.Visits, t.Change.Dirty = t.stamp(), 0, true
	}
	return nil
}

// Renewed says that the attempt with this token is still running. It takes back
// a lease that has lapsed, unless another attempt has been claimed since.
type Renewed struct{ Token uint64 }

func (e Renewed) apply(t *transition) error {
	if t.Token == e.Token {
		// A run that hangs for days is renewed ever less often. A longer lease only delays a takeover.
		lease := max(t.session.Lease, t.stamp().Sub(t.Deadline)/8)
		t.State, t.Lease, t.Change.Dirty = ledger.Running, t.stamp().Add(lease), true
	}
	return nil
}

// NeverFits returns the first of limits that a call costs more than, all by
// itself. Nobody should be asked to approve such a call, nor to wait for it.
func NeverFits(limits []policy.Limit) *LimitError {
	for _, c := range Charges(limits, time.Time{}) {
		if c.Amount > c.Max {
			return &LimitError{Name: c.Name}
		}
	}
	return nil
}
