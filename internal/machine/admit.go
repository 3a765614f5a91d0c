package machine

import (
	"bytes"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Verdict says how a call relates to the stored intent that has its ID.
type Verdict int

// The verdicts.
const (
	Begin    Verdict = iota // it starts a round, or starts a failed one again: step with Start
	Join                    // it repeats the stored round: step with Repeat
	Conflict                // it contradicts the stored round: step with Conflicted
)

// Ask is the part of a call that [Admit] needs.
type Ask struct {
	Proposal    *Record       // the round that it would begin
	Arrived     time.Time     // an ending heard later than this was news to the caller
	Written     time.Time     // when its request was made; zero if that is not known
	RepeatAfter time.Duration // zero: never
	Nested      bool          // its request is an attempt of another intent
	Endless     bool          // its request is a stand-in that never ends, so RepeatAfter counts from a failure too
	NeverReplay bool          // a success that ended before it arrived is done again, heard or not
}

// asksFirst reports whether a call cannot be told from its twin by its request,
// and its tool would rather ask the caller than replay. A replay could be false:
// someone may have switched the branch back since "checkout" last succeeded.
func (a Ask) asksFirst() bool { return a.Endless && a.Proposal.ConfirmRepeats > 0 }

// Admit says whether a call begins a round of r, joins the stored round or
// conflicts with it. r must have been stepped to the present.
//
// Only a new round can cause a new effect. So while the stored round may still
// have one, a call can join it or be refused, and can never replace it.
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
		// Its transaction may yet undo this step, so no outsider may rely on it.
		return Conflict
	case r.contested(), r.hasOutlived(a):
		return choose(Join, Conflict)
	}
	switch r.State {
	case ledger.Draft, ledger.AwaitingApproval:
		// Nothing has been sent, so the requester may change their mind. Nobody
		// else may swap the arguments that a person is about to review.
		if r.Actor.ID == p.Actor.ID {
			return choose(Join, Begin)
		}
	case ledger.Succeeded:
		// The effect exists. Only a deliberate repeat may cause another.
		again := a.NeverReplay && a.Arrived.After(r.Settled)
		if a.asksFirst() {
			// A caller who was told to come back collects the result. Any other
			// would begin a round, which this one holds until that is confirmed.
			if same && r.Promised && r.MayHold() && !again {
				return Join
			}
			return Begin
		}
		if r.repeatable(a) || again {
			return Begin
		}
	case ledger.Failed, ledger.Rejected, ledger.Undone:
		if r.Bound && r.heardBy("") && same {
			return Join // its transaction has acted on this ending, and must see it again when it is run again
		}
		if a.asksFirst() && r.State == ledger.Rejected && a.Arrived.Before(r.Settled.Add(p.ConfirmRepeats)) {
			return choose(Join, Begin) // asking again at once must not call the approver again
		}
		// A caller who never learned of the failure, or is still in the request
		// that failed, is only retrying. It gets the stored answer, not a new key.
		if r.restartable() || r.heardBy(p.RequestID) && (!r.inRequest(p.RequestID) || a.Endless && r.repeatable(a)) {
			return Begin
		}
		return choose(Join, Begin)
	case ledger.Due, ledger.Running, ledger.Unknown, ledger.Accepted:
		// The effect may be on its way, so changed arguments would make a second one.
	}
	return choose(Join, Conflict)
}

// repeatable reports whether a call after an ending asks for another effect.
// Someone who has not been told the ending cannot mean "do it again", so their
// call is taken for a retry. Nor can a transaction or an outer tool that is being
// run a second time.
func (r *Record) repeatable(a Ask) bool {
	p := a.Proposal
	switch {
	case !r.heardBy(p.RequestID), p.Transaction != "" && p.Transaction == r.Transaction:
		return false
	case p.Terms.Idempotent:
		// Setting a value again is harmless, and needed if it has changed meanwhile.
		return true
	case a.RepeatAfter == 0, a.Nested && r.inRequest(p.RequestID):
		return false
	}
	// The wait counts from when the ending was heard, not from when it happened,
	// so a retry that was merely slow to arrive is not run as a repeat.
	return !a.Arrived.Before(r.Heard.Add(a.RepeatAfter))
}

// restartable reports whether r failed without the service having acted on its
// key. Only then can the key be used again: a service that has stored a refusal
// under it would give the same refusal for ever.
func (r *Record) restartable() bool { return r.State == ledger.Failed && !r.Spent }

// inRequest reports whether request began this round. Calls that have no
// request ID are never taken to share a request.
func (r *Record) inRequest(request string) bool { return request != "" && request == r.RequestID }

// Start begins the round that a call proposes, and takes it as far as the
// decision allows: to a draft, an approval request or a claim. Doing it all in
// one step lets a new call cost a single write before its tool runs.
//
// It trusts that [Admit] said Begin of this same record.
type Start struct {
	Proposal *Record
	Claim    Claim
}

func (e Start) apply(t *transition) error {
	old := t.Record
	again := old.restartable() && old.Digest == e.Proposal.Digest
	if old.Exists() && !again {
		t.supersede(e.Proposal.Actor.ID)
	}
	if old.Charged && old.unsent() {
		// The replaced round will never be sent, so it must not use up a limit.
		t.Change.Refund = old.Charges
	}
	t.adoptRound(e.Proposal)
	t.Distrust, t.Change.Began = stricter(t.Distrust, e.Proposal.Distrust), true
	if again {
		// The same round goes on under the same key. Asking again must not get
		// round a wait that the service asked for.
		t.IdempotencyKey, t.Attempts, t.FirstSent = old.IdempotencyKey, old.Attempts, old.FirstSent
		t.NotBefore = old.NotBefore
		// An approval covers one requester and the exact bytes that were shown.
		sameBytes := bytes.Equal(old.Args, t.Args) && old.SecretSum == t.SecretSum
		if sameBytes && old.Actor.ID == t.Actor.ID && old.approved() && t.now.Before(old.Approval.Expires) {
			t.Approval = old.Approval
		}
	} else {
		// A caller who still waits for the old round must not be told that it was done.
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
	if t.SeparateFrom != "" {
		t.log(ledger.Event{Kind: ledger.EventConfirmed, Actor: t.Actor.ID, RequestID: t.RequestID, Detail: t.SeparateFrom})
	}
	if d.Level >= policy.RequireApproval {
		t.claim(e.Claim)
	}
	return nil
}

// supersede notes what the record is about to forget, as another round takes this one's place.
func (t *transition) supersede(actor string) {
	event := ledger.Event{Kind: ledger.EventSuperseded, Actor: actor, Args: t.Args, Detail: t.RemoteID}
	if t.WaitsForPerson() {
		event.Detail = "it was still waiting, and was dropped"
	}
	t.log(event)
	t.keepFollowing()
}

// WaitsForPerson reports whether r is a draft or a request for approval.
func (r *Record) WaitsForPerson() bool {
	return r.State == ledger.Draft || r.State == ledger.AwaitingApproval
}

// adoptRound replaces all that belongs to one round with from's, and keeps what
// belongs to the intent.
func (t *transition) adoptRound(from *Record) {
	if !t.Exists() {
		t.Created = t.now
	}
	t.take(from, perAttempt|perRound)
}

// overdueAfter is how long accepted work may take, beyond its own waits, before a person is told.
const overdueAfter = 15 * time.Minute

// accept makes an attempt due now. Expiry starts again, so time spent waiting
// for a person does not count against the sending.
func (t *transition) accept() {
	t.State, t.Reason, t.Revisit = ledger.Due, "", t.stamp()
	t.setOverdue(later(t.stamp(), t.NotBefore))
	t.restartExpiry()
}

// setOverdue sets when work that can begin at from is overdue. It leaves time
// for an attempt and a lookup, so that a slow tool raises no false alarm.
func (t *transition) setOverdue(from time.Time) {
	t.Overdue = from.Add(overdueAfter).Add(t.Terms.LookupLag).Add(t.Terms.Timeout)
}

// restartExpiry notes that the intent is wanted as of now. Both its expiry and
// its hold on similar calls count from here.
func (t *transition) restartExpiry() {
	t.Asked, t.Change.Dirty = t.stamp(), true
	if t.Holds || t.ConfirmRepeats > 0 {
		t.HoldEnd = t.usualHoldEnd()
	}
}

// Repeat is a call that joins the stored round. It shows that the intent is
// still wanted, so unfinished work does not expire under a caller who keeps asking.
type Repeat struct{}

func (Repeat) apply(t *transition) error {
	// A caller in a tight loop costs one write a second.
	if !t.Done() && !t.session.NoSend && t.Matches(t.session.Caller.Digest) && t.passed(t.Asked.Add(min(time.Second, t.Terms.Expiry/10))) {
		t.restartExpiry()
	}
	return nil
}

// Conflicted is a call that was refused for its changed arguments. Its reply
// says how the round ended. For an idempotent tool, such as a PUT, that is enough
// to let the next call through. For any other, the changed call may be a reworded
// retry, so the ending stays unheard until the original call is repeated.
type Conflicted struct{}

func (Conflicted) apply(t *transition) error {
	if t.State == ledger.Succeeded && t.session.Terms.Idempotent && !t.Bound && t.Heard.IsZero() {
		t.Heard, t.Change.Dirty = t.stamp(), true
	}
	return nil
}
