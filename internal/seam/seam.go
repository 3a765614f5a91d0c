// Package seam holds what execlayertest shares with the root package and users do not see.
package seam

// AttemptKey is the context key of the running execlayer.Attempt.
type AttemptKey struct{}
