// Package scope is all that the layer carries in a context: who is asking, in
// which request, and inside what other work.
package scope

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Limits on what the application puts in a context, since it is stored with every record.
const (
	MaxName        = 1 << 10 // an actor, tenant, request, conversation or transaction id
	MaxRequestText = 16 << 10
)

// Request is the root package's Request, which explains each field.
type Request struct {
	ID           string
	Conversation string
	Time         time.Time
	Text, Model  string
}

// Scope is a value: change a copy, and put that [Scope.Into] a new context.
type Scope struct {
	Actor   policy.Actor
	Request Request
	Call

	Process *process.Process // set inside a call to that layer
	Outer   string           // inside an attempt: its key, which is its nested calls' request
	Nest    Nest             // inside an attempt: its nested writes
	Within  string           // inside an attempt: its tool
	// Notifying is set inside the application's Notify. What that learns is for a
	// person, and does not reach the agent that may still retry.
	Notifying bool
}

// Call is what names or watches one call. Calls made inside it do not inherit
// it, or a nested write would take the outer call's identity.
type Call struct {
	Intent  []string
	Receipt string
	OnReply func(reply.Reply)
	Typed   *Typed
	Txn     Transaction

	// StandIn is set by a transport that has no request which survives a retry,
	// so that its Request.ID never changes. It replaces the tool's RepeatAfter,
	// and counts from any ending that was heard, a failure too.
	StandIn time.Duration
	// Remote is set by a transport whose caller is another program.
	Remote Remote
	// Note is recorded with a submission, whose public method has no parameter for one.
	Note string
	// AsSeen is [machine.Order.AsSeen], for a front end whose users are people.
	AsSeen bool
	// KeyFields, if set, is filled by Layer.Get with those of the record's tool.
	KeyFields *[]string
}

// Remote is what a transport knows of its caller, and a context cannot say.
type Remote struct {
	// MayHaveLeft reports that the caller has waited so long that it may have given
	// up without a word. It still gets its reply, but a success then counts as
	// unheard, and a call that comes meanwhile is not taken for a parallel one.
	MayHaveLeft func() bool
	// Hides reports whether a round may be another person's, although it has the
	// same actor. Replies then quote it only to a call with the same arguments.
	Hides func(ledger.Record) bool
	// Gist returns what a message should quote of a masked output, which may be mostly envelope.
	Gist func(output []byte) string
	// Repeatable says that a repeat of a success does no harm, so ConfirmRepeats
	// holds the call only for an intent that is still open.
	Repeatable bool
	// NeverReplay has an idempotent call sent again even if its earlier success went
	// unheard. What it set may have changed since, and a replay would then be false.
	NeverReplay bool
}

// WithRemote returns ctx with [Call.Remote] set.
func WithRemote(ctx context.Context, r Remote) context.Context {
	s := Of(ctx)
	s.Remote = r
	return s.Into(ctx)
}

// Typed carries, past the application's middleware, what a Reply cannot.
type Typed struct {
	Unencodable error // why the caller's arguments could not be made JSON
	Result      atomic.Pointer[reply.Result]
}

// Nest follows the wrapped writes that one attempt makes.
type Nest interface {
	// Enter comes before a nested write, which must not be made after an error.
	Enter(context.Context) error
	// Leave comes after each Enter, with the write's status.
	Leave(reply.Status)
}

// Transaction is one run of a transaction's steps.
type Transaction interface {
	// ID is the ID of the transaction's record.
	ID() string
	// Lock and Unlock go round the write that begins a step.
	sync.Locker
	// Saw takes the reply to a call made in the transaction, and that call's secrets.
	Saw(*reply.Result, secret.Values)
}

type key struct{}

// Of returns a context's scope, or the zero Scope.
func Of(ctx context.Context) Scope {
	if s, ok := ctx.Value(key{}).(*Scope); ok {
		return *s
	}
	return Scope{}
}

// Into returns ctx with s as its scope.
func (s Scope) Into(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, &s) }

// Inside returns the scope of hooks and tools that run within a call to p.
func (s Scope) Inside(p *process.Process) Scope {
	s.Call, s.Process = Call{}, p
	return s
}

// WithStandIn returns ctx with [Call.StandIn] set.
func WithStandIn(ctx context.Context, repeatAfter time.Duration) context.Context {
	s := Of(ctx)
	s.StandIn = repeatAfter
	return s.Into(ctx)
}

// WithNote returns ctx with [Call.Note] set.
func WithNote(ctx context.Context, note string) context.Context {
	s := Of(ctx)
	s.Note = note
	return s.Into(ctx)
}

// WithAsSeen returns ctx with [Call.AsSeen] set.
func WithAsSeen(ctx context.Context) context.Context {
	s := Of(ctx)
	s.AsSeen = true
	return s.Into(ctx)
}

// WithKeyFields returns ctx with [Call.KeyFields] set.
func WithKeyFields(ctx context.Context, fields *[]string) context.Context {
	s := Of(ctx)
	s.KeyFields = fields
	return s.Into(ctx)
}

// CheckNames refuses ids too long to store with every record and event.
func CheckNames(a policy.Actor, r Request) error {
	if max(len(a.ID), len(a.Tenant), len(r.ID), len(r.Conversation)) > MaxName {
		return fmt.Errorf("the application set an actor, tenant, request or conversation id longer than %d bytes", MaxName)
	}
	return nil
}

// Called is what the audit trail says of any answer to a caller. The ids are
// cut, since this call may be the one that was refused for their length.
func (s *Scope) Called(tool string, res *reply.Result, now time.Time) ledger.Event {
	return ledger.Event{
		Time: now, Kind: ledger.EventCalled, Tool: tool, IntentID: res.IntentID, Status: string(res.Status),
		Tenant: machine.Clip(s.Actor.Tenant, MaxName), Actor: machine.Clip(s.Actor.ID, MaxName),
		RequestID: machine.Clip(s.Request.ID, MaxName),
	}
}

// Attempt is the root package's Attempt, which explains each field.
type Attempt struct {
	IntentID       string
	IdempotencyKey string
	Number         int
	FirstSent      time.Time
	RemoteID       string
}

type attemptKey struct{}

// WithAttempt returns the context of a tool's function.
func WithAttempt(ctx context.Context, a Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, a)
}

// AttemptOf returns the running attempt, or the zero Attempt.
func AttemptOf(ctx context.Context) Attempt {
	a, _ := ctx.Value(attemptKey{}).(Attempt)
	return a
}
