// Package stages holds the steps that a caller's call goes through. The root
// package's chain.go lists them in order.
package stages

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// A Stage does one thing for a call, and says what comes next.
type Stage func(*Call) Verdict

// Verdict is what comes after a stage: go on, start again, or answer.
type Verdict struct {
	result *reply.Result
	stale  bool
}

var (
	// goOn passes the call to the next stage.
	goOn = Verdict{}
	// startAgain says that another writer changed the ledger first. The call goes
	// through [Chain.Reread], and then through the same stage once more.
	startAgain = Verdict{stale: true}
)

// answer ends the call.
func answer(r *reply.Result) Verdict { return Verdict{result: r} }

// Chain is the order of the stages. Read and Write each end in one that answers.
type Chain struct {
	Every []Stage // for any call, replays too
	Read  []Stage // then, for a read-only tool
	Write []Stage // or, for any other

	// Reread are the stages of Write whose reading Record's write rests on. They
	// run again whenever that may be out of date: after a wait, or a lost race.
	Reread []Stage
}

// Runner takes calls through a chain.
type Runner struct {
	Chain     Chain
	Process   *process.Process
	Journal   *journal.Journal
	Tools     *tool.Registry
	Authority *authority.Authority
	Driver    *driver.Driver
	Keys      secret.Keys
}

// Call is one call on its way through the chain. It is reused once its caller
// is answered, so nothing that outlives the caller may point into it.
type Call struct {
	run     *Runner
	ctx     context.Context // the caller's, as hooks and tools get it
	scope   scope.Scope     // the caller's, as it came
	name    string          // of the tool, as given
	raw     json.RawMessage
	arrived time.Time
	tool    *tool.Tool // nil if there is none of that name

	args     params.Args // from Parse
	secrets  secret.Values
	decision policy.Decision // from Authorize

	proposal machine.Record   // from Identify: the round that it would begin
	stored   machine.Record   // from Find: its intent, as last read
	controls records.Controls // read with it
	guard    ledger.Version   // from Hold or Confirm: of its twins, as last read

	cleared  machine.Clearance // from Identify: what its receipt stands for
	separate string            // and the twin in its own request that it names, if any

	drive         *driver.Drive   // from Record: the round that it began
	begun         *machine.Record // that round as it began, if a receipt may have to name it
	perhapsStored bool            // a write that would begin its round failed, and may have applied
}

// calls saves allocating a large struct for every call.
var calls = sync.Pool{New: func() any { return new(Call) }}

// Serve answers one call, and adds it to the audit trail.
func (r *Runner) Serve(ctx context.Context, name string, args json.RawMessage) reply.Reply {
	c := calls.Get().(*Call)
	defer func() {
		*c = Call{}
		calls.Put(c)
	}()
	c.run, c.scope, c.arrived = r, scope.Of(ctx), r.Process.Now()
	c.name, c.raw, c.tool = machine.Clip(name, tool.MaxName), args, r.Tools.Callable(name)
	s := &c.scope
	if s.Outer != "" {
		// A nested call belongs to the attempt that makes it, and is as old as that.
		s.Request.ID, s.Request.Time = s.Outer, time.Time{}
	}
	c.ctx = s.Inside(r.Process).Into(ctx)
	var res *reply.Result
	if r.Process.Enter(s.Process == r.Process) {
		defer r.Process.Leave()
		if res = c.serve(); c.tool != nil && c.tool.Name != c.name {
			res.Renamed(c.tool.Name, c.name)
			c.name = c.tool.Name // in the trail, as in its records
		}
		r.Journal.Emit(c.event(res))
	} else {
		res = reply.ShuttingDown(c.name, process.ErrClosed)
	}
	if s.Txn != nil {
		s.Txn.Saw(res, c.allSecrets(res))
	}
	if s.Typed != nil {
		s.Typed.Result.Store(res)
	}
	return res.Reply
}

func (c *Call) serve() *reply.Result {
	chain := &c.run.Chain
	if v := c.through(chain.Every); v != goOn {
		return v.result
	}
	if c.tool.Info.ReadOnly {
		return c.through(chain.Read).result
	}
	nest := c.scope.Nest
	if nest == nil {
		return c.write()
	}
	var res *reply.Result
	if err := nest.Enter(c.ctx); err != nil {
		res = reply.Refusal(reply.Unavailable, c.name, "the call that it is part of cannot go on", err)
	} else {
		res = c.write()
	}
	nest.Leave(res.Status) // not deferred: after a panic the write may stand
	return res
}

func (c *Call) write() *reply.Result {
	res := c.through(c.run.Chain.Write).result
	if c.perhapsStored {
		return reply.PerhapsBegun(res, c.name, c.proposal.ID)
	}
	return res
}

// through runs stages until one answers. Its own verdict is never to start again.
func (c *Call) through(stages []Stage) Verdict {
	for _, stage := range stages {
		v := stage(c)
		for races := 1; v == startAgain; races++ {
			if races == records.MaxRaces {
				return answer(reply.LedgerDown(c.name, ledger.ErrConflict))
			}
			if v = c.reread(); v == goOn {
				v = stage(c)
			}
		}
		if v != goOn {
			return v
		}
	}
	return goOn
}

func (c *Call) reread() Verdict { return c.through(c.run.Chain.Reread) }

// unlessRepeat answers with a refusal, unless the ledger now has a better answer.
// A parallel copy of this call may just have succeeded, and be the very reason
// that the order is "already refunded" or the cap is full.
func (c *Call) unlessRepeat(refusal *reply.Result) Verdict {
	if v := c.reread(); v != goOn {
		return v
	}
	return answer(refusal)
}

// refuse answers with an error's scrubbed text as the reason.
func (c *Call) refuse(status reply.Status, err error) *reply.Result {
	return reply.Refusal(status, c.name, machine.Clip(c.secrets.Text(err), tool.MaxQuote), err)
}

// left answers a caller whose context has ended, before anything is stored for it.
func (c *Call) left() Verdict {
	if err := c.ctx.Err(); err != nil {
		return answer(reply.CallerLeft(c.name, err))
	}
	return goOn
}

// allSecrets returns the secrets that went into the call or came out, valid or not.
func (c *Call) allSecrets(res *reply.Result) secret.Values {
	if c.tool == nil {
		return nil
	}
	return slices.Concat(secret.In(c.raw, c.tool.Terms.SecretArgs), secret.In(res.Output, c.tool.Terms.SecretOutput))
}

// event is the call's entry in the audit trail. It carries the arguments and the
// reason only where no record does.
func (c *Call) event(res *reply.Result) ledger.Event {
	e := c.scope.Called(c.name, res, c.run.Process.Now())
	e.Rule, e.Replayed = c.decision.Rule, res.Replayed
	if recorded := res.IntentID != "" && res.Status != reply.Conflict && res.Status != reply.Held; recorded {
		return e
	}
	if res.Status != reply.Succeeded {
		e.Detail = cmp.Or(res.Summary, res.Message)
		if res.Status == reply.Unavailable && res.Cause != nil {
			e.Detail += " Cause: " + c.secrets.Text(res.Cause)
		}
		e.Detail = machine.Brief(e.Detail)
	}
	if c.args.JSON != nil {
		e.Args = c.shownArgs()
	}
	return e
}

// shownArgs returns the call's arguments with their secrets masked, or nil if they are long.
func (c *Call) shownArgs() json.RawMessage {
	shown, _ := params.Mask(machine.BriefArgs(c.args.JSON), c.tool.Terms.SecretArgs)
	return shown
}
