package execlayer

import (
	"context"
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// awaitRollback rolls txn back for a caller, and goes on if the caller leaves.
func (l *Layer) awaitRollback(ctx context.Context, txn machine.Record, caller *machine.Caller) machine.Record {
	done := make(chan machine.Record, 1)
	l.spawn(func() {
		next := txn
		defer func() { done <- next }()
		if after, err := l.rollBack(ctx, txn, caller); err != nil {
			l.complain("execlayer: a rollback is left to the worker", err)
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

// rollBack undoes an aborted transaction's steps, the last first. It stops at
// an undo that is still to come, and goes past one that needs a person. Any
// number of processes may do this at once: each undo is an intent.
func (l *Layer) rollBack(ctx context.Context, txn machine.Record, caller *machine.Caller) (machine.Record, error) {
	var end machine.RolledBack
	for _, id := range slices.Backward(txn.Steps) {
		step, err := l.reload(ctx, id)
		if err != nil {
			return txn, err
		}
		if !step.Bound || step.Transaction != txn.ID || step.State != ledger.Succeeded {
			continue
		}
		t := l.tools.get(step.Tool)
		if t == nil {
			return txn, nil // for a process that has the tool
		}
		undo, err := l.undo(ctx, t, step, caller)
		if err != nil {
			return txn, err
		}
		if undo.State == ledger.Due || undo.State == ledger.Running {
			end.Waiting, end.Until = true, undo.NotBefore
			if undo.State == ledger.Running {
				end.Until = undo.Lease
			}
			break
		}
	}
	return l.stepTransaction(ctx, txn.ID, caller, func(steps []machine.Record) machine.Event {
		end.Steps = steps
		return end
	})
}

// undo reverses one step as far as is possible now, and returns the record of
// that. For a step that cannot be undone there is none.
func (l *Layer) undo(ctx context.Context, t *tool, step machine.Record, caller *machine.Caller) (machine.Record, error) {
	undo, err := l.db.Load(context.WithoutCancel(ctx), machine.UndoID(&step))
	if err != nil {
		return undo, err
	}
	if obstacle := undoObstacle(t, &step); obstacle != "" {
		_, _, err := l.apply(ctx, step, machine.Stranded{Reason: obstacle}, machine.Session{})
		return machine.Record{}, err
	}
	p := l.newRecord(undo.ID, t.undo, step.Actor, Request{ID: step.RequestID, Conversation: step.Conversation, Model: step.Model}, nil)
	p.Transaction, p.Undoes, p.Args, p.SealedArgs = step.Transaction, step.ID, step.Args, step.SealedArgs
	p.Reverses = machine.Payload{Shown: step.Output, Sealed: step.SealedOutput}
	if undo, _, err = l.apply(ctx, undo, machine.Open{Proposal: &p}, machine.Session{}); err != nil {
		return undo, err
	}
	if caller == nil {
		undo, err = l.work(ctx, t.undo, undo)
	} else {
		f := l.newFlight(context.WithoutCancel(ctx), t.undo, undo.ID, &machine.Caller{Actor: caller.Actor, Request: caller.Request})
		f.join(undo)
		undo, err = f.rec, f.trouble
	}
	if err == nil && undo.State == ledger.Succeeded {
		_, _, err = l.apply(ctx, step, machine.Reversed{Undo: undo.ID}, machine.Session{})
	}
	return undo, err
}

// undoneLate passes on an undo's success that its rollback did not see. While
// the transaction lasts, the rollback would notice anyway, in time.
func (l *Layer) undoneLate(ctx context.Context, undo *machine.Record) error {
	if undo.Undoes == "" {
		return nil
	}
	_, _, err := l.applyTo(ctx, undo.Undoes, machine.Reversed{Undo: undo.ID}, machine.Session{})
	if err == nil {
		_, _, err = l.applyTo(ctx, undo.Transaction, machine.Nudged{}, machine.Session{})
	}
	return err
}

// dropUndos adds to the write that ends a transaction the end of its waiting undos.
func (l *Layer) dropUndos(ctx context.Context, steps []machine.Record, updates []records.Update) ([]records.Update, error) {
	var ids []string
	for i := range steps {
		if steps[i].State == ledger.Succeeded {
			ids = append(ids, machine.UndoID(&steps[i]))
		}
	}
	undos, err := l.db.LoadAll(context.WithoutCancel(ctx), ids)
	for i := 0; err == nil && i < len(undos); i++ {
		var next machine.Record
		next, _, err = machine.Step(undos[i], machine.Dropped{}, machine.Session{}, l.now())
		updates = append(updates, records.Update{Old: &undos[i], New: &next})
	}
	return updates, err
}

func undoObstacle(t *tool, step *machine.Record) string {
	switch {
	case t.undo == nil:
		return "its transaction was aborted, and its tool has no Undo"
	case step.Output == nil && !t.terms.NoOutput:
		return "its transaction was aborted, and Undo needs an output that was not stored"
	}
	return ""
}
