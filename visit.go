package execlayer

import (
	"context"
	"errors"

	"example.com/execlayer/internal/machine"
)

// attendTo does all that is due for one record.
func (l *Layer) attendTo(id string) error {
	ctx := scope{layer: l}.into(context.Background())
	l.backlog.save(ctx, id)
	r, _, err := l.applyTo(ctx, id, machine.Swept{}, machine.Session{})
	if at := r.Timers().Work; err == nil && !at.IsZero() && !at.After(l.now()) {
		if r.Tool == machine.TransactionTool {
			r, err = l.rollBack(ctx, r, nil)
		} else if t := l.tools.get(r.Tool); t != nil {
			r, err = l.work(ctx, t, r)
		}
	}
	if err != nil {
		return err
	}
	return l.notify(ctx, r)
}

// work drives r as the worker, unless this process is driving it already.
func (l *Layer) work(ctx context.Context, t *tool, r machine.Record) (machine.Record, error) {
	f := l.newFlight(ctx, t, r.ID, nil)
	if l.flights.addFirst(f) != nil {
		return r, nil
	}
	f.rec = r
	f.trouble = f.step(nil)
	f.fly()
	return f.rec, f.trouble
}

// notify delivers r's notice, if one is due and this layer is the one to give it.
func (l *Layer) notify(ctx context.Context, r machine.Record) error {
	if l.cfg.Notify == nil || !r.NotifyPending {
		return nil
	}
	r, _, err := l.apply(ctx, r, machine.Notifying{Within: defaultTimeout + l.cfg.Lease}, machine.Session{})
	if errors.Is(err, ErrStale) {
		return nil
	} else if err != nil {
		return err
	}
	view := machine.View(r, l.now())
	deliver := func(ctx context.Context, _ input) (*output, error) { return nil, l.cfg.Notify(ctx, view) }
	failure := l.invoke(ctx, l.now().Add(defaultTimeout), deliver, input{}).wait().err
	if failure != nil {
		l.complain("execlayer: Notify failed; trying again later", failure)
	}
	_, _, err = l.apply(ctx, r, machine.Notified{Notice: r.Notices, Delivered: failure == nil}, machine.Session{})
	return err
}
