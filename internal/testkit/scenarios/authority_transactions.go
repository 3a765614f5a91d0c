package scenarios

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func transactionScenarios(t *testing.T, open opener) {
	group(t, open, "transactions",
		aDecidedTransactionNeverRunsItsStepsAgain,
		anAbortBeforeAnyEffectIsFailed,
		anAbortUndoesOnlyWhatTheTransactionCaused,
		aStepAwaitingApprovalKeepsTheTransactionOpen,
		anUnknownStepKeepsTheTransactionOpenEvenIfIgnored,
		aStepOfAnOpenTransactionIsAConflictElsewhere,
		theTransactionIsItsStepsRequest,
		aPanicInTheStepsDecidesNothing,
		aTransactionLeftOpenIsFlaggedForAPersonToEnd,
		aBadTransactionRunsNothing,
		aStepAfterTheDecisionIsRefused,
		concurrentRunsOfOneTransactionAgree,
		parallelStepsAreAllUndone,
		aTransactionHasABoundOnItsSteps,
	)
}

var errCalledOff = errors.New("called off")

// saga is a world's refunds as steps, with a second service that reverses them.
type saga struct {
	*world
	undos *execlayertest.Service[refund, receipt]
	runs  atomic.Int32 // of the steps
}

func (w *world) saga() *saga { return &saga{world: w, undos: newService[refund](w)} }

// reversible gives tool an Undo. The request's reason is the receipt that it reverses.
func (s *saga) reversible(tool refundTool) wrapper {
	tool.Undo = func(ctx context.Context, in refund, out receipt) error {
		in.Reason = out.ID
		_, err := s.undos.Run(ctx, in)
		return err
	}
	return wrap(tool)
}

// transact has alice run a transaction that refunds order n for n*60.00, for
// each of orders, and then returns end.
func (s *saga) transact(a *app, id string, end error, orders ...int64) error {
	l := a.Layer()
	return l.Transact(staff("alice"), id, func(ctx context.Context) error {
		s.runs.Add(1)
		for _, order := range orders {
			if reply := l.Call(ctx, "refund", []byte(refundOf(order, order*60_00))); !reply.Status.Done() {
				return errors.New(reply.Message)
			}
		}
		return end
	})
}

// ends requires a transaction's status, and returns the id that its error names.
func (s *saga) ends(want execlayer.Status, err error) (id string) {
	s.t.Helper()
	require.Equal(s.t, want, execlayer.StatusOf(err), "%v", err)
	if e, ok := errors.AsType[*execlayer.Error](err); ok {
		return e.Reply.IntentID
	}
	return ""
}

// undone requires the orders that have been reversed, in order.
func (s *saga) undone(orders ...int64) {
	s.t.Helper()
	require.Equal(s.t, orders, s.undoneOrders(), "orders reversed")
}

func (s *saga) undoneOrders() (orders []int64) {
	for _, e := range s.undos.Effects() {
		orders = append(orders, e.In.Order)
	}
	return orders
}

// only returns the one record that matches q.
func (a *app) only(q ledger.Query) ledger.Record {
	a.t.Helper()
	found := a.listed(operator(), q)
	require.Len(a.t, found, 1)
	return found[0]
}

func (a *app) transactionRecord() ledger.Record {
	a.t.Helper()
	return a.only(ledger.Query{Tool: "@transaction"})
}

func aDecidedTransactionNeverRunsItsStepsAgain(_ *testing.T, w *world) {
	for want, end := range map[execlayer.Status]error{execlayer.Succeeded: nil, execlayer.Undone: errCalledOff} {
		w.run(string(want), func(t *testing.T, w *world) {
			s := w.saga()
			a := w.start(s.reversible(w.refunds()))
			err := s.transact(a, "t1", end, 1, 2, 3)
			s.ends(want, err)
			require.ErrorIs(t, err, end)

			for _, wait := range []time.Duration{0, retention + day} {
				w.clock.Advance(wait)
				a.restart()
				a.runDue()
				s.ends(want, s.transact(a, "t1", nil, 4))
			}
			require.EqualValues(t, 1, s.runs.Load())
			w.effects(3)
			if end == nil {
				s.undone()
				return
			}
			s.undone(3, 2, 1)
			require.Equal(t, "r3", s.undos.Effects()[0].In.Reason, "Undo is given its step's output")
		})
	}
}

func anAbortBeforeAnyEffectIsFailed(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	err := s.transact(a, "empty", errCalledOff)
	s.ends(execlayer.Failed, err)
	require.ErrorIs(t, err, errCalledOff)
	w.bank.Script(execlayertest.Refuse("no funds"))
	s.ends(execlayer.Failed, s.transact(a, "refused", nil, 1, 2))
	w.effects(0)
	s.undone()
}

func anAbortUndoesOnlyWhatTheTransactionCaused(_ *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	a.spend(execlayer.Succeeded, 1, 60_00)
	s.ends(execlayer.Succeeded, s.transact(a, "t1", nil, 2))
	s.ends(execlayer.Undone, s.transact(a, "t2", errCalledOff, 1, 2, 3, 3))
	w.effects(3)
	s.undone(3)

	s.ends(execlayer.Undone, s.transact(a, "t3", errCalledOff, 3))
	w.effects(4)
	s.undone(3, 3)
}

func aStepAwaitingApprovalKeepsTheTransactionOpen(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		answer  func(*execlayer.Layer, context.Context, ledger.Ref, string) error
		want    execlayer.Status
		effects int
		undone  []int64
	}{
		"approved": {(*execlayer.Layer).Approve, execlayer.Succeeded, 2, nil},
		"rejected": {(*execlayer.Layer).Reject, execlayer.Undone, 1, []int64{1}},
	} {
		w.run(name, func(t *testing.T, w *world) {
			s := w.saga()
			a, _ := w.governed(managerOver100, s.reversible(w.refunds()))
			step := s.ends(execlayer.AwaitingApproval, s.transact(a, "t1", nil, 1, 2))
			s.ends(execlayer.AwaitingApproval, s.transact(a, "t1", errCalledOff)) // whatever this run's steps do
			a.runDue()
			s.undone()

			require.NoError(t, c.answer(a.Layer(), manager(), a.ref(step), ""))
			a.restart()
			a.runDue()
			s.ends(c.want, s.transact(a, "t1", nil, 1, 2))
			w.effects(c.effects)
			s.undone(c.undone...)
		})
	}
}

func anUnknownStepKeepsTheTransactionOpenEvenIfIgnored(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	w.bank.Script(nil, execlayertest.LoseReply)
	step := s.ends(execlayer.Unknown, s.transact(a, "t1", nil, 1, 2))
	s.ends(execlayer.Unknown, s.transact(a, "t1", nil, 1))
	w.clock.Advance(time.Hour)
	a.runDue()
	require.ErrorIs(t, a.Layer().MarkFailed(operator(), a.transactionRecord().Ref(), ""), execlayer.ErrRunning)
	s.undone()

	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.ref(step), []byte(`{"id":"r2"}`), ""))
	s.ends(execlayer.Undone, s.transact(a, "t1", errCalledOff, 1, 2))
	w.effects(2)
	s.undone(2, 1)
}

func aStepOfAnOpenTransactionIsAConflictElsewhere(_ *testing.T, w *world) {
	s := w.saga()
	a, _ := w.governed(managerOver100, s.reversible(w.refunds()))
	step := s.ends(execlayer.AwaitingApproval, s.transact(a, "t1", nil, 1, 2))
	a.spend(execlayer.Conflict, 1, 60_00)
	a.spend(execlayer.Conflict, 2, 1_00)
	a.expect(as("alice", "t1"), execlayer.Conflict, "refund", refundOf(1, 60_00))
	s.ends(execlayer.Failed, s.transact(a, "t2", nil, 1))

	a.approve(manager(), step)
	s.ends(execlayer.Succeeded, s.transact(a, "t1", nil, 1, 2))
	a.spend(execlayer.Succeeded, 1, 60_00)
	w.effects(2)
	s.undone()
}

func theTransactionIsItsStepsRequest(_ *testing.T, w *world) {
	for name, edit := range map[string]func(*refundTool){
		"no key fields": func(tool *refundTool) { tool.KeyFields = nil },
		"idempotent":    func(tool *refundTool) { tool.Idempotent = true },
		"repeatable":    func(tool *refundTool) { tool.RepeatAfter = time.Second },
	} {
		w.run(name, func(_ *testing.T, w *world) {
			s, tool := w.saga(), w.refunds()
			edit(&tool)
			a, _ := w.governed(managerOver100, s.reversible(tool))
			a.approve(manager(), s.ends(execlayer.AwaitingApproval, s.transact(a, "t1", nil, 1, 2)))
			w.clock.Advance(time.Hour)
			s.ends(execlayer.Succeeded, s.transact(a, "t1", nil, 1, 2))
			w.effects(2)
			w.clock.Advance(time.Hour)
			s.ends(execlayer.Succeeded, s.transact(a, "t2", nil, 1))
			w.effects(3)
		})
	}
}

// leaveOpen runs a transaction that refunds order 1 and panics.
func (s *saga) leaveOpen(a *app) {
	s.t.Helper()
	require.PanicsWithValue(s.t, "nil map", func() {
		_ = a.Layer().Transact(staff("alice"), "t1", func(ctx context.Context) error {
			a.expect(ctx, execlayer.Succeeded, "refund", refundOf(1, 60_00))
			panic("nil map")
		})
	})
}

func aPanicInTheStepsDecidesNothing(_ *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	s.leaveOpen(a)
	a.runDue()
	s.ends(execlayer.Succeeded, s.transact(a, "t1", nil, 1, 2))
	w.effects(2)
	s.undone()
}

func aTransactionLeftOpenIsFlaggedForAPersonToEnd(_ *testing.T, w *world) {
	for action, c := range map[string]struct {
		want   execlayer.Status
		undone []int64
	}{
		"MarkSucceeded": {execlayer.Succeeded, nil},
		"MarkFailed":    {execlayer.Undone, []int64{1}},
	} {
		w.run(action, func(t *testing.T, w *world) {
			s := w.saga()
			a, console := w.start(s.reversible(w.refunds())), w.start()
			s.leaveOpen(a)
			w.clock.Advance(retention + day) // its step keeps what Undo needs
			a.runDue()
			txn := console.only(ledger.Query{Flagged: true})
			require.Equal(t, ledger.FlagLeftOpen, txn.Flag)
			s.undone()

			require.NoError(t, actionsOn(console.Layer(), txn.Ref())[action](operator()))
			console.runDue()
			a.runDue()
			s.undone(c.undone...)
			s.ends(c.want, s.transact(a, "t1", nil, 1, 2))
			require.Empty(t, console.listed(operator(), ledger.Query{NeedsPerson: true}))
			w.effects(1)
		})
	}
}

func aBadTransactionRunsNothing(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	s.leaveOpen(a)
	never := func(context.Context) error {
		t.Error("the steps ran")
		return nil
	}
	over, cancel := context.WithCancel(staff("alice"))
	cancel()
	s.ends(execlayer.Invalid, a.Layer().Transact(staff("alice"), "", never))
	s.ends(execlayer.Conflict, a.Layer().Transact(staff("bob"), "t1", never))
	s.ends(execlayer.Unavailable, a.Layer().Transact(over, "t2", never))
	s.ends(execlayer.Failed, a.Layer().Transact(staff("alice"), "outer", func(ctx context.Context) error {
		err := a.Layer().Transact(ctx, "inner", never)
		s.ends(execlayer.Invalid, err)
		return err
	}))
	s.ends(execlayer.Failed, a.Layer().Transact(memberOf("acme", "alice"), "t1", func(context.Context) error { return errCalledOff }))
	w.effects(1)
	s.undone()
}

func aStepAfterTheDecisionIsRefused(_ *testing.T, w *world) {
	for want, end := range map[execlayer.Status]error{execlayer.Succeeded: nil, execlayer.Failed: errCalledOff} {
		w.run(string(want), func(_ *testing.T, w *world) {
			s := w.saga()
			a := w.start(s.reversible(w.refunds()))
			var kept context.Context
			s.ends(want, a.Layer().Transact(staff("alice"), "t1", func(ctx context.Context) error {
				kept = ctx
				return end
			}))
			a.expect(kept, execlayer.Invalid, "refund", refundOf(1, 60_00))
			w.requests(0)
		})
	}
}

// concurrentRunsOfOneTransactionAgree races runs that commit with runs that abort.
func concurrentRunsOfOneTransactionAgree(_ *testing.T, w *world) {
	for aborters := range 5 {
		w.run(fmt.Sprint(aborters, " of 4 abort"), func(t *testing.T, w *world) {
			s := w.saga()
			var apps [2]*app
			for i := range apps {
				apps[i], _ = w.governed(atLevel(policy.Execute), s.reversible(w.refunds()))
			}
			var heard tally[execlayer.Status]
			var runs sync.WaitGroup
			for i := range 4 {
				runs.Go(func() {
					heard.add(execlayer.StatusOf(s.transact(apps[i%2], "t1", errorIf(i < aborters, "called off"), 1, 2, 3)))
				})
			}
			runs.Wait()

			final := execlayer.StatusOf(s.transact(apps[0], "t1", nil))
			for _, status := range heard.all() {
				require.Equal(t, final, status)
			}
			w.effects(3)
			if final == execlayer.Succeeded {
				s.undone()
			} else {
				require.Equal(t, execlayer.Undone, final)
				s.undone(3, 2, 1)
			}
		})
	}
}

func parallelStepsAreAllUndone(t *testing.T, w *world) {
	s := w.saga()
	a := w.withCap(12, day, s.reversible(w.refunds()))
	s.ends(execlayer.Undone, a.Layer().Transact(staff("alice"), "t1", func(ctx context.Context) error {
		var steps sync.WaitGroup
		for order := range int64(16) {
			steps.Go(func() { a.call(ctx, "refund", refundOf(order, 1)) })
		}
		steps.Wait()
		return errCalledOff
	}))
	w.effects(12)
	var orders []int64
	for _, e := range w.bank.Effects() {
		orders = append(orders, e.In.Order)
	}
	require.ElementsMatch(t, orders, s.undoneOrders())
}

func aTransactionHasABoundOnItsSteps(t *testing.T, w *world) {
	s := w.saga()
	a, _ := w.governed(atLevel(policy.Draft), wrap(w.refunds()))
	s.ends(execlayer.Drafted, a.Layer().Transact(staff("alice"), "t1", func(ctx context.Context) error {
		for order := range int64(256) {
			a.expect(ctx, execlayer.Drafted, "refund", refundOf(order, 1))
		}
		require.Contains(t, a.expect(ctx, execlayer.Invalid, "refund", refundOf(256, 1)).Message, "at most 256 steps")
		return nil
	}))
	w.requests(0)
}
