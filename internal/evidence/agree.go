package evidence

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// checkRecord compares a record with some of its signed events.
//
// A record goes on changing after an event is signed, so each rule asks only
// what no later step of the machine could have altered. Each looks at one event,
// so nothing need be remembered from one step of the walk to the next.
func (v *verifier) checkRecord(r *machine.Record, events []witnessed) error {
	for _, e := range events {
		// If it was pruned, a repeat may have made a new record with the same ID.
		if !r.Exists() || r.Created.After(e.Time) {
			if v.report.Pruned++; v.orphan == nil || e.Time.After(v.orphan.Time) {
				v.orphan = new(*e.Event)
			}
			continue
		}
		if why := cmp.Or(checkProgress(r, e.Event), checkApproval(r, e.Event), checkLikeness(r, e), checkHistory(r, e.Event)); why != "" {
			return damaged("record %s disagrees with its signed event %s, in log entry %d: %s", r.ID, describe(e.Event), e.position+1, why)
		}
	}
	return nil
}

// checkProgress catches a record that has been put back, or has lost its success.
func checkProgress(r *machine.Record, e *ledger.Event) string {
	switch {
	case r.Tool != e.Tool:
		return "its tool has been changed"
	case r.Round < e.Round || r.Updated.Before(e.Time):
		return "it has been put back to before that event"
	case r.Erased && (r.Args != nil || r.Output != nil || r.RequestText != "" || r.Reason != ""):
		return "it is marked as erased, and holds arguments, an output, a request's text or a reason"
	case r.Round == e.Round && e.State == ledger.Succeeded && r.State != ledger.Succeeded && r.State != ledger.Undone:
		return fmt.Sprintf("it had succeeded, and is now %q", r.State)
	}
	return ""
}

// checkApproval compares the record's approval with a signed answer to the same request.
func checkApproval(r *machine.Record, e *ledger.Event) string {
	if e.Kind != ledger.EventApproved || r.Approval == nil || r.Approval.ID != e.ApprovalID {
		return ""
	}
	listed := slices.ContainsFunc(r.Approval.Approvers, func(a ledger.Approver) bool { return a.Actor.ID == e.Actor })
	// An agreement that expires before the others come is dropped. Erasure forgets how long that takes.
	mayHaveExpired := r.Approval.Needed > 1 && !r.Updated.Before(e.Time.Add(r.Terms.Expiry))
	switch {
	case !listed && !mayHaveExpired:
		return "it does not list that approver"
	case hex.EncodeToString(r.Digest[:]) != e.Digest, r.Args != nil && e.Args != nil && !bytes.Equal(r.Args, e.Args):
		return "its arguments are not those that were approved"
	}
	return ""
}

// checkHistory looks for e in the record's own history, which is what people are shown.
func checkHistory(r *machine.Record, e *ledger.Event) string {
	altered := false
	for _, h := range r.History {
		if h.Kind != e.Kind || !h.Time.Equal(e.Time) || h.Round != e.Round || h.Attempt != e.Attempt {
			continue
		}
		// Only the trail has an approval's arguments.
		if h.State == e.State && h.Actor == e.Actor && h.RequestID == e.RequestID && h.Rule == e.Rule && h.Status == e.Status &&
			h.Detail == e.Detail && (e.Kind == ledger.EventApproved || bytes.Equal(h.Args, e.Args)) {
			return ""
		}
		altered = true
	}
	switch {
	case machine.MayOmit(r, e.Time):
		return ""
	case altered && e.Detail != erasedText:
		return "its history tells that event differently"
	case len(r.History) == 0 && r.Erased, len(r.History) > 0 && !e.Time.After(r.History[0].Time):
		return "" // its history was erased, and may have begun again
	}
	return "its history lacks that event"
}
