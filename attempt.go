package execlayer

import (
	"context"
	"errors"
	"sync/atomic"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/seam"
)

// nest follows the wrapped writes that one attempt makes.
type nest struct {
	l       *Layer
	claimed *machine.Record
	noted   atomic.Bool
	writes  atomic.Int32 // that have not failed
}

// enter counts a nested write. The first is noted in the outer record before it
// is made, so that not even a crash lets the outer intent fail with it standing.
func (n *nest) enter(ctx context.Context) error {
	if n.writes.Add(1); n.noted.Load() {
		return nil
	}
	_, _, err := n.l.applyTo(ctx, n.claimed.ID, machine.Nesting{Claimed: n.claimed}, machine.Session{})
	n.noted.Store(err == nil)
	return err
}

// leave takes back the count of a nested write that had no effect.
func (n *nest) leave(s Status) {
	if !s.Done() && !s.Open() && s != Undone {
		n.writes.Add(-1)
	}
}

// within returns the context of a tool's function for r.
func within(ctx context.Context, r *machine.Record, n *nest) context.Context {
	s := scopeOf(ctx)
	s.outer, s.nest = r.IdempotencyKey, n
	return context.WithValue(s.into(ctx), seam.AttemptKey{}, Attempt{
		IntentID: r.ID, IdempotencyKey: r.IdempotencyKey, Number: r.Attempts, FirstSent: r.FirstSent,
	})
}

// notSent is the result of a claim under which the tool was never run.
func notSent(claimed *machine.Record, why string) machine.Returned {
	return machine.Returned{Claimed: claimed, Unsent: why, Result: machine.Result{Failed: true, Mark: mark.NotApplied, Detail: why}}
}

// run makes the attempt that the flight has just claimed, and records its end.
func (f *flight) run() error {
	claimed := f.rec
	f.session.Sent++
	in, err := f.l.sealer.openInput(&claimed)
	if now := f.l.now(); err != nil || now.Before(claimed.Latest) || !now.Before(claimed.Lease) || !now.Before(claimed.Deadline) {
		// The process was frozen, or the write was slow, or the clock went back and
		// cannot say. Another may have taken over.
		return f.record(notSent(&claimed, "storing its claim took longer than the Lease or the Timeout allows"))
	}
	nested := &nest{l: f.l, claimed: &claimed}
	ctx, abandon := context.WithCancel(within(f.authorized, &claimed, nested))
	lease := f.l.keepLease(&claimed, abandon)
	v := f.l.invoke(ctx, claimed.Deadline, f.tool.run, in)
	ended := func(r returned) machine.Returned {
		lease.stop()
		abandon()
		return machine.Returned{Claimed: &claimed, Nested: nested.writes.Load() > 0, Result: f.l.digest(f.tool, claimed.ID, in, r)}
	}

	r := v.wait()
	f.own, f.cause = r.out, r.err
	if !r.overran {
		return f.record(ended(r))
	}
	go func() { // it cannot be stopped, so Close does not wait for it
		f.l.backlog.add(unsavedEnd{tool: f.tool, end: ended(<-v.done)})
		f.l.saveLate(claimed.ID)
	}()
	return f.refresh()
}

// record stores an attempt's end. If the ledger will not take it, the layer keeps trying.
func (f *flight) record(end machine.Returned) error {
	err := f.step(end)
	if err == nil {
		return nil
	}
	var heardBy *machine.Caller
	f.mu.Lock()
	if f.session.Caller != nil && f.left == "" {
		if f.landed.Store(true); end.OK {
			heardBy = f.session.Caller
		}
	}
	f.mu.Unlock()
	f.l.backlog.add(unsavedEnd{tool: f.tool, end: end, heardBy: heardBy, unsure: errors.Is(err, records.ErrUncertain)})
	return err
}

// disclaim takes back a claim that may have been stored, and under which nothing was sent.
func (l *Layer) disclaim(t *tool, claimed machine.Record) {
	l.backlog.add(unsavedEnd{tool: t, end: notSent(&claimed, "the ledger did not confirm its claim")})
}

// look runs the tool's lookup, with a Timeout of its own, and records what it saw.
func (f *flight) look() error {
	before := f.rec
	f.session.Looked = before.Serial
	ctx, in, obstacle := f.prepare()
	if obstacle != nil {
		return f.step(obstacle)
	}
	ctx = within(ctx, &before, nil)
	began := f.l.now()
	r := f.l.invoke(ctx, began.Add(f.tool.terms.Timeout), f.tool.lookup, in).wait()
	if err := f.step(machine.Looked{Before: &before, Began: began, Result: f.l.digest(f.tool, before.ID, in, r)}); err != nil {
		return err
	}
	if r.mark == mark.RefusedUnderKey {
		f.cause = r.err
	}
	return nil
}

// digest turns what a tool's function returned into what is stored of it.
func (l *Layer) digest(t *tool, id string, in input, r returned) machine.Result {
	known := in.secrets(&t.terms)
	switch {
	case r.err != nil:
		return machine.Result{Failed: true, Mark: r.mark, Wait: r.wait, Detail: l.quote(r.err, known, known.text(r.err))}
	case r.out == nil:
		return machine.Result{}
	}
	// An output that cannot be stored leaves a success without one.
	stored, _ := l.sealer.sealOutput(id, r.out.json, t.terms.SecretOutput, &known)
	return machine.Result{OK: true, Output: stored, RemoteID: known.scrub(r.out.remoteID)}
}
