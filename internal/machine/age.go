package machine

import (
	"time"

	"example.com/execlayer/ledger"
)

// age applies what the passage of time alone does to a record.
func (t *turn) age() {
	if t.State == ledger.Running && t.passed(t.Lease) {
		// Never "free to run": the owner may have sent it, or may yet.
		t.State, t.Spent, t.Revisit, t.Attended = ledger.Unknown, true, t.Lease, time.Time{}
		t.log(ledger.Event{Kind: ledger.EventLapsed, Time: t.Lease, Attempt: t.Attempts})
	}
	if end := t.expires(); t.unsent() && t.passed(end) {
		reason := "it expired before it could be sent"
		if t.State != ledger.Due {
			reason = "it expired while it waited for a person"
		}
		t.settle(ledger.Failed, reason)
		t.Settled = later(end, t.Updated)
		t.log(ledger.Event{Kind: ledger.EventExpired, Time: end})
	}
	if t.MayHold() && t.passed(t.HoldEnd) {
		t.HoldEnd, t.Change.Dirty = time.Time{}, true
	}
	if t.passed(t.eraseAt()) {
		t.erase()
	}
}

// unsent reports whether the round is open and no attempt can have applied.
func (r *Record) unsent() bool {
	return r.State == ledger.Draft || r.State == ledger.AwaitingApproval || r.State == ledger.Due && !r.Aborted
}

// eraseAt returns when retention ends. It waits for a person or a transaction
// that still needs the record.
func (r *Record) eraseAt() time.Time {
	if !r.Done() || r.Erased || r.Alarm != "" || r.Bound {
		return time.Time{}
	}
	return r.Settled.Add(r.Terms.Retention)
}

// erase drops what was said and keeps who the intent is, so that a repeat
// months later is still recognized.
func (t *turn) erase() {
	t.Args, t.SealedArgs, t.SecretSum, t.Output, t.SealedOutput = nil, nil, Digest{}, nil, nil
	t.History, t.Omitted, t.RequestText, t.Reason, t.Reverses = nil, 0, "", "", Payload{}
	t.Terms = Terms{Retention: t.Terms.Retention, NoOutput: t.Terms.NoOutput, SecretOutput: t.Terms.SecretOutput, Notify: t.Terms.Notify}
	t.Asked, t.Settled = time.Time{}, time.Time{}
	if t.Approval != nil {
		a := *t.Approval
		a.Approvers = nil
		for _, v := range t.Approval.Approvers {
			a.Approvers = append(a.Approvers, ledger.Approver{Actor: v.Actor, Time: v.Time})
		}
		t.Approval = &a
	}
	if !t.MayHold() {
		t.KeyDigest, t.HoldEnd = Digest{}, time.Time{}
	}
	if t.State == ledger.Succeeded {
		t.FirstSent, t.Charges, t.Charged = time.Time{}, nil, false
	}
	t.Erased, t.Change.Dirty = true, true
}

// alarm raises a flag that stays until a person clears it.
func (t *turn) alarm(f ledger.Flag) { t.Alarm, t.Change.Dirty = f, true }

// flag works out whether the record needs a person.
func (t *turn) flag() {
	f, since := t.Alarm, time.Time{}
	switch {
	case f != "", !t.working():
	case t.State == ledger.Unknown && !t.mayResend(t.stamp()) && (!t.Terms.Lookup || t.Searched):
		f = ledger.FlagUnknown
	case t.passed(t.Overdue) || t.behind() && t.Flag != "" && !t.Latest.Before(t.Overdue):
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
type Timers struct {
	Age    time.Time `wire:"1"` // any process can store what time has done
	Work   time.Time `wire:"2"` // one with the tool can send or look up
	Notice time.Time `wire:"3"` // one with the hook can deliver a notice
}

func (ts Timers) first() time.Time { return sooner(ts.Age, sooner(ts.Work, ts.Notice)) }

// Timers returns r's timers.
func (r *Record) Timers() Timers {
	ts := Timers{Age: r.eraseAt(), Notice: r.NoticeAt}
	if r.Undoes == "" { // an undo is driven by its transaction, in order
		ts.Work = r.workAt()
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
	if r.working() && r.Flag == "" {
		ts.Age = sooner(ts.Age, r.Overdue)
		if r.State == ledger.Unknown && r.mayResend(r.Latest) {
			ts.Age = sooner(ts.Age, r.resendUntil())
		}
	}
	return ts
}

// Swept says that the worker came for the record's Age timer.
type Swept struct{}

func (Swept) apply(t *turn) error {
	if t.passed(t.Timers().Age) {
		t.Change.Dirty = true // its timers are worked out afresh
	}
	return nil
}
