// Package mark attaches to an error what it proves about an attempt, and reads
// that back. Package retry is its public, write-only face.
package mark

import "time"

// Kind is what an error proves. Each kind proves all that the one before does.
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
)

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
		weakest := RefusedUnderKey
		for _, b := range branches {
			weakest = min(weakest, w.visit(b))
		}
		return weakest
	}
	return None
}
