package display

import (
	"cmp"
	"fmt"
	"slices"

	"example.com/execlayer/ledger"
)

const (
	checkApplication = "Check that the application is running, with this tool and its worker, and that the tool is not paused."
	recordFinding    = "Record what you find: it happened, or it did not. If you cannot tell, leave it."
)

func adviseFlag(r ledger.Record, related []ledger.Record) (why string, next []string) {
	switch r.Flag {
	case ledger.FlagDoubled:
		return adviseDoubled(r)
	case ledger.FlagUnknown:
		if r.Partial {
			return "Some of it happened, and some did not. The layer will not send it again." + because(r),
				[]string{searchService(r), "Finish it by hand and record that it happened, or reverse the part that is there and record that it did not."}
		}
		return "It may have happened, and no machine can tell. The layer will not send it again." + because(r),
			[]string{searchService(r), recordFinding}
	case ledger.FlagOverdue:
		return adviseOverdue(r, related)
	case ledger.FlagClock:
		return "It was written at a time that is still in the future here. Nothing is sent for it until the clock catches up.",
			[]string{"Compare the clocks of this machine and of every host that uses the ledger, and correct the wrong one."}
	case ledger.FlagContradicted:
		if r.State.Settled() && r.State != ledger.Succeeded {
			return "Its last round left no effect, but an earlier round, a nested write or part of a batch may stand.",
				[]string{"Count the effects at the service, under the key of each round in the history.",
					"Reverse what should not stay.", "Clear the flag only if nothing stands, since the call can then be sent again."}
		}
		return "A success came to light after it was taken not to have happened. There may be two effects.",
			[]string{"Count the effects at the service, under the key of each round in the history.",
				"Reverse any extra one by hand, and tell whoever heard that it had failed.", "Clear the flag."}
	case ledger.FlagLeftOpen:
		return "The transaction was neither committed nor aborted in time. Its steps' effects stand meanwhile.",
			append(settleFirst(related), "Have the application run it again, or decide it: commit to keep the steps, abort to undo them.")
	case ledger.FlagNotUndone:
		return adviseNotUndone(r, related)
	case ledger.FlagStaleArgs:
		return adviseStaleArgs(r)
	default:
		return "It is flagged for a reason that this release does not know.", []string{"Read it with the application's release of execlayer."}
	}
}

func adviseStaleArgs(r ledger.Record) (why string, next []string) {
	const changed = "A deploy changed its tool, so nothing is sent or looked up with these arguments."
	next = []string{"Run a release of the application whose tool still takes them, and it goes on."}
	switch {
	case r.State != ledger.Due:
		return changed + " It may have happened." + because(r), append(next, "Or settle it by hand. "+searchService(r), recordFinding)
	case r.Undoes != "":
		return changed + " Its step's effect is still there." + because(r), append(next, "Or reverse the step by hand, and record that on its transaction.")
	}
	return changed + " It has had no effect." + because(r), append(next, "Or reject it, and have it asked for again.")
}

// adviseDoubled names only the effects of the round that was doubled. Another
// round's effect was asked for, and must not be reversed with the extra ones.
func adviseDoubled(r ledger.Record) (why string, next []string) {
	why = "It happened more than once: the service has several effects of one request."
	keep, rest := "Keep one", ", and reverse the others by hand. The layer deletes nothing."
	e, _ := lastOf(r, ledger.EventDoubled)
	of := r
	if past, ok := doubledEarlier(r); ok {
		of, why = past.Record, standing(r, nil)+because(r)
		rest += " Leave alone any effect that is not named here."
	}
	find := "Search the service for the key " + Line(cmp.Or(e.IdempotencyKey, of.IdempotencyKey)) + ": it has more than one effect."
	if slices.Contains(of.RemoteIDs, of.RemoteID) {
		keep = "Keep " + Line(of.RemoteID) + ", which callers were given"
	} else if e.Round != of.Round {
		of.RemoteID = "" // History does not show that it is one of them
	}
	if len(of.RemoteIDs) > 0 {
		find = "Open each of these at the service: " + RemoteIDs(of) + "."
	}
	next = []string{find, keep + rest}
	for _, other := range alsoDoubled(r, e.Round) {
		next = append(next, fmt.Sprintf("Round %d was doubled too (%s). Keep one of those, and reverse the others.", other.Round, Line(other.Detail)))
	}
	return why, append(next, "Clear the flag.")
}

// alsoDoubled returns the last finding about each round but this one that was doubled
// since the flag was last cleared. One flag stands for them all.
func alsoDoubled(r ledger.Record, round int) (found []ledger.Event) {
	seen := map[int]bool{round: true}
	for _, e := range slices.Backward(r.History) {
		if e.Kind == ledger.EventFlagCleared {
			break
		}
		if e.Kind == ledger.EventDoubled && !seen[e.Round] {
			seen[e.Round], found = true, append(found, e)
		}
	}
	return found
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

// settleFirst advises on those of a transaction's steps and undos that have not ended, or may have left an effect.
func settleFirst(related []ledger.Record) []string {
	open := named(related, func(r ledger.Record) bool {
		mayStand := r.State != ledger.Succeeded && (r.Flag == ledger.FlagContradicted || r.Flag == ledger.FlagDoubled)
		return mayStand || !r.State.Settled() && (r.Undoes == "" || r.State != ledger.Due)
	})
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
	case r.State == ledger.Accepted:
		return "The service accepted it" + as(r) + ", and should have said by now how it ended. It may yet happen.",
			[]string{"Ask the service how it stands" + listed(RemoteIDs(r)), "Check that the application's lookup or webhook for it works.",
				"Record how it ended. If it is still pending, leave it."}
	case r.State == ledger.Due:
		return "It was allowed and should have been sent by now. It has had no effect." + because(r),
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
