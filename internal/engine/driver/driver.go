// Package driver takes an intent to its outcome. A [Drive] steps the machine,
// stores the result, and does what the machine says (send, look up, wait) until
// that is to rest. A caller's call and the worker's job are the same drive, with
// and without someone waiting, so both follow the same rules.
package driver

import (
	"context"
	"slices"
	"sync"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
)

// Driver makes drives, and knows which are under way in this process. The ledger
// alone keeps two drives from both sending. Knowing of each other only saves them
// from polling it, and tells a parallel call from an abandoned one.
type Driver struct {
	Process   *process.Process
	Journal   *journal.Journal
	Authority *authority.Authority
	Keys      secret.Keys
	Approvals evidence.ApprovalKeys
	Resume    func(context.Context, ledger.Record) (context.Context, error) // may be nil

	mu     sync.Mutex
	active map[string][]*Drive // by intent
}

// Caller is whoever waits for a drive.
type Caller struct {
	machine.Caller
	Typed  bool // it can be given a Go value, even one that JSON cannot carry
	NoSend bool // it may look up, but not send
	// Silent, if set, reports that it may have given up without ending its context.
	Silent func() bool
}

// For returns a drive of an intent for a caller, who leaves when ctx ends.
// Follow it with [Drive.Join] or [Drive.Start].
func (d *Driver) For(ctx context.Context, t *tool.Tool, id string, c Caller) *Drive {
	v := d.newDrive(ctx, t, id)
	v.session.Caller, v.session.NoSend, v.typed, v.silent = &c.Caller, c.NoSend, c.Typed, c.Silent
	return v
}

func (d *Driver) newDrive(ctx context.Context, t *tool.Tool, id string) *Drive {
	return &Drive{
		driver: d, tool: t, id: id, ctx: ctx, mu: latch.New(), done: make(chan struct{}),
		session: machine.Session{Terms: &t.Terms, Lease: d.Journal.Lease, Drives: true},
	}
}

// Work drives r with nobody waiting, unless this process is driving it already.
func (d *Driver) Work(ctx context.Context, t *tool.Tool, r machine.Record) (machine.Record, error) {
	v := d.newDrive(ctx, t, r.ID)
	if d.addFirst(v) != nil {
		return r, nil
	}
	defer v.endTicket()
	v.rec = r
	v.trouble = v.step(nil)
	v.loop()
	return v.rec, v.trouble
}

// add registers v whatever else is under way; the ledger decides between them.
func (d *Driver) add(v *Drive) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addLocked(v)
}

func (d *Driver) addLocked(v *Drive) {
	if d.active == nil {
		d.active = map[string][]*Drive{}
	}
	d.active[v.id] = append(d.active[v.id], v)
}

// addFirst registers v, unless its intent has a drive, which it returns.
func (d *Driver) addFirst(v *Drive) *Drive {
	d.mu.Lock()
	defer d.mu.Unlock()
	if others := d.active[v.id]; len(others) > 0 {
		return others[0]
	}
	d.addLocked(v)
	return nil
}

func (d *Driver) remove(v *Drive) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.active[v.id] = slices.DeleteFunc(d.active[v.id], func(o *Drive) bool { return o == v }); len(d.active[v.id]) == 0 {
		delete(d.active, v.id)
	}
	close(v.done)
}

// Driving reports whether this process is driving an intent.
func (d *Driver) Driving(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.active[id]) > 0
}

// Awaited reports whether the call that began an intent is still waiting for it here.
func (d *Driver) Awaited(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.active[id], func(v *Drive) bool { return v.began && v.ctx.Err() == nil && !v.mayHaveLeft() })
}
