package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// The exit codes. Scripts depend on them, so their numbers never change.
const (
	exitOK          = 0
	exitError       = 1
	exitUsage       = 2  // the command line, or a file that it names, is wrong
	exitNotFound    = 3  // no such intent
	exitStale       = 4  // the record has changed, or its state does not allow this
	exitForbidden   = 5  // this person may not
	exitRunning     = 6  // an attempt may still take effect: try again later
	exitUnavailable = 7  // the ledger is missing or cannot be reached
	exitDamaged     = 8  // the ledger is damaged
	exitDeclined    = 9  // the person did not confirm
	exitFound       = 10 // a check that was asked for did not pass
	exitInterrupted = 130
)

// codedError is an error that names its own exit code.
type codedError struct {
	code int
	error
}

func (e codedError) Unwrap() error { return e.error }

// fail returns an error that ends the command with code.
func fail(code int, format string, args ...any) error {
	return codedError{code, fmt.Errorf(format, args...)}
}

// usageError marks err as a mistake in what the person typed.
func usageError(err error) error { return codedError{exitUsage, err} }

func exitCode(err error) int {
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	switch {
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	case errors.Is(err, execlayer.ErrNotFound):
		return exitNotFound
	case errors.Is(err, execlayer.ErrStale):
		return exitStale
	case errors.Is(err, execlayer.ErrForbidden):
		return exitForbidden
	case errors.Is(err, execlayer.ErrRunning):
		return exitRunning
	case errors.Is(err, ledger.ErrDamaged):
		return exitDamaged
	case errors.Is(err, ledger.ErrUnavailable):
		return exitUnavailable
	case execlayer.StatusOf(err) == execlayer.Invalid:
		return exitUsage
	}
	return exitError
}

// stopped returns err, led by what it has left behind.
func stopped(err error, format string, args ...any) error {
	return fail(exitCode(err), "%s: %s", fmt.Sprintf(format, args...), explain(err))
}

// explain returns err's text. Of an interruption, where it struck is only noise.
func explain(err error) string {
	if errors.Is(err, context.Canceled) {
		return "interrupted"
	}
	return strings.TrimPrefix(err.Error(), "execlayer: ")
}

// report writes err to standard error and returns its exit code.
func (a *app) report(err error) int {
	code, text := exitCode(err), explain(err)
	if a.json {
		_ = writeJSON(a.stderr, struct {
			Error string `json:"error"`
			Code  int    `json:"code"`
		}{text, code})
	} else {
		fmt.Fprintln(a.stderr, "execlayer:", display.Text(strings.ReplaceAll(text, "\t", "  ")))
	}
	return code
}
