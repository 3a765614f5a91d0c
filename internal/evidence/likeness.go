package evidence

import (
	"fmt"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// checkLikeness compares the record's content with what it was when e was signed.
// A part may differ only if the history since then has an event that changes it.
func checkLikeness(r *machine.Record, e witnessed) string {
	was := e.witness.Record
	if was == nil || r.Round != e.Round {
		return ""
	}
	now := likenessOf(r, e.witness.Salt)
	if r.Erased {
		return checkErased(was, now)
	}
	won := was.State == ledger.Succeeded
	kept := !was.Erased && len(r.History) > 0 && now.Events >= was.Events &&
		openingHash(r.History[:max(0, min(was.Events, len(r.History)))], e.witness.Salt) == was.Opening
	switch {
	case !kept && mayHaveBegunAgain(r, was):
		return ""
	case was.Erased:
		return "it had been erased, and is no longer marked so"
	case now.Events < was.Events:
		return "its history has been cut"
	case !kept:
		return "its history has been rewritten"
	}
	since := sequelOf(r, now.Events-was.Events)
	// A round is asked for again, edited, or displaced by a late success. A success never is.
	replaced := !won && since.mayHave(ledger.EventRequested, ledger.EventSubmitted, ledger.EventReturned, ledger.EventSuperseded)
	judged := replaced || !won && since.mayHave(ledger.EventApprovalRequested, ledger.EventApproved)
	switch last := r.History[len(r.History)-1]; {
	case !replaced && now.Parties != was.Parties, !judged && now.Approval != was.Approval:
		return changedParties
	case !replaced && now.Args != was.Args:
		return "its arguments or its request's text have been changed"
	case r.State != last.State && (isAtRest(r.State) || isAtRest(last.State)):
		return fmt.Sprintf("it was %q, and is now %q", last.State, r.State)
	// A success gains a reason with no event, when it is a step that cannot be undone.
	case !won && !replaced && was.State.Settled() && since.stayed(was.State) && now.Reason != was.Reason:
		return "its reason has been changed"
	case (hadOutput(was) || since.empty()) && (now.RemoteID != was.RemoteID || r.State == was.State && now.Output != was.Output):
		return "its output or remote ID has been changed"
	case !r.Updated.Equal(last.Time):
		return "its time of update is not that of its latest event"
	}
	return ""
}

// mayHaveBegunAgain reports whether r's round could since have been erased, and then
// asked for again or found to have succeeded, which gives it a new history.
func mayHaveBegunAgain(r *machine.Record, was *records.Likeness) bool {
	if was.State == ledger.Succeeded || was.State == r.State && (r.State == ledger.Rejected || r.State == ledger.Undone) {
		return false
	}
	return len(r.History) > 0 && (was.Erased || !r.History[0].Time.Before(was.Updated))
}

const changedParties = "its requester, its approvers or the digest of its arguments have been changed"

// checkErased compares what erasure leaves. The history is gone, so that is
// possible only for a success, which is final, or an ending with no event since.
func checkErased(was, now *records.Likeness) string {
	won := was.State == ledger.Succeeded
	switch {
	case !won && (!was.State.Settled() || !now.Updated.Equal(was.Updated)):
		return ""
	case now.Parties != was.Parties, now.Approval != was.Approval:
		return changedParties
	// Until it is erased, a success with no output may be given one, and a remote ID with it.
	case won && (hadOutput(was) || was.Erased) && now.RemoteID != was.RemoteID:
		return "its remote ID has been changed"
	}
	return ""
}

func hadOutput(l *records.Likeness) bool {
	return l.State == ledger.Succeeded && l.Output != machine.Digest{}
}

// isAtRest reports whether a record enters and leaves s only with an event. A
// lease that is renewed late makes an unknown record a running one with none.
func isAtRest(s ledger.State) bool {
	return s.Settled() || s == ledger.Draft || s == ledger.AwaitingApproval
}

// sequel is what a record's history has gained since its likeness was taken.
type sequel struct {
	events []ledger.Event
	gap    bool // some have been omitted, and could be anything
}

// sequelOf returns r's latest n events.
func sequelOf(r *machine.Record, n int) sequel {
	if n > len(r.History) || r.Omitted > 0 && n > len(r.History)-openingEvents {
		return sequel{gap: true}
	}
	return sequel{events: r.History[len(r.History)-n:]}
}

func (s sequel) empty() bool { return !s.gap && len(s.events) == 0 }

func (s sequel) mayHave(kinds ...ledger.EventKind) bool {
	return s.gap || slices.ContainsFunc(s.events, func(e ledger.Event) bool { return slices.Contains(kinds, e.Kind) })
}

// stayed reports whether the record has been in state throughout.
func (s sequel) stayed(state ledger.State) bool {
	return !s.gap && !slices.ContainsFunc(s.events, func(e ledger.Event) bool { return e.State != state })
}
