package display

import (
	"cmp"
	"fmt"
	"strings"

	"example.com/execlayer/ledger"
)

// Tone is how a state or an event should strike the eye. The values suit a CSS class.
type Tone string

// The tones.
const (
	Plain   Tone = "plain"
	Good    Tone = "good"    // the effect happened
	Bad     Tone = "bad"     // it did not
	Doubt   Tone = "doubt"   // nobody can tell
	Waiting Tone = "waiting" // for a person, or for the service
)

// Words spells a state, a flag or a status for a person: "awaiting approval".
func Words[T ~string](name T) string { return Line(strings.ReplaceAll(string(name), "_", " ")) }

// StateTone returns a state's tone.
func StateTone(s ledger.State) Tone {
	switch s {
	case ledger.Succeeded:
		return Good
	case ledger.Failed, ledger.Rejected:
		return Bad
	case ledger.Unknown:
		return Doubt
	case ledger.Draft, ledger.AwaitingApproval, ledger.Accepted:
		return Waiting
	default:
		return Plain
	}
}

// EventTone returns an event's tone.
func EventTone(e ledger.Event) Tone {
	switch e.Kind {
	case ledger.EventSucceeded, ledger.EventFound, ledger.EventMarkedSucceeded, ledger.EventCommitted:
		return Good
	case ledger.EventRefused, ledger.EventDenied, ledger.EventExpired, ledger.EventRejected,
		ledger.EventMarkedFailed, ledger.EventAborted, ledger.EventReturned, ledger.EventMarkedUndone:
		return Bad
	case ledger.EventInDoubt, ledger.EventLapsed, ledger.EventLookupFailed, ledger.EventFlagged,
		ledger.EventPartial, ledger.EventDoubled, ledger.EventRecheckMissed:
		return Doubt
	case ledger.EventApprovalRequested, ledger.EventApproved, ledger.EventSubmitted, ledger.EventAccepted:
		return Waiting
	default:
		return Plain
	}
}

// Sentence says what happened, ending with the event's [Detail] if it has one.
func Sentence(e ledger.Event) string {
	if detail := Detail(e); detail != "" {
		return Headline(e) + ": " + detail
	}
	return Headline(e) + "."
}

// Detail returns the error, reason or note that goes with [Headline], if any.
func Detail(e ledger.Event) string {
	if e.Kind == ledger.EventApprovalRequested || e.Kind == ledger.EventFlagged || e.Kind == ledger.EventConfirmed {
		return "" // an ID, and what the headline says
	}
	if ByPerson(e) {
		return Text(e.Detail) // a note keeps its lines. An error, which can quote a model, does not
	}
	if id := replacedID(e); id != "" {
		return "its remote ID was " + Line(id)
	}
	return Line(e.Detail)
}

// ByPerson reports whether e records an [Action].
func ByPerson(e ledger.Event) bool { return actionOf(e) != "" }

// Headline says what happened, without its detail or a full stop.
func Headline(e ledger.Event) string {
	for _, tell := range []func(ledger.Event) string{ofCall, ofAttempt, ofPerson, ofTransaction} {
		if s := tell(e); s != "" {
			return Line(s)
		}
	}
	return Words(e.Kind) // from a later release
}

func who(e ledger.Event) string { return cmp.Or(e.Actor, "The application") }

func byRule(e ledger.Event) string {
	if e.Rule == "" {
		return ""
	}
	return " (rule " + e.Rule + ")"
}

func ofCall(e ledger.Event) string {
	switch e.Kind {
	case ledger.EventCalled:
		if e.Replayed {
			return fmt.Sprintf("%s called again, and was told %q from the record", who(e), Words(e.Status))
		}
		return fmt.Sprintf("%s called, and was told %q", who(e), Words(e.Status))
	case ledger.EventRequested:
		if e.State == ledger.Draft {
			return who(e) + " drafted it" + byRule(e)
		}
		return who(e) + " asked for it" + byRule(e)
	case ledger.EventConfirmed:
		return who(e) + " confirmed that it is separate from " + ShortID(e.Detail)
	case ledger.EventTold:
		return fmt.Sprintf("%s was told %q", who(e), Words(e.Status))
	case ledger.EventSuperseded:
		if hadEffect(e.State) {
			return fmt.Sprintf("Round %d had its effect, and a new request began another", e.Round)
		}
		return fmt.Sprintf("Round %d was replaced", e.Round)
	case ledger.EventPostponed:
		return "It was put off"
	case ledger.EventDenied:
		return "An attempt was not allowed" + byRule(e)
	case ledger.EventExpired:
		return "It expired, with no effect"
	case ledger.EventPaused:
		return who(e) + " paused " + cmp.Or(e.Tool, "every tool")
	case ledger.EventResumed:
		return who(e) + " resumed " + cmp.Or(e.Tool, "every tool")
	case ledger.EventPruned:
		return who(e) + " pruned the ledger"
	case ledger.EventErased:
		if e.IntentID == "" {
			return who(e) + " erased text from the trail"
		}
		return who(e) + " erased its content"
	default:
		return ""
	}
}

func ofAttempt(e ledger.Event) string {
	attempt := fmt.Sprintf("Attempt %d ", e.Attempt)
	switch e.Kind {
	case ledger.EventSent:
		return attempt + "was sent"
	case ledger.EventSucceeded:
		return attempt + "succeeded"
	case ledger.EventNotApplied:
		return attempt + "did nothing" + stillInDoubt(e)
	case ledger.EventRefused:
		return attempt + "was refused" + stillInDoubt(e)
	case ledger.EventInDoubt:
		return attempt + "got no clear answer, and may have taken effect"
	case ledger.EventLapsed:
		return attempt + "may have taken effect, and its process went silent"
	case ledger.EventFound:
		return "A lookup found the effect at the service"
	case ledger.EventNotFound:
		if e.State == ledger.Due || e.State == ledger.Failed {
			return "A lookup found nothing, late enough to show that it did not happen"
		}
		return "A lookup found nothing, which is not proof"
	case ledger.EventLookupFailed:
		return "A lookup could not tell"
	case ledger.EventAccepted:
		return "The service accepted it, and its outcome comes later"
	case ledger.EventPartial:
		return "A lookup found only part of the effect"
	case ledger.EventDoubled:
		return "A lookup found more than one effect"
	case ledger.EventRechecked:
		return "It was rechecked at the service"
	case ledger.EventRecheckMissed:
		return "A recheck did not find the effect, so the lookup or its lag may be wrong"
	default:
		return ""
	}
}

func stillInDoubt(e ledger.Event) string {
	if e.State == ledger.Unknown {
		return ", but an earlier one may have taken effect"
	}
	return ""
}

func ofPerson(e ledger.Event) string {
	switch e.Kind {
	case ledger.EventApprovalRequested:
		return "It began to wait for approval"
	case ledger.EventApproved:
		if e.State == ledger.AwaitingApproval {
			return who(e) + " approved it, and more must"
		}
		return who(e) + " approved it"
	case ledger.EventRejected:
		return who(e) + " rejected it"
	case ledger.EventSubmitted:
		if e.Args != nil {
			return who(e) + " edited and submitted it"
		}
		return who(e) + " submitted it"
	case ledger.EventReturned:
		return "The submission did not pass, and it is a draft again"
	case ledger.EventMarkedSucceeded:
		return who(e) + " confirmed that it happened"
	case ledger.EventMarkedFailed:
		if e.State == ledger.Undone {
			return who(e) + " confirmed that its effects were reversed by hand"
		}
		return who(e) + " confirmed that it did not happen"
	case ledger.EventMarkedUndone:
		return who(e) + " confirmed that the service took it back"
	case ledger.EventFlagged:
		return fmt.Sprintf("It was flagged for a person as %q", Words(e.Detail))
	case ledger.EventFlagCleared:
		return who(e) + " cleared its flag"
	case ledger.EventNotified:
		return "The application was notified"
	default:
		return ""
	}
}

func ofTransaction(e ledger.Event) string {
	switch e.Kind {
	case ledger.EventCommitted:
		return who(e) + " committed the transaction"
	case ledger.EventAborted:
		return who(e) + " aborted the transaction"
	case ledger.EventUndone:
		return "Its effect was reversed"
	case ledger.EventRolledBack:
		if e.State == ledger.Unknown {
			return "The rollback ended, and left effects behind"
		}
		return "The rollback ended, and left nothing behind"
	default:
		return ""
	}
}
