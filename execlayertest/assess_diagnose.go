package execlayertest

import (
	"fmt"
	"slices"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// The values of [Failure.Owner].
const (
	ownerTool        = "tool"
	ownerApplication = "application"
	ownerTest        = "test"
	ownerLayer       = "execlayer"
)

// Transitions that more than one failure names.
const (
	noTransition = "none"
	replayed     = "none (the call joined an earlier intent)"
	opened       = "new → due (requested)"
	resent       = "unknown → running (sent)"
)

// judge compares what a caller was told with what the service has. The call's
// effect would be the check's nth.
func (t *trial[In, Out]) judge(reply execlayer.Reply, nth int, mustSucceed bool) {
	n, r := t.effects(), t.record(reply.IntentID)
	switch done := reply.Status.Done(); {
	case n > nth:
		f := t.doubled(r, nth)
		f.Cause = fmt.Sprintf("The service gained %s, not %d. %s", objects(n), nth, f.Cause)
		t.fail(f)
	case done && n < nth:
		t.fail(falseSuccess(r))
	case !done && !reply.Status.Open() && n == nth:
		f := disproof(r, len(r.History))
		f.Cause = fmt.Sprintf("The user was told %q, and the service has the object. %s", reply.Status, f.Cause)
		t.fail(f)
	case !done && mustSucceed:
		t.fail(notDone(r, reply))
	}
}

// doubled explains more effects than the nth that r should have made.
func (t *trial[In, Out]) doubled(r ledger.Record, nth int) Failure {
	reached, _ := t.deliveries()
	last := lastEvent(r, ledger.EventSent)
	switch {
	case reached <= nth:
		return Failure{
			Cause: "One attempt made more than one.", Transition: transition(r, min(last+1, len(r.History)-1)), Owner: ownerTool,
			Remedy: "Turn off retries inside the tool and its SDK. If it has none, check that Count sees one object for each operation, and nobody else's writes.",
		}
	case len(t.records()) > nth:
		return Failure{
			Cause: "A repeat was taken for another operation.", Transition: opened, Owner: ownerApplication,
			Remedy: "Check that no Middleware gives a repeat other arguments, another actor, another request or an intent of its own.",
		}
	case t.Tool.Idempotent:
		return notIdempotent()
	case last > 0 && r.History[last-1].State == ledger.Unknown && t.resends():
		return keyIgnored()
	case r.Round > 1 && t.Tool.RepeatAfter > 0:
		return Failure{
			Cause: "RepeatAfter had passed before the repeat.", Transition: "succeeded → due (requested)", Owner: ownerTool,
			Remedy: "Raise RepeatAfter above the longest that a retry can take.",
		}
	}
	return disproof(r, last)
}

// disproof explains why r, by its event at index end, was wrongly taken to have had no effect.
func disproof(r ledger.Record, end int) Failure {
	for i := end - 1; i >= 0; i-- {
		var f Failure
		switch e := r.History[i]; {
		case e.Kind == ledger.EventNotFound && e.State != ledger.Unknown:
			f = lagTooShort("Lookup found nothing once LookupLag had passed, though the effect had happened.")
		case e.Kind == ledger.EventNotApplied, e.Kind == ledger.EventRefused:
			f = wrongMark(fmt.Sprintf("%q", e.Detail))
		default:
			continue
		}
		f.Transition = transition(r, i)
		return f
	}
	return layerFault(transition(r, min(end, len(r.History)-1)), "Nothing that the tool declared or returned allows that.")
}

func falseSuccess(r ledger.Record) Failure {
	if lastEvent(r, ledger.EventFound) >= 0 {
		return lookupTooWide("The user was told of a success that never happened: Lookup found something else.")
	}
	return Failure{
		Cause: "The user was told of a success, and the service gained no object.", Transition: transition(r, lastEvent(r, ledger.EventSucceeded)), Owner: ownerTool,
		Remedy: "Return an error unless the service confirms the write. If it did, check that Count reads the source of truth and that each Sample makes a new object.",
	}
}

// notDone explains a call that should have succeeded, and was truthfully reported not to have.
func notDone(r ledger.Record, reply execlayer.Reply) Failure {
	i := lastEvent(r, ledger.EventPostponed, ledger.EventDenied, ledger.EventLookupFailed, ledger.EventNotFound,
		ledger.EventInDoubt, ledger.EventLapsed, ledger.EventNotApplied, ledger.EventRefused)
	if i < 0 {
		f := Failure{
			Cause: fmt.Sprintf("The call was not run: %q.", reply.Message), Transition: transition(r, len(r.History)-1),
			Owner: ownerApplication, Remedy: "Give the assessment an Actor whom Config.Policy and Authorize let run this tool.",
		}
		if reply.Status == execlayer.Invalid {
			f.Owner, f.Remedy = ownerTest, "Make Sample return inputs that pass the schema and Validate."
		}
		return f
	}
	e := r.History[i]
	f := Failure{
		Cause: fmt.Sprintf("The tool returned %q.", e.Detail), Owner: ownerTool,
		Remedy: "Make the tool work against the test service, for every Sample and for a repeat under one key.",
	}
	switch {
	case e.Kind == ledger.EventPostponed, e.Kind == ledger.EventDenied:
		f = Failure{
			Cause: fmt.Sprintf("An accepted intent could not go on: %q.", e.Detail), Owner: ownerApplication,
			Remedy: "Make Config.Resume build a context that the policy, Authorize and the tool accept when no caller is waiting.",
		}
	case e.Kind == ledger.EventLookupFailed:
		f = lookupBroken(fmt.Sprintf("%q", e.Detail))
	case e.Kind == ledger.EventNotFound:
		f = lagTooShort("It was left to a person, because Lookup found nothing once LookupLag had passed.")
	case e.Kind == ledger.EventLapsed, e.Detail == ErrNoReply.Error():
		f.Cause = "It was left to a person, though the tool declares a guarantee: there was no time to send it again."
		f.Remedy = "Lower Timeout. ServiceDedupes must be well over Timeout plus the longer of Timeout and LookupLag."
	}
	f.Transition = transition(r, i)
	return f
}

func keyIgnored() Failure {
	return Failure{
		Cause: "ServiceDedupes is declared, but a repeat under the same key made a second object.", Transition: resent, Owner: ownerTool,
		Remedy: "Send the key where the service reads it. If the service has no keys, remove ServiceDedupes and declare a Lookup.",
	}
}

func notIdempotent() Failure {
	return Failure{
		Cause: "Idempotent is declared, but sending the request again made a second object.", Transition: resent, Owner: ownerTool,
		Remedy: "Remove Idempotent, which is for writes that set a value, and declare ServiceDedupes or a Lookup.",
	}
}

func lagTooShort(cause string) Failure {
	return Failure{
		Cause: cause, Transition: "unknown → due (not_found)", Owner: ownerTool,
		Remedy: "Raise LookupLag well above the service's longest delay, and check that Lookup searches for what Run writes.",
	}
}

func lookupTooWide(cause string) Failure {
	return Failure{
		Cause: cause, Transition: "unknown → succeeded (found)", Owner: ownerTool,
		Remedy: "Write the idempotency key into the object, and make Lookup match exactly the key in AttemptFrom.",
	}
}

func lookupBroken(quoted string) Failure {
	return Failure{
		Cause: "Lookup returned " + quoted + ".", Transition: "unknown → unknown (lookup_failed)", Owner: ownerTool,
		Remedy: "Make Lookup work against the test service. For an absent object it returns found false and no error.",
	}
}

func wrongMark(quoted string) Failure {
	return Failure{
		Cause: "The service had committed, and the tool marked " + quoted + " as proof that it had not.", Transition: "running → due (not_applied)", Owner: ownerTool,
		Remedy: "Return a timeout or a broken connection unmarked. Use retry.NotApplied and retry.Refused only on proof that the service did nothing.",
	}
}

func layerFault(transition, cause string) Failure {
	return Failure{Cause: cause, Transition: transition, Owner: ownerLayer, Remedy: "Report it to execlayer's maintainers, with the JSON report."}
}

// lastEvent returns the index of r's last event of one of the kinds, or -1.
func lastEvent(r ledger.Record, kinds ...ledger.EventKind) int {
	for i, e := range slices.Backward(r.History) {
		if slices.Contains(kinds, e.Kind) {
			return i
		}
	}
	return -1
}

// transition describes r's event at index i.
func transition(r ledger.Record, i int) string {
	if i < 0 {
		return noTransition
	}
	from := ledger.State("new")
	if i > 0 {
		from = r.History[i-1].State
	}
	return fmt.Sprintf("%s → %s (%s)", from, r.History[i].State, r.History[i].Kind)
}

func objects(n int) string {
	if n == 1 {
		return "1 object"
	}
	return fmt.Sprint(n, " objects")
}
