package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Why an order is refused. The root package exports these.
var (
	ErrStale     = errors.New("execlayer: the record has changed")
	ErrRunning   = errors.New("execlayer: an attempt may still take effect")
	ErrForbidden = errors.New("execlayer: forbidden")
)

// Order is what every action of a person carries: the record as they saw it,
// who they are, and a note for the history.
type Order struct {
	Seen ledger.Ref
	By   policy.Actor
	Note string

	// AsSeen makes even word of an outcome stale if the record has changed. A webhook
	// may repeat itself, but of two people who settle one doubt, the second must be told.
	AsSeen bool
}

// check verifies that the record is as the person saw it, in one of states if any
// are given. Without it, a click on an old page could approve arguments that the
// person never saw.
func (o Order) check(t *transition, states ...ledger.State) error {
	switch _, round, _ := ParseRef(o.Seen); {
	case round < t.Round:
		// "It is now succeeded" would read as if the request that the person saw had run.
		return fmt.Errorf("%w since you saw it: another request has taken the place of that one; read it again", ErrStale)
	case t.Ref() != o.Seen:
		return fmt.Errorf("%w since you saw it, and is now %s; read it again", ErrStale, t.State)
	case len(states) > 0 && !slices.Contains(states, t.State):
		return fmt.Errorf("%w: it is %s, and this applies only to %v", ErrStale, t.State, states)
	}
	return nil
}

// word takes outside word that a round ended in state. It reports whether that is
// dealt with, because the word is stale or is about an earlier round.
func (o Order) word(t *transition, state ledger.State, kind ledger.EventKind, res Result) (done bool, err error) {
	_, round, _ := ParseRef(o.Seen)
	if w, ok := t.followUpOf(round); ok && w.Accepted && round < t.Round {
		return true, t.pastWord(w, state, res, ledger.Event{Kind: kind, Round: round, Actor: o.By.ID, Detail: o.Note})
	}
	if round != t.Round || o.AsSeen {
		err = o.check(t)
	}
	return err != nil, err
}

func (o Order) log(t *transition, kind ledger.EventKind) {
	t.log(ledger.Event{Kind: kind, Actor: o.By.ID, Detail: o.Note})
}

// MarkSucceeded is outside word, from a person or a webhook, that the round had
// its effect. It need only name the right round: an effect that happened is still
// a fact if the state has changed since. Saying it twice changes nothing.
type MarkSucceeded struct {
	Order
	Output   Payload
	RemoteID string
}

func (e MarkSucceeded) apply(t *transition) error {
	res := Result{Output: e.Output, RemoteID: e.RemoteID}
	if done, err := e.word(t, ledger.Succeeded, ledger.EventMarkedSucceeded, res); done {
		return err
	}
	if t.State == ledger.Undone || t.Won == t.Round && (t.Output != nil || e.Output.Shown == nil || t.Erased) {
		return nil
	}
	if t.contested() && t.Attempts == 0 {
		return fmt.Errorf("%w: these arguments were never sent, and what may stand is an earlier round's; reverse that, or leave the flag up", ErrStale)
	}
	from := t.Record
	t.succeed(&from, res, ledger.Event{Kind: ledger.EventMarkedSucceeded, Actor: e.By.ID, Detail: e.Note})
	return nil
}

// MarkFailed is outside word that the round had no effect.
//
// Of a round that the service accepted, it is the service's own word, and counts
// at once. Otherwise it is refused while a request may still land. Otherwise a person could check
// the service, see nothing, and free the intent a moment before the effect appears.
type MarkFailed struct{ Order }

func (e MarkFailed) apply(t *transition) error {
	if done, err := e.word(t, ledger.Failed, ledger.EventMarkedFailed, Result{}); done {
		return err
	}
	w, _ := t.followUp(t.IdempotencyKey)
	switch {
	case t.State == ledger.Accepted:
		// Someone who saw it in doubt must not fail a job that has since come to light.
		if err := e.check(t); err != nil {
			return err
		}
		if t.partStands() && !e.AsSeen {
			t.strandPart() // the service cannot speak for a nested write, or for the half that landed
		}
		t.settle(ledger.Failed, cmp.Or(e.Note, "the service accepted it, and then did not carry it out"))
		e.log(t, ledger.EventMarkedFailed)
		return nil
	case w.Accepted && (t.State == ledger.Failed || t.State == ledger.Undone):
		return nil // a webhook that is delivered again
	case t.State == ledger.Succeeded:
		return fmt.Errorf("%w: it has succeeded; if the service took it back, mark it undone", ErrStale)
	}
	if err := e.check(t, ledger.Due, ledger.Running, ledger.Unknown); err != nil {
		return err
	}
	quietAt := t.visibleAt()
	if t.Terms.LookupLag == 0 || t.Terms.LagWithdrawn {
		// With no lag to rely on, allow one more timeout.
		quietAt = later(quietAt, t.lastEnded().Add(t.Terms.Timeout))
	}
	switch {
	case t.State == ledger.Running:
		return fmt.Errorf("%w: it is still running; wait for it to end, or restart the process that runs it", ErrRunning)
	case t.State == ledger.Unknown && !t.passed(quietAt):
		return fmt.Errorf("%w: its request may still be on its way; check the service again after %s",
			ErrRunning, later(quietAt, t.Latest).Add(time.Second-1).Format(time.RFC3339))
	}
	t.settle(ledger.Failed, "a person confirmed that it did not happen")
	e.log(t, ledger.EventMarkedFailed)
	return nil
}

// errOneOfSeveral refuses a webhook's word where it may be of only one effect among
// several. "Undone" would invite another, while one of them stands.
var errOneOfSeveral = fmt.Errorf("%w: it was or may have been doubled, so another of its effects may stand; if none does, say so with the command or the console", ErrStale)

// oneOfSeveral reports whether the success on record may not be the only effect that
// was meant by it: it was doubled, it came late and displaced a later round, or an
// earlier round has turned out to have succeeded too.
func (r *Record) oneOfSeveral() bool {
	_, earlier := r.findFollowUp(func(w FollowUp) bool { return w.Key != r.IdempotencyKey && w.State == ledger.Succeeded })
	return r.Copies > 1 || r.keyRound() < r.Round || earlier && r.Alarm == ledger.FlagContradicted
}

// MarkUndone is outside word that the service took a success back, as when a
// payment bounces. Saying it twice changes nothing.
type MarkUndone struct{ Order }

func (e MarkUndone) apply(t *transition) error {
	if done, err := e.word(t, ledger.Undone, ledger.EventMarkedUndone, Result{}); done {
		return err
	}
	w, _ := t.followUp(t.IdempotencyKey)
	switch {
	case t.Tool == TransactionTool || t.Undoes != "":
		return fmt.Errorf("%w: only a tool's own effect can be taken back; mark the step", ErrStale)
	case t.State == ledger.Undone:
		return nil
	case t.State == ledger.Accepted, t.State == ledger.Failed && w.Accepted:
		// The job's "paid" is late, or will never be sent. If it comes, it changes nothing.
		if t.partStands() {
			t.strandPart()
		}
	case t.State != ledger.Succeeded:
		return fmt.Errorf("%w: it is %s, and only a success or an accepted job can be taken back; if it never happened, mark it failed", ErrStale, t.State)
	case t.oneOfSeveral() && !e.AsSeen:
		return errOneOfSeveral
	}
	t.refund()
	t.settle(ledger.Undone, cmp.Or(e.Note, "the service took it back"))
	t.news = true // even of a transaction's step, whose undoing its rollback would otherwise announce
	e.log(t, ledger.EventMarkedUndone)
	if t.Erased {
		t.erase() // nothing else would ever remove the note
	}
	return nil
}

// ClearFlag is a person's word that a finished record has been dealt with, or
// that what a stuck rollback left behind may stay. Any other unfinished record
// keeps its flag, or it would drop out of sight with its outcome still open.
type ClearFlag struct{ Order }

func (e ClearFlag) apply(t *transition) error {
	if err := e.check(t); err != nil {
		return err
	}
	switch {
	case t.rollbackStuck():
		t.settle(ledger.Unknown, t.Reason)
		t.Closed = true
	case !t.Done():
		return fmt.Errorf("%w: it is %s; settle it, and its flag goes with it", ErrStale, t.State)
	case t.Alarm == "":
		return nil
	}
	t.news = t.contested() // its requester was told "unknown", and can now be told how it ended
	t.Alarm, t.Stray = "", false
	e.log(t, ledger.EventFlagCleared)
	return nil
}
