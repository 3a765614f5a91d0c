package reply

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

// The replies in this file are about an earlier intent, which stops the call or is replaced by it.

// standing says where an earlier intent is, for a call that it stops.
func standing(r *machine.Record, now time.Time) string {
	switch {
	case r.State == ledger.Succeeded:
		return "has succeeded"
	case r.State == ledger.Draft:
		return "is a draft"
	case r.State == ledger.AwaitingApproval:
		return "is awaiting approval"
	case r.State == ledger.Accepted:
		return "was accepted by the service, and is not finished"
	case r.Status(now) == machine.Unknown:
		return "has an unknown outcome and may have gone through"
	case r.State.Settled():
		return "is " + string(r.State)
	}
	return "is under way"
}

// InConflict answers a call, made in the transaction txn if any, that contradicts r.
func InConflict(r *machine.Record, txn string, now time.Time) *Result {
	text := "An earlier call of %s for the same operation, with different arguments, %s (intent %s). This call sent nothing. " +
		"Repeat the earlier arguments for its outcome. Do not try to get round this with other arguments or another tool."
	if r.Bound && r.Transaction != txn {
		text = "An earlier call of %s for the same operation %s (intent %s), as a step of a transaction that has not ended. " +
			"This call sent nothing. Ask again once that transaction ends."
	}
	return &Result{Reply: Reply{Status: Conflict, IntentID: r.ID, Earlier: Status(r.Status(now)),
		Message: fmt.Sprintf(text, r.Tool, standing(r, now), r.ID)}}
}

// Quote adds the arguments that a call conflicts with. After a turn that died, a
// model no longer knows them, and so could not repeat them.
func (r *Result) Quote(earlier json.RawMessage) {
	r.add("The earlier arguments were " + quote(earlier) + ".")
}

// HeldBy answers a call that may be a retry of r in disguise.
func HeldBy(r *machine.Record, now time.Time) *Result {
	advice := "Do not say that it failed or try another way. Repeat the earlier call exactly, in its own request, or have a person check it."
	if r.State == ledger.Succeeded {
		advice = "If this call was a retry, it is done: do not make it again." + doubled(r)
	}
	return &Result{Reply: Reply{Status: Held, IntentID: r.ID, Earlier: Status(r.Status(now)), Message: fmt.Sprintf(
		"This call sent nothing, because it may be a retry of an earlier call of %s that %s (intent %s). %s",
		r.Tool, standing(r, now), r.ID, advice)}}
}

// maxQuoted bounds the arguments or the output that a message quotes.
const maxQuoted = 300

func quote(doc json.RawMessage) string { return machine.Clip(string(doc), maxQuoted) }

// Holder is an earlier intent that holds a call of a tool with ConfirmRepeats.
type Holder struct {
	*machine.Record
	Twin     bool
	Readable bool                       // the policy lets the caller see its arguments and output
	Gist     func(output []byte) string // if set, picks what is quoted of its output
}

// tell says what became of the holder. Its quotes are of the stored, masked forms.
func (h Holder) tell(now time.Time) string {
	var with, gave string
	if h.Readable && h.Args != nil {
		with = " with " + quote(h.Args)
	}
	if h.Readable && h.Output != nil && !h.Terms.NoOutput {
		output := h.Output
		if h.Gist != nil {
			output = []byte(h.Gist(output))
		}
		gave = ", and gave " + quote(output)
	}
	switch {
	case h.State == ledger.Succeeded:
		return fmt.Sprintf("%s succeeded%s%s%s.%s", h.Tool, ago(h.Settled, now), with, gave, doubled(h.Record))
	case h.InDoubt(now):
		return fmt.Sprintf("A call of %s%s%s may have gone through, and is not settled.", h.Tool, ago(h.FirstSent, now), with)
	}
	return fmt.Sprintf("A call of %s%s%s %s.", h.Tool, ago(h.Asked, now), with, standing(h.Record, now))
}

// ago says how long ago t was, in one unit. It is empty if retention has erased t.
func ago(t, now time.Time) string {
	switch d := max(0, now.Sub(t)); {
	case t.IsZero():
		return ""
	case d < time.Minute:
		return fmt.Sprintf(" %ds ago", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf(" %dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf(" %dh ago", d/time.Hour)
	default:
		return fmt.Sprintf(" %d days ago", d/(24*time.Hour))
	}
}

// Question answers a call that holders stop, and asks whether it is separate from
// them. With no receipt, it cannot be confirmed. A model that forgets this, or does
// not understand it, sends nothing.
func Question(holders []Holder, receipt string, now time.Time) *Result {
	first := holders[0]
	res := HeldBy(first.Record, now)
	words := []string{"Not sent."}
	for _, h := range holders {
		words = append(words, h.tell(now))
	}
	only := "Only if the user wants another one as well"
	switch {
	case first.State == ledger.Succeeded:
		words = append(words, "If that is what you are trying to do, it is done: report that result.")
	case first.InDoubt(now) && first.Twin:
		words = append(words, "This call could make it happen twice. Do not say that it failed or try another way. Repeat this same call later.")
	case first.InDoubt(now):
		words = append(words, "If you are trying that again, in any words, stop: it could happen twice.")
	default:
		words = append(words, "If that is what you are trying to do, it is in hand: do not ask for it again.")
	}
	if slices.ContainsFunc(holders, func(h Holder) bool { return h.WaitsForPerson() }) {
		// A model that confirms "make that 150" would leave two requests, and both could be approved.
		words = append(words, "Calling again does not change or cancel a request that is waiting, and both could run. "+
			"If the user wants it changed, tell them that a person has to reject it first.")
	}
	if !first.Twin {
		only = "Only if this call is for something else, which the user wants as well"
	}
	res.Summary, res.Message = res.Message, strings.Join(words, " ")
	res.offer(only, receipt)
	return res
}

// Offer adds the receipt with which the same call would be another operation.
func (r *Result) Offer(receipt string) {
	condition := "Only if the user wants another one as well"
	if r.replaced {
		// The same call again would do this one twice, and the dropped one never.
		condition = "Only if the user wants the dropped one as well, and with its arguments in place of these"
	}
	r.offer(condition, receipt)
}

func (r *Result) offer(condition, receipt string) {
	if receipt != "" {
		r.add(fmt.Sprintf("%s, call again with %s: %q.", condition, params.ReceiptField, receipt))
		r.Receipt = receipt
	}
}

// Replaced adds that the call took the place of a request that was still waiting.
// The agent may have meant both, and would otherwise tell its user that both are coming.
func (r *Result) Replaced(args json.RawMessage) {
	var with string
	if args != nil {
		with = " with " + quote(args)
	}
	r.replaced = true
	r.add("This call replaced an earlier request" + with + ", which was still waiting. That one is dropped, and will not run.")
}

// add adds a sentence that is for the caller alone.
func (r *Result) add(sentence string) {
	if r.Summary == "" {
		r.Summary = r.Message
	}
	r.Message += " " + sentence
}
