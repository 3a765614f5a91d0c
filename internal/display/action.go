package display

import (
	"iter"
	"slices"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// Action is something that a person can do to a record.
type Action string

// The actions, each with the Layer's method for it.
const (
	Approve      Action = "approve"        // Approve
	Reject       Action = "reject"         // Reject
	Submit       Action = "submit"         // Submit
	Happened     Action = "happened"       // MarkSucceeded
	DidNotHappen Action = "did-not-happen" // MarkFailed
	TakenBack    Action = "taken-back"     // MarkUndone
	Clear        Action = "clear"          // ClearFlag
)

// Actions returns the actions to offer for r. The layer has the last word: it
// knows who is acting, and whether an attempt could still land.
func Actions(r ledger.Record) []Action {
	flagged, txn := r.Flag != "", IsTransaction(r)
	switch {
	case flagged && r.State == ledger.Failed && (r.Undoes != "" || r.Flag == ledger.FlagContradicted && r.Attempts > 0):
		return []Action{Happened, Clear}
	case flagged && r.State.Settled():
		return []Action{Clear}
	case txn && flagged && r.State == ledger.Running:
		return []Action{Happened, DidNotHappen}
	case txn && flagged && r.State == ledger.Unknown, txn && r.Flag == ledger.FlagOverdue:
		return []Action{DidNotHappen, Clear}
	case txn:
		return nil
	case r.State == ledger.AwaitingApproval:
		return []Action{Approve, Reject}
	case r.State == ledger.Draft:
		return []Action{Submit, Reject}
	case r.State == ledger.Due:
		return []Action{Reject}
	case r.State == ledger.Unknown, r.State == ledger.Accepted:
		return []Action{Happened, DidNotHappen}
	case outcomeOf(r) == ledger.Succeeded && r.Undoes == "":
		return []Action{TakenBack}
	case r.State == ledger.Running && flagged:
		return []Action{Happened}
	}
	return nil
}

// Applies reports whether a can be done to r. That goes beyond [Actions], to
// what is seldom wanted, such as word that a failed intent happened after all.
func (a Action) Applies(r ledger.Record) bool {
	switch {
	case slices.Contains(Actions(r), a):
		return true
	case a == TakenBack:
		return r.State == ledger.Succeeded && r.Undoes == "" && !IsTransaction(r)
	case a == Happened && !IsTransaction(r):
		return r.State != ledger.Undone
	case a == Happened, a == DidNotHappen:
		return r.State == ledger.Running || r.State == ledger.Due && !IsTransaction(r)
	}
	return false
}

// actionOf returns the action that e records, if any.
func actionOf(e ledger.Event) Action {
	switch e.Kind {
	case ledger.EventApproved:
		return Approve
	case ledger.EventRejected:
		return Reject
	case ledger.EventSubmitted:
		return Submit
	case ledger.EventFlagCleared:
		return Clear
	case ledger.EventMarkedSucceeded:
		return Happened
	case ledger.EventMarkedFailed:
		return DidNotHappen
	case ledger.EventMarkedUndone:
		return TakenBack
	case ledger.EventCommitted, ledger.EventAborted:
		if e.Actor == "" { // the application decided it
			return ""
		} else if e.Kind == ledger.EventAborted {
			return DidNotHappen
		}
		return Happened
	default:
		return ""
	}
}

// Position is a count of r's events such that any action taken from now on comes at
// or after it. A last flag is left out: it may be only how the record reads now,
// and is never stored if the action removes its cause.
func Position(r ledger.Record) int {
	n := len(r.History)
	if n > 0 && r.History[n-1].Kind == ledger.EventFlagged {
		n--
	}
	return n + r.Omitted
}

// Since yields r's events from a [Position] on, each with its own.
func Since(r ledger.Record, from int) iter.Seq2[int, ledger.Event] {
	return func(yield func(int, ledger.Event) bool) {
		for i, e := range r.History {
			if i >= HistoryHead {
				i += r.Omitted
			}
			if i >= from && !yield(i, e) {
				return
			}
		}
	}
}

// Taken returns the event in which actor did a to r at or after a [Position], and
// that event's own position. The layer returns nil for an action that had nothing
// left to change, so only this shows that a person's word and note were stored.
func (a Action) Taken(r ledger.Record, actor string, from int) (at int, e ledger.Event, ok bool) {
	for at, e := range Since(r, from) {
		if e.Actor == actor && a != "" && actionOf(e) == a {
			return at, e, true
		}
	}
	return 0, ledger.Event{}, false
}

// Obstacle says why the layer would refuse a to actor, as far as r shows.
func (a Action) Obstacle(r ledger.Record, actor execlayer.Actor) string {
	if a != Approve || r.Approval == nil {
		return ""
	}
	asked := func(e ledger.Event) bool {
		return e.Kind == ledger.EventRequested && e.Round == r.Round && e.Actor == actor.ID
	}
	switch roles := r.Approval.Roles; {
	case actor.ID == r.Actor.ID || slices.ContainsFunc(r.History, asked):
		return "You asked for this, so someone else has to approve it."
	case len(roles) > 0 && !slices.ContainsFunc(actor.Roles, func(role string) bool { return slices.Contains(roles, role) }):
		return Line("You cannot approve this: it needs the role " + strings.Join(roles, " or ") + ".")
	case slices.ContainsFunc(r.Approval.Approvers, func(v ledger.Approver) bool { return v.Actor.ID == actor.ID }):
		return "You have approved it already. It needs someone else as well."
	}
	return ""
}

// Label names a, as done to r, for a button.
func (a Action) Label(r ledger.Record) string {
	label, _ := a.words(r)
	return label
}

// Imperative is [Action.Label] for a place where "It happened" would read as a statement.
func (a Action) Imperative(r ledger.Record) string {
	if rest, ok := strings.CutPrefix(a.Label(r), "It "); ok {
		return "Record that it " + rest
	}
	return a.Label(r)
}

// Consequence says what follows if a is done to r.
func (a Action) Consequence(r ledger.Record) string {
	_, consequence := a.words(r)
	return consequence
}

func (a Action) words(r ledger.Record) (label, consequence string) {
	txn := IsTransaction(r)
	switch {
	case a == Approve && r.Approval != nil && r.Approval.Needed-len(r.Approval.Approvers) > 1:
		return "Approve", "Once enough people have approved, the application runs exactly these arguments."
	case a == Approve:
		return "Approve", "The application will run exactly these arguments."
	case a == Reject:
		return "Reject", "It will not run, and the caller is shown your note. If it is asked for again, it needs approval."
	case a == Submit:
		return "Submit", "You become its requester. The application checks it as your own call and runs it, or makes it a draft again."
	case a == TakenBack:
		return "It was taken back", "Only if the service has reversed it, as when a payment bounces. Nothing is sent. " +
			"It becomes undone, the caller is shown your note, and it can be asked for again under a new key."
	case a == Happened && r.Partial:
		return "It happened", "Only once all of it is there. It becomes succeeded, and nothing more is sent. Callers may act on that at once."
	case a == DidNotHappen && r.Partial:
		return "It did not happen", "Only once the part that is there has been reversed. It becomes failed, and a new request would send all of it."
	case a == DidNotHappen && r.State == ledger.Accepted:
		return "It did not happen", "Only if the service says that it has failed for good. The caller is shown your note, and can ask again under a new key."
	case a == Clear && txn && r.State == ledger.Due:
		return "Give up the rollback", "The effects that have not been undone stay in place, and the application stops trying."
	case a == Clear && r.Flag == ledger.FlagNotUndone:
		return "Clear the flag", "The effects that were not undone stay in place. Nothing is sent."
	case a == Clear && r.State.Settled() && r.State != ledger.Succeeded && r.Undoes == "":
		return "Clear the flag", "Only if nothing of it stands. It can then be asked for again, and all of it would be sent."
	case a == Clear:
		return "Clear the flag", "It no longer needs a person. Nothing is sent."
	case a == Happened && txn:
		return "Commit", "The steps so far stand, and no more will run."
	case a == Happened && r.State == ledger.Succeeded:
		return "It happened", "It has succeeded already. An output is stored only if it has none."
	case a == Happened && r.State.Settled() && r.Undoes == "":
		return "It happened", "This contradicts the record, which becomes succeeded and is flagged. Callers may act on that at once."
	case a == Happened && r.Attempts == 0 && !r.State.Settled():
		return "It happened", "This ledger has never sent it, and now never will: it becomes succeeded. Callers may act on that at once."
	case a == Happened:
		return "It happened", "It becomes succeeded, and a repeat of the call is told so. Callers may act on that at once."
	case txn && r.State == ledger.Running:
		return "Abort", "The application will undo its steps, in reverse order."
	case txn:
		return "Reversed by hand", "The transaction and its remaining steps become undone. Nothing is sent."
	}
	return "It did not happen", "It becomes failed, and can be asked for again under a new key. If it did happen, that is a second effect."
}
