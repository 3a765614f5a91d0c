package display

import (
	"fmt"
	"slices"
	"strings"
	"time"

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

// takenBack reports whether r was undone by its service, and not by a rollback.
func takenBack(r ledger.Record) bool {
	return r.State == ledger.Undone && slices.ContainsFunc(r.History, func(e ledger.Event) bool {
		return e.Kind == ledger.EventMarkedUndone && e.Round == r.Round
	})
}

// State names r's state for a person.
func State(r ledger.Record) string {
	switch {
	case closed(r):
		return "closed"
	case r.Partial && r.State == ledger.Unknown:
		return "partial"
	case takenBack(r):
		return "taken back"
	case serverError(r):
		return "server error"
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
	return StateTone(outcomeOf(r))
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
	if r.SeparateFrom != "" {
		a.Why += " " + separateFrom(r)
	}
	if earlier := earlierEffects(r); earlier != "" {
		if past, ok := doubledEarlier(r); ok && r.Flag == ledger.FlagDoubled {
			earlier += fmt.Sprintf(" Round %d happened more than once: the service has several effects of that request.", past.Round)
		}
		a.Why = fmt.Sprintf("%s The latest request (round %d): %s", earlier, r.Round, a.Why)
	}
	return a
}

func separateFrom(r ledger.Record) string {
	if r.SeparateFrom == r.ID {
		return "Its caller was shown the earlier request, and confirmed that this one is wanted as well."
	}
	return "Its caller was shown intent " + ShortID(r.SeparateFrom) + ", and confirmed that this one is wanted as well."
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

// NeedSince returns when r came to need a person. Its last event can be much
// later, since lookups go on while it waits.
func NeedSince(r ledger.Record) time.Time {
	for _, e := range slices.Backward(r.History) {
		switch e.Kind {
		case ledger.EventRequested, ledger.EventApprovalRequested, ledger.EventReturned, ledger.EventFlagged, ledger.EventDoubled:
			return e.Time
		default:
		}
	}
	return r.Created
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
	if r.State == ledger.Rejected || takenBack(r) {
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
	if r.Partial && r.State != ledger.Accepted {
		return "Some of it happened, and some did not. The application is still at work on it, and will flag it if it cannot finish."
	}
	if serverError(r) {
		return "The server answered with an error, which is in the output. It was stored as the call's result, and nothing shows that it had an effect."
	}
	if takenBack(r) {
		return "It happened, and the service has since taken it back."
	}
	switch r.State {
	case ledger.Accepted:
		return "The service has accepted it" + as(r) + ", and has yet to say how it ended. It will not be sent again."
	case ledger.Due:
		return "It has had no effect yet, and the application will send it."
	case ledger.Running:
		return "An attempt is under way."
	case ledger.Unknown:
		return "It may have happened. The application is still trying to find out, and will flag it if it cannot."
	case ledger.Succeeded:
		if e, ok := lastOf(r, ledger.EventDoubled); ok && e.Round == r.Round {
			return "It happened more than once, and a person has dealt with that" + listed(RemoteIDs(r))
		}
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

// as names the job that the service made of r, if it has said.
func as(r ledger.Record) string {
	if r.RemoteID == "" {
		return ""
	}
	return " as " + Line(r.RemoteID)
}
