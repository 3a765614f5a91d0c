// Package policy decides what an actor may do with a tool: nothing, read,
// suggest, draft, act once a person has agreed, or act.
package policy

import (
	"context"
	"encoding/json"
	"time"
)

// Level is how far a call may go. The zero value denies, and so does any value
// not listed here.
type Level int

const (
	// Deny refuses reads and writes.
	Deny Level = iota
	// Read runs reads and refuses writes.
	Read
	// Suggest runs reads. A write is validated and described, and nothing is left to run.
	Suggest
	// Draft runs reads. A write is stored for a person to edit and submit.
	Draft
	// RequireApproval stores a write and runs it once approved. It refuses reads.
	RequireApproval
	// Execute runs reads and writes.
	Execute
)

// Actor is who a call is made for. The application sets it, never the model.
type Actor struct {
	ID     string   `json:"id" wire:"1"`
	Tenant string   `json:"tenant,omitempty" wire:"2"` // empty: an operator who spans all tenants
	Roles  []string `json:"roles,omitempty" wire:"3"`
}

// Call is what a policy decides on.
type Call struct {
	Actor        Actor
	Tool         string
	Effects      []string // as the tool declares them
	ReadOnly     bool
	Irreversible bool
	Args         json.RawMessage // validated; exactly what would run; decodes into the tool's input type

	// SeparateFrom is the ID of the intent that would have held this call, had the
	// caller not confirmed that it is separate. A rule can ask for approval of that.
	// A confirmed call is decided twice: first with this empty, as any call is.
	SeparateFrom string
	// Within is the tool that this call is nested in, if any, so that one approval
	// of a bulk action can cover the calls that it makes.
	Within string
}

// Decision is a policy's answer. The zero value denies.
type Decision struct {
	Level  Level
	Rule   string // the rule that decided, kept as evidence
	Reason string // shown to the caller

	Approvers []string // roles that may approve; empty: any other actor of the tenant
	Approvals int      // how many distinct people must approve; zero means one

	Limits []Limit

	// AllowIrreversible lets Execute run an irreversible tool whose service
	// does not drop repeats. Without it, such a call needs approval.
	AllowIrreversible bool

	Version string // of the policy, kept as evidence
}

// Limit charges a call to a durable counter, of which each tenant has one for
// each Name. No span of length Per holds more than Max in charges.
type Limit struct {
	Name   string
	Amount int64 // what this call costs; a negative amount denies the call
	Max    int64
	Per    time.Duration // zero: for ever
}

// Policy decides each call, and each attempt made for it. An error or a panic
// denies. Decide is called concurrently, and must not change the Call.
type Policy interface {
	Decide(context.Context, Call) (Decision, error)
}

// Func is a function used as a [Policy].
type Func func(context.Context, Call) (Decision, error)

// Decide calls f.
func (f Func) Decide(ctx context.Context, c Call) (Decision, error) { return f(ctx, c) }
