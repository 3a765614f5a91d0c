package execlayer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Transact runs steps as one transaction named id. The wrapped writes that
// steps makes with its context are the transaction's steps, and id is their
// request. If steps returns nil the transaction commits. If it returns an error
// the transaction aborts, and the steps that it caused are undone in reverse
// order; the worker finishes that after a crash.
//
// While a step's status is Open nothing is decided, and Transact returns that
// status. Call it again with the same id: finished steps replay, and it goes
// on. Once the decision is stored, steps never runs again for that id.
//
// After an abort the [*Error] is Failed if nothing had happened, Undone if all
// of it was reversed, and otherwise Unknown. On the call that aborted,
// [errors.Is] finds the error from steps. A transaction has at most 256 steps.
func (l *Layer) Transact(ctx context.Context, id string, steps func(context.Context) error) error {
	s := scopeOf(ctx)
	name := fmt.Sprintf("transaction %.100q", id)
	if !l.enter(s.layer == l) {
		return refusal(Unavailable, name, "the application is shutting down", ErrClosed).err()
	}
	defer l.leave()
	if s.request.ID = id; s.outer != "" {
		s.request.Time = l.now()
	}
	txn, refused := l.openTransaction(ctx, s, name)
	if refused != nil {
		return refused.err()
	}
	caller := &machine.Caller{Actor: s.actor.ID, Request: id}
	var cause error
	if txn.Done() {
		_, _, _ = l.apply(ctx, txn, nil, machine.Session{Caller: caller}) // only evidence of what it was told
	} else if txn.Undecided() {
		var open *result
		if txn, open, cause = l.runSteps(ctx, s, txn.ID, caller, steps); open != nil {
			open.Message = fmt.Sprintf("The %s is not decided yet. %s", name, open.Message)
			open.Output, open.cause = nil, cause
			return open.err()
		}
	}
	if txn.Aborted && !txn.Done() {
		txn = l.awaitRollback(s.inside(l).into(ctx), txn, caller)
	}
	return transactionResult(&txn, name, cause).err()
}

func transactionResult(txn *machine.Record, name string, cause error) *result {
	res := &result{cause: cause, Reply: Reply{IntentID: txn.ID}}
	switch txn.State {
	case ledger.Succeeded:
		res.Status = Succeeded
	case ledger.Failed:
		res.Status, res.Message = Failed, fmt.Sprintf("The %s was aborted, and none of it happened.", name)
	case ledger.Undone:
		res.Status, res.Message = Undone, fmt.Sprintf("The %s was aborted, and all that it had done was reversed.", name)
	case ledger.Unknown:
		res.Status, res.Message = Unknown, fmt.Sprintf("The %s was aborted, but some of it may still stand. A person has to check. Do not try another way.", name)
	default:
		res.Status, res.Message = Unknown, fmt.Sprintf("The %s was aborted, and is still being reversed. Do not try another way. Repeat it to learn the outcome.", name)
	}
	return res
}

// openTransaction returns the record of the transaction that s's request names, new if need be.
func (l *Layer) openTransaction(ctx context.Context, s scope, name string) (machine.Record, *result) {
	var none machine.Record
	switch err := checkNames(s.actor, s.request); {
	case err != nil:
		return none, refusal(Invalid, name, err.Error(), err)
	case s.request.ID == "":
		return none, refusal(Invalid, name, "it needs an id that is the same when it is repeated", nil)
	case s.txn != nil:
		return none, refusal(Invalid, name, "transactions cannot be nested; make its calls steps of the outer one", nil)
	case ctx.Err() != nil:
		return none, refusal(Unavailable, name, "its caller stopped waiting", ctx.Err())
	}
	t := &tool{name: machine.TransactionTool, terms: Tool[struct{}, struct{}]{}.withDefaults().terms(l)}
	// A step may hold a secret that the request's text quotes, so only the steps keep that text.
	s.request.Text = ""
	p := l.newRecord(machine.IntentID(l.cfg.Namespace, s.actor.Tenant, t.name, s.request.ID), t, s.actor, s.request, nil)
	txn, err := l.db.Load(ctx, p.ID)
	if err == nil {
		txn, _, err = l.apply(ctx, txn, machine.Open{Proposal: &p}, machine.Session{})
	}
	switch {
	case err != nil:
		return none, ledgerDown(name, err)
	case txn.Actor.ID != s.actor.ID:
		return none, &result{Reply: Reply{Status: Conflict, IntentID: txn.ID,
			Message: fmt.Sprintf("Another actor has a %s (intent %s). This call sent nothing. Give this one another id.", name, txn.ID)}}
	}
	return txn, nil
}

// transaction is one run of a transaction's steps.
type transaction struct {
	id    string
	mu    sync.Mutex
	open  map[string]Reply // the calls whose latest status is Open, by intent
	known secrets          // of every call, refused ones and reads too
}

func (t *transaction) scrub(err error, more secrets) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(t.known, more).text(err)
}

func (t *transaction) note(c *call, r *result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.tool != nil {
		t.known = append(t.known, secretsIn(c.raw.Args, c.tool.terms.SecretArgs)...)
		t.known = append(t.known, secretsIn(r.Output, c.tool.terms.SecretOutput)...)
	}
	if r.Status.Open() {
		t.open[r.IntentID] = r.Reply
	} else if r.Status != Conflict && r.Status != Held {
		delete(t.open, r.IntentID)
	}
}

func (t *transaction) firstOpen() *result {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.open) == 0 {
		return nil
	}
	return &result{Reply: t.open[slices.Min(slices.Collect(maps.Keys(t.open)))]}
}

// runSteps runs steps and stores the decision, or says what keeps the transaction open.
func (l *Layer) runSteps(ctx context.Context, s scope, id string, caller *machine.Caller, steps func(context.Context) error) (txn machine.Record, open *result, cause error) {
	run := &transaction{id: id, open: map[string]Reply{}}
	inside := s.inside(l)
	inside.txn, inside.outer, inside.onReply = run, "", s.onReply
	cause = steps(inside.into(ctx))
	if open = run.firstOpen(); open != nil {
		return txn, open, cause
	}
	txn, err := l.stepTransaction(ctx, id, caller, func(steps []machine.Record) machine.Event {
		open = nil
		if step := machine.OpenStep(steps); step != nil {
			open = l.answer(step, machine.Action{Status: step.Status(l.now())}, true)
		}
		e := machine.Decide{Steps: steps, Abort: cause != nil}
		if cause != nil {
			e.Reason = run.scrub(cause, l.sealer.secretsOf(steps...))
		}
		return e
	})
	switch {
	case err != nil:
		l.complain("execlayer: cannot write the ledger", err)
		return txn, &result{Reply: Reply{Status: Unknown, IntentID: id,
			Message: "Its records cannot be reached. Do not say that it failed or try another way. Repeat it to learn the outcome."}}, joinErrors(cause, err)
	case !txn.Undecided():
		open = nil
	}
	return txn, open, cause
}

// enlist returns the update that makes step part of the call's transaction.
func (c *call) enlist(step *machine.Record) (records.Update, *result) {
	txn, err := c.l.reload(c.ctx, c.txn.id)
	if errors.Is(err, ErrNotFound) {
		return records.Update{}, refusal(Invalid, c.tool.name, "its transaction is in another ledger", nil)
	} else if err != nil {
		return records.Update{}, ledgerDown(c.tool.name, err)
	}
	next, _, err := machine.Step(txn, machine.Enlist{Step: step}, machine.Session{}, c.l.now())
	if err != nil {
		return records.Update{}, c.refuse(Invalid, err)
	}
	return records.Update{Old: &txn, New: &next}, nil
}
