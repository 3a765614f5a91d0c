// Package machine is the one rule book: every change to a record is made here,
// by pure functions of a record, an event and the time.
//
// The rules share a few ideas.
//
//   - An intent is one thing that someone wants done, such as a refund. A round
//     is one try at it, under one idempotency key and with one set of arguments.
//     An attempt is one run of the tool. [Admit] says whether a call joins the
//     stored round or begins another.
//   - A round is in doubt once an attempt has ended without proving whether it
//     had an effect, as after a timeout. Only proof ends the doubt. While it
//     lasts, transition.next allows only what cannot cause a second effect.
//   - An ending is heard once a reply has reported it. Until then a similar call
//     may be a retry in disguise, and [Holding] stops it.
//   - A twin is another intent for the same thing, from another request. While
//     one may have had its effect, a call starts no second: see twin.go.
//   - A service can answer before it has finished, or act twice on one request.
//     So a round can be followed for news after it was answered: see followup.go.
//   - Time acts when a record is read (transition.age), so no answer depends on
//     a worker having run.
//
// The scripts in testdata show the rules at work, one step at a time.
package machine

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/execlayer/ledger"
)

// An Event is something that happened to an intent, or that someone asks of it.
// It may arrive late or twice, so each one checks that it still applies.
type Event interface{ apply(*transition) error }

// Session says who takes a step and what they have done so far. The zero value
// is an onlooker, such as an operator, who is never told to send or look up.
// Its counts are not stored, so a crash loses them, and no guarantee rests on them.
type Session struct {
	Terms *Terms        // what the tool declares today; nil where it is not wrapped
	Lease time.Duration // how long this process is trusted in silence

	Drives bool // it can look up and send
	NoSend bool // it may only look up
	Stop   bool // it will start nothing more
	Sent   int  // attempts that it has made
	Looked int  // the Serial after which it last looked

	Caller *Caller // nil for the worker
}

// Caller is the call on whose behalf a step is taken. The machine needs it in
// order to record who has been told what.
type Caller struct {
	Actor, Request string
	Digest         Digest
	Round          int    // that it began or joined; zero before then
	Left           Status // what it was told on leaving; empty while it waits
	MayHaveLeft    bool   // it seems to wait, but may have given up without a word
}

// Action is what the session does once the step is stored.
type Action struct {
	Do     Verb
	Until  time.Time // for Wait; for Rest, when there may be news, if that is known
	Status Status    // what is true of the intent now
	News   bool      // the caller was told to come back for the ending, and hears it for the first time
}

// Verb is the kind of an Action.
type Verb int

// The verbs.
const (
	Rest    Verb = iota // answer the caller, if any, and stop
	Send                // authorize an attempt, then step with Claim, Forbidden or Postponed
	Run                 // the claim is made: run the tool, then step with Returned
	Look                // run the lookup, then step with Looked
	Recheck             // run the lookup for [Record.DueRecheck], then step with Rechecked
	Wait                // sleep, then step with nil
	Watch               // another process is running it: poll, and step with nil
)

// Step applies the passage of time and then e, which may be nil. If the result's
// Change is dirty, it must be stored before the action is taken: a tool that ran
// on an unstored claim could be run again after a crash. On an error nothing changes.
//
// Step does not modify r, so a caller that loses a race to store the result can
// read the record again and repeat the step.
func Step(r Record, e Event, s Session, now time.Time) (Record, Action, error) {
	t := transitions.Get().(*transition)
	defer transitions.Put(t)
	*t = transition{Record: r, session: s, now: now}
	t.Change = Change{}
	if s.Terms != nil && t.Exists() && !t.Done() {
		// This alone is not worth a write. It is stored with the next change.
		t.Terms = t.Terms.tighten(*s.Terms, t.Attempts > 0)
	}
	t.age()
	if e != nil {
		if err := e.apply(t); err != nil {
			return r, Action{}, err
		}
		// The event may have made something due, such as an erasure that was waiting.
		t.age()
	}
	// The order matters: what the caller is told decides whether a notice is
	// owed, and all of these can move the timers.
	t.contest(&r)
	act := t.next()
	t.trackCaller(&act)
	t.updateFlag()
	t.updateNotice(&r)
	if t.Change.Dirty {
		t.Latest = t.stamp()
		t.Wake = t.Timers().first()
	}
	return t.Record, act, nil
}

// transitions saves allocating a large struct at every step.
var transitions = sync.Pool{New: func() any { return new(transition) }}

// transition is one step in progress. It shares slices and pointers with the
// record that it was given, so it replaces them and never writes through them.
type transition struct {
	Record
	session Session
	now     time.Time

	ownsHistory    bool      // History is this step's own copy
	claimed        bool      // this step made a claim
	postponed      bool      // this step put the work off
	postponedUntil time.Time // and until when, if that is known
	news           bool      // the application must be notified, though the record's state may not say why
	reported       bool      // a waiting caller learns the result of this step
}

// stamp is the time to store. Hosts' clocks differ, and a record's times must
// never run backwards, or a wait would seem longer than it was.
func (t *transition) stamp() time.Time { return later(t.now, t.Latest) }

// clockBehind reports whether the clock reads earlier than a time already stored.
// Such a clock could take a key that the service has forgotten for one that it
// still knows. So while it does, no window is open and no wait has passed.
func (t *transition) clockBehind() bool { return t.now.Before(t.Latest) }

// passed reports whether a deadline is set and has come.
func (t *transition) passed(deadline time.Time) bool {
	return !deadline.IsZero() && !t.clockBehind() && !t.now.Before(deadline)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sooner returns the earlier of two times, where zero is never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Bounds on what a record keeps of its past.
const (
	historyHead  = 16
	historyTail  = 48
	maxDetail    = 1 << 10
	maxEventArgs = 4 << 10
)

// log adds e, which has just happened unless it says otherwise, to the history,
// and marks the record dirty. A long history loses its middle, so that a record
// stays small and still shows how it began and where it stands.
func (t *transition) log(e ledger.Event) {
	if e.Time.IsZero() {
		e.Time = t.stamp()
	}
	if e.Round == 0 {
		e.Round = t.Round
	}
	// An event that is noticed late, such as a lapse, must not put the history out of order.
	e.Time = later(e.Time, t.Updated)
	e.State, e.Detail, e.Args = t.State, Brief(e.Detail), BriefArgs(e.Args)
	t.Updated, t.Change.Dirty = e.Time, true
	// Appending in place could write into the history of the record that Step was given.
	if !t.ownsHistory {
		t.History, t.ownsHistory = append(make([]ledger.Event, 0, len(t.History)+2), t.History...), true
	}
	t.History = append(t.History, e)
	if len(t.History) > historyHead+historyTail {
		t.History = slices.Delete(t.History, historyHead, historyHead+1)
		t.Omitted++
	}
	t.label(&e)
	t.Change.Events = append(t.Change.Events, e)
}

// Brief cuts an error or a note to the length that is stored.
func Brief(text string) string { return Clip(text, maxDetail) }

// Clip cuts text to about n bytes of valid UTF-8. The text may come from a
// service's error, and so may be of any size and hold any bytes.
func Clip(text string, n int) string {
	if len(text) > n {
		return strings.ToValidUTF8(text[:n], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// BriefArgs returns args if they are small enough for an event.
func BriefArgs(args json.RawMessage) json.RawMessage {
	if len(args) > maxEventArgs {
		return nil
	}
	return args
}

// refund gives the round's charges back to their limits.
func (t *transition) refund() {
	if t.Charged {
		t.Change.Refund, t.Charged = t.Charges, false
	}
}

// settle ends the round, unheard, and drops what only unfinished work needs.
func (t *transition) settle(state ledger.State, reason string) {
	if state == ledger.Failed || state == ledger.Rejected {
		// No effect means no cost. If a success comes after all, Disproved shows
		// that it contradicts this ending.
		t.Disproved = t.Serial
		t.refund()
		if t.Undoes != "" {
			// An undo that fails leaves its step's effect in place.
			t.Alarm = ledger.FlagNotUndone
		}
	}
	t.reset(perAttempt)
	t.State, t.Reason, t.Settled = state, Brief(reason), t.stamp()
	t.settleStray()
	t.planRechecks()
}
