// Package ledger describes what execlayer remembers, and where.
//
// A [Record] is all that is known of one intent, and an [Event] is one thing
// that happened. Applications read both through the Layer. A [Store] is the
// backend that keeps them: see boltledger, pgledger and memledger.
package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/policy"
)

// State is where an intent stands.
type State string

const (
	// Draft waits for a person to edit and submit it.
	Draft State = "draft"
	// AwaitingApproval waits for its approvers.
	AwaitingApproval State = "awaiting_approval"
	// Due means that an attempt is due and none has applied.
	Due State = "due"
	// Running means that an attempt is under way and its owner is alive.
	Running State = "running"
	// Accepted means that the service has taken the request, and will say later
	// how it ended. It is never sent again.
	Accepted State = "accepted"
	// Succeeded means that the effect happened.
	Succeeded State = "succeeded"
	// Failed means that the effect did not happen, and will not.
	Failed State = "failed"
	// Unknown means that the effect may have happened.
	Unknown State = "unknown"
	// Rejected means that a person stopped it before it had any effect.
	Rejected State = "rejected"
	// Undone means that the effect happened, and was then reversed by a rollback
	// or taken back by the service.
	Undone State = "undone"
)

// Settled reports whether s says how an intent ended.
func (s State) Settled() bool {
	return s == Succeeded || s == Failed || s == Rejected || s == Undone
}

// Flag is why a record needs a person. Later releases may add reasons.
type Flag string

const (
	// FlagUnknown means that the outcome is unknown and no machine can settle it.
	FlagUnknown Flag = "unknown"
	// FlagOverdue means that the intent should have settled by now.
	FlagOverdue Flag = "overdue"
	// FlagClock means that the record was written at a time still in the future.
	FlagClock Flag = "clock"
	// FlagContradicted means that a success came to light after the intent was
	// taken not to have happened. There may be two effects.
	FlagContradicted Flag = "contradicted"
	// FlagDoubled means that a lookup found more than one effect of one round.
	// Record.RemoteIDs lists them.
	FlagDoubled Flag = "doubled"
	// FlagStaleArgs means that a deploy changed the tool, and the stored arguments
	// no longer fit it. Nothing is sent or looked up with them; Reason says why.
	FlagStaleArgs Flag = "stale_args"
	// FlagLeftOpen means that a transaction was neither committed nor aborted in time.
	FlagLeftOpen Flag = "left_open"
	// FlagNotUndone means that an aborted transaction left an effect behind.
	FlagNotUndone Flag = "not_undone"
)

// Record is a snapshot of one intent, with secret fields masked. It describes
// the latest round; History tells of earlier ones. What the application did
// not supply is empty.
//
// A transaction has a record too, whose Tool is "@transaction", and so has the
// undoing of each of its steps, whose Tool is "@undo:" and the step's tool.
type Record struct {
	ID      string    `json:"id"`
	Tool    string    `json:"tool" wire:"1"`
	State   State     `json:"state" wire:"2"`
	Flag    Flag      `json:"flag,omitempty" wire:"3"`   // why it needs a person
	Reason  string    `json:"reason,omitempty" wire:"4"` // why it failed, was rejected, was taken back or waits
	Round   int       `json:"round" wire:"5"`            // from 1; each round has its own key and approval
	Created time.Time `json:"created" wire:"6"`
	Updated time.Time `json:"updated" wire:"7"` // the time of its latest event

	Actor        policy.Actor `json:"actor" wire:"8"` // the requester
	RequestID    string       `json:"request_id" wire:"9"`
	Conversation string       `json:"conversation" wire:"10"`
	RequestText  string       `json:"request_text" wire:"11"`

	Args           json.RawMessage `json:"args" wire:"12"`
	Output         json.RawMessage `json:"output" wire:"13"`
	RemoteID       string          `json:"remote_id" wire:"14"`
	IdempotencyKey string          `json:"idempotency_key" wire:"15"`
	Attempts       int             `json:"attempts" wire:"16"` // in this round
	Told           string          `json:"told" wire:"17"`     // the status that its caller last got

	// RemoteIDs are the service's ids of the effects of the round that was last found
	// doubled. Each EventDoubled in History names those of its own round.
	RemoteIDs []string `json:"remote_ids,omitempty" wire:"32"`
	// Partial means that the round is unsettled, and a lookup has found some of its effect.
	Partial bool `json:"partial,omitempty" wire:"33"`
	// SeparateFrom is the intent from which the caller confirmed this one to be separate.
	SeparateFrom string `json:"separate_from,omitempty" wire:"34"`

	Rule     string    `json:"rule" wire:"18"` // the policy rule that last decided
	Approval *Approval `json:"approval" wire:"19"`

	Model         string            `json:"model" wire:"20"`
	ToolVersion   string            `json:"tool_version" wire:"21"`
	PolicyVersion string            `json:"policy_version" wire:"22"`
	Versions      map[string]string `json:"versions" wire:"23"` // from the application's Config

	Transaction string   `json:"transaction,omitempty" wire:"24"` // the ID of the transaction that it belongs to
	Steps       []string `json:"steps,omitempty" wire:"25"`       // of a transaction: the intents that it caused, in order
	Undoes      string   `json:"undoes,omitempty" wire:"26"`      // of an undo: the step that it reverses

	NotifyPending bool      `json:"notify_pending" wire:"27"`    // the application has yet to be told of this state
	Notified      time.Time `json:"notified,omitzero" wire:"28"` // when it last was

	// History holds the first 16 events and the latest 48, and Omitted counts
	// those between. The audit trail has them all.
	History []Event `json:"history" wire:"29"`
	Omitted int     `json:"omitted,omitempty" wire:"30"`

	// KeyRound is set only by a query for the IdempotencyKey or the RemoteID of an
	// earlier round, to that round. Ref then refers to it, so that news of that
	// round is never taken for news of the latest.
	KeyRound int `json:"key_round,omitempty"`

	// Erased means that retention or an operator has removed the arguments, the
	// output, the history and all free text.
	Erased bool `json:"erased,omitempty" wire:"31"`
}

// Approval is the agreement that one round's exact arguments need.
type Approval struct {
	ID        string     `json:"id" wire:"1"`
	Roles     []string   `json:"roles" wire:"2"`  // who may approve; empty: anyone but the requester
	Needed    int        `json:"needed" wire:"3"` // distinct approvers
	Approvers []Approver `json:"approvers" wire:"4"`
	Expires   time.Time  `json:"expires,omitzero" wire:"5"` // zero until enough people have approved
}

// Approver is one person's agreement.
type Approver struct {
	Actor policy.Actor `json:"actor" wire:"1"`
	Time  time.Time    `json:"time" wire:"2"`
	Note  string       `json:"note,omitempty" wire:"3"`

	// Signature is what was agreed to, signed, if the approval was made with a
	// signing key. It is a note in the format of golang.org/x/mod/sumdb/note.
	Signature string `json:"signature,omitempty" wire:"4"`
}

// NeedsPerson reports whether r is flagged, a draft or awaiting approval.
func (r Record) NeedsPerson() bool {
	return r.Flag != "" || r.State == Draft || r.State == AwaitingApproval
}

// Ref names a record as a person saw it. It is opaque, and safe in a URL or a form.
type Ref string

// Ref returns a reference that goes stale when r's round, state, attempts,
// requester, arguments or approval request change, or part of its effect is found.
func (r Record) Ref() Ref {
	var approval string
	if r.Approval != nil {
		approval = r.Approval.ID
	}
	h := sha256.New()
	fmt.Fprintf(h, "%s %d %d %q %s ", r.State, r.Attempts, len(r.Steps), r.Actor.ID, approval)
	h.Write(r.Args)
	if r.Partial { // "it did not happen" must not be said over a finding that the person has not seen
		fmt.Fprint(h, " partial")
	}
	if r.State != Succeeded && (r.Flag == FlagContradicted || r.Flag == FlagDoubled) { // nor may the flag be cleared over one
		for _, e := range r.History {
			if slices.Contains([]EventKind{EventSucceeded, EventMarkedSucceeded, EventFound, EventAccepted, EventPartial, EventDoubled}, e.Kind) {
				fmt.Fprint(h, " ", e.Kind)
			}
		}
	}
	return Ref(fmt.Sprintf("%s.%d.%x", r.ID, cmp.Or(r.KeyRound, r.Round), h.Sum(nil)[:16]))
}

// Query selects records. Every field that is set must match.
type Query struct {
	States         []State // any of these
	Tool           string
	Flagged        bool
	NeedsPerson    bool   // see [Record.NeedsPerson]
	IDPrefix       string // the start of an ID
	IdempotencyKey string // of any round
	RemoteID       string // of the latest round, of any that was accepted, or of a doubled effect
	Conversation   string
	UpdatedAfter   time.Time
	UpdatedBefore  time.Time

	NewestFirst bool // by Updated; the default is oldest first
}

// Pause stops writes from being sent.
type Pause struct {
	Tool   string    `json:"tool" wire:"1"`   // empty: every tool
	Tenant string    `json:"tenant" wire:"2"` // empty: every tenant
	Actor  string    `json:"actor" wire:"3"`
	Time   time.Time `json:"time" wire:"4"`
	Note   string    `json:"note,omitempty" wire:"5"`
}
