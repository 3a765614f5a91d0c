package machine

import (
	"bytes"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Verdict is what a call is to the intent that it names.
type Verdict int

// The verdicts.
const (
	Begin    Verdict = iota // it starts a round, or starts a failed one again: step with Start
	Join                    // it repeats the stored round: step with Repeat
	Conflict                // it contradicts the stored round: step with Conflicted
)

// Ask is a call, as far as admission needs it.
type Ask struct {
	Proposal    *Record       // the round that it would begin
	Arrived     time.Time     // an ending heard later than this was news to the caller
	RepeatAfter time.Duration // zero: never
	Nested      bool          // its request is an attempt of another intent
	Endless     bool          // its request is a stand-in that never ends, so RepeatAfter counts from a failure too
}

// Admit says what a call is to r, which has been stepped to the present.
func Admit(r *Record, a Ask) Verdict {
	p := a.Proposal
	same := r.Matches(p.Digest)
	choose := func(ifSame, ifChanged Verdict) Verdict {
		if same {
			return ifSame
		}
		return ifChanged
	}
	switch {
	case !r.Exists():
		return Begin
	case r.Bound && r.Transaction != p.Transaction:
		return Conflict
	}
	switch r.State {
	case ledger.Draft, ledger.AwaitingApproval:
		if r.Actor.ID == p.Actor.ID {
			return choose(Join, Begin)
		}
	case ledger.Succeeded:
		if r.repeatable(a) {
			return Begin
		}
	case ledger.Failed, ledger.Rejected, ledger.Undone:
		if r.Bound && r.heardBy("") && same {
			return Join // its transaction has acted on this ending, and must see it again when it is run again
		}
		if r.restartable() || r.heardBy(p.RequestID) && (!r.inRequest(p.RequestID) || a.Endless && r.repeatable(a)) {
			return Begin
		}
		return choose(Join, Begin)
	case ledger.Due, ledger.Running, ledger.Unknown:
	}
	return choose(Join, Conflict)
}

// repeatable reports whether a call after a success asks for another effect.
func (r *Record) repeatable(a Ask) bool {
	p := a.Proposal
	switch {
	case !r.heardBy(p.RequestID), p.Transaction != "" && p.Transaction == r.Transaction:
		return false
	case p.Terms.Idempotent:
		return true
	case a.RepeatAfter == 0, a.Nested && r.inRequest(p.RequestID):
		return false
	}
	return !a.Arrived.Before(r.Heard.Add(a.RepeatAfter))
}

// restartable reports whether r failed without the service having acted on its key.
func (r *Record) restartable() bool { return r.State == ledger.Failed && !r.Spent }

func (r *Record) inRequest(request string) bool { return request != "" && request == r.RequestID }

// Start begins the round that a call proposes, and takes it as far as the
// decision allows: to a draft, an approval request or a claim.
type Start struct {
	Proposal *Record
	Claim    Claim
}

func (e Start) apply(t *turn) error {
	old := t.Record
	again := old.restartable() && old.Digest == e.Proposal.Digest
	if old.Exists() && !again {
		t.log(ledger.Event{Kind: ledger.EventSuperseded, Actor: e.Proposal.Actor.ID, Args: old.Args})
	}
	if old.Charged && old.unsent() {
		t.Change.Refund = old.Charges
	}
	t.adopt(e.Proposal)
	if again {
		t.IdempotencyKey, t.Attempts, t.FirstSent = old.IdempotencyKey, old.Attempts, old.FirstSent
		t.NotBefore = old.NotBefore
		sameBytes := bytes.Equal(old.Args, t.Args) && old.SecretSum == t.SecretSum
		if sameBytes && old.Actor.ID == t.Actor.ID && old.approved() && t.now.Before(old.Approval.Expires) {
			t.Approval = old.Approval
		}
	} else {
		if t.Won != t.Round {
			t.Lost = t.Round
		}
		t.Round++
		t.IdempotencyKey = RoundKey(t.ID, t.Round)
	}
	d := e.Claim.Decision
	t.Rule, t.PolicyVersion = d.Rule, d.Version
	t.accept()
	if d.Level == policy.Draft {
		t.State, t.Reason, t.Approval = ledger.Draft, Brief(d.Reason), nil // a person may change what was approved
	}
	t.log(ledger.Event{Kind: ledger.EventRequested, Actor: t.Actor.ID, RequestID: t.RequestID, Rule: d.Rule})
	if d.Level >= policy.RequireApproval {
		t.claim(e.Claim)
	}
	return nil
}

// adopt replaces all that belongs to one round with round's, and keeps what
// belongs to the intent.
func (t *turn) adopt(round *Record) {
	old := t.Record
	t.Record = *round
	t.Version, t.Change, t.Round = old.Version, old.Change, old.Round
	t.Created, t.Updated, t.Latest = old.Created, old.Updated, old.Latest
	t.History, t.Omitted = old.History, old.Omitted
	t.Serial, t.Disproved, t.Won, t.Lost = old.Serial, old.Disproved, old.Won, old.Lost
	t.Distrust, t.Approvals = old.Distrust, old.Approvals
	t.Flag, t.Alarm = old.Flag, old.Alarm
	t.Notices, t.NoticeAt, t.NotifyPending, t.Notified = old.Notices, old.NoticeAt, old.NotifyPending, old.Notified
	if !old.Exists() {
		t.Created = t.now
	}
}

// patience is how long accepted work may take, beyond its own waits, before a person is told.
const patience = 15 * time.Minute

// accept makes an attempt due now.
func (t *turn) accept() {
	t.State, t.Reason, t.Revisit = ledger.Due, "", t.stamp()
	t.expect(later(t.stamp(), t.NotBefore))
	t.ask()
}

// expect sets when work that can begin at from is overdue.
func (t *turn) expect(from time.Time) {
	t.Overdue = from.Add(patience).Add(t.Terms.LookupLag).Add(t.Terms.Timeout)
}

// ask starts Expiry afresh.
func (t *turn) ask() {
	t.Asked, t.Change.Dirty = t.stamp(), true
	if t.Holds {
		t.HoldEnd = t.Asked.Add(t.Terms.Expiry)
	}
}

// Repeat is a call that joins the stored round.
type Repeat struct{}

func (Repeat) apply(t *turn) error {
	// A caller in a tight loop costs one write a second.
	if !t.Done() && !t.s.NoSend && t.Matches(t.s.Caller.Digest) && t.passed(t.Asked.Add(min(time.Second, t.Terms.Expiry/10))) {
		t.ask()
	}
	return nil
}

// Conflicted is a call that was refused for its changed arguments. Its reply
// says how the round ended. For a PUT that is enough to let the next call
// through; anything else stays unheard until its own call is repeated.
type Conflicted struct{}

func (Conflicted) apply(t *turn) error {
	if t.State == ledger.Succeeded && t.s.Terms.Idempotent && !t.Bound && t.Heard.IsZero() {
		t.Heard, t.Change.Dirty = t.stamp(), true
	}
	return nil
}
