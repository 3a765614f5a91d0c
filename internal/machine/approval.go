package machine

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// approved reports whether enough people have agreed. It does not check for expiry.
func (r *Record) approved() bool { return r.Approval != nil && !r.Approval.Expires.IsZero() }

// checkApproval reports whether an attempt has all the approval that d calls
// for. If not, it asks for approval or, if the round is in doubt, bars the resend.
// It runs before every attempt, so a policy that has become stricter applies to
// work that was accepted earlier.
func (t *transition) checkApproval(d policy.Decision, proof *Proof) bool {
	need := ledger.Approval{Roles: d.Approvers, Needed: max(1, d.Approvals)}
	reason := d.Reason
	switch {
	// A rollback that waited for approval would leave a transaction half done.
	case t.Undoes != "" && (proof == nil || proof.Undo):
		return true
	case t.Distrust != nil:
		// A person said no. An agent must not get round that by asking again with
		// arguments that the policy lets through, or sends to an easier judge.
		need = *stricter(t.Distrust, &need)
		if d.Level != policy.RequireApproval || reason == "" {
			reason = "an earlier request for it was rejected"
		}
	case d.Level == policy.RequireApproval:
	case t.Terms.Irreversible && t.Terms.Dedupes == 0 && !d.AllowIrreversible:
		// A mistake here can be neither undone nor caught by the service.
		reason = "it cannot be reversed"
	default:
		return true
	}
	// The policy may ask for other roles or more people than it did. The
	// agreements that still qualify are kept, so nobody has to approve twice.
	if t.approved() {
		valid := t.validApprovers(need.Roles)
		if need.Approvers = proof.believed(t, valid); len(need.Approvers) >= need.Needed {
			return true
		}
		if len(need.Approvers) < len(valid) {
			reason = "an approval of it was not signed by a trusted key, and does not count"
		}
	}
	// "Awaiting approval" would say that nothing has been sent, which is untrue.
	if t.State == ledger.Unknown {
		t.forbid(d.Rule, "sending it again would need an approval that it does not have")
		return false
	}
	// Each request has its own ID, so a page that shows an old one cannot approve this one.
	t.Approvals++
	need.ID = derive("approval", t.ID, strconv.Itoa(t.Approvals)).String()
	t.State, t.Approval, t.Reason = ledger.AwaitingApproval, &need, Brief(reason)
	t.Attended = time.Time{}
	t.log(ledger.Event{Kind: ledger.EventApprovalRequested, Rule: d.Rule, Detail: need.ID})
	return false
}

// stricter joins what an earlier rejection asks for with what is asked now. Either
// may be nil. It takes the larger count, and the earlier roles only if none are
// named now: a role that has since been abolished must not block it for ever.
func stricter(earlier, now *ledger.Approval) *ledger.Approval {
	if earlier == nil || now == nil {
		return cmp.Or(earlier, now)
	}
	need := &ledger.Approval{Roles: now.Roles, Needed: max(earlier.Needed, now.Needed)}
	if len(need.Roles) == 0 {
		need.Roles = earlier.Roles
	}
	return need
}

// validApprovers returns the agreements so far that are unexpired and come from one of roles.
func (t *transition) validApprovers(roles []string) []ledger.Approver {
	return slices.DeleteFunc(slices.Clone(t.Approval.Approvers), func(a ledger.Approver) bool {
		return !qualifies(a.Actor, roles) || t.passed(a.Time.Add(t.Terms.Expiry))
	})
}

// qualifies reports whether a has one of roles. With no roles, anyone qualifies.
func qualifies(a policy.Actor, roles []string) bool {
	return len(roles) == 0 || slices.ContainsFunc(a.Roles, func(role string) bool { return slices.Contains(roles, role) })
}

// Approve is one person's agreement. Nobody can approve what they asked for or
// submitted, and nobody counts twice, so two approvals always mean two people.
type Approve struct {
	Order
	Sign func(*Record, ledger.Approver) (string, error) // nil: it is not signed
}

func (e Approve) apply(t *transition) error {
	if err := e.check(t, ledger.AwaitingApproval); err != nil {
		return err
	}
	a := *t.Approval
	// A signed agreement replaces an unsigned one in the same name, which anyone could have typed.
	a.Approvers = slices.DeleteFunc(t.validApprovers(a.Roles), func(v ledger.Approver) bool {
		return e.Sign != nil && v.Signature == "" && v.Actor.ID == e.By.ID
	})
	switch {
	case e.By.ID == t.Actor.ID, e.By.ID == t.Asker():
		return fmt.Errorf("%w: the requester cannot approve; ask someone else", ErrForbidden)
	case !qualifies(e.By, a.Roles):
		return fmt.Errorf("%w: an approver needs one of these roles: %s", ErrForbidden, strings.Join(a.Roles, ", "))
	case slices.ContainsFunc(a.Approvers, func(v ledger.Approver) bool { return v.Actor.ID == e.By.ID }):
		return fmt.Errorf("%w: you have already approved, and it needs %d different people", ErrForbidden, a.Needed)
	}
	approver := ledger.Approver{Actor: e.By, Time: t.stamp(), Note: Brief(e.Note)}
	if e.Sign != nil {
		var err error
		if approver.Signature, err = e.Sign(&t.Record, approver); err != nil {
			return err
		}
	}
	a.Approvers = append(a.Approvers, approver)
	if len(a.Approvers) >= a.Needed {
		// The approval lasts only as long as its oldest agreement. Dated from the
		// last, it would let a send rest on a yes that had already expired.
		a.Expires = a.Approvers[0].Time.Add(t.Terms.Expiry)
		// The world may have changed during the wait, so it is validated again.
		t.Distrust, t.Revalidate = nil, true
		t.accept()
	}
	t.Approval = &a
	e.log(t, ledger.EventApproved)
	// The trail can outlive the record's arguments, and must still say what was approved.
	inTrail := &t.Change.Events[len(t.Change.Events)-1]
	inTrail.ApprovalID, inTrail.Args, inTrail.Digest = a.ID, t.Args, hex.EncodeToString(t.Digest[:])
	return nil
}

// Reject stops a round that has had no effect. From then on, every round of the
// intent and of its twins needs approval, until one gets it.
type Reject struct{ Order }

func (e Reject) apply(t *transition) error {
	if err := e.check(t, ledger.Draft, ledger.AwaitingApproval, ledger.Due); err != nil {
		return err
	}
	if t.Tool == TransactionTool {
		return fmt.Errorf("%w: a transaction cannot be rejected; its rollback is under way", ErrStale)
	}
	// Remember who had to approve, so that asking again cannot find an easier judge.
	if t.Approval != nil {
		t.Distrust = &ledger.Approval{Roles: t.Approval.Roles, Needed: t.Approval.Needed}
	} else if t.Distrust == nil {
		t.Distrust = &ledger.Approval{Needed: 1}
	}
	t.settle(ledger.Rejected, e.Note)
	e.log(t, ledger.EventRejected)
	return nil
}

// Arguments are a round's arguments as stored. They are replaced together, so
// that the digest always describes the bytes that would be sent.
type Arguments struct {
	Payload   `wire:"1"`
	Digest    Digest `wire:"2"`
	SecretSum Digest `wire:"3"`
}

// Arguments returns r's arguments.
func (r *Record) Arguments() Arguments {
	return Arguments{Payload{r.Args, r.SealedArgs}, r.Digest, r.SecretSum}
}

func (t *transition) setArgs(a Arguments) {
	t.Args, t.SealedArgs, t.Digest, t.SecretSum = a.Shown, a.Sealed, a.Digest, a.SecretSum
}

// Submission is what a draft goes back to if its submission does not pass.
type Submission struct {
	Actor     policy.Actor `wire:"1"`
	Args      Arguments    `wire:"2"`
	Unchecked bool         `wire:"3"` // the edit was made where the tool's schema is not known
}

// Submit makes a person the requester of a draft. The drafter's digest is kept,
// so that the agent's repeat of its own call joins this round and does not
// conflict with the person's edit.
type Submit struct {
	Order
	Edit *Arguments // nil: unedited. With a zero Digest, the worker has yet to check it
}

func (e Submit) apply(t *transition) error {
	if err := e.check(t, ledger.Draft); err != nil {
		return err
	}
	event := ledger.Event{Kind: ledger.EventSubmitted, Actor: e.By.ID, Detail: e.Note}
	t.Submission = &Submission{Actor: t.Actor, Args: t.Arguments()}
	t.Drafter, t.DraftDigest, t.Revalidate = t.Actor.ID, t.Digest, true
	// The policy will judge the person. The tenant stays, since an operator may
	// have none, and the intent must not move out of its own.
	t.Actor = policy.Actor{ID: e.By.ID, Tenant: t.Actor.Tenant, Roles: e.By.Roles}
	if e.Edit != nil {
		event.Args = t.Args
		t.setArgs(*e.Edit)
		t.Submission.Unchecked = e.Edit.Digest == Digest{}
	}
	t.accept()
	t.log(event)
	return nil
}

// unsubmit makes a submitted draft a draft again, as it was, so that one bad
// edit does not throw the agent's work away.
func (t *transition) unsubmit(reason string) {
	t.Actor = t.Submission.Actor
	t.setArgs(t.Submission.Args)
	t.State, t.Reason, t.Submission = ledger.Draft, Brief(reason), nil
	t.Drafter, t.DraftDigest, t.Revalidate = "", Digest{}, false
}
