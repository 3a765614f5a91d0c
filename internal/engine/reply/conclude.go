package reply

import (
	"time"

	"example.com/execlayer/internal/machine"
)

// The machine says what is true of a record. The functions here say what a
// caller can be told where more than the record matters: the caller has left,
// the ledger failed, or an output exists only in memory.

// Ending is all that is known when the driver has finished with a call.
type Ending struct {
	Record *machine.Record // as last stored, or a success that may not be
	Action machine.Action  // of the step that gave Record
	Round  int             // that the caller began or joined
	Began  bool            // the caller began that round
	Sent   int             // attempts made for this caller

	Left     Status // what the caller was told on leaving; empty if it waited
	Unstored bool   // the ledger refused the last step, so Action is out of date
	Own      Own
	NoOutput bool // the tool never has an output
}

// Own says whether an attempt made for this caller succeeded.
type Own int

// What a caller's own attempt gave.
const (
	NoSuccess      Own = iota
	UsableOutput       // a success whose output this caller can be given
	UnusableOutput     // a success whose output JSON cannot carry
)

// Source is where a reply comes from.
type Source int

// The sources of a reply.
const (
	FromRecord    Source = iota // the record, with its output if it has one
	FromAttempt                 // the caller's own attempt, or a tool with no output
	FromDeparture               // nothing is known beyond what the caller was told on leaving
	FromConflict                // other arguments have replaced the round that the caller joined
)

// Conclusion is what a caller is told.
type Conclusion struct {
	Source   Source
	Action   machine.Action // its Status, and when to come back
	Replayed bool
}

// Conclude decides the final status of a call that reached its intent.
func Conclude(e Ending, now time.Time) Conclusion {
	c := Conclusion{Action: e.Action, Replayed: !e.Began && e.Sent == 0}
	only := func(source Source, s machine.Status) Conclusion {
		return Conclusion{Source: source, Action: machine.Action{Status: s}, Replayed: c.Replayed}
	}
	if e.Left != "" && !e.Record.Done() {
		return Conclusion{Source: FromDeparture, Action: machine.Action{Status: machine.Status(e.Left)}}
	}
	if e.Unstored {
		// A failure that is reported and not stored could be sent again by the next
		// process, so only what is stored can be reported. An attempt whose end is
		// missing is in doubt, and another round's record says nothing of this one.
		c = only(FromRecord, e.Record.Status(now))
		if e.Record.Token != 0 && e.Sent > 0 || e.Record.Round != e.Round {
			c.Action.Status = machine.Unknown
		}
	}
	switch s := c.Action.Status; {
	case e.Own == UsableOutput, e.Own == NoSuccess && s == machine.AlreadyDone && e.NoOutput:
		return only(FromAttempt, machine.Succeeded) // a success is true whether or not it is stored
	case e.Own == UnusableOutput:
		return only(FromRecord, machine.AlreadyDone)
	case s == machine.Replaced && c.Replayed:
		return only(FromConflict, s)
	case s == machine.Replaced:
		// "Conflict" would promise that this call sent nothing, and it may have.
		return only(FromRecord, machine.Unknown)
	}
	return c
}

// PerhapsBegun corrects the answer to a call whose first write failed but may
// have been stored. The worker would then send it, so the caller must not hear
// that it "sent nothing and never will". An answer that came from the record stands.
func PerhapsBegun(r *Result, tool, id string) *Result {
	if s := r.Status; s.Done() || s.Open() || s == Failed || s == Undone {
		return r
	}
	return &Result{Cause: r.Cause, Reply: Reply{Status: Unknown, IntentID: id, Message: tool +
		" may have been accepted, and may yet go through. Do not say that it failed or try another way. Repeat this same call to learn the outcome."}}
}

// Checked decides what a check of an outcome reports. It read the record before,
// and stepped that to after, which the ledger refused to store if unstored is
// set. It returns nil if other arguments replaced the round meanwhile.
func Checked(before, after *machine.Record, act machine.Action, unstored bool, now time.Time) (*machine.Record, machine.Action) {
	switch {
	case unstored && !Status(act.Status).Done():
		return before, machine.Action{Status: before.Status(now)}
	case act.Status == machine.Replaced:
		return nil, act
	}
	return after, act
}
