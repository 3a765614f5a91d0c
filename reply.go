package execlayer

import (
	"encoding/json"
	"slices"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/mark"
)

// Reply is the answer to a call, fit to hand to a model as it is.
type Reply struct {
	Status Status `json:"status"`
	// Message is true, and tells a model what to do. It can quote arguments and errors,
	// so let the model put it into its own words for a user.
	Message string          `json:"message"`
	Output  json.RawMessage `json:"output,omitempty"`
	// IntentID names the call's intent or, for Conflict and Held, the earlier one.
	IntentID string `json:"intent_id,omitempty"`
	// Replayed means that this call did not cause the outcome.
	Replayed bool `json:"replayed,omitempty"`
	// RetryAfterSeconds is when there may be news, or room under a limit.
	RetryAfterSeconds int `json:"retry_after_seconds,omitempty"`
	// Receipt lets the same call go ahead as a separate operation, where its tool has
	// ConfirmRepeats. Pass it on only if the user wants another one as well.
	Receipt string `json:"receipt,omitempty"`
	// Earlier is, for Conflict and Held, where the earlier intent stands.
	Earlier Status `json:"earlier,omitempty"`
}

// Status says whether a call's effect happened.
type Status string

// The effect happened, once.
const (
	// Succeeded comes with the output.
	Succeeded Status = "succeeded"
	// AlreadyDone is a success whose output is not available: it is past
	// Retention, could not be stored, or was marked without one.
	AlreadyDone Status = "already_done"
)

// The effect may have happened, or may yet. Do not report failure.
const (
	// Unknown means that nobody can tell yet.
	Unknown Status = "unknown"
	// Pending means under way, or accepted by the service and not finished. Repeat
	// the same call to learn the outcome.
	Pending Status = "pending"
	// AwaitingApproval means that it runs once a person agrees.
	AwaitingApproval Status = "awaiting_approval"
	// Drafted means that it runs once a person submits it.
	Drafted Status = "drafted"
)

// The effect is not there.
const (
	// Failed means that it did not happen, confirmed.
	Failed Status = "failed"
	// Undone means that it happened and was reversed, or taken back.
	Undone Status = "undone"
	// Suggested means that the call was only checked and described.
	Suggested Status = "suggested"
)

// This call sent nothing and never will. That says nothing of earlier calls.
const (
	// Denied means that it is not allowed, or that a person rejected it.
	Denied Status = "denied"
	// Invalid means that the arguments, or the application's context, are wrong.
	Invalid Status = "invalid"
	// Limited means that a rate limit or a cap has no room for it.
	Limited Status = "limited"
	// Unavailable means that it could not be taken now: try again later.
	Unavailable Status = "unavailable"
	// Conflict means that its intent exists with other arguments.
	Conflict Status = "conflict"
	// Held means that it may be a retry of an earlier call whose outcome was never
	// heard or, with ConfirmRepeats, of any recent one.
	Held Status = "held"
)

// Done reports whether the effect happened: Succeeded or AlreadyDone.
func (s Status) Done() bool { return reply.Status(s).Done() }

// Open reports whether the effect may have happened or may yet: Unknown,
// Pending, AwaitingApproval or Drafted. Do not report failure.
func (s Status) Open() bool { return reply.Status(s).Open() }

// Error is every outcome of a wrapped function but Succeeded. It never carries
// a retry mark, so a tool that returns a nested call's error is Unknown.
type Error struct {
	Reply Reply
	cause error
}

// Error returns the reply's message.
func (e *Error) Error() string { return e.Reply.Message }

// Unwrap leads to the error of the tool, a hook or the ledger, on the call that produced it.
func (e *Error) Unwrap() error { return mark.Hide(e.cause) }

// StatusOf returns the status in a wrapped function's error: Succeeded for nil,
// and Unknown for an error that did not come from a layer, or that joins errors
// whose statuses differ.
func StatusOf(err error) Status {
	switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first branch
	case nil:
		return Succeeded
	case *Error:
		if e != nil {
			return e.Reply.Status
		}
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return StatusOf(inner)
		}
	case interface{ Unwrap() []error }:
		var statuses []Status
		for _, branch := range e.Unwrap() {
			statuses = append(statuses, StatusOf(branch))
		}
		if statuses = slices.Compact(statuses); len(statuses) == 1 {
			return statuses[0]
		}
	}
	return Unknown
}

// The engine has twins of Reply and Error, since it cannot import this package.
// An alias of those would hide their fields from go doc, so they are converted here.

func publicReply(r reply.Reply) Reply {
	return Reply{
		Status: Status(r.Status), Message: r.Message, Output: r.Output,
		IntentID: r.IntentID, Replayed: r.Replayed, RetryAfterSeconds: r.RetryAfterSeconds,
		Receipt: r.Receipt, Earlier: Status(r.Earlier),
	}
}

func (r Reply) forEngine() reply.Reply {
	return reply.Reply{
		Status: reply.Status(r.Status), Message: r.Message, Output: r.Output,
		IntentID: r.IntentID, Replayed: r.Replayed, RetryAfterSeconds: r.RetryAfterSeconds,
		Receipt: r.Receipt, Earlier: reply.Status(r.Earlier),
	}
}

func publicError(err error) error {
	if e, ok := err.(reply.Error); ok { //nolint:errorlint // the engine never wraps one
		return &Error{Reply: publicReply(e.Reply), cause: e.Cause}
	}
	return err
}
