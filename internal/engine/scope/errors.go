package scope

import "errors"

// ErrNotMine is what Config.Resume returns for work that belongs to another
// process, as when each of several proxies acts for one user. The record is left
// exactly as it is. Any other error puts the work off, for its own process too.
var ErrNotMine = errors.New("execlayer: this is another process's work")

// CallersMove is an attempt's error, marked NotApplied, that only the caller can
// mend, as by answering a question or signing in. No attempt follows by itself,
// and the same call starts the round again under the same key.
type CallersMove struct{ Err error }

func (e CallersMove) Error() string { return e.Err.Error() }
func (e CallersMove) Unwrap() error { return e.Err }
