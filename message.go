package execlayer

import (
	"fmt"
	"math"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// refusal is the result of a call that sent nothing. It claims nothing about earlier calls.
func refusal(status Status, tool, why string, cause error) *result {
	var text string
	switch why = sentence(why); status {
	case Denied:
		text = "This call of %s is not allowed%s It sent nothing."
	case Invalid:
		text = "This call of %s is not valid%s It sent nothing."
	case Limited:
		text = "This call of %s was refused%s It sent nothing."
	default:
		text = "This call of %s could not be taken now%s It sent nothing. Repeat the same call later."
	}
	return &result{Reply: Reply{Status: status, Message: fmt.Sprintf(text, tool, why)}, cause: cause}
}

// sentence ends a sentence with its reason, if there is one.
func sentence(why string) string {
	if why = strings.TrimRight(why, ". \n"); why == "" {
		return "."
	}
	return ": " + why + "."
}

func ledgerDown(tool string, err error) *result {
	return refusal(Unavailable, tool, "its records cannot be reached", err)
}

func limited(tool string, e *machine.LimitError, now time.Time) *result {
	r := refusal(Limited, tool, e.Error(), nil)
	if r.comeBack(e.Until, now); e.Until.IsZero() {
		r.Message += " Waiting will not make room."
	}
	return r
}

// comeBack tells the caller when to ask again, if at is set.
func (r *Reply) comeBack(at, now time.Time) {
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
		return name + " did not happen" + sentence(r.Reason)
	case Denied:
		return name + " was rejected by a person, and did not happen" + sentence(r.Reason)
	case Undone:
		return name + " happened and was then reversed."
	case Drafted:
		return name + " has not happened. It is saved as a draft for a person to review and submit. Do not try another way."
	case AwaitingApproval:
		return name + " has not happened yet, and needs approval" + sentence(r.Reason) + " It will run by itself once approved. Do not try another way."
	case Pending:
		return name + " is under way" + sentence(r.Reason) + " Do not try another way. Repeat this same call to learn the outcome."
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

func conflict(r *machine.Record, txn string, now time.Time) *result {
	text := "An earlier call of %s for the same operation, with different arguments, %s (intent %s). This call sent nothing. " +
		"Repeat the earlier arguments for its outcome; a deliberate second operation needs an identity of its own."
	if r.Bound && r.Transaction != txn {
		text = "An earlier call of %s for the same operation %s (intent %s), as a step of a transaction that has not ended. " +
			"This call sent nothing. Ask again once that transaction ends."
	}
	return &result{Reply: Reply{Status: Conflict, IntentID: r.ID, Message: fmt.Sprintf(text, r.Tool, standing(r, now), r.ID)}}
}

func held(r *machine.Record, now time.Time) *result {
	advice := "Do not say that it failed or try another way. Repeat the earlier call exactly, in its own request, or have a person check it."
	if r.State == ledger.Succeeded {
		advice = "If this call was a retry, it is done: do not make it again."
	}
	return &result{Reply: Reply{Status: Held, IntentID: r.ID, Message: fmt.Sprintf(
		"This call sent nothing, because it may be a retry of an earlier call of %s that %s (intent %s). %s",
		r.Tool, standing(r, now), r.ID, advice)}}
}

// answer returns what a caller is told of a record.
func (l *Layer) answer(r *machine.Record, act machine.Action, replayed bool) *result {
	res := &result{Reply: Reply{Status: Status(act.Status), IntentID: r.ID, Replayed: replayed}}
	if res.Status == Succeeded {
		var err error
		if res.Output, err = l.sealer.open(r.ID, r.Output, r.SealedOutput); err != nil && !r.Terms.NoOutput {
			res.Status, res.cause = AlreadyDone, err
		}
	}
	res.Message = describe(r, res.Status, replayed)
	res.comeBack(act.Until, l.now())
	return res
}
