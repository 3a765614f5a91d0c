package worker

import (
	"context"
	"errors"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
)

// defaultAuditRetention applies until an application stores another.
const defaultAuditRetention = records.DefaultAuditRetention

// run does one job, and returns its record as it left it.
func (w *Worker) run(j *job) (machine.Record, error) {
	ctx := scope.Scope{Process: w.Process}.Into(context.Background())
	if j.kind == trim {
		return machine.Record{}, w.trim(j.pass.ctx)
	}
	w.Journal.Save(ctx, j.id)
	r, err := w.Journal.Reload(ctx, j.id)
	if err != nil {
		return r, err
	}
	if j.kind == review {
		w.weigh(j, r.PayloadSize())
	}
	switch r, _, err = w.Journal.Apply(ctx, r, machine.Swept{}, machine.Session{}); {
	case err != nil:
		return r, err
	case j.kind == notice:
		return r, w.notify(ctx, r)
	case j.kind == review || !due(r.Timers().Work, w.Process.Now()):
		return r, nil
	case r.Tool == machine.TransactionTool:
		return w.Txns.RollBack(ctx, r, nil)
	}
	if t := w.Tools.Get(r.Tool); t != nil {
		return w.Driver.Work(ctx, t, r)
	}
	return r, nil
}

// trim deletes old audit events and hints, and the tickets of dead processes.
func (w *Worker) trim(ctx context.Context) error {
	now := w.Process.Now()
	db := w.Journal.DB
	return errors.Join(db.TrimEvents(ctx, now, defaultAuditRetention), db.TrimHints(ctx, now), db.TrimTickets(ctx, now))
}

// notify delivers r's notice, if one is due and this layer is the one to give
// it. The notice is taken first and crossed off after, so a crash repeats it and never loses it.
func (w *Worker) notify(ctx context.Context, r machine.Record) error {
	if !r.NotifyPending {
		return nil
	}
	r, _, err := w.Journal.Apply(ctx, r, machine.Notifying{Within: process.Timeout + w.Journal.Lease}, machine.Session{})
	if errors.Is(err, machine.ErrStale) {
		return nil
	} else if err != nil {
		return err
	}
	view := machine.View(r, w.Process.Now())
	deliver := func(ctx context.Context, _ secret.Input) (*tool.Output, error) { return nil, w.Notify(ctx, view) }
	hook := scope.Scope{Process: w.Process, Notifying: true}.Into(ctx)
	failure := tool.Invoke(hook, w.Process, w.Process.Now().Add(process.Timeout), deliver, secret.Input{}).Wait().Err
	if failure != nil {
		w.Process.Complain("execlayer: Notify failed; trying again later", failure)
	}
	_, _, err = w.Journal.Apply(ctx, r, machine.Notified{Notice: r.Notices, Delivered: failure == nil}, machine.Session{})
	return err
}
