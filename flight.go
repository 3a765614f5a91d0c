package execlayer

import (
	"context"
	"errors"
	"sync/atomic"

	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// flight drives one intent for a caller or the worker: it steps the machine,
// stores the result, and does what the machine says, until that is to rest.
type flight struct {
	l     *Layer
	tool  *tool
	id    string
	ctx   context.Context // ends when the caller leaves; only its values reach the tool
	began bool            // its caller began the round
	typed bool

	session    machine.Session
	rec        machine.Record
	act        machine.Action
	authorized context.Context // in which the attempt being claimed was authorized
	own        *output         // of its successful attempt
	cause      error           // of its last failure
	trouble    error           // why the ledger stopped it
	proven     bool            // rec is a success that the last write may not have stored

	// mu is held across each write, so a caller leaves either before a write,
	// which then knows, or after it, and takes the answer if there is one.
	mu      latch.Latch
	left    Status      // what the caller was told on leaving
	landed  atomic.Bool // the caller has, or is about to have, its answer
	inDoubt atomic.Bool
	done    chan struct{}
}

func (l *Layer) newFlight(ctx context.Context, t *tool, id string, caller *machine.Caller) *flight {
	return &flight{
		l: l, tool: t, id: id, ctx: ctx, mu: latch.New(), done: make(chan struct{}),
		session: machine.Session{Terms: &t.terms, Lease: l.cfg.Lease, Drives: true, Caller: caller},
	}
}

func (c *call) caller() *machine.Caller {
	return &machine.Caller{Actor: c.actor.ID, Request: c.request.ID, Digest: c.args.Digest}
}

func (c *call) flight() *flight {
	f := c.l.newFlight(c.ctx, c.tool, c.proposal.ID, c.caller())
	f.typed, f.session.NoSend = c.typed != nil, c.expired() || c.decision.Level == policy.Suggest
	return f
}

// step stores one event. After an error the flight's record is as it was, unless it is proven.
func (f *flight) step(e machine.Event) error {
	f.mu.Lock()
	if f.session.Caller != nil && f.ctx.Err() != nil {
		f.session.Caller.Left = machine.Status(f.depart())
	}
	// After Close, a flight may still make its first move, but no more.
	f.session.Stop = f.session.Stop || f.l.closing.Err() != nil && f.session.Sent+f.session.Looked > 0
	next, act, err := f.l.store(f.ctx, f.rec, e, f.session)
	// A success is true whether or not it is stored, and a failed write may have stored it as heard.
	if f.proven = err != nil && act.Do == machine.Rest && Status(act.Status).Done(); err == nil || f.proven {
		f.rec, f.act = next, act
		f.inDoubt.Store(act.Status == machine.Unknown)
		if act.Do == machine.Rest {
			f.landed.Store(true)
		}
	}
	f.mu.Unlock()
	if err == nil {
		f.l.announce(&next)
	} else if act.Do == machine.Run && errors.Is(err, records.ErrUncertain) {
		f.l.disclaim(f.tool, next)
	}
	return err
}

// refresh reads the record again and steps it.
func (f *flight) refresh() error {
	f.l.backlog.save(f.ctx, f.id)
	r, err := f.l.reload(f.ctx, f.id)
	if err != nil {
		return err
	}
	f.rec = r
	return f.step(nil)
}

// depart fixes, under mu, what a caller whose context has ended is told.
func (f *flight) depart() Status {
	if f.left == "" {
		if f.left = Pending; f.inDoubt.Load() {
			f.left = Unknown
		}
	}
	return f.left
}

// join takes up a stored round for a call that repeats it. If this process is
// already driving the intent, the call shares that outcome.
func (f *flight) join(stored machine.Record) *result {
	f.rec, f.session.Caller.Round = stored, stored.Round
	f.inDoubt.Store(stored.Status(f.l.now()) == machine.Unknown)
	f.trouble = f.step(machine.Repeat{})
	for f.trouble == nil && f.act.Do != machine.Rest {
		other := f.l.flights.addFirst(f)
		if other == nil {
			return f.carry()
		}
		select {
		case <-other.done:
		case <-f.ctx.Done():
			f.inDoubt.Store(f.inDoubt.Load() || other.inDoubt.Load())
			return f.departure(f.depart())
		}
		// A caller before it has tried all that a call may; the worker leaves retries to come.
		f.session.Stop = other.session.Caller != nil && other.act.Status == machine.Unknown
		f.trouble = f.refresh()
		if c := f.session.Caller; f.rec.Round != c.Round && other.won(c) {
			// Another round has begun already, and only that flight still has this one's output.
			f.rec, f.act, f.trouble = other.rec, machine.Action{Status: other.rec.Status(f.l.now())}, nil
		}
	}
	return f.result()
}

// won reports whether a finished flight saw c's round stored as a success. For
// a PUT, a later round that set the same value will do.
func (f *flight) won(c *machine.Caller) bool {
	ours := f.rec.Round == c.Round || f.rec.Round > c.Round && f.rec.Terms.Idempotent
	return ours && f.rec.State == ledger.Succeeded && f.rec.Matches(c.Digest)
}

// carry flies a registered flight, and returns its caller's result as soon as
// there is one or the caller leaves.
func (f *flight) carry() *result {
	if f.act.Do == machine.Rest || f.ctx.Done() == nil {
		f.fly()
		return f.result()
	}
	f.l.spawn(f.fly)
	select {
	case <-f.done:
		return f.result()
	case <-f.ctx.Done():
	}
	f.mu.Lock()
	left := f.left
	if left == "" && !f.landed.Load() {
		left = f.depart()
	}
	f.mu.Unlock()
	if left != "" {
		return f.departure(left)
	}
	<-f.done
	return f.result()
}

func (f *flight) departure(status Status) *result {
	var r machine.Record
	r.Tool = f.tool.name
	return &result{cause: f.ctx.Err(), Reply: Reply{Status: status, IntentID: f.id, Message: describe(&r, status, false)}}
}

func (f *flight) fly() {
	defer f.l.flights.remove(f)
	var pace poller
	for f.trouble == nil && f.act.Do != machine.Rest {
		switch f.act.Do {
		case machine.Send:
			f.trouble = f.send()
		case machine.Run:
			f.trouble = f.run()
		case machine.Look:
			f.trouble = f.look()
		case machine.Wait:
			began := f.l.now()
			err := f.l.sleep(context.WithoutCancel(f.ctx), f.act.Until.Sub(began))
			f.session.Stop = err != nil || f.act.Until.After(began) && !f.l.now().After(began) // a clock that does not move would never get there
			f.trouble = f.refresh()
		case machine.Watch:
			if f.answerUnsaved() {
				return
			}
			f.session.Stop = !pace.wait(f.ctx, f.l)
			f.trouble = f.refresh()
		case machine.Rest:
		}
	}
	if f.trouble != nil {
		f.l.complain("execlayer: cannot update the ledger", f.trouble)
	}
}

// answerUnsaved reports whether the attempt being watched has ended in this
// process and could not be stored. If so, it sets the flight's answer.
func (f *flight) answerUnsaved() bool {
	end, ok := f.l.backlog.endOf(&f.rec)
	if ok && end.OK {
		f.rec, f.act, _ = machine.Step(f.rec, end, machine.Session{}, f.l.now())
	} else if ok {
		f.act = machine.Action{Status: machine.Unknown}
	}
	return ok
}

// result is the caller's answer once the flight is over.
func (f *flight) result() *result {
	if f.left != "" && f.ctx.Err() != nil && !f.rec.Done() {
		return f.departure(f.left)
	}
	replayed := !f.began && f.session.Sent == 0
	act := f.act
	if f.trouble != nil && !f.proven {
		// Only what is stored can be reported, and a success.
		act = machine.Action{Status: f.rec.Status(f.l.now())}
		if f.rec.Token != 0 && f.session.Sent > 0 || f.rec.Round != f.session.Caller.Round {
			act.Status = machine.Unknown
		}
	}
	var res *result
	switch {
	case f.own != nil && (f.own.json != nil || f.typed):
		res = &result{value: f.own.value, Reply: Reply{
			Status: Succeeded, IntentID: f.id, Output: f.own.json, Replayed: replayed, Message: describe(&f.rec, Succeeded, replayed),
		}}
	case f.own != nil:
		res = f.l.answer(&f.rec, machine.Action{Status: machine.AlreadyDone}, replayed)
	case act.Status == machine.AlreadyDone && f.tool.terms.NoOutput:
		res = &result{Reply: Reply{Status: Succeeded, IntentID: f.id, Replayed: replayed, Message: describe(&f.rec, Succeeded, replayed)}}
	case act.Status == machine.Replaced && replayed:
		return conflict(&f.rec, f.rec.Transaction, f.l.now())
	case act.Status == machine.Replaced:
		res = f.l.answer(&f.rec, machine.Action{Status: machine.Unknown}, false)
	default:
		res = f.l.answer(&f.rec, act, replayed)
	}
	if res.cause == nil && !res.Status.Done() {
		res.cause = joinErrors(f.cause, f.trouble)
	}
	return res
}
