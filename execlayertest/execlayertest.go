// Package execlayertest tests tools and agents against the faults that matter,
// in no real time: a [Clock] that the test moves, a [Service] that counts its
// effects and can be scripted to lose replies, and a [Process] that can crash.
//
// Judge a test by the effects counted at the service, not by what the ledger
// says of itself.
package execlayertest

import (
	"context"

	"example.com/execlayer"
	"example.com/execlayer/internal/engine/scope"
)

// WithAttempt returns a context in which [execlayer.AttemptFrom] gives a, to
// call a tool's Run, Lookup or Undo outside a layer.
func WithAttempt(ctx context.Context, a execlayer.Attempt) context.Context {
	return scope.WithAttempt(ctx, scope.Attempt(a))
}
