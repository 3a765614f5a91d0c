package display

import (
	"slices"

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
	Clear        Action = "clear"          // ClearFlag
)

// Actions returns the actions to offer for r. The layer has the last word: it
// knows who is acting, and whether an attempt could still land.
func Actions(r ledger.Record) []Action {
	flagged, txn := r.Flag != "", IsTransaction(r)
	switch {
	case flagged && r.State == ledger.Failed && r.Undoes != "":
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
	case r.State == ledger.Unknown:
		return []Action{Happened, DidNotHappen}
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
	case a == Happened && !IsTransaction(r):
		return r.State != ledger.Undone
	case a == Happened, a == DidNotHappen:
		return r.State == ledger.Running || r.State == ledger.Due && !IsTransaction(r)
	}
	return false
}

// Label names a, as done to r, for a button.
func (a Action) Label(r ledger.Record) string {
	label, _ := a.words(r)
	return label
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
	case a == Clear && txn && r.State == ledger.Due:
		return "Give up the rollback", "The effects that have not been undone stay in place, and the application stops trying."
	case a == Clear && r.Flag == ledger.FlagNotUndone:
		return "Clear the flag", "The effects that were not undone stay in place. Nothing is sent."
	case a == Clear:
		return "Clear the flag", "It no longer needs a person. Nothing is sent."
	case a == Happened && txn:
		return "Commit", "The steps so far stand, and no more will run."
	case a == Happened && r.State == ledger.Succeeded:
		return "It happened", "It has succeeded already. An output is stored only if it has none."
	case a == Happened && r.State.Settled() && r.Undoes == "":
		return "It happened", "This contradicts the record, which becomes succeeded and is flagged. It cannot be taken back."
	case a == Happened && r.Attempts == 0 && !r.State.Settled():
		return "It happened", "This ledger has never sent it, and now never will: it becomes succeeded. It cannot be taken back."
	case a == Happened:
		return "It happened", "It becomes succeeded, and a repeat of the call is told so. It cannot be taken back."
	case txn && r.State == ledger.Running:
		return "Abort", "The application will undo its steps, in reverse order."
	case txn:
		return "Reversed by hand", "The transaction and its remaining steps become undone. Nothing is sent."
	}
	return "It did not happen", "It becomes failed, and can be asked for again under a new key. If it did happen, that is a second effect."
}
