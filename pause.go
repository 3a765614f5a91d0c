package execlayer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// maxPauses bounds a list that every write reads.
const maxPauses = 1024

var errNotPaused = errors.New("not paused")

// Pause durably stops the writes of one tool or, if tool is empty, of all, in
// every process: for the context's actor's tenant, or for all if it has none.
// New writes are Unavailable and accepted ones wait. Attempts under way finish,
// and reads, replays, lookups, drafts and approval requests go on.
func (l *Layer) Pause(ctx context.Context, tool, note string) error {
	return l.operate(ctx, func(a Actor) error {
		if len(tool) > maxToolName {
			return fmt.Errorf("execlayer: a tool's name is at most %d bytes", maxToolName)
		}
		p := ledger.Pause{Tool: tool, Tenant: a.Tenant, Actor: a.ID, Time: l.now(), Note: machine.Brief(note)}
		return l.editPauses(ctx, ledger.EventPaused, p, func(others []ledger.Pause, _ bool) ([]ledger.Pause, error) {
			if len(others) >= maxPauses && (a.Tenant != "" || tool != "") {
				return nil, fmt.Errorf("execlayer: there are already %d pauses; resume some, or pause every tool at once", maxPauses)
			}
			return append(others, p), nil
		})
	})
}

// Unpause lifts the pause that [Layer.Pause] set for the same tool and tenant.
// With no such pause it does nothing, unless a wider or a narrower one stops
// the tool, which is an error.
func (l *Layer) Unpause(ctx context.Context, tool, note string) error {
	return l.operate(ctx, func(a Actor) error {
		p := ledger.Pause{Tool: tool, Tenant: a.Tenant, Actor: a.ID, Time: l.now(), Note: machine.Brief(note)}
		err := l.editPauses(ctx, ledger.EventResumed, p, func(others []ledger.Pause, found bool) ([]ledger.Pause, error) {
			i := slices.IndexFunc(others, func(o ledger.Pause) bool { return covers(o, tool, a.Tenant) || covers(p, o.Tool, o.Tenant) })
			switch {
			case found:
				return others, nil
			case i >= 0:
				return nil, fmt.Errorf("%w: there is no such pause, but there is one of tool %q and tenant %q, where empty means all; resume that one",
					ErrForbidden, others[i].Tool, others[i].Tenant)
			}
			return nil, errNotPaused
		})
		if err != nil && !errors.Is(err, errNotPaused) {
			return err
		}
		return l.nudge(ctx, a)
	})
}

// Pauses returns the pauses that the context's actor is subject to or can see.
func (l *Layer) Pauses(ctx context.Context) (pauses []ledger.Pause, err error) {
	err = l.operate(ctx, func(a Actor) (err error) {
		pauses, err = l.db.Pauses(ctx)
		pauses = slices.DeleteFunc(pauses, func(p ledger.Pause) bool { return p.Tenant != "" && !sees(a, p.Tenant) })
		return err
	})
	return pauses, err
}

// editPauses gives edit the pauses other than the one for p's tool and tenant.
func (l *Layer) editPauses(ctx context.Context, kind ledger.EventKind, p ledger.Pause, edit func(others []ledger.Pause, found bool) ([]ledger.Pause, error)) error {
	err := l.db.EditControls(ctx, func(c *records.Controls) (err error) {
		others := slices.DeleteFunc(c.Pauses, func(o ledger.Pause) bool { return o.Tool == p.Tool && o.Tenant == p.Tenant })
		c.Pauses, err = edit(others, len(others) < len(c.Pauses))
		return err
	})
	if err == nil {
		l.emitNow(ledger.Event{Time: p.Time, Kind: kind, Tool: machine.Clip(p.Tool, maxToolName), Tenant: p.Tenant, Actor: p.Actor, Detail: p.Note})
	}
	return err
}

// nudge makes the work that a pause put off due now.
func (l *Layer) nudge(ctx context.Context, a Actor) error {
	open, err := l.db.Open(ctx)
	if err != nil {
		return err
	}
	for _, s := range open {
		if !s.Timers.Work.After(l.now()) {
			continue
		}
		r, err := l.loadFor(ctx, a, s.ID)
		if err == nil {
			_, _, err = l.apply(ctx, r, machine.Nudged{}, machine.Session{})
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

func covers(p ledger.Pause, tool, tenant string) bool {
	return (p.Tool == "" || p.Tool == tool) && (p.Tenant == "" || p.Tenant == tenant)
}

func isPaused(pauses []ledger.Pause, t *tool, tenant string) bool {
	return slices.ContainsFunc(pauses, func(p ledger.Pause) bool { return covers(p, t.info.Name, tenant) })
}
