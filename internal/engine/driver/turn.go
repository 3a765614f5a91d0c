package driver

import (
	"errors"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// takeTurn makes this process the one that asks the service about the drive's
// record, or returns the event that leaves that to another. Without it every
// replica would make every lookup, and a ledger that cannot store the answers
// would have them made again and again.
//
// A send needs no turn, since its claim is one. Nor does a caller wait for a turn.
func (v *Drive) takeTurn() machine.Event {
	if v.session.Caller != nil || v.act.Do == machine.Send {
		return nil
	}
	d, now := v.driver, v.driver.Process.Now()
	want := records.Turn{Owner: d.Process.ID, Until: now.Add(v.tool.Terms.Timeout).Add(d.Journal.Lease)}
	turn, err := d.Journal.DB.TakeTurn(v.ctx, v.id, want, now)
	switch {
	case errors.Is(err, ledger.ErrConflict):
		d.Journal.OnDue(want.Until)
		return machine.Declined{}
	case err != nil:
		return machine.Declined{Err: err}
	case turn.Owner != want.Owner:
		d.Journal.OnDue(turn.Until) // in case its owner dies
		return machine.Declined{}
	}
	v.turn = &turn
	// Another process may have had a whole turn since this one read the record.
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

func (v *Drive) endTurn() {
	if v.turn != nil {
		v.driver.Journal.DB.EndTurn(v.ctx, v.id, *v.turn)
	}
}
