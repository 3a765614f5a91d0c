package driver

import (
	"errors"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Start works out the round that the caller would begin on top of stored, and
// stores nothing. Follow it with [Drive.Commit], or drop the drive.
func (v *Drive) Start(stored, proposal *machine.Record, d policy.Decision) *machine.Record {
	start := machine.Start{Proposal: proposal, Claim: machine.Claim{Decision: d, Token: newToken(), Proof: v.proof(proposal)}}
	v.rec, v.act, _ = machine.Step(*stored, start, v.session, v.driver.Process.Now())
	return &v.rec
}

// Commit stores the round from Start, which is the first of updates. If it
// returns nil, [Drive.Await] must follow. Its errors are those of [records.DB.Commit].
func (v *Drive) Commit(updates ...records.Update) error {
	v.began = true
	v.driver.add(v) // before the write, so that a parallel call never takes it for abandoned
	err := v.driver.Journal.DB.Commit(v.ctx, updates...)
	if err == nil {
		v.session.Caller.Round, v.authorized = v.rec.Round, v.asStored(v.ctx, &v.rec)
		return nil
	}
	v.driver.remove(v)
	if errors.Is(err, records.ErrUncertain) && v.rec.State == ledger.Running {
		v.disclaim(v.rec)
	}
	return err
}

// Join takes up a stored round for a call that repeats it. If this process is
// already driving the intent, the call shares that outcome.
func (v *Drive) Join(stored machine.Record) *reply.Result {
	now := v.driver.Process.Now
	v.rec, v.session.Caller.Round = stored, stored.Round
	if stored.State == ledger.Undone {
		// If a new round overtakes this caller, it must not be told that its own was done.
		v.session.Caller.Round = 0
	}
	v.inDoubt.Store(stored.Status(now()) == machine.Unknown)
	v.trouble = v.step(machine.Repeat{})
	for v.trouble == nil && v.act.Do != machine.Rest {
		other := v.driver.addFirst(v)
		if other == nil {
			return v.Await()
		}
		select {
		case <-other.done:
		case <-v.ctx.Done():
			v.inDoubt.Store(v.inDoubt.Load() || other.inDoubt.Load())
			return v.departure(v.depart())
		}
		// A caller before it has tried all that a call may. Ten waiting callers must
		// not each try as much again: the worker has the retries that are to come.
		v.session.Stop = other.session.Caller != nil && other.act.Status == machine.Unknown
		v.trouble = v.refresh()
		if c := v.session.Caller; v.rec.Round != c.Round && other.won(c) {
			// Another round has begun already, and only that drive still has this one's output.
			v.rec, v.act, v.trouble = other.rec, machine.Action{Status: other.rec.Status(now())}, nil
		}
	}
	return v.result()
}

// won reports whether a finished drive saw c's round stored as a success. For
// a PUT, a later round that set the same value will do.
func (v *Drive) won(c *machine.Caller) bool {
	ours := v.rec.Round == c.Round || v.rec.Round > c.Round && v.rec.Terms.Idempotent
	return ours && v.rec.State == ledger.Succeeded && v.rec.Matches(c.Digest)
}

// Await runs a registered drive, and returns its caller's result as soon as
// there is one or the caller leaves.
func (v *Drive) Await() *reply.Result {
	if v.began {
		v.driver.Journal.Announce(&v.rec) // not in Commit, whose caller may hold a lock
	}
	if v.act.Do == machine.Rest || v.ctx.Done() == nil {
		v.loop() // nothing can make this caller leave early, so it needs no goroutine
		return v.result()
	}
	v.driver.Process.Spawn(v.loop)
	select {
	case <-v.done:
		return v.result()
	case <-v.ctx.Done():
	}
	v.mu.Lock()
	left := v.left
	if left == "" && !v.answered.Load() {
		left = v.depart()
	}
	v.mu.Unlock()
	if left != "" {
		return v.departure(left)
	}
	<-v.done // the outcome is stored as heard, so the caller must get it
	return v.result()
}

// depart fixes what a caller whose context has ended is told. While the loop
// runs on another goroutine, it is called under mu.
func (v *Drive) depart() reply.Status {
	if v.left == "" {
		if v.left = reply.Pending; v.inDoubt.Load() {
			v.left = reply.Unknown
		}
	}
	return v.left
}

func (v *Drive) departure(status reply.Status) *reply.Result {
	return reply.Departure(v.tool.Name, v.id, status, v.ctx.Err())
}

// result is the caller's answer once the drive is over.
func (v *Drive) result() *reply.Result {
	end := reply.Ending{
		Record: &v.rec, Action: v.act, Round: v.session.Caller.Round, Began: v.began, Sent: v.session.Sent,
		Left: v.left, Unstored: v.trouble != nil && !v.proven, NoOutput: v.tool.Terms.NoOutput,
	}
	if v.own != nil {
		if end.Own = reply.UnusableOutput; v.own.JSON != nil || v.typed {
			end.Own = reply.UsableOutput
		}
	}
	now := v.driver.Process.Now()
	c := reply.Conclude(end, now)
	switch c.Source {
	case reply.FromDeparture:
		return v.departure(v.left)
	case reply.FromConflict:
		return reply.InConflict(&v.rec, v.rec.Transaction, now)
	case reply.FromAttempt:
		res := reply.Success(&v.rec, nil, c.Replayed, v.act.News)
		if v.own != nil {
			res.Output, res.Value = v.own.JSON, v.own.Value
		}
		return res
	default:
		res := reply.Of(v.driver.Keys, &v.rec, c.Action, c.Replayed, now)
		if res.Cause == nil && !res.Status.Done() {
			res.Cause = reply.JoinCauses(v.cause, v.trouble)
		}
		return res
	}
}
