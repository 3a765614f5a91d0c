package display

import (
	"fmt"
	"slices"
	"strings"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Advice is what a person should know of a record.
type Advice struct {
	// Need names what it needs a person for, in a word or two: "approval",
	// "draft", or its flag. It is empty if it needs nobody.
	Need string `json:"need,omitempty"`
	// Why says where it stands, in a sentence or two.
	Why string `json:"why"`
	// Next lists what to check or do, in order.
	Next []string `json:"next,omitempty"`
	Tone Tone     `json:"-"`
}

// IsTransaction reports whether r is a transaction's record, not a call's.
func IsTransaction(r ledger.Record) bool { return r.Tool == machine.TransactionTool }

// closed reports whether r is a rollback whose leftovers a person has accepted.
// Its state stays unknown, though nothing about it is in doubt.
func closed(r ledger.Record) bool {
	return IsTransaction(r) && r.State == ledger.Unknown && r.Flag == ""
}

// State names r's state for a person.
func State(r ledger.Record) string {
	if closed(r) {
		return "closed"
	}
	return Words(r.State)
}

// RecordTone returns r's tone.
func RecordTone(r ledger.Record) Tone {
	switch {
	case r.Flag != "":
		return Doubt
	case closed(r):
		return Plain
	}
	return StateTone(r.State)
}

// Advise says where r stands and, if it needs a person, what to check next.
// Given r's [Related] records, it names those to act on.
func Advise(r ledger.Record, related ...ledger.Record) Advice {
	a := Advice{Tone: RecordTone(r)}
	switch {
	case r.Flag != "":
		a.Need = Words(r.Flag)
		a.Why, a.Next = adviseFlag(r, related)
	case r.State == ledger.AwaitingApproval:
		a.Need, a.Why = "approval", "Nothing has been sent. "+Approvers(r)+because(r)
		a.Next = []string{"Read the arguments: exactly these will run.", "Approve it, or reject it with a note for the caller."}
	case r.State == ledger.Draft:
		a.Need, a.Why = "draft", "Nothing has been sent. It is a draft for a person to submit."+because(r)
		a.Next = []string{"Read the arguments, and edit any but the key fields.", "Submit it as your own call, or reject it."}
	default:
		a.Why = standing(r, related) + because(r)
	}
	if earlier := earlierEffects(r); earlier != "" {
		a.Why = fmt.Sprintf("%s The latest request (round %d): %s", earlier, r.Round, a.Why)
	}
	return a
}

// earlierEffects tells of the rounds before r's latest that had an effect. It comes
// first, since "it did not happen" alone would have someone pay the order again.
func earlierEffects(r ledger.Record) string {
	rounds := Rounds(r)
	if rounds = rounds[:len(rounds)-1]; len(rounds) == 0 {
		if Forgetful(r) {
			return "Its history no longer says whether earlier requests happened."
		}
		return ""
	}
	last := rounds[len(rounds)-1]
	s := "An earlier request happened on "
	if Forgetful(r) {
		s = "Earlier requests happened, the last that is on record on "
	} else if len(rounds) > 1 {
		s = fmt.Sprintf("%d earlier requests happened, the last on ", len(rounds))
	}
	if s += Stamp(last.When); last.RemoteID != "" {
		s += " (" + Line(last.RemoteID) + ")"
	}
	if last.State == ledger.Undone {
		s += ", and was reversed"
	}
	return s + "."
}

// Approvers says whose approval r still needs, or nothing if it needs none.
func Approvers(r ledger.Record) string {
	a := r.Approval
	if a == nil || r.State != ledger.AwaitingApproval {
		return ""
	}
	s := "It needs approval from one person"
	if left := max(1, a.Needed-len(a.Approvers)); len(a.Approvers) > 0 {
		s = fmt.Sprintf("It has %d of %d approvals, and needs %d more from people", len(a.Approvers), a.Needed, left)
	} else if left > 1 {
		s = fmt.Sprintf("It needs approval from %d people", left)
	}
	if len(a.Roles) > 0 {
		s += " with the role " + strings.Join(a.Roles, " or ")
	}
	return Line(s + ", other than the requester.")
}

func because(r ledger.Record) string {
	if r.Reason == "" {
		return ""
	}
	reason := Line(r.Reason)
	if r.State == ledger.Rejected {
		reason = Text(r.Reason) // a person's note
	}
	return " Reason: " + strings.TrimSuffix(reason, ".") + "."
}

// standing describes a record that needs nobody.
func standing(r ledger.Record, related []ledger.Record) string {
	if r.Undoes != "" && r.State == ledger.Failed && reversed(related) {
		return "This undo did not happen, and its step was reversed by hand. Nothing is left to do."
	}
	if IsTransaction(r) {
		switch r.State {
		case ledger.Running:
			return "The transaction is open."
		case ledger.Due:
			return "The transaction was aborted, and is being rolled back."
		case ledger.Unknown:
			return "The transaction was aborted, and a person accepted the effects that it left behind" + listed(standingSteps(r, related))
		case ledger.Succeeded:
			return "The transaction was committed."
		default:
		}
	}
	switch r.State {
	case ledger.Due:
		return "It has had no effect yet, and the application will send it."
	case ledger.Running:
		return "An attempt is under way."
	case ledger.Unknown:
		return "It may have happened. The application is still trying to find out, and will flag it if it cannot."
	case ledger.Succeeded:
		return "It happened."
	case ledger.Failed:
		return "It did not happen."
	case ledger.Rejected:
		return "A person rejected it, and it had no effect."
	case ledger.Undone:
		return "It happened, and was reversed."
	default:
		return "It is " + Words(r.State) + "."
	}
}

const (
	checkApplication = "Check that the application is running, with this tool and its worker, and that the tool is not paused."
	recordFinding    = "Record what you find: it happened, or it did not. If you cannot tell, leave it."
)

func adviseFlag(r ledger.Record, related []ledger.Record) (why string, next []string) {
	switch r.Flag {
	case ledger.FlagUnknown:
		return "It may have happened, and no machine can tell. The layer will not send it again." + because(r),
			[]string{searchService(r), recordFinding}
	case ledger.FlagOverdue:
		return adviseOverdue(r, related)
	case ledger.FlagClock:
		return "It was written at a time that is still in the future here. Nothing is sent for it until the clock catches up.",
			[]string{"Compare the clocks of this machine and of every host that uses the ledger, and correct the wrong one."}
	case ledger.FlagContradicted:
		return "A success came to light after it was taken not to have happened. There may be two effects.",
			[]string{"Count the effects at the service, under the key of each round in the history.",
				"Reverse any extra one by hand, and tell whoever heard that it had failed.", "Clear the flag."}
	case ledger.FlagLeftOpen:
		return "The transaction was neither committed nor aborted in time. Its steps' effects stand meanwhile.",
			append(settleFirst(related), "Have the application run it again, or decide it: commit to keep the steps, abort to undo them.")
	case ledger.FlagNotUndone:
		return adviseNotUndone(r, related)
	default:
		return "It is flagged for a reason that this release does not know.", []string{"Read it with the application's release of execlayer."}
	}
}

func searchService(r ledger.Record) string {
	s := "Search the service for the key " + r.IdempotencyKey + ", or for these arguments"
	for _, e := range r.History {
		if e.Kind == ledger.EventSent && e.Round == r.Round {
			return Line(s + " from " + Stamp(e.Time) + " on.")
		}
	}
	return Line(s + ".")
}

// listed ends a sentence with names, if there are any.
func listed(names string) string {
	if names == "" {
		return "."
	}
	return ": " + names + "."
}

// settleFirst advises on those of a transaction's steps and undos that have not ended.
func settleFirst(related []ledger.Record) []string {
	open := named(related, func(r ledger.Record) bool { return !r.State.Settled() && (r.Undoes == "" || r.State != ledger.Due) })
	if open == "" {
		return nil
	}
	return []string{"First settle what has not ended, since it may have taken effect" + listed(open)}
}

func adviseOverdue(r ledger.Record, related []ledger.Record) (why string, next []string) {
	switch {
	case IsTransaction(r):
		return "The transaction's rollback should have ended by now.",
			slices.Concat([]string{"Check that the application is running, with its steps' tools and its worker, and that none of them is paused."},
				settleFirst(related),
				[]string{"Only if no application will finish it, give up the rollback, or reverse by hand what still stands and record that" +
					listed(standingSteps(r, related))})
	case r.State == ledger.Due:
		return "It was accepted and should have been sent by now. It has had no effect." + because(r),
			[]string{checkApplication, "If it is no longer wanted, reject it."}
	case r.State == ledger.Running:
		return "Its attempt has run far past its deadline, and its process is still alive. It may have happened.",
			[]string{searchService(r), "If it is there, record that it happened. If not, restart the process that is stuck, and look again."}
	default:
		return "It may have happened, and the application should have found out by now." + because(r),
			[]string{checkApplication, searchService(r), recordFinding}
	}
}

func adviseNotUndone(r ledger.Record, related []ledger.Record) (why string, next []string) {
	switch {
	case IsTransaction(r):
		return "The transaction was aborted, and not every step could be undone.",
			append(settleFirst(related), "Reverse by hand what still stands"+listed(standingSteps(r, related)),
				"Record that it was reversed or, to leave it in place, clear the flag.")
	case r.Undoes != "" && reversed(related):
		return "This undo failed, and its step has since been reversed by hand." + because(r), []string{"Do not reverse it again. Clear the flag."}
	case r.Undoes != "":
		return "This undo failed, so the effect of " + ShortID(r.Undoes) + " is still there." + because(r),
			[]string{"Reverse that effect by hand, and record that this undo happened" + listed(named(related, func(ledger.Record) bool { return true })),
				"Or, to leave it in place, clear the flag."}
	default:
		return "Its transaction was aborted, and this effect is still there." + because(r),
			[]string{"Reverse it by hand, or decide to keep it.", "Record which on its transaction, " + ShortID(r.Transaction) + "."}
	}
}
