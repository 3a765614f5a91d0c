package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// maxPauses bounds a list that every write reads.
const maxPauses = 1024

var errNotPaused = errors.New("not paused")

// Pause stops the writes of one tool, or of all.
func (d *Desk) Pause(ctx context.Context, name, note string) error {
	return d.operate(ctx, func(a policy.Actor) error {
		if len(name) > tool.MaxName {
			return fmt.Errorf("execlayer: a tool's name is at most %d bytes", tool.MaxName)
		}
		p := ledger.Pause{Tool: name, Tenant: a.Tenant, Actor: a.ID, Time: d.Process.Now(), Note: machine.Brief(note)}
		return d.editPauses(ctx, ledger.EventPaused, p, func(others []ledger.Pause, _ bool) ([]ledger.Pause, error) {
			if len(others) >= maxPauses && (a.Tenant != "" || name != "") {
				return nil, fmt.Errorf("execlayer: there are already %d pauses; resume some, or pause every tool at once", maxPauses)
			}
			return append(others, p), nil
		})
	})
}

// Unpause lifts a pause.
func (d *Desk) Unpause(ctx context.Context, name, note string) error {
	return d.operate(ctx, func(a policy.Actor) error {
		p := ledger.Pause{Tool: name, Tenant: a.Tenant, Actor: a.ID, Time: d.Process.Now(), Note: machine.Brief(note)}
		err := d.editPauses(ctx, ledger.EventResumed, p, func(others []ledger.Pause, found bool) ([]ledger.Pause, error) {
			i := slices.IndexFunc(others, func(o ledger.Pause) bool {
				return authority.Covers(o, name, a.Tenant) || authority.Covers(p, o.Tool, o.Tenant)
			})
			switch {
			case found:
				return others, nil
			case i >= 0:
				return nil, fmt.Errorf("%w: there is no such pause, but there is one of tool %q and tenant %q, where empty means all; resume that one",
					machine.ErrForbidden, others[i].Tool, others[i].Tenant)
			}
			return nil, errNotPaused
		})
		if errors.Is(err, errNotPaused) {
			return nil
		} else if err != nil {
			return err
		}
		return d.nudge(ctx, a)
	})
}

// Pauses returns the pauses that concern the actor.
func (d *Desk) Pauses(ctx context.Context) (pauses []ledger.Pause, err error) {
	err = d.operate(ctx, func(a policy.Actor) (err error) {
		pauses, err = d.Journal.DB.Pauses(ctx)
		pauses = slices.DeleteFunc(pauses, func(p ledger.Pause) bool { return p.Tenant != "" && !journal.Sees(a, p.Tenant) })
		return err
	})
	return pauses, err
}

// editPauses gives edit the pauses other than the one for p's tool and tenant.
func (d *Desk) editPauses(ctx context.Context, kind ledger.EventKind, p ledger.Pause, edit func(others []ledger.Pause, found bool) ([]ledger.Pause, error)) error {
	event := ledger.Event{Time: p.Time, Kind: kind, Tool: machine.Clip(p.Tool, tool.MaxName), Tenant: p.Tenant, Actor: p.Actor, Detail: p.Note}
	err := d.Journal.DB.EditControls(ctx, func(c *records.Controls) (err error) {
		others := slices.DeleteFunc(c.Pauses, func(o ledger.Pause) bool { return o.Tool == p.Tool && o.Tenant == p.Tenant })
		c.Pauses, err = edit(others, len(others) < len(c.Pauses))
		return err
	}, d.Journal.Trail().Changes(event)...)
	if err == nil {
		d.Journal.Show(event)
	}
	return err
}

// nudge makes the work that a pause put off due now.
func (d *Desk) nudge(ctx context.Context, a policy.Actor) error {
	open, err := d.Journal.DB.Open(ctx)
	if err != nil {
		return err
	}
	for _, s := range open {
		if !s.Timers.Work.After(d.Process.Now()) {
			continue
		}
		r, err := d.Journal.LoadFor(ctx, a, s.ID)
		if err == nil && waitsForAPause(&r) {
			_, _, err = d.Journal.Apply(ctx, r, machine.Nudged{}, machine.Session{})
		}
		if err != nil && !errors.Is(err, journal.ErrNotFound) {
			return err
		}
	}
	return nil
}

// waitsForAPause reports whether it may be a pause that r is waiting out. Any
// other wait must stand, above all one that a service asked for after a lookup.
func waitsForAPause(r *machine.Record) bool {
	if r.Tool == machine.TransactionTool {
		return true // a rollback waits for its undos, and does not say why they wait
	}
	for _, e := range slices.Backward(r.History) {
		if e.Kind == ledger.EventLookupFailed {
			return false
		} else if e.Kind == ledger.EventPostponed || e.Kind == ledger.EventNotFound {
			break
		}
	}
	return r.Reason == machine.ReasonPaused
}
