// Package journal is the engine's way to change a record: step the machine,
// store the result, and tell the audit trail and the worker. It also keeps what
// the ledger would not take, and stores that later.
package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// ErrNotFound means that there is no such record. The root package exports it.
var ErrNotFound = errors.New("execlayer: no such intent")

// Journal is one process's connection to the records.
type Journal struct {
	DB    *records.DB
	Lease time.Duration // how long this process is trusted in silence

	// OnDue is told when a stored record next needs the worker. Set it before any use.
	OnDue func(time.Time)

	proc    *process.Process
	onEvent func(ledger.Event)
	backlog backlog
}

// New returns a journal on db. If onEvent is not nil, it sees every event.
func New(p *process.Process, db *records.DB, lease time.Duration, onEvent func(ledger.Event)) *Journal {
	return &Journal{DB: db, Lease: lease, proc: p, onEvent: onEvent, backlog: backlog{trail: db.Trail(), ends: map[string][]Unsaved{}}}
}

// Store steps a record and stores the result, starting again from a fresh read
// whenever another writer got there first. On an error it returns the step
// that it could not store. The caller announces a stored one, once it holds no lock.
func (j *Journal) Store(ctx context.Context, r machine.Record, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	s.Lease = j.Lease
	for range records.MaxRaces {
		old := r
		next, act, err := machine.Step(old, e, s, j.proc.Now())
		if err == nil {
			err = j.DB.Commit(ctx, records.Update{Old: &old, New: &next})
		}
		if !errors.Is(err, ledger.ErrConflict) {
			return next, act, err
		}
		if r, err = j.Reload(ctx, old.ID); err != nil {
			return next, act, err
		}
	}
	return r, machine.Action{}, ledger.ErrConflict
}

// Apply is Store and Announce.
func (j *Journal) Apply(ctx context.Context, r machine.Record, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	next, act, err := j.Store(ctx, r, e, s)
	if err == nil {
		j.Announce(&next)
	}
	return next, act, err
}

// ApplyTo is Apply on an intent's stored record.
func (j *Journal) ApplyTo(ctx context.Context, id string, e machine.Event, s machine.Session) (machine.Record, machine.Action, error) {
	r, err := j.Reload(ctx, id)
	if err != nil {
		return r, machine.Action{}, err
	}
	return j.Apply(ctx, r, e, s)
}

// Reload reads a record for work that goes on whether or not its caller waits.
func (j *Journal) Reload(ctx context.Context, id string) (machine.Record, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), process.Timeout)
	defer cancel()
	r, err := j.DB.Load(ctx, id)
	if err == nil && !r.Exists() {
		err = ErrNotFound
	}
	return r, err
}

// LoadFor returns a record that a may see. Another tenant's looks like none, so
// that an ID cannot be probed for.
func (j *Journal) LoadFor(ctx context.Context, a policy.Actor, id string) (machine.Record, error) {
	j.Save(ctx, id)
	r, err := j.DB.Load(ctx, id)
	if err == nil && (!r.Exists() || !Sees(a, r.Actor.Tenant)) {
		return machine.Record{}, ErrNotFound
	}
	return r, err
}

// Sees reports whether a may see and touch a tenant's records.
func Sees(a policy.Actor, tenant string) bool {
	return a.Tenant == tenant || a.Tenant == "" && a.ID != ""
}

// Announce tells the worker and the audit trail of a stored step.
func (j *Journal) Announce(r *machine.Record) {
	if r.Change.Dirty {
		j.OnDue(r.Wake)
		if r.Change.InTrail {
			j.Show(r.Change.Events...)
		} else {
			j.Emit(r.Change.Events...)
		}
	}
}

// Emit adds events to the audit trail and shows them to the application.
func (j *Journal) Emit(events ...ledger.Event) {
	if len(events) == 0 {
		return
	}
	j.schedule(j.backlog.trail.Add(events...))
	j.Show(events...)
}

// Trail returns this process's writer of the audit trail, for events that are
// stored in the same swap as their change. Those are then passed to Show.
func (j *Journal) Trail() *records.Trail { return j.backlog.trail }

// Show shows events to the application.
func (j *Journal) Show(events ...ledger.Event) {
	if j.onEvent == nil {
		return
	}
	for _, e := range events {
		e.Args = slices.Clone(e.Args) // or the hook could change what is about to be stored
		if err := process.Guard(func() error { j.onEvent(e); return nil }); err != nil {
			j.proc.Complain("execlayer: OnEvent failed", err)
		}
	}
}

// EmitNow stores the events that wait in memory. A failure only delays them.
func (j *Journal) EmitNow() { _ = j.flushTrail() }

// UndoneLate passes on an undo's success that its rollback did not see, so that
// its step stops counting as an effect that stands. For any other record it does nothing.
func (j *Journal) UndoneLate(ctx context.Context, undo *machine.Record) error {
	if undo.Undoes == "" {
		return nil
	}
	_, _, err := j.ApplyTo(ctx, undo.Undoes, machine.Reversed{Undo: undo.ID}, machine.Session{})
	if err == nil {
		_, _, err = j.ApplyTo(ctx, undo.Transaction, machine.Nudged{}, machine.Session{})
	}
	return err
}
