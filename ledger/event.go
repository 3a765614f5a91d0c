package ledger

import (
	"encoding/json"
	"time"
)

// Event is one entry in a record's history or in the audit trail. Secret
// fields are masked, and long text is cut short.
type Event struct {
	Time time.Time `json:"time" wire:"1"`
	Kind EventKind `json:"kind" wire:"2"`

	Tool     string `json:"tool,omitempty" wire:"3"`
	Tenant   string `json:"tenant,omitempty" wire:"4"`
	IntentID string `json:"intent_id,omitempty" wire:"5"`
	Round    int    `json:"round,omitempty" wire:"6"`
	State    State  `json:"state,omitempty" wire:"7"` // of the record, afterwards

	// For an attempt or a lookup: the attempt's number in its round, and its key.
	Attempt        int    `json:"attempt,omitempty" wire:"8"`
	IdempotencyKey string `json:"idempotency_key,omitempty"`

	Actor     string `json:"actor,omitempty" wire:"9"` // the ID of whoever acted; empty for the layer itself
	RequestID string `json:"request_id,omitempty" wire:"10"`
	Rule      string `json:"rule,omitempty" wire:"11"`
	Status    string `json:"status,omitempty" wire:"12"` // what the caller was told
	Replayed  bool   `json:"replayed,omitempty" wire:"13"`
	Detail    string `json:"detail,omitempty" wire:"14"` // an error, a reason or a person's note

	// Args holds arguments that no record keeps, up to 4 KiB: those of a read,
	// of a refused call, or that a new round or an edit replaced.
	Args json.RawMessage `json:"args,omitempty" wire:"15"`

	// In the audit trail, an approval names the request that it answers, and has
	// all of the approved Args, with their Digest in hexadecimal.
	ApprovalID string `json:"approval_id,omitempty"`
	Digest     string `json:"digest,omitempty"`
}

// EventKind says what happened. Later releases may add kinds.
type EventKind string

// Events of calls and of the whole ledger, found only in the audit trail.
const (
	EventCalled  EventKind = "called" // any call, with its Status
	EventPaused  EventKind = "paused"
	EventResumed EventKind = "resumed"
	EventPruned  EventKind = "pruned"
	EventErased  EventKind = "erased" // a person erased a record's content, or text in the trail
)

// Events of an intent's requests, attempts and lookups.
const (
	EventRequested    EventKind = "requested"
	EventSuperseded   EventKind = "superseded" // a new round replaced this one
	EventSent         EventKind = "sent"
	EventSucceeded    EventKind = "succeeded"
	EventNotApplied   EventKind = "not_applied"
	EventRefused      EventKind = "refused"
	EventInDoubt      EventKind = "in_doubt" // the attempt ended, and proved nothing
	EventLapsed       EventKind = "lapsed"   // the attempt's owner went silent
	EventFound        EventKind = "found"
	EventNotFound     EventKind = "not_found"
	EventLookupFailed EventKind = "lookup_failed"
	EventPostponed    EventKind = "postponed"
	EventDenied       EventKind = "denied" // an attempt was not allowed
	EventExpired      EventKind = "expired"
	EventTold         EventKind = "told"
	EventConfirmed    EventKind = "confirmed" // its caller said that it is separate from the intent in Detail
	EventAccepted     EventKind = "accepted"  // the outcome comes later; Detail is the remote id
	EventPartial      EventKind = "partial"   // a lookup found some of the effect
	EventDoubled      EventKind = "doubled"   // a lookup found more than one effect
)

// Events of the lookups that follow a round's ending.
const (
	EventRechecked     EventKind = "rechecked"      // the service agrees with the record
	EventRecheckMissed EventKind = "recheck_missed" // it did not show a known success: the lookup or its lag may be wrong
)

// Events that involve a person.
const (
	EventApprovalRequested EventKind = "approval_requested"
	EventApproved          EventKind = "approved"
	EventRejected          EventKind = "rejected"
	EventSubmitted         EventKind = "submitted"
	EventReturned          EventKind = "returned" // a submitted draft did not pass, and is a draft again
	EventMarkedSucceeded   EventKind = "marked_succeeded"
	EventMarkedFailed      EventKind = "marked_failed"
	EventMarkedUndone      EventKind = "marked_undone" // the service took a success back
	EventFlagged           EventKind = "flagged"
	EventFlagCleared       EventKind = "flag_cleared"
	EventNotified          EventKind = "notified"
)

// Events of transactions.
const (
	EventCommitted  EventKind = "committed"
	EventAborted    EventKind = "aborted"
	EventUndone     EventKind = "undone"
	EventRolledBack EventKind = "rolled_back" // all that could be undone was
)

// AuditQuery selects events. Every field that is set must match.
type AuditQuery struct {
	After    time.Time
	Before   time.Time
	Tool     string
	IntentID string
}
