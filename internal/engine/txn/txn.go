// Package txn runs transactions: several wrapped writes that all stand, or are
// undone in reverse order. A transaction has a record of its own, which lists
// its steps and holds the decision, so any process can finish it after a crash.
package txn

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/latch"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
)

// Coordinator opens, decides and rolls back transactions.
type Coordinator struct {
	Process  *process.Process
	Journal  *journal.Journal
	Tools    *tool.Registry
	Driver   *driver.Driver
	Keys     secret.Keys
	Settings tool.Settings
}

// Transact is the root package's Layer.Transact.
func (c *Coordinator) Transact(ctx context.Context, id string, steps func(context.Context) error) *reply.Result {
	s := scope.Of(ctx)
	name := fmt.Sprintf("transaction %.100q", id)
	if !c.Process.Enter(s.Process == c.Process) {
		return reply.ShuttingDown(name, process.ErrClosed)
	}
	defer c.Process.Leave()
	if s.Request.ID = id; s.Outer != "" {
		s.Request.Time = c.Process.Now()
	}
	txn, refused := c.open(ctx, s, name)
	if refused != nil {
		return refused
	}
	caller := &machine.Caller{Actor: s.Actor.ID, Request: id}
	var cause error
	if s.Nest != nil {
		steps := &nestedSteps{Nest: s.Nest}
		s.Nest = steps
		defer func() { steps.end(&txn) }()
	}
	if txn.Done() {
		_, _, _ = c.Journal.Apply(ctx, txn, nil, machine.Session{Caller: caller}) // only evidence of what it was told
	} else if txn.Undecided() {
		var open *reply.Result
		if txn, open, cause = c.runSteps(ctx, s, txn.ID, caller, steps); open != nil {
			open.Message = fmt.Sprintf("The %s is not decided yet. %s", name, open.Message)
			open.Output, open.Cause = nil, cause
			return open
		}
	}
	if txn.Aborted && !txn.Done() {
		txn = c.awaitRollback(s.Inside(c.Process).Into(ctx), txn, caller)
	}
	return reply.OfTransaction(&txn, name, cause)
}

// open returns the record of the transaction that s's request names, new if need be.
func (c *Coordinator) open(ctx context.Context, s scope.Scope, name string) (machine.Record, *reply.Result) {
	var none machine.Record
	switch err := scope.CheckNames(s.Actor, s.Request); {
	case err != nil:
		return none, reply.Refusal(reply.Invalid, name, err.Error(), err)
	case s.Request.ID == "":
		return none, reply.Refusal(reply.Invalid, name, "it needs an id that is the same when it is repeated", nil)
	case s.Txn != nil:
		return none, reply.Refusal(reply.Invalid, name, "transactions cannot be nested; make its calls steps of the outer one", nil)
	case ctx.Err() != nil:
		return none, reply.CallerLeft(name, ctx.Err())
	}
	t := tool.Transaction(c.Settings)
	// A step may hold a secret that the request's text quotes, so only the steps keep that text.
	s.Request.Text = ""
	p := t.NewRound(machine.IntentID(c.Settings.Namespace, s.Actor.Tenant, t.Name, s.Request.ID), s.Actor, s.Request, nil)
	txn, err := c.Journal.DB.Load(ctx, p.ID)
	if err == nil {
		txn, _, err = c.Journal.Apply(ctx, txn, machine.Open{Proposal: &p}, machine.Session{})
	}
	switch {
	case err != nil:
		return none, reply.LedgerDown(name, err)
	case txn.Actor.ID != s.Actor.ID:
		return none, &reply.Result{Reply: reply.Reply{Status: reply.Conflict, IntentID: txn.ID,
			Message: fmt.Sprintf("Another actor has a %s (intent %s). This call sent nothing. Give this one another id.", name, txn.ID)}}
	}
	return txn, nil
}

// runSteps runs steps and stores the decision, or says what keeps the transaction
// open. While a step is in doubt, a commit could lack it and a rollback could miss it.
func (c *Coordinator) runSteps(ctx context.Context, s scope.Scope, id string, caller *machine.Caller, steps func(context.Context) error) (txn machine.Record, open *reply.Result, cause error) {
	run := &run{Latch: latch.New(), id: id, open: map[string]reply.Reply{}}
	inside := s.Inside(c.Process)
	inside.Txn, inside.Outer, inside.OnReply = run, "", s.OnReply
	cause = steps(inside.Into(ctx))
	if open = run.firstOpen(); open != nil {
		return txn, open, cause
	}
	txn, err := c.Step(ctx, id, caller, func(steps []machine.Record) machine.Event {
		open = nil
		if step := machine.OpenStep(steps); step != nil { // from an earlier run, which this one did not repeat
			now := c.Process.Now()
			open = reply.Of(c.Keys, step, machine.Action{Status: step.Status(now)}, true, now)
		}
		e := machine.Decide{Steps: steps, Abort: cause != nil}
		if cause != nil {
			e.Reason = run.scrub(cause, c.Keys.SecretsOf(steps...))
		}
		return e
	})
	switch {
	case err != nil:
		c.Process.Complain("execlayer: cannot write the ledger", err)
		return txn, &reply.Result{Reply: reply.Reply{Status: reply.Unknown, IntentID: id,
			Message: "Its records cannot be reached. Do not say that it failed or try another way. Repeat it to learn the outcome."}}, reply.JoinCauses(cause, err)
	case !txn.Undecided():
		open = nil
	}
	return txn, open, cause
}

// run is one run of a transaction's steps.
type run struct {
	latch.Latch // held while a step is added to the record

	id    string
	mu    sync.Mutex
	open  map[string]reply.Reply // the calls whose latest status is Open, by intent
	known secret.Values          // of every call, refused ones and reads too
}

func (t *run) ID() string { return t.id }

func (t *run) Saw(res *reply.Result, known secret.Values) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.known = append(t.known, known...)
	switch r := res.Reply; {
	case res.Blocked:
		// The effect that this step was for may exist. A commit would lack the step, and
		// an abort would undo the others and say that nothing stands.
		r.Status, r.Earlier, r.Message = reply.Unknown, "", "One of its steps is held. "+r.Message+
			" The transaction stays undecided, even if that call succeeds, until the hold ends or a person decides."
		t.open[r.IntentID] = r
	case r.Status.Open():
		t.open[r.IntentID] = r
	case r.Status != reply.Conflict && r.Status != reply.Held: // these name another intent, and do not settle it
		delete(t.open, r.IntentID)
	}
}

// scrub returns the text of the error that aborts the transaction, which may quote any step's secrets.
func (t *run) scrub(err error, more secret.Values) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(t.known, more).Text(err)
}

func (t *run) firstOpen() *reply.Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.open) == 0 {
		return nil
	}
	return &reply.Result{Reply: t.open[slices.Min(slices.Collect(maps.Keys(t.open)))]}
}

// nestedSteps counts the steps of a transaction that runs inside a tool.
type nestedSteps struct {
	scope.Nest
	standing atomic.Int32
}

func (n *nestedSteps) Leave(s reply.Status) {
	if n.Nest.Leave(s); s.MayStand() {
		n.standing.Add(1)
	}
}

// end tells the outer tool's attempt if none of the steps stands any more. Its
// "nothing happened" is then true, and need not wait for a person.
func (n *nestedSteps) end(txn *machine.Record) {
	if txn.State == ledger.Undone || txn.State == ledger.Failed {
		for range n.standing.Swap(0) {
			n.Nest.Leave(reply.Failed)
		}
	}
}
