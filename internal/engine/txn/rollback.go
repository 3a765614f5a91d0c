package txn

import (
	"context"
	"slices"

	"example.com/execlayer/internal/engine/driver"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// awaitRollback rolls txn back for a caller, and goes on if the caller leaves.
func (c *Coordinator) awaitRollback(ctx context.Context, txn machine.Record, caller *machine.Caller) machine.Record {
	done := make(chan machine.Record, 1)
	c.Process.Spawn(func() {
		next := txn
		defer func() { done <- next }()
		if after, err := c.RollBack(ctx, txn, caller); err != nil {
			c.Process.Complain("execlayer: a rollback is left to the worker", err)
		} else {
			next = after
		}
	})
	select {
	case next := <-done:
		return next
	case <-ctx.Done():
		return txn
	}
}

// RollBack undoes an aborted transaction's steps, the last first. It stops at
// an undo that is still to come, and goes past one that needs a person. Any
// number of processes may do this at once: each undo is an intent.
func (c *Coordinator) RollBack(ctx context.Context, txn machine.Record, caller *machine.Caller) (machine.Record, error) {
	var end machine.RolledBack
	for _, id := range slices.Backward(txn.Steps) {
		step, err := c.Journal.Reload(ctx, id)
		if err != nil {
			return txn, err
		}
		if !step.Bound || step.Transaction != txn.ID || step.State != ledger.Succeeded {
			continue
		}
		t := c.Tools.Get(step.Tool)
		if t == nil {
			return txn, nil // for a process that has the tool
		}
		undo, err := c.undo(ctx, t, step, caller)
		if err != nil {
			return txn, err
		}
		if undo.State == ledger.Due || undo.State == ledger.Running || undo.State == ledger.Accepted {
			end.Waiting, end.Until = true, undo.NotBefore
			if undo.State == ledger.Running {
				end.Until = undo.Lease
			}
			break
		}
	}
	return c.Step(ctx, txn.ID, caller, func(steps []machine.Record) machine.Event {
		end.Steps = steps
		return end
	})
}

// undo reverses one step as far as is possible now, and returns the record of
// that. For a step that cannot be undone there is none.
func (c *Coordinator) undo(ctx context.Context, t *tool.Tool, step machine.Record, caller *machine.Caller) (machine.Record, error) {
	undo, err := c.Journal.DB.Load(context.WithoutCancel(ctx), machine.UndoID(&step))
	if err != nil {
		return undo, err
	}
	if obstacle := undoObstacle(t, &step); obstacle != "" {
		_, _, err := c.Journal.Apply(ctx, step, machine.Stranded{Reason: obstacle}, machine.Session{})
		return machine.Record{}, err
	}
	p := t.Undo.NewRound(undo.ID, step.Actor, scope.Request{ID: step.RequestID, Conversation: step.Conversation, Model: step.Model}, nil)
	p.Transaction, p.Undoes, p.Args, p.SealedArgs = step.Transaction, step.ID, step.Args, step.SealedArgs
	p.Reverses = machine.Payload{Shown: step.Output, Sealed: step.SealedOutput}
	if undo, _, err = c.Journal.Apply(ctx, undo, machine.Open{Proposal: &p}, machine.Session{}); err != nil {
		return undo, err
	}
	if caller == nil {
		undo, err = c.Driver.Work(ctx, t.Undo, undo)
	} else {
		drive := c.Driver.For(context.WithoutCancel(ctx), t.Undo, undo.ID, driver.Caller{Caller: machine.Caller{Actor: caller.Actor, Request: caller.Request}})
		drive.Join(undo)
		undo, err = drive.Record()
	}
	if err == nil && undo.State == ledger.Succeeded {
		_, _, err = c.Journal.Apply(ctx, step, machine.Reversed{Undo: undo.ID}, machine.Session{})
	}
	return undo, err
}

// dropUndos adds to the write that ends a transaction the end of its waiting
// undos. Otherwise one could still run after a person has reversed its step by hand.
func (c *Coordinator) dropUndos(ctx context.Context, steps []machine.Record, updates []records.Update) ([]records.Update, error) {
	var ids []string
	for i := range steps {
		if s := steps[i].State; s == ledger.Succeeded || s == ledger.Undone { // one that the service took back may have an undo waiting
			ids = append(ids, machine.UndoID(&steps[i]))
		}
	}
	undos, err := c.Journal.DB.LoadAll(context.WithoutCancel(ctx), ids)
	for i := 0; err == nil && i < len(undos); i++ {
		var next machine.Record
		next, _, err = machine.Step(undos[i], machine.Dropped{}, machine.Session{}, c.Process.Now())
		updates = append(updates, records.Update{Old: &undos[i], New: &next})
	}
	return updates, err
}

// undoObstacle says why a step cannot be undone, if it cannot.
func undoObstacle(t *tool.Tool, step *machine.Record) string {
	switch {
	case t.Undo == nil:
		return "its transaction was aborted, and its tool has no Undo"
	case step.Output == nil && !t.Terms.NoOutput:
		return "its transaction was aborted, and Undo needs an output that was not stored"
	}
	return ""
}
