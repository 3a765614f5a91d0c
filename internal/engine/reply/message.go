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
			return name + " had already succeeded, and this is its result. It was not done again." + doubled(r)
		}
		return name + " succeeded." + doubled(r)
	case AlreadyDone:
		if r.Copies > 1 {
			return name + " has been done, but its result is not available. Do not do it again." + doubled(r)
		}
		return name + " has been done, once, but its result is not available. Do not do it again."
	case Failed:
		return name + " did not happen" + Sentence(r.Reason)
	case Denied:
		return name + " was rejected by a person, and did not happen" + Sentence(r.Reason)
	case Undone:
		return name + " happened and was then reversed" + Sentence(r.Reason)
	case Drafted:
		return name + " has not happened. It is saved as a draft for a person to review and submit. Do not try another way."
	case AwaitingApproval:
		return name + " has not happened yet, and needs approval" + Sentence(r.Reason) + " It will run by itself once approved. Do not try another way."
	case Pending:
		if r.State == ledger.Accepted {
			return name + " was accepted by the service" + remoteID(r) + ", and is not finished. Do not say that it is done, " +
				"or try another way. Repeat this same call later to learn the outcome."
		}
		return name + " is under way" + Sentence(r.Reason) + " Do not try another way. Repeat this same call to learn the outcome."
	default:
		text := name + doNotGuess
		if r.Partial {
			text = name + " has gone through only in part" + Sentence(r.Reason) + " Do not say that it failed or is done, or try another way."
		}
		if r.Flag != "" {
			return text + " A person has to check. Repeat this same call later to learn what they found."
		}
		return text + " It is not settled yet. Repeat this same call to learn the outcome."
	}
}

// notTriedAgain keeps a model from taking an old failure for the result of a new try,
// and from repeating the call for news, as it was told to while the outcome was open.
const notTriedAgain = " That was an earlier call, and this one sent nothing. Tell the user. " +
	"A call after their next message is a new try, so make one only if they ask for that, and never to check on this one."

func remoteID(r *machine.Record) string {
	if r.RemoteID == "" {
		return ""
	}
	return fmt.Sprintf(" as %q", machine.Clip(r.RemoteID, maxQuoted))
}

// doubled says that a success has more than one effect, if it has. A model that
// is not told would report that all is well.
func doubled(r *machine.Record) string {
	if r.Copies < 2 {
		return ""
	}
	var ids string
	if len(r.RemoteIDs) > 0 {
		ids = " (" + machine.Clip(strings.Join(r.RemoteIDs, ", "), maxQuoted) + ")"
	}
	return fmt.Sprintf(" But it was doubled: the service shows it %d times%s. Tell the user so. A person has been asked to put that right.", r.Copies, ids)
}

// Of returns what a caller is told of a record. A success whose output this
// process cannot open is still a success, and is reported as one without output.
func Of(keys secret.Keys, r *machine.Record, act machine.Action, replayed bool, now time.Time) *Result {
	res := &Result{Reply: Reply{Status: Status(act.Status), IntentID: r.ID, Replayed: replayed}}
	if res.Status != AlreadyDone { // which can be said of a round that the record has left behind
		res.Key, res.Place = r.IdempotencyKey, r.Place
	}
	if res.Status == Succeeded {
		var err error
		if res.Output, err = keys.Open(r.ID, r.Output, r.SealedOutput); err != nil && !r.Terms.NoOutput {
			res.Status, res.Cause = AlreadyDone, err
		}
	}
	res.Message = describe(r, res.Status, stale(r, replayed, act.News))
	if replayed && (res.Status == Failed || res.Status == Undone || res.Status == Denied) {
		res.Message += notTriedAgain
	}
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

// Renamed explains the name in a message about a record of a tool that has been renamed.
func (res *Result) Renamed(first, today string) {
	if res.IntentID != "" && strings.Contains(res.Message, first) {
		res.Message = fmt.Sprintf("(%s is the former name of %s.) %s", first, today, res.Message)
	}
}

// Success answers with an output that did not come from the record.
func Success(r *machine.Record, output json.RawMessage, replayed, news bool) *Result {
	return &Result{Reply: Reply{Status: Succeeded, IntentID: r.ID, Output: output, Replayed: replayed, Message: describe(r, Succeeded, stale(r, replayed, news))}}
}

// stale reports whether a success is to be told as "already done". To a requester
// who was told to come back for it, it is simply the answer. A confirmed call is
// always told, or its retry could pass for the further item that was confirmed.
func stale(r *machine.Record, replayed, news bool) bool {
	return replayed && (!news || r.SeparateFrom != "")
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
