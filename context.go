package execlayer

import (
	"context"
	"slices"
	"time"

	"example.com/execlayer/internal/seam"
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
	// replay but starts nothing.
	Time time.Time
	// Text and Model are kept as evidence only. Text is cut at 16 KiB.
	Text, Model string
}

// Attempt describes the attempt that is running.
type Attempt struct {
	IntentID       string
	IdempotencyKey string    // the same on every attempt of a round
	Number         int       // from 1 in each round; in a lookup, the latest attempt's
	FirstSent      time.Time // when the round's first attempt began
}

// scope is all that the layer carries in a context.
type scope struct {
	actor   Actor
	request Request
	intent  []string
	onReply func(Reply)
	typed   *typedCall
	txn     *transaction

	layer *Layer // set inside a call to that layer
	outer string // inside an attempt: its key, which is its nested calls' request
	nest  *nest  // inside an attempt: its nested writes
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return *s
	}
	return scope{}
}

func (s scope) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &s)
}

// inside returns the scope of hooks and tools that run within a call to l.
// What named or watched that one call does not apply to the calls that they make.
func (s scope) inside(l *Layer) scope {
	s.intent, s.onReply, s.typed, s.txn, s.layer = nil, nil, nil, nil, l
	return s
}

// WithActor returns a context whose calls are made for a.
func WithActor(ctx context.Context, a Actor) context.Context {
	s := scopeOf(ctx)
	a.Roles = slices.Clone(a.Roles)
	s.actor = a
	return s.into(ctx)
}

// WithRequest returns a context whose calls belong to r. Calls nested in an
// attempt keep that attempt's key as their request's ID, whatever r says.
func WithRequest(ctx context.Context, r Request) context.Context {
	s := scopeOf(ctx)
	s.request = r
	return s.into(ctx)
}

// WithIntent names one call's operation outright: a button click, a business
// event, a deliberate second refund. Calls of a tool with the same parts, in
// one tenant, are one intent. No part may be empty.
func WithIntent(ctx context.Context, part string, more ...string) context.Context {
	s := scopeOf(ctx)
	s.intent = append([]string{part}, more...)
	return s.into(ctx)
}

// OnReply returns a context whose calls pass their Reply to f before they
// return, which lets a typed caller see it. Calls nested in a tool do not.
func OnReply(ctx context.Context, f func(Reply)) context.Context {
	s := scopeOf(ctx)
	s.onReply = f
	return s.into(ctx)
}

// ActorFrom returns the context's actor, or the zero Actor.
func ActorFrom(ctx context.Context) Actor { return scopeOf(ctx).actor }

// RequestFrom returns the context's request, or the zero Request. Inside an
// attempt it is the request that was stored with the intent.
func RequestFrom(ctx context.Context) Request { return scopeOf(ctx).request }

// AttemptFrom returns the running attempt inside Run, Lookup and Undo, and the
// zero Attempt elsewhere.
func AttemptFrom(ctx context.Context) Attempt {
	a, _ := ctx.Value(seam.AttemptKey{}).(Attempt)
	return a
}
