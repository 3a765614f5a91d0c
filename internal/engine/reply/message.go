package reply

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
)

// Refusal is the result of a call that sent nothing. It claims nothing about earlier calls.
func Refusal(status Status, tool, why string, cause error) *Result {
	var text string
	switch why = Sentence(why); status {
	case Denied:
		text = "This call of %s is not allowed%s It sent nothing."
	case Invalid:
		text = "This call of %s is not valid%s It sent nothing."
	case Limited:
		text = "This call of %s was refused%s It sent nothing."
	default:
		text = "This call of %s could not be taken now%s It sent nothing. Repeat the same call later."
	}
	return &Result{Reply: Reply{Status: status, Message: fmt.Sprintf(text, tool, why)}, Cause: cause}
}

// Sentence ends a sentence with its reason, if there is one.
func Sentence(why string) string {
	if why = strings.TrimRight(why, ". \n"); why == "" {
		return "."
	}
	return ": " + why + "."
}

// LedgerDown refuses a call because the ledger cannot be read or written.
func LedgerDown(tool string, err error) *Result {
	return Refusal(Unavailable, tool, "its records cannot be reached", err)
}

// OverLimit refuses a call for which a limit has no room.
func OverLimit(tool string, e *machine.LimitError, now time.Time) *Result {
	r := Refusal(Limited, tool, e.Error(), nil)
	if r.ComeBack(e.Until, now); e.Until.IsZero() {
		r.Message += " Waiting will not make room."
	}
	return r
}

// ComeBack tells the caller when to ask again, if at is set.
func (r *Reply) ComeBack(at, now time.Time) {
	if !at.IsZero() {
		r.RetryAfterSeconds = int(min(math.MaxInt32, max(1, math.Ceil(at.Sub(now).Seconds()))))
		r.Message += fmt.Sprintf(" Ask again in %v.", time.Duration(r.RetryAfterSeconds)*time.Second)
	}
}

const doNotGuess = " may have gone through. Do not say that it failed or try another way."

// describe returns the message for a record's status.
func describe(r *machine.Record, status Status, replayed bool) string {
	name := r.Tool
	if r.Edited() {
		name += ", as a person edited it,"
	}
	switch status {
	case Succeeded:
		if replayed {
			return name + " had already succeeded, and this is its result. It was not done again."
		}
		return name + " succeeded."
	case AlreadyDone:
		return name + " has been done, once, but its result is not available. Do not do it again."
	case Failed:
		return name + " did not happen" + Sentence(r.Reason)
	case Denied:
		return name + " was rejected by a person, and did not happen" + Sentence(r.Reason)
	case Undone:
		return name + " happened and was then reversed."
	case Drafted:
		return name + " has not happened. It is saved as a draft for a person to review and submit. Do not try another way."
	case AwaitingApproval:
		return name + " has not happened yet, and needs approval" + Sentence(r.Reason) + " It will run by itself once approved. Do not try another way."
	case Pending:
		return name + " is under way" + Sentence(r.Reason) + " Do not try another way. Repeat this same call to learn the outcome."
	default:
		if r.Flag != "" {
			return name + doNotGuess + " A person has to check. Repeat this same call later to learn what they found."
		}
		return name + doNotGuess + " It is being checked. Repeat this same call to learn the outcome."
	}
}

// standing says where an earlier intent is, for a call that it stops.
func standing(r *machine.Record, now time.Time) string {
	switch {
	case r.State == ledger.Succeeded:
		return "has succeeded"
	case r.State == ledger.Draft:
		return "is a draft"
	case r.State == ledger.AwaitingApproval:
		return "is awaiting approval"
	case r.State.Settled():
		return "is " + string(r.State)
	case r.Status(now) == machine.Unknown:
		return "has an unknown outcome and may have gone through"
	}
	return "is under way"
}

// InConflict answers a call, made in the transaction txn if any, that contradicts r.
func InConflict(r *machine.Record, txn string, now time.Time) *Result {
	text := "An earlier call of %s for the same operation, with different arguments, %s (intent %s). This call sent nothing. " +
		"Repeat the earlier arguments for its outcome; a deliberate second operation needs an identity of its own."
	if r.Bound && r.Transaction != txn {
		text = "An earlier call of %s for the same operation %s (intent %s), as a step of a transaction that has not ended. " +
			"This call sent nothing. Ask again once that transaction ends."
	}
	return &Result{Reply: Reply{Status: Conflict, IntentID: r.ID, Message: fmt.Sprintf(text, r.Tool, standing(r, now), r.ID)}}
}

// HeldBy answers a call that may be a retry of r in disguise.
func HeldBy(r *machine.Record, now time.Time) *Result {
	advice := "Do not say that it failed or try another way. Repeat the earlier call exactly, in its own request, or have a person check it."
	if r.State == ledger.Succeeded {
		advice = "If this call was a retry, it is done: do not make it again."
	}
	return &Result{Reply: Reply{Status: Held, IntentID: r.ID, Message: fmt.Sprintf(
		"This call sent nothing, because it may be a retry of an earlier call of %s that %s (intent %s). %s",
		r.Tool, standing(r, now), r.ID, advice)}}
}

// Of returns what a caller is told of a record. A success whose output this
// process cannot open is still a success, and is reported as one without output.
func Of(keys secret.Keys, r *machine.Record, act machine.Action, replayed bool, now time.Time) *Result {
	res := &Result{Reply: Reply{Status: Status(act.Status), IntentID: r.ID, Replayed: replayed}}
	if res.Status == Succeeded {
		var err error
		if res.Output, err = keys.Open(r.ID, r.Output, r.SealedOutput); err != nil && !r.Terms.NoOutput {
			res.Status, res.Cause = AlreadyDone, err
		}
	}
	res.Message = describe(r, res.Status, replayed)
	res.ComeBack(act.Until, now)
	return res
}

// ShuttingDown refuses work that comes after Close.
func ShuttingDown(what string, cause error) *Result {
	return Refusal(Unavailable, what, "the application is shutting down", cause)
}

// CallerLeft refuses a call whose context ended before anything was stored.
func CallerLeft(what string, cause error) *Result {
	return Refusal(Unavailable, what, "its caller stopped waiting", cause)
}

// Suggestion answers a valid write that the policy allows only to be described.
func Suggestion(tool string, shown json.RawMessage) *Result {
	return &Result{Reply: Reply{Status: Suggested, Message: fmt.Sprintf(
		"This call of %s%s is valid, but may only be suggested. It sent nothing, and nothing will run. Tell the user what you propose.",
		tool, shown)}}
}

// Departure answers a caller who stops waiting for an intent that goes on.
func Departure(tool, id string, status Status, cause error) *Result {
	var r machine.Record
	r.Tool = tool
	return &Result{Cause: cause, Reply: Reply{Status: status, IntentID: id, Message: describe(&r, status, false)}}
}

// Success answers with an output that did not come from the record.
func Success(r *machine.Record, output json.RawMessage, replayed bool) *Result {
	return &Result{Reply: Reply{Status: Succeeded, IntentID: r.ID, Output: output, Replayed: replayed, Message: describe(r, Succeeded, replayed)}}
}

// OfTransaction returns what a caller is told of a transaction that has been decided.
func OfTransaction(txn *machine.Record, name string, cause error) *Result {
	res := &Result{Cause: cause, Reply: Reply{IntentID: txn.ID}}
	switch txn.State {
	case ledger.Succeeded:
		res.Status = Succeeded
	case ledger.Failed:
		res.Status, res.Message = Failed, fmt.Sprintf("The %s was aborted, and none of it happened.", name)
	case ledger.Undone:
		res.Status, res.Message = Undone, fmt.Sprintf("The %s was aborted, and all that it had done was reversed.", name)
	case ledger.Unknown:
		res.Status, res.Message = Unknown, fmt.Sprintf("The %s was aborted, but some of it may still stand. A person has to check. Do not try another way.", name)
	default:
		res.Status, res.Message = Unknown, fmt.Sprintf("The %s was aborted, and is still being reversed. Do not try another way. Repeat it to learn the outcome.", name)
	}
	return res
}
