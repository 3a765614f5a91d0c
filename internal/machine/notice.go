package machine

import (
	"time"

	"example.com/execlayer/ledger"
)

// updateNotice makes a notice due when the record has begun to need a person, or
// has ended with nobody there to be told. It is stored in the same write as the
// change, so a crash cannot lose it. A notice is of the present state, so one that
// is overtaken before delivery merges with the next or lapses.
func (t *transition) updateNotice(before *Record) {
	if !t.Terms.Notify {
		return
	}
	waits := t.WaitsForPerson()
	rollingBack := t.Undoes != "" || before.Bound && t.State == ledger.Undone // its transaction speaks for it
	switch {
	case t.news,
		t.Flag != "" && (before.Flag == "" || t.Alarm != before.Alarm && t.Alarm != ""),
		waits && (t.State != before.State || t.Approvals != before.Approvals || t.Round != before.Round),
		t.State.Settled() && t.State != before.State && !t.reported && !rollingBack:
		t.Notices++
		t.NotifyPending, t.NoticeAt, t.Change.Dirty = true, t.stamp(), true
	case t.NotifyPending && !t.NeedsPerson() && !t.State.Settled():
		// Someone has dealt with it already, and a notice would call them for nothing.
		t.NotifyPending, t.NoticeAt, t.Change.Dirty = false, time.Time{}, true
	}
}

// Notifying takes a due notice for delivery, so that other workers leave it
// alone. If its deliverer dies, it is due again after Within.
type Notifying struct{ Within time.Duration }

func (e Notifying) apply(t *transition) error {
	if !t.passed(t.NoticeAt) {
		return ErrStale
	}
	t.NoticeAt, t.Change.Dirty = t.now.Add(e.Within), true
	return nil
}

// Notified is the end of a try at delivering the record's nth notice. A failed
// try is repeated ever less often, so a broken hook neither loses the notice nor
// keeps the worker busy.
type Notified struct {
	Notice    int
	Delivered bool
}

func (e Notified) apply(t *transition) error {
	switch {
	// Delivering an old notice must not cancel a newer one.
	case !t.NotifyPending || t.Notices != e.Notice:
	case e.Delivered:
		t.NotifyPending, t.NoticeAt, t.Notified = false, time.Time{}, t.stamp()
		t.log(ledger.Event{Kind: ledger.EventNotified})
	default:
		t.NoticeAt, t.Change.Dirty = t.stamp().Add(max(time.Second, t.stamp().Sub(t.Updated)/4)), true
	}
	return nil
}
