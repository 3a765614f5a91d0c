package machine

import (
	"slices"
	"time"

	"example.com/execlayer/ledger"
)

// A round can end with no effect while something else of its intent stands: the job
// of a round that was given up, a nested write, or half a batch. That is a stray
// effect. "It did not happen" could then be untrue, and would invite a second effect.
// So callers hear "unknown", and nothing is sent afresh, until a person clears the flag.

// contested reports whether the round has ended with no effect, beside one that may be stray.
func (r *Record) contested() bool { return r.Stray && r.State.Settled() }

// contradict tells a person that an attempt which was given up has had an effect, or may have.
func (t *transition) contradict() {
	t.raiseAlarm(ledger.FlagContradicted)
	if t.mayHaveAdded() {
		t.noteStray()
	}
}

// strandPart tells a person that a round which failed has left part of its effect.
func (t *transition) strandPart() {
	t.raiseAlarm(ledger.FlagContradicted)
	t.noteStray()
}

// mayHaveAdded reports whether the present wish may have had an effect besides its
// round's one. A wish reaches back to the last success that was deliberately repeated.
func (r *Record) mayHaveAdded() bool {
	if r.Terms.Idempotent || r.Serial < 2 {
		return false // another attempt would only set the same value, or there was none
	}
	sent, notApplied := 0, 0
	for _, e := range slices.Backward(r.History) {
		switch {
		case e.Kind == ledger.EventSuperseded && e.State == ledger.Succeeded && r.Omitted == 0:
			return sent-notApplied > 1
		case e.Kind == ledger.EventSent && e.Round != r.Round:
			return true
		case e.Kind == ledger.EventSent:
			sent++
		case e.Kind == ledger.EventNotApplied && e.Round == r.Round:
			notApplied++
		}
	}
	return sent < r.Serial || sent-notApplied > 1 // what the history has lost may have applied
}

// noteStray notes that the effect behind the alarm may be stray. Beside a success
// that waits until it is undone: a success stops a retry by itself, and an older
// program can read the record meanwhile. An undo has an alarm of its own.
func (t *transition) noteStray() {
	if t.State != ledger.Succeeded && t.Undoes == "" {
		t.Stray, t.Change.Dirty = true, true
	}
}

// settleStray keeps Stray true to a round that has just ended.
func (t *transition) settleStray() {
	aboutAnother := t.Alarm == ledger.FlagContradicted || t.Alarm == ledger.FlagDoubled && t.Doubled != t.Round
	if t.State == ledger.Succeeded {
		t.Stray = false
	} else if t.State == ledger.Undone && aboutAnother && t.mayHaveAdded() {
		t.noteStray()
	}
}

// contest applies a stray effect to the present round, which stood as before until this step.
func (t *transition) contest(before *Record) {
	if t.Stray && t.unsent() {
		const why = "it was dropped unsent, because an earlier request may have had an effect"
		t.settle(ledger.Failed, why)
		t.log(ledger.Event{Kind: ledger.EventDenied, Detail: why})
	}
	if t.contested() && !before.contested() {
		// Whoever heard the ending must hear it again, and until then may retry in other words.
		t.Heard, t.Known = time.Time{}, false
		t.restartExpiry()
	}
}
