// Package reply decides what a caller is told, and puts it into words. It does
// no I/O and reads no clock.
//
// A model acts on these words. So a message says "did not happen" only on
// proof, and wherever an effect may stand it says not to try another way.
package reply

import (
	"encoding/json"
	"errors"
	"time"

	"example.com/execlayer/internal/machine"
)

// Status is the root package's Status, which explains each value.
type Status string

// The statuses that a record can have.
const (
	Succeeded        = Status(machine.Succeeded)
	AlreadyDone      = Status(machine.AlreadyDone)
	Unknown          = Status(machine.Unknown)
	Pending          = Status(machine.Pending)
	AwaitingApproval = Status(machine.AwaitingApproval)
	Drafted          = Status(machine.Drafted)
	Failed           = Status(machine.Failed)
	Undone           = Status(machine.Undone)
	Denied           = Status(machine.Denied)
)

// The statuses that only a call can have.
const (
	Suggested   Status = "suggested"
	Invalid     Status = "invalid"
	Limited     Status = "limited"
	Unavailable Status = "unavailable"
	Conflict    Status = "conflict"
	Held        Status = "held"
)

// Done reports whether the effect happened.
func (s Status) Done() bool { return s == Succeeded || s == AlreadyDone }

// Open reports whether the effect may have happened, or may yet.
func (s Status) Open() bool {
	return s == Unknown || s == Pending || s == AwaitingApproval || s == Drafted
}

// MayStand reports whether a nested write with this status must keep its outer
// call from failing. One that was undone did happen, and may have been seen.
func (s Status) MayStand() bool { return s.Done() || s.Open() || s == Undone }

// Reply is the root package's Reply, which explains each field.
type Reply struct {
	Status            Status
	Message           string
	Output            json.RawMessage
	IntentID          string
	Replayed          bool
	RetryAfterSeconds int
	Receipt           string
	Earlier           Status
}

// Result is a Reply with what only a typed caller can be given.
type Result struct {
	Reply
	Value any   // a pointer to Run's own value, on the call that produced it
	Cause error // of the tool, a hook or the ledger

	// Summary is the message as the audit trail keeps it, if Message has quotes or a receipt.
	Summary string
	// Blocked means Held by a twin that may have had its effect: see [machine.Record.Blocks].
	Blocked bool
	// Key and Place are those of the round that it reports, if that was read from the record.
	Key   string
	Place time.Time

	replaced bool // the call took the place of a waiting request
}

// Error carries a Result out of a function that returns an error. The root
// package turns it into its own Error.
type Error struct{ *Result }

func (e Error) Error() string { return e.Message }

// JoinCauses is errors.Join, except that a lone error stays itself, so that a
// typed caller can still compare it with ==.
func JoinCauses(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return errors.Join(a, b)
}
