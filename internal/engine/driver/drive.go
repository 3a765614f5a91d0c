package driver

import (
	"context"
	"errors"
	"sync/atomic"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
)

// Drive is the work on one intent for one caller, or for the worker. It goes on
// when its caller leaves: an attempt that is cut short can only end in doubt.
type Drive struct {
	driver *Driver
	tool   *tool.Tool
	id     string
	ctx    context.Context // ends when the caller leaves; only its values reach the tool
	began  bool            // its caller began the round
	typed  bool
	silent func() bool // see [Caller.Silent]

	session    machine.Session
	rec        machine.Record
	act        machine.Action
	authorized context.Context // in which the attempt being claimed was authorized
	ticket     *records.Ticket // that the worker took for its lookup
	own        *tool.Output    // of its successful attempt
	cause      error           // of its last failure
	trouble    error           // why the ledger stopped it
	proven     bool            // rec is a success that the last write may not have stored

	// mu is held across each write, so a caller leaves either before a write,
	// which then knows, or after it, and takes the answer if there is one.
	// Otherwise an outcome could be stored as heard by a caller who never got it.
	mu       latch.Latch
	left     reply.Status // what the caller was told on leaving
	answered atomic.Bool  // the caller has, or is about to have, its answer
	inDoubt  atomic.Bool
	done     chan struct{}
}

// Record returns the record as a finished drive left it, and why the ledger stopped it, if it did.
func (v *Drive) Record() (machine.Record, error) { return v.rec, v.trouble }

// loop does what the machine says until that is to rest, and then unregisters the drive.
func (v *Drive) loop() {
	defer v.driver.remove(v)
	p := v.driver.Process
	var pace process.Poller
	for v.trouble == nil && v.act.Do != machine.Rest {
		switch v.act.Do {
		case machine.Send:
			v.trouble = v.send()
		case machine.Run:
			v.trouble = v.run()
		case machine.Look:
			v.trouble = v.look()
		case machine.Recheck:
			v.trouble = v.recheck()
		case machine.Wait:
			began := p.Now()
			err := p.Sleep(context.WithoutCancel(v.ctx), v.act.Until.Sub(began))
			v.session.Stop = err != nil || v.act.Until.After(began) && !p.Now().After(began) // a clock that does not move would never get there
			v.trouble = v.refresh()
		case machine.Watch:
			if v.answerUnsaved() {
				return
			}
			v.session.Stop = !pace.Wait(v.ctx, p)
			v.trouble = v.refresh()
		case machine.Rest:
		}
	}
	if v.trouble != nil {
		p.Complain("execlayer: cannot update the ledger", v.trouble)
	}
}

// step stores one event. After an error the drive's record is as it was, unless it is proven.
func (v *Drive) step(e machine.Event) error {
	v.mu.Lock()
	if v.session.Caller != nil && v.ctx.Err() != nil {
		v.session.Caller.Left = machine.Status(v.depart())
	}
	if v.mayHaveLeft() {
		v.session.Caller.MayHaveLeft = true
	}
	// After Close, a drive may still make its first move, but no more.
	v.session.Stop = v.session.Stop || v.driver.Process.Closed() && v.session.Sent+v.session.Looked > 0
	next, act, err := v.driver.Journal.Store(v.ctx, v.rec, e, v.session)
	// A success is true whether or not it is stored, and a failed write may have stored it as heard.
	if v.proven = err != nil && act.Do == machine.Rest && reply.Status(act.Status).Done(); err == nil || v.proven {
		v.rec, v.act = next, act
		v.inDoubt.Store(act.Status == machine.Unknown)
		if act.Do == machine.Rest {
			v.answered.Store(true)
		}
	}
	v.mu.Unlock()
	if err == nil {
		v.driver.Journal.Announce(&next)
	} else if act.Do == machine.Run && errors.Is(err, records.ErrUncertain) {
		v.disclaim(next)
	}
	return err
}

func (v *Drive) mayHaveLeft() bool { return v.silent != nil && v.silent() }

// refresh reads the record again and steps it.
func (v *Drive) refresh() error {
	v.driver.Journal.Save(v.ctx, v.id)
	r, err := v.driver.Journal.Reload(v.ctx, v.id)
	if err != nil {
		return err
	}
	v.rec = r
	return v.step(nil)
}

// answerUnsaved reports whether the attempt being watched has ended in this
// process and could not be stored. If so, it sets the drive's answer: watching
// the ledger would otherwise last until the lease lapsed.
func (v *Drive) answerUnsaved() bool {
	end, ok := v.driver.Journal.EndOf(&v.rec)
	if ok && end.OK {
		v.rec, v.act, _ = machine.Step(v.rec, end, machine.Session{}, v.driver.Process.Now())
	} else if ok {
		v.act = machine.Action{Status: machine.Unknown}
	}
	return ok
}
