// Package mark attaches to an error what it proves about an attempt, and reads
// that back. Package retry is its public, write-only face.
package mark

import (
	"errors"
	"time"
)

// Kind is what an error proves. Up to RefusedUnderKey, each kind proves all that
// the one before does. The rest stand alone.
type Kind int

const (
	// None proves nothing: the attempt may have applied.
	None Kind = iota
	// NotApplied proves that this attempt did nothing.
	NotApplied
	// Refused proves too that another attempt will not help.
	Refused
	// RefusedUnderKey proves that no attempt with this key did or will apply.
	RefusedUnderKey

	// Accepted proves that the service has the request, and has not finished it.
	Accepted
	// Partial proves that some of the effect is there, and some is not.
	Partial
)

// NothingApplied reports whether k proves that the attempt did nothing.
func (k Kind) NothingApplied() bool { return NotApplied <= k && k <= RefusedUnderKey }

// Refusal reports whether k proves too that another attempt will not help.
func (k Kind) Refusal() bool { return k == Refused || k == RefusedUnderKey }

// both returns what two errors prove together.
func both(a, b Kind) Kind {
	if a != b && max(a, b) > RefusedUnderKey {
		return None
	}
	return min(a, b)
}

// Job is the error under an Accepted mark.
type Job struct{ RemoteID string }

func (j *Job) Error() string { return "the service accepted it, and its outcome comes later" }

// RemoteID returns the service's name for the job that err says was accepted.
func RemoteID(err error) string {
	if j, ok := errors.AsType[*Job](err); ok {
		return j.RemoteID
	}
	return ""
}

// maxVisits bounds a walk, since an error may unwrap to itself.
const maxVisits = 1000

type marked struct {
	error
	kind Kind
	wait time.Duration
}

func (m *marked) Unwrap() error { return m.error }

type hidden struct{ error }

func (h *hidden) Unwrap() error { return h.error }

// With returns err with a mark and a wait on it, or nil if err is nil.
func With(err error, kind Kind, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &marked{err, kind, wait}
}

// Hide returns an error that errors.Is and errors.As see through, but [Of] does
// not. It keeps nil nil.
func Hide(err error) error {
	if err == nil {
		return nil
	}
	return &hidden{err}
}

// Of returns what err proves, and the longest wait asked for anywhere in it.
//
// On a chain the outermost proof wins. An error with several branches proves
// only what all of them do, since each may stand for a request of its own.
func Of(err error) (kind Kind, wait time.Duration) {
	var w walk
	kind = w.visit(err)
	return kind, w.wait
}

type walk struct {
	visits int
	wait   time.Duration
}

func (w *walk) visit(err error) Kind {
	if w.visits++; w.visits > maxVisits {
		return None
	}
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case *hidden:
		return None
	case *marked:
		w.wait = max(w.wait, e.wait)
		if inner := w.visit(e.error); e.kind == None {
			return inner
		}
		return e.kind
	case interface{ Unwrap() error }:
		return w.visit(e.Unwrap())
	case interface{ Unwrap() []error }:
		branches := e.Unwrap()
		if len(branches) == 0 {
			return None
		}
		weakest := w.visit(branches[0])
		for _, b := range branches[1:] {
			weakest = both(weakest, w.visit(b))
		}
		return weakest
	}
	return None
}
