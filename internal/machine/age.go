package machine

import (
	"strings"
	"time"

	"example.com/execlayer/ledger"
)

// age applies what the passage of time alone does to a record. Every step runs
// it, so all readers agree on the state even if no worker has run for days.
func (t *transition) age() {
	if t.State == ledger.Running && t.passed(t.Lease) {
		// The process that claimed the attempt has gone silent. It may have sent
		// the request, or may yet, so treating the intent as free to run could
		// cause a second effect.
		t.State, t.Spent, t.Revisit, t.Attended = ledger.Unknown, true, t.Lease, time.Time{}
		t.log(ledger.Event{Kind: ledger.EventLapsed, Time: t.Lease, Attempt: t.Attempts})
	}
	// A refund asked for last week must not go out today by surprise. Only an
	// unsent round can expire: for any other, "failed" might be untrue.
	if end := t.expires(); t.unsent() && t.passed(end) {
		reason := "it expired before it could be sent"
		if t.State != ledger.Due {
			reason = "it expired while it waited for a person"
		}
		t.settle(ledger.Failed, reason)
		// It ended when it expired, however much later anyone looked.
		t.Settled = later(end, t.Updated)
		t.log(ledger.Event{Kind: ledger.EventExpired, Time: end})
	}
	// A requester who never comes back to hear the ending is not held for ever.
	if t.MayHold() && t.passed(t.HoldEnd) {
		t.HoldEnd, t.Change.Dirty = time.Time{}, true
	}
	t.dropStaleRechecks()
	if t.passed(t.eraseAt()) {
		t.erase()
	}
}

// unsent reports whether the round is open and no attempt can have applied. A
// transaction that is rolling back is Due too, but its steps have had effects.
func (r *Record) unsent() bool {
	return r.WaitsForPerson() || r.State == ledger.Due && !r.Aborted
}

// eraseAt returns when retention ends; zero is never. It waits while a person
// has an alarm to look into, a transaction may need the output for an undo, or a
// recheck the arguments.
func (r *Record) eraseAt() time.Time {
	if !r.Done() || r.Erased || r.Alarm != "" || r.Bound || !r.recheckAt().IsZero() {
		return time.Time{}
	}
	return r.Settled.Add(r.Terms.Retention)
}

// erase drops what was said and keeps who the intent is, so that a repeat months
// later is still recognized and is not run again. The table in lifetime.go says
// which fields go. Terms and Approval are only trimmed.
func (t *transition) erase() {
	gone := erased
	// A failure that was once in doubt may yet turn out a success, which holds its twins.
	mayRevive := t.Holds && t.Spent && t.State == ledger.Failed
	if !t.MayHold() && !t.now.Before(t.RepeatsUntil) && !mayRevive {
		gone |= erasedUnlessHolding
	}
	if t.State == ledger.Succeeded {
		gone |= erasedIfSucceeded
	}
	t.reset(gone)
	t.eraseFollowUps()
	t.Terms = Terms{Retention: t.Terms.Retention, NoOutput: t.Terms.NoOutput, SecretOutput: t.Terms.SecretOutput, Notify: t.Terms.Notify}
	if t.Approval != nil {
		// Who approved, and when, stays as evidence. Their notes are free text.
		a := *t.Approval
		a.Approvers = nil
		for _, v := range t.Approval.Approvers {
			a.Approvers = append(a.Approvers, ledger.Approver{Actor: v.Actor, Time: v.Time, Signature: v.Signature})
		}
		t.Approval = &a
	}
	t.Erased, t.Change.Dirty = true, true
}

// raiseAlarm sets a flag that stays until a person clears it, even into later
// rounds. Two effects that were seen are not hidden behind two that may exist.
func (t *transition) raiseAlarm(f ledger.Flag) {
	if t.Alarm != ledger.FlagDoubled || f != ledger.FlagContradicted {
		t.Alarm, t.Change.Dirty = f, true
	}
}

// updateFlag works out whether the record needs a person. An alarm comes first.
// Other flags describe the present, and go away when their cause does.
func (t *transition) updateFlag() {
	// Stale arguments are kept as an alarm only so that an older program, which does
	// not know the flag, leaves it up. It goes by itself once the work has moved on.
	if stale := t.inProgress() && strings.HasPrefix(t.Reason, ReasonStaleArgs); stale && t.Alarm == "" && t.postponed {
		t.Alarm = ledger.FlagStaleArgs
	} else if !stale && t.Alarm == ledger.FlagStaleArgs {
		t.Alarm = ""
	}
	f, since := t.Alarm, time.Time{}
	switch {
	case f != "", !t.inProgress():
	case t.State == ledger.Unknown && !t.mayResend(t.stamp()) && (!t.Terms.Lookup || t.Searched):
		// Nobody is troubled while a resend or a lookup could still settle it.
		f = ledger.FlagUnknown
	case t.passed(t.Overdue) || t.clockBehind() && t.Flag != "" && !t.Latest.Before(t.Overdue):
		// A host whose clock is slow must not take down a flag that another raised.
		f, since = ledger.FlagOverdue, t.Overdue
		if t.Tool == TransactionTool && !t.Aborted {
			f = ledger.FlagLeftOpen
		}
	}
	if f == t.Flag {
		return
	}
	t.Flag, t.Change.Dirty = f, true
	if f == ledger.FlagUnknown {
		since = later(t.Updated, t.resendUntil()) // so that every reader sees one time
		since = sooner(since, t.stamp())
	}
	if f != "" {
		t.log(ledger.Event{Kind: ledger.EventFlagged, Time: since, Detail: string(f)})
	}
}

// Timers are the times at which a record next needs the worker. Zero is never.
// They are kept apart because not every process can serve each of them.
type Timers struct {
	Age    time.Time `wire:"1"` // any process can store what time has done
	Work   time.Time `wire:"2"` // one with the tool can send or look up
	Notice time.Time `wire:"3"` // one with the hook can deliver a notice
}

func (ts Timers) first() time.Time { return sooner(ts.Age, sooner(ts.Work, ts.Notice)) }

// Timers returns r's timers. Every deadline that age or updateFlag acts on must
// be here, or nobody would be notified of it until the record is next read.
func (r *Record) Timers() Timers {
	ts := Timers{Age: r.eraseAt(), Notice: r.NoticeAt}
	if r.Undoes == "" { // an undo is driven by its transaction, in order
		ts.Work = sooner(r.workAt(), r.recheckAt())
	}
	for _, w := range r.FollowUps {
		ts.Age = sooner(ts.Age, r.staleAt(w))
	}
	if r.MayHold() {
		ts.Age = sooner(ts.Age, r.HoldEnd)
	}
	if r.State == ledger.Running {
		ts.Age = sooner(ts.Age, r.Lease)
	}
	if r.unsent() {
		ts.Age = sooner(ts.Age, r.expires())
	}
	if r.inProgress() && r.Flag == "" {
		ts.Age = sooner(ts.Age, r.Overdue)
		if r.State == ledger.Unknown && r.mayResend(r.Latest) {
			ts.Age = sooner(ts.Age, r.resendUntil())
		}
	}
	return ts
}

// Swept says that the worker came for the record's Age timer. It forces a write
// even if time has changed nothing, or the worker would keep finding the same
// timer due.
type Swept struct{}

func (Swept) apply(t *transition) error {
	if t.passed(t.Timers().Age) {
		t.Change.Dirty = true // its timers are worked out afresh
	}
	return nil
}
