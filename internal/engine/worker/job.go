package worker

import (
	"context"
	"errors"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
)

// job does all that is due for one record.
func (w *Worker) job(id string) error {
	ctx := scope.Scope{Process: w.Process}.Into(context.Background())
	w.Journal.Save(ctx, id)
	r, _, err := w.Journal.ApplyTo(ctx, id, machine.Swept{}, machine.Session{})
	if at := r.Timers().Work; err == nil && !at.IsZero() && !at.After(w.Process.Now()) {
		if r.Tool == machine.TransactionTool {
			r, err = w.Txns.RollBack(ctx, r, nil)
		} else if t := w.Tools.Get(r.Tool); t != nil {
			r, err = w.Driver.Work(ctx, t, r)
		}
	}
	if err != nil {
		return err
	}
	return w.notify(ctx, r)
}

// notify delivers r's notice, if one is due and this layer is the one to give
// it. The notice is taken first and crossed off after, so a crash repeats it and never loses it.
func (w *Worker) notify(ctx context.Context, r machine.Record) error {
	if w.Notify == nil || !r.NotifyPending {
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
