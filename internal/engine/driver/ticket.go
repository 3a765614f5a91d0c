package driver

import (
	"errors"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// takeTicket makes this process the one that asks the service about the drive's
// record, or returns the event that leaves that to another. Without it every
// replica would make every lookup, and a ledger that cannot store the answers
// would have them made again and again.
//
// A send needs no ticket, since its claim is one. Nor does a caller wait for a ticket.
func (v *Drive) takeTicket() machine.Event {
	if v.session.Caller != nil || v.act.Do == machine.Send {
		return nil
	}
	d, now := v.driver, v.driver.Process.Now()
	want := records.Ticket{Owner: d.Process.ID, Until: now.Add(v.tool.Terms.Timeout).Add(d.Journal.Lease)}
	ticket, err := d.Journal.DB.TakeTicket(v.ctx, v.id, want, now)
	switch {
	case errors.Is(err, ledger.ErrConflict):
		d.Journal.OnDue(want.Until)
		return machine.Declined{}
	case err != nil:
		return machine.Declined{Err: err}
	case ticket.Owner != want.Owner:
		d.Journal.OnDue(ticket.Until) // in case its owner dies
		return machine.Declined{}
	}
	v.ticket = &ticket
	// Another process may have finished a lookup since this one read the record.
	r, err := d.Journal.Reload(v.ctx, v.id)
	if err != nil {
		return machine.Declined{Err: err}
	}
	if r.Version != v.rec.Version && !r.Timers().Work.Equal(v.rec.Timers().Work) {
		v.rec = r
		return machine.Declined{}
	}
	return nil
}

func (v *Drive) endTicket() {
	if v.ticket != nil {
		v.driver.Journal.DB.EndTicket(v.ctx, v.id, *v.ticket)
	}
}
