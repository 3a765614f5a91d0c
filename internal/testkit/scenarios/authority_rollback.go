package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

func rollbackScenarios(t *testing.T, open opener) {
	group(t, open, "rollback",
		aRollbackThatCrashesIsFinishedWithoutTheSteps,
		aTransactionSurvivesACrashAtEveryWrite,
		aRollbackOutlivesItsCaller,
		anUndoNeedsNoApprovalRoomOrFreshRequest,
		anUndoThatMustWaitKeepsTheOrder,
		aPauseHoldsARollback,
		aStepThatCannotBeUndoneIsFlagged,
		anUnknownUndoIsNeverSentAgain,
		aPersonCanSettleWhatARollbackLeft,
		aStepIsUndoneOnceItsOutputIsKnown,
		anUndoMarkedAfterItsTransactionClosedReversesTheStep,
		aRollbackThatNobodyWaitsForGivesOneNotice,
	)
}

// crashMidRollback aborts a transaction of three steps in an app that dies after the first undo.
func (s *saga) crashMidRollback() *app {
	s.t.Helper()
	var a *app
	var crashed atomic.Bool
	a = s.startWith(execlayer.Config{NoWorker: true, OnEvent: func(e ledger.Event) {
		if e.Kind == ledger.EventUndone && !crashed.Swap(true) {
			a.Crash()
		}
	}}, s.reversible(s.refunds()))
	s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1, 2, 3))
	s.undone(3)
	a.restart()
	return a
}

func aRollbackThatCrashesIsFinishedWithoutTheSteps(_ *testing.T, w *world) {
	for _, by := range []string{"the caller", "the worker"} {
		w.run(by, func(t *testing.T, w *world) {
			s := w.saga()
			a := s.crashMidRollback()
			if by == "the worker" {
				w.clock.Advance(lease)
				w.start().runDue() // a process without the tool can do nothing
				s.undone(3)
				a.runDue()
				s.undone(3, 2, 1)
			}
			s.ends(execlayer.Undone, s.transact(a, "t1", nil, 1, 2, 3))
			s.undone(3, 2, 1)
			require.EqualValues(t, 1, s.runs.Load())
			w.effects(3)

			// The caller has heard that it was all reversed, so asking afresh is a new operation.
			s.ends(execlayer.Succeeded, s.transact(a, "t2", nil, 1, 2, 3))
			w.effects(6)
		})
	}
}

// crashAtWrite kills a at its nth write from now, before or after that commits.
func (a *app) crashAtWrite(n int32, committed bool) (crashed func() bool) {
	var writes atomic.Int32
	a.store.intercept(func(commit func() error) error {
		if writes.Add(1) != n {
			return commit()
		}
		if committed {
			_ = commit() // nobody lives to hear
		}
		a.Crash()
		return errLedgerReplyLost
	})
	return func() bool { return writes.Load() >= n }
}

func aTransactionSurvivesACrashAtEveryWrite(_ *testing.T, w *world) {
	for want, c := range map[execlayer.Status]struct {
		end    error
		writes int32 // at least as many as it makes
	}{execlayer.Succeeded: {nil, 7}, execlayer.Undone: {errCalledOff, 17}} {
		for n := range c.writes {
			for _, committed := range []bool{false, true} {
				w.run(fmt.Sprint(want, " write ", n+1, " committed ", committed), func(t *testing.T, w *world) {
					s := w.saga()
					a := w.start(s.reversible(w.dedupedRefunds(day)))
					crashed := a.crashAtWrite(n+1, committed)
					_ = s.transact(a, "t1", c.end, 1, 2)
					require.True(t, n > 0 || crashed())
					a.store.heal()
					a.restart()
					w.clock.Advance(time.Hour)
					a.runDue()

					decided, runs := false, s.runs.Load()
					for _, txn := range a.listed(operator(), ledger.Query{Tool: "@transaction"}) {
						decided = txn.State != ledger.Running
					}
					err := s.transact(a, "t1", c.end, 1, 2)
					if execlayer.StatusOf(err) == execlayer.Unknown {
						s.finishUndoByHand(a)
						err = s.transact(a, "t1", c.end, 1, 2)
					}
					s.ends(want, err)
					require.Equal(t, decided, s.runs.Load() == runs, "the steps run again only if nothing was decided")
					require.Empty(t, a.listed(operator(), ledger.Query{NeedsPerson: true}))
					w.paid(60_00, 120_00)
					if c.end == nil {
						s.undone()
					} else {
						require.ElementsMatch(t, []int64{1, 2}, s.undoneOrders())
					}
				})
			}
		}
	}
}

// finishUndoByHand does what an operator would about the one undo that is unknown.
func (s *saga) finishUndoByHand(a *app) {
	s.t.Helper()
	undo := a.only(ledger.Query{Tool: "@undo:refund", Flagged: true})
	if order := centsIn(policy.Call{Args: undo.Args}) / 60_00; !slices.Contains(s.undoneOrders(), order) {
		_, err := s.undos.Run(s.t.Context(), refund{Order: order})
		require.NoError(s.t, err)
	}
	require.NoError(s.t, a.Layer().MarkSucceeded(operator(), undo.Ref(), nil, "checked at the bank"))
}

func aRollbackOutlivesItsCaller(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	ctx, leave := context.WithCancel(staff("alice"))
	defer leave()
	err := a.Layer().Transact(ctx, "t1", func(ctx context.Context) error {
		a.expect(ctx, execlayer.Succeeded, "refund", refundOf(1, 60_00))
		a.expect(ctx, execlayer.Succeeded, "refund", refundOf(2, 120_00))
		leave()
		return ctx.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, a.Layer().Close())
	a.restart()
	w.clock.Advance(lease)
	a.runDue()
	s.undone(2, 1)
}

func anUndoNeedsNoApprovalRoomOrFreshRequest(_ *testing.T, w *world) {
	s := w.saga()
	a, _ := w.governed(capped(managerOver100, 180_00, 0), s.reversible(w.refunds()))
	a.approve(manager(), s.ends(execlayer.AwaitingApproval, s.transact(a, "t1", nil, 1, 2)))
	a.runDue()
	w.clock.Advance(3 * expiry)
	s.ends(execlayer.Undone, s.transact(a, "t1", errCalledOff, 1, 2))
	s.undone(2, 1)

	a.spend(execlayer.Limited, 3, 1) // an undone effect happened, and keeps its charge
	w.effects(2)
}

func anUndoThatMustWaitKeepsTheOrder(_ *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	s.undos.Script(execlayertest.NotApplied, nil, execlayertest.Fail(retry.After(retry.NotApplied(errors.New("429")), 2*expiry)))
	s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1, 2, 3))
	w.clock.Advance(expiry)
	a.runDue()
	s.undone(3)

	w.clock.Advance(expiry)
	a.runDue()
	s.undone(3, 2, 1)
	s.ends(execlayer.Undone, s.transact(a, "t1", nil))
}

func aPauseHoldsARollback(t *testing.T, w *world) {
	s := w.saga()
	a := s.crashMidRollback()
	a.pause("refund")
	s.ends(execlayer.Unknown, s.transact(a, "t1", nil))
	w.clock.Advance(2 * expiry)
	a.runDue()
	s.undone(3)
	require.NotEmpty(t, a.transactionRecord().Flag)

	a.unpause("refund")
	a.runDue()
	s.undone(3, 2, 1)
	require.Empty(t, a.listed(operator(), ledger.Query{NeedsPerson: true}))
}

func aStepThatCannotBeUndoneIsFlagged(_ *testing.T, w *world) {
	// Each case leaves the middle one of three steps standing.
	for name, spoil := range map[string]func(*saga, *rulebook){
		"no undo": nil,
		"refused": func(s *saga, _ *rulebook) { s.undos.Script(nil, execlayertest.Refuse("too late")) },
		"an outage": func(s *saga, _ *rulebook) {
			s.undos.Script(nil, execlayertest.NotApplied, execlayertest.NotApplied, execlayertest.NotApplied)
		},
		"denied": func(_ *saga, rules *rulebook) {
			rules.set(func(_ context.Context, c policy.Call) (policy.Decision, error) {
				if c.Tool == "credit" {
					return policy.Decision{}, nil
				}
				return policy.Decision{Level: policy.Execute}, nil
			})
		},
	} {
		w.run(name, func(t *testing.T, w *world) {
			s, tool := w.saga(), w.refunds()
			tool.Name = "credit"
			credit := s.reversible(tool)
			if spoil == nil {
				credit, spoil = wrap(tool), func(*saga, *rulebook) {}
			}
			a, rules := w.governed(atLevel(policy.Execute), s.reversible(w.refunds()), credit)
			err := a.Layer().Transact(staff("alice"), "t1", func(ctx context.Context) error {
				for i, tool := range []string{"refund", "credit", "refund"} {
					a.expect(ctx, execlayer.Succeeded, tool, refundOf(int64(i+1), 10_00))
				}
				spoil(s, rules)
				return errCalledOff
			})
			txn := s.ends(execlayer.Unknown, err)
			require.ErrorIs(t, err, errCalledOff)
			w.clock.Advance(retention + day)
			a.runDue()
			s.undone(3, 1)
			require.Equal(t, ledger.FlagNotUndone, a.record(txn).Flag)
			require.Len(t, a.listed(operator(), ledger.Query{Flagged: true}), 2, "the transaction, and the step or its undo")
		})
	}
}

func anUnknownUndoIsNeverSentAgain(t *testing.T, w *world) {
	s, tool := w.saga(), w.dedupedRefunds(day)
	tool.Idempotent, tool.Lookup, tool.LookupLag = true, w.bank.Lookup, time.Minute // these describe Run alone
	a := w.start(s.reversible(tool))
	s.undos.Script(execlayertest.LoseReply)
	s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1, 2))
	w.clock.Advance(time.Hour)
	a.runDue()
	s.ends(execlayer.Unknown, s.transact(a, "t1", nil))
	s.undone(2, 1)
	require.Zero(t, w.bank.Lookups())

	s.finishUndoByHand(w.start())
	a.runDue()
	a.inState(a.transactionRecord().ID, ledger.Undone)
	require.Empty(t, a.listed(operator(), ledger.Query{NeedsPerson: true}))
	s.undone(2, 1)
}

func aPersonCanSettleWhatARollbackLeft(_ *testing.T, w *world) {
	for action, c := range map[string]struct {
		txn     execlayer.Status
		step    ledger.State
		effects int // after a new request for the same refund
	}{
		"MarkFailed": {execlayer.Undone, ledger.Undone, 2},     // it was reversed by hand
		"ClearFlag":  {execlayer.Unknown, ledger.Succeeded, 1}, // it stands
	} {
		w.run(action, func(t *testing.T, w *world) {
			s := w.saga()
			a, console := w.start(wrap(w.refunds())), w.start()
			txn := a.record(s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1)))
			a.spend(execlayer.Conflict, 1, 60_00)
			require.ErrorIs(t, console.Layer().MarkSucceeded(operator(), txn.Ref(), nil, ""), execlayer.ErrStale)

			require.NoError(t, actionsOn(console.Layer(), txn.Ref())[action](operator()))
			a.runDue()
			require.Empty(t, console.listed(operator(), ledger.Query{NeedsPerson: true}))
			a.inState(txn.Steps[0], c.step)
			s.ends(c.txn, s.transact(a, "t1", nil, 1))
			w.effects(1)
			a.spend(execlayer.Succeeded, 1, 60_00)
			w.effects(c.effects)
		})
	}
}

func aStepIsUndoneOnceItsOutputIsKnown(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	w.bank.Script(execlayertest.LoseReply)
	step := s.ends(execlayer.Unknown, s.transact(a, "t1", nil, 1))
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.ref(step), nil, ""))
	s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1))
	require.Equal(t, ledger.FlagNotUndone, a.record(step).Flag)
	s.undone()

	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.ref(step), []byte(`{"id":"r1"}`), ""))
	s.ends(execlayer.Undone, s.transact(a, "t1", nil))
	require.Empty(t, a.listed(operator(), ledger.Query{NeedsPerson: true}))
	s.undone(1)
}

func anUndoMarkedAfterItsTransactionClosedReversesTheStep(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.refunds()))
	s.undos.Script(execlayertest.LoseReply)
	txn := a.record(s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1)))
	require.NoError(t, a.Layer().ClearFlag(operator(), txn.Ref(), ""))
	s.finishUndoByHand(a)
	a.runDue()
	s.undone(1)
	a.inState(txn.Steps[0], ledger.Undone) // or a repeat would be told that it stands
}

func aRollbackThatNobodyWaitsForGivesOneNotice(t *testing.T, w *world) {
	s := w.saga()
	var told tally[string]
	a := w.startWith(execlayer.Config{NoWorker: true, Notify: func(_ context.Context, r ledger.Record) error {
		told.add(fmt.Sprint(r.Tool, " ", r.State))
		return nil
	}}, s.reversible(w.refunds()))
	s.ends(execlayer.Undone, s.transact(a, "watched", errCalledOff, 2))
	s.leaveOpen(a)
	w.clock.Advance(expiry)
	a.runDue()
	require.NoError(t, a.Layer().MarkFailed(operator(), a.only(ledger.Query{Flagged: true}).Ref(), ""))
	a.runDue()
	a.runDue()
	s.undone(2, 1)
	require.Equal(t, []string{"@transaction running", "@transaction undone"}, told.all())
}
