// Package seam holds what this module's other packages share with the root package and users do not see.
package seam

// AttemptKey is the context key of the running execlayer.Attempt.
type AttemptKey struct{}

// RepeatAfterKey is the context key of a time.Duration that replaces the tool's
// RepeatAfter for one call, whose Request.ID is a stand-in that never changes.
// It then counts from any ending that was heard, a failure too.
type RepeatAfterKey struct{}

// NoteKey is the context key of a string that Layer.Submit records as its note.
type NoteKey struct{}
