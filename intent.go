package execlayer

import (
	"context"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/policy"
)

// Actor is who a call is made for. The application sets it, never the model.
type Actor = policy.Actor

// Request is the user's message behind a call. The application sets it, never the model.
type Request struct {
	// ID names one user message, and is the same when that is redelivered.
	// Never use a tool-call id: it changes on a repeat.
	ID string
	// Conversation is stored and scopes holds, but is not part of any identity.
	Conversation string
	// Time is when it was asked, if known. Past a tool's Expiry, a request can
	// replay but starts nothing. Nor does it try again what failed after this time.
	Time time.Time
	// Text and Model are kept as evidence only. Text is cut at 16 KiB.
	Text, Model string
}

// Attempt describes the attempt that is running.
type Attempt struct {
	IntentID       string
	IdempotencyKey string    // the same on every attempt of a round
	Number         int       // from 1 in each round, so more means a resend; in a lookup, the latest attempt's
	FirstSent      time.Time // when the round's first attempt began
	RemoteID       string    // in a lookup, what the service gave [retry.Accepted], or with its success
}

// WithActor returns a context whose calls are made for a.
func WithActor(ctx context.Context, a Actor) context.Context {
	s := scope.Of(ctx)
	a.Roles = slices.Clone(a.Roles)
	s.Actor = a
	return s.Into(ctx)
}

// WithRequest returns a context whose calls belong to r. Calls nested in an
// attempt keep that attempt's key as their request's ID, whatever r says.
func WithRequest(ctx context.Context, r Request) context.Context {
	s := scope.Of(ctx)
	s.Request = scope.Request(r)
	return s.Into(ctx)
}

// WithIntent names one call's operation outright: a button click, a business
// event, a deliberate second refund. Calls of a tool with the same parts, in
// one tenant, are one intent. No part may be empty.
func WithIntent(ctx context.Context, part string, more ...string) context.Context {
	s := scope.Of(ctx)
	s.Intent = append([]string{part}, more...)
	return s.Into(ctx)
}

// WithReceipt returns a context whose calls confirm that they are separate from
// the earlier ones that a [Reply.Receipt] stands for. Calls nested in a tool do
// not inherit it. A receipt that is empty, made up or someone else's counts as none.
func WithReceipt(ctx context.Context, receipt string) context.Context {
	s := scope.Of(ctx)
	s.Receipt = receipt
	return s.Into(ctx)
}

// OnReply returns a context whose calls pass their Reply to f before they
// return, which lets a typed caller see it. Calls nested in a tool do not.
func OnReply(ctx context.Context, f func(Reply)) context.Context {
	s := scope.Of(ctx)
	if s.OnReply = nil; f != nil {
		s.OnReply = func(r reply.Reply) { f(publicReply(r)) }
	}
	return s.Into(ctx)
}

// ActorFrom returns the context's actor, or the zero Actor.
func ActorFrom(ctx context.Context) Actor { return scope.Of(ctx).Actor }

// RequestFrom returns the context's request, or the zero Request. Inside an
// attempt it is the request that was stored with the intent.
func RequestFrom(ctx context.Context) Request { return Request(scope.Of(ctx).Request) }

// AttemptFrom returns the running attempt inside Run, Lookup and Undo, and the
// zero Attempt elsewhere.
func AttemptFrom(ctx context.Context) Attempt { return Attempt(scope.AttemptOf(ctx)) }
