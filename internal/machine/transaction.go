package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// The tools of the records that the layer makes for itself.
const (
	TransactionTool = "@transaction"
	UndoPrefix      = "@undo:"
)

// MaxSteps bounds a transaction, whose steps are all released in one write.
const MaxSteps = 256

// Why a step cannot begin.
var (
	ErrDecided  = errors.New("its transaction has already been committed or aborted")
	ErrTooLarge = fmt.Errorf("a transaction can have at most %d steps; split it", MaxSteps)
)

// A transaction's record is Running while it is open, Succeeded once committed,
// and Due while it rolls back. It then ends Failed if no step had an effect,
// Undone if all were reversed, and otherwise is Unknown until a person acts.

// Undecided reports whether r is a transaction that can still take steps.
func (r *Record) Undecided() bool { return r.Tool == TransactionTool && r.State == ledger.Running }

// rollbackStuck reports whether this is a rollback that only a person can end: it
// left effects behind, or is overdue, as when a step's tool is wrapped nowhere.
func (t *transition) rollbackStuck() bool {
	return t.Aborted && !t.Done() && (t.State == ledger.Unknown || t.passed(t.Overdue))
}

// Open creates a transaction, or the undo of a step, unless it exists. Opening
// it again after a crash therefore carries on with the same one.
type Open struct{ Proposal *Record }

func (e Open) apply(t *transition) error {
	if t.Exists() {
		return nil
	}
	t.adoptRound(e.Proposal)
	t.Round, t.IdempotencyKey = 1, t.ID
	t.accept()
	if t.Tool == TransactionTool {
		t.State, t.Revisit, t.Overdue = ledger.Running, time.Time{}, t.expires()
	}
	t.log(ledger.Event{Kind: ledger.EventRequested, Actor: t.Actor.ID, RequestID: t.RequestID})
	return nil
}

// Enlist adds a step to a transaction, in the write that begins the step, so no
// effect can exist that a rollback would not find. The transaction expires with
// the shortest-lived of its steps.
type Enlist struct{ Step *Record }

func (e Enlist) apply(t *transition) error {
	// A step that begins again moves to the end, since steps are undone last first.
	others := slices.DeleteFunc(slices.Clone(t.Steps), func(id string) bool { return id == e.Step.ID })
	switch {
	case !t.Undecided():
		return ErrDecided
	case len(others) >= MaxSteps:
		return ErrTooLarge
	case len(t.Steps) == 0 || e.Step.Terms.Expiry < t.Terms.Expiry:
		t.Terms.Expiry = e.Step.Terms.Expiry
	}
	t.Steps = append(others, e.Step.ID)
	t.restartExpiry()
	t.Overdue = t.expires()
	return nil
}

// Decide commits or aborts a transaction, once, and only if no step is open. A
// step that is still in doubt could take effect after the rollback had passed it.
type Decide struct {
	Steps  []Record // stepped to the present
	Abort  bool
	Reason string
}

func (e Decide) apply(t *transition) error {
	if t.Undecided() && OpenStep(e.Steps) == nil {
		if step := t.takenBack(e.Steps); step != nil && !e.Abort {
			e.Abort, e.Reason = true, "the service took back its step "+step.ID
		}
		t.decide(e.Abort, ledger.Event{Detail: e.Reason})
	}
	return nil
}

// takenBack returns a step of an undecided transaction that no longer stands, if
// there is one. A commit would then promise an effect that is gone.
func (r *Record) takenBack(steps []Record) *Record {
	for i := range steps {
		if step := &steps[i]; step.Bound && step.Transaction == r.ID && step.State == ledger.Undone {
			return step
		}
	}
	return nil
}

// OpenStep returns the first of steps whose outcome is still open, if any.
func OpenStep(steps []Record) *Record {
	for i := range steps {
		if steps[i].Bound && (!steps[i].Done() || steps[i].contested()) {
			return &steps[i]
		}
	}
	return nil
}

// decide commits or aborts. An abort is stored before any undo runs, so that the
// worker finishes the rollback if the caller dies.
func (t *transition) decide(abort bool, event ledger.Event) {
	if abort {
		event.Kind, t.Aborted = ledger.EventAborted, true
		t.accept()
		if t.session.Caller != nil {
			t.Revisit = t.Revisit.Add(t.session.Lease) // the caller rolls back, unless it dies
		}
	} else {
		event.Kind = ledger.EventCommitted
		t.settle(ledger.Succeeded, "")
	}
	t.log(event)
}

// RolledBack is the end of one pass over an aborted transaction's steps. The
// transaction's ending is read from the steps themselves, so it never claims more
// than was really reversed.
type RolledBack struct {
	Steps   []Record
	Waiting bool      // the pass stopped at an undo that has not ended
	Until   time.Time // when that one may have news
}

func (e RolledBack) apply(t *transition) error {
	if !t.Aborted || t.Done() {
		return nil
	}
	some := func(s ledger.State) bool {
		return slices.ContainsFunc(e.Steps, func(r Record) bool { return r.Transaction == t.ID && r.State == s })
	}
	remains := some(ledger.Succeeded) || OpenStep(e.Steps) != nil
	switch {
	// An undo is still under way, or nothing has changed since a person was told.
	case e.Waiting, t.State == ledger.Unknown && remains:
		t.putOff(e.Until)
		return nil
	case remains:
		// An effect remains, so neither "undone" nor "failed" would be true.
		t.State, t.Alarm, t.Reason = ledger.Unknown, ledger.FlagNotUndone, "not every step could be undone"
		t.putOff(time.Time{})
	case some(ledger.Undone):
		t.Alarm = ""
		t.settle(ledger.Undone, "")
	default:
		t.settle(ledger.Failed, "it was aborted before any step had an effect")
	}
	t.log(ledger.Event{Kind: ledger.EventRolledBack})
	return nil
}

// Resolve is a person's word on a transaction. An open one is committed or
// aborted. Of a rollback that left effects behind, "did not happen" says that
// they have been reversed by hand.
type Resolve struct {
	Order
	Steps    []Record
	Happened bool
}

func (e Resolve) apply(t *transition) error {
	if e.Happened && t.State == ledger.Succeeded && !e.AsSeen {
		return nil
	}
	if err := e.check(t, ledger.Running, ledger.Due, ledger.Unknown); err != nil {
		return err
	}
	switch step := OpenStep(e.Steps); {
	case step != nil && step.contested():
		return fmt.Errorf("%w: step %s is flagged %s; look into that first", ErrRunning, step.ID, step.Alarm)
	case step != nil:
		return fmt.Errorf("%w: step %s is %s; settle it first", ErrRunning, step.ID, step.State)
	case t.Undecided() && e.Happened && t.takenBack(e.Steps) != nil:
		return fmt.Errorf("%w: the service took back step %s, so it cannot commit; abort it", ErrStale, t.takenBack(e.Steps).ID)
	case t.Undecided():
		t.decide(!e.Happened, ledger.Event{Actor: e.By.ID, Detail: e.Note})
	case e.Happened, t.Closed:
		return fmt.Errorf("%w: it was aborted; to accept what it left behind, clear its flag", ErrStale)
	case !t.rollbackStuck():
		return fmt.Errorf("%w: its rollback is under way", ErrRunning)
	default:
		t.Alarm = ""
		t.settle(ledger.Undone, "")
		e.log(t, ledger.EventMarkedFailed)
	}
	return nil
}

// Reversed says that an undo succeeded, perhaps after its transaction ended.
type Reversed struct{ Undo string }

func (e Reversed) apply(t *transition) error {
	// The undo of an earlier round says nothing of this round's effect.
	if UndoID(&t.Record) == e.Undo {
		t.reverse()
	}
	return nil
}

func (t *transition) reverse() {
	if t.State == ledger.Succeeded {
		t.settle(ledger.Undone, "")
		t.log(ledger.Event{Kind: ledger.EventUndone})
	}
}

// Stranded says that a step cannot be undone. Its effect stays, so a person is told.
type Stranded struct{ Reason string }

func (e Stranded) apply(t *transition) error {
	if t.Bound && t.State == ledger.Succeeded && t.Reason == "" {
		// Its transaction's end takes this flag down, and must not take another with it.
		t.Reason, t.Alarm, t.Change.Dirty = e.Reason, cmp.Or(t.Alarm, ledger.FlagNotUndone), true
	}
	return nil
}

// Released frees a step, in the write that ends its transaction. Until then no
// other call can use the step, and retention cannot erase it.
type Released struct{ Transaction *Record }

func (e Released) apply(t *transition) error {
	if !t.Bound || t.Transaction != e.Transaction.ID {
		return nil
	}
	// Either every undo succeeded, or a person has reversed the rest by hand.
	if e.Transaction.State == ledger.Undone {
		t.reverse()
	}
	if t.Alarm == ledger.FlagNotUndone {
		t.Alarm = ""
	}
	if t.State.Settled() && t.State != ledger.Succeeded {
		t.hear(t.Asker(), t.RequestID) // its request will never ask again: the transaction answers for it
	}
	t.Bound, t.Change.Dirty = false, true
	return nil
}

// Dropped stops an undo that is still to come, in the write that ends its
// transaction. Otherwise it could reverse what a person has reversed by hand.
type Dropped struct{}

func (Dropped) apply(t *transition) error {
	const why = "a person ended its transaction"
	switch {
	case t.State == ledger.Running:
		return fmt.Errorf("%w: undo %s is running; wait for it to end", ErrRunning, t.ID)
	case t.State == ledger.Due:
		t.settle(ledger.Failed, why)
		t.Alarm = ""
		t.log(ledger.Event{Kind: ledger.EventDenied, Detail: why})
	case t.State.Settled() && t.Alarm == ledger.FlagNotUndone:
		// Its flag would go on telling people to reverse what has been dealt with.
		t.Alarm = ""
		t.log(ledger.Event{Kind: ledger.EventFlagCleared, Detail: why})
	}
	return nil
}
