package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// In these, one round ends with no effect while something else of the intent may stand.
func contested(t *testing.T, open opener) {
	group(t, open, "contested",
		failureOfALateJobDoesNotFreeTheIntent, lateJobBesideABounceStopsTheNextPayment, failedJobWithANestedWriteIsNotRunAgain,
		bounceOfAFailedJobAgreesWithIt, lateSuccessOutlastsABounceAndARefusal, lateSuccessReplacesAReturnedJob,
		lateCopiesBesideABounceStopTheNextPayment, lateHalfHoldsARewordedRetry, lateHalfDropsAWaitingRound,
		lateHalfBesideASuccessLeavesItStanding, contestedStepKeepsItsTransactionOpen, oldFlagLeavesARefusedRepeatFailed,
		slowCallerOfAReturnedJobIsNotToldDone, returnedJobWithANestedWriteIsNotRunAgain, loneJobLeavesNothingStray,
		refusedNestedWriteLeavesNothingStray, copyFoundAfterABounceStopsTheNextPayment, nothingIsResentBesideAStrayEffect,
		flagIsNotClearedOverALaterFinding, rollbackByHandKeepsAStepsOwnFlag,
	)
}

// giveUpOn begins a refund whose attempt ends with fault, but only after a person has marked it failed.
func (w *world) giveUpOn(fault execlayertest.Fault) (owner stalled, b *app) {
	tool := w.payouts()
	tool.Timeout = 200 * time.Millisecond // a tenth of it is waited for in real time
	owner, b = w.stall(tool, fault), w.start(wrap(tool))
	owner.store.disconnect()
	w.clock.Advance(2 * timeout)
	require.Equal(w.t, execlayer.Unknown, owner.caller().Status)
	require.NoError(w.t, b.markFailed(owner.id))
	b.refund("2", execlayer.Failed, order7)
	return owner, b
}

// endLate lets the attempt that was given up end, and waits until a sees the flag.
func (s stalled) endLate(a *app) {
	a.t.Helper()
	s.store.heal()
	s.gate.open()
	require.Eventually(a.t, func() bool {
		r, err := a.Layer().Get(operator(), s.id)
		return err == nil && r.Flag == ledger.FlagContradicted
	}, patience, time.Millisecond)
}

// landsLate loses the reply, and lets the request meet its fault long after any lookup has missed it.
func landsLate(fault execlayertest.Fault) execlayertest.Fault {
	return func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
		clock.AfterFunc(30*time.Minute, func() { _ = fault(ctx, clock, apply) })
		return execlayertest.ErrNoReply
	}
}

// missedRefund makes a refund that lands late, and returns once a lookup has failed it.
func (w *world) missedRefund(tool execlayer.Tool[refund, receipt], fault execlayertest.Fault) (a *app, id string) {
	tool.Retry.Attempts = 1
	a = w.start(wrap(tool))
	w.bank.Script(landsLate(fault))
	id = a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).IntentID
	w.after(3*time.Minute, a)
	a.expect(chat("a", "1"), execlayer.Failed, "refund", order7)
	return a, id
}

// recheck lets a late request land, and the last recheck find it.
func (w *world) recheck(a *app) {
	w.after(40*time.Minute, a)
	w.after(time.Hour, a)
}

func failureOfALateJobDoesNotFreeTheIntent(_ *testing.T, w *world) {
	begin := func(t *testing.T, w *world) (*app, string) {
		owner, b := w.giveUpOn(execlayertest.Fail(retry.Accepted("job-1")))
		w.bank.Script(job("job-2"))
		b.refund("3", execlayer.Pending, order7)
		owner.endLate(b)
		require.NoError(t, b.Layer().MarkFailed(operator(), b.byRemoteID("job-1"), "declined"))
		for _, request := range []string{"4", "5"} {
			require.Contains(t, b.refund(request, execlayer.Unknown, order7).Message, "A person has to check")
		}
		require.Equal(t, execlayer.Unknown, b.refund("6", execlayer.Conflict, order7Changed).Earlier)
		w.requests(2)
		return b, owner.id
	}
	w.run("the other job pays", func(t *testing.T, w *world) {
		b, _ := begin(t, w)
		require.NoError(t, b.Layer().MarkSucceeded(operator(), b.byRemoteID("job-2"), []byte(`{"id":"p2"}`), ""))
		b.replays(alice("7"), "refund", order7, "p2")
		w.requests(2)
	})
	w.run("a person finds that neither paid", func(t *testing.T, w *world) {
		b, id := begin(t, w)
		require.NoError(t, b.Layer().ClearFlag(operator(), b.ref(id), "both were declined"))
		b.refund("5", execlayer.Failed, order7)
		b.refund("7", execlayer.Succeeded, order7)
		w.effects(1)
	})
}

func lateJobBesideABounceStopsTheNextPayment(t *testing.T, w *world) {
	owner, b := w.giveUpOn(execlayertest.Fail(retry.Accepted("job-1")))
	b.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, b.Layer().MarkUndone(operator(), b.ref(owner.id), "returned"))
	b.refund("4", execlayer.Undone, order7)
	owner.endLate(b)
	b.refund("5", execlayer.Unknown, order7)
	require.NoError(t, b.Layer().ClearFlag(operator(), b.ref(owner.id), "job-1 was declined"))
	b.refund("5", execlayer.Undone, order7) // the repeat that it was told to make only asks what was found
	w.requests(2)
}

func failedJobWithANestedWriteIsNotRunAgain(_ *testing.T, w *world) {
	const perRequest, idempotent = "per request", "idempotent"
	for name, again := range map[string]execlayer.Status{"a business key": execlayer.Unknown, idempotent: execlayer.Unknown, perRequest: execlayer.Held} {
		w.run(name, func(t *testing.T, w *world) {
			inner, mail := w.emails()
			outer := w.payouts()
			outer.PerRequest, outer.Idempotent = name == perRequest, name == idempotent
			a := w.nest(outer, inner, sendFirst)
			w.bank.Script(job("job-1"))
			id := a.refund("1", execlayer.Pending, order7).IntentID
			require.NoError(t, a.Layer().MarkFailed(operator(), a.byRemoteID("job-1"), "declined"))
			a.is(id, ledger.Failed, ledger.FlagContradicted)
			a.refund("2", again, order7)
			require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
			a.refund("3", again, order7)
			require.Len(t, mail.Effects(), 1)

			require.NoError(t, a.Layer().ClearFlag(operator(), a.ref(id), "I wrote to the customer"))
			if again == execlayer.Unknown {
				a.refund("4", execlayer.Undone, order7) // nobody has been told so yet
			}
			a.refund("5", execlayer.Succeeded, order7)
			w.effects(1)
		})
	}
}

// A poll saw job-1 bounce. Its webhooks come afterwards, "returned" first.
func bounceOfAFailedJobAgreesWithIt(_ *testing.T, w *world) {
	for name, state := range map[string]ledger.State{"before the next round": ledger.Undone, "during it": ledger.Accepted} {
		w.run(name, func(t *testing.T, w *world) {
			a := w.start(wrap(w.payouts()))
			l := a.Layer()
			w.bank.Script(job("job-1"), job("job-2"))
			id := a.refund("1", execlayer.Pending, order7).IntentID
			require.NoError(t, l.MarkFailed(operator(), a.byRemoteID("job-1"), "bounced"))
			a.refund("2", execlayer.Failed, order7)
			if state == ledger.Accepted {
				a.refund("3", execlayer.Pending, order7)
			}
			for range 2 {
				require.NoError(t, l.MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
				require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
			}
			a.is(id, state, "")
		})
	}
}

func lateSuccessOutlastsABounceAndARefusal(t *testing.T, w *world) {
	owner, b := w.giveUpOn(nil)
	b.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, b.Layer().MarkUndone(operator(), b.ref(owner.id), "returned"))
	b.refund("4", execlayer.Undone, order7)
	w.bank.Script(execlayertest.Refuse("account closed"))
	b.refund("5", execlayer.Failed, order7)
	owner.endLate(b)
	b.refund("6", execlayer.Unknown, order7)
	w.effects(2) // one of them bounced
}

func lateSuccessReplacesAReturnedJob(t *testing.T, w *world) {
	owner, b := w.giveUpOn(nil)
	w.bank.Script(job("job-2"))
	b.refund("3", execlayer.Pending, order7)
	require.NoError(t, b.Layer().MarkFailed(operator(), b.byRemoteID("job-2"), "bounced"))
	require.NoError(t, b.Layer().MarkUndone(operator(), b.byRemoteID("job-2"), "returned"))
	owner.endLate(b)
	require.NoError(t, b.Layer().ClearFlag(operator(), b.ref(owner.id), "one payment stands"))
	b.replays(alice("4"), "refund", order7, "r1")
	w.effects(1)
}

// The flag "doubled" takes the place of "contradicted", and must not free the intent.
func lateCopiesBesideABounceStopTheNextPayment(t *testing.T, w *world) {
	a, id := w.missedRefund(w.recheckedRefunds(), execlayertest.DeliverTwice(0))
	a.refund("2", execlayer.Succeeded, order7)
	require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "returned"))
	a.refund("3", execlayer.Undone, order7)
	w.recheck(a)
	a.is(id, ledger.Undone, ledger.FlagDoubled)
	a.refund("4", execlayer.Unknown, order7)
	w.requests(2)
}

func lateHalfHoldsARewordedRetry(_ *testing.T, w *world) {
	tool := w.recheckedRefunds()
	tool.KeyFields, tool.IgnoreFields = nil, nil
	a, id := w.missedRefund(tool, execlayertest.StopHalfway)
	w.recheck(a)
	a.is(id, ledger.Failed, ledger.FlagContradicted)
	a.expect(chat("a", "2"), execlayer.Held, "refund", order7Reworded)
	w.requests(1)
}

func lateHalfDropsAWaitingRound(t *testing.T, w *world) {
	_, id := w.missedRefund(w.recheckedRefunds(), execlayertest.StopHalfway)
	a, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.recheckedRefunds()))
	a.refund("2", execlayer.AwaitingApproval, order7)
	button := a.ref(id)
	w.recheck(a)
	require.ErrorIs(t, a.Layer().Approve(operator(), button, ""), execlayer.ErrStale)
	require.ErrorContains(t, a.Layer().MarkSucceeded(operator(), a.ref(id), nil, ""), "never sent")
	a.runDue()
	a.refund("3", execlayer.Unknown, order7)
	w.requests(1)
}

func lateHalfBesideASuccessLeavesItStanding(t *testing.T, w *world) {
	a, id := w.missedRefund(w.recheckedRefunds(), execlayertest.StopHalfway)
	a.refund("2", execlayer.Succeeded, order7)
	w.recheck(a)
	a.is(id, ledger.Succeeded, ledger.FlagContradicted)
	a.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "returned"))
	a.refund("4", execlayer.Unknown, order7)
	w.requests(2)
}

func contestedStepKeepsItsTransactionOpen(t *testing.T, w *world) {
	inner, mail := w.emails()
	a := w.nest(w.payouts(), inner, sendFirst)
	w.bank.Script(job("job-1"))
	run := func() execlayer.Status {
		return execlayer.StatusOf(a.Layer().Transact(alice("1"), "t1", func(ctx context.Context) error {
			if !a.call(ctx, "refund", order7).Status.Done() {
				return errService
			}
			return nil
		}))
	}
	require.Equal(t, execlayer.Pending, run())
	step := a.byRemoteID("job-1")
	require.NoError(t, a.Layer().MarkFailed(operator(), step, "declined"))
	require.Equal(t, execlayer.Unknown, run())
	a.refund("2", execlayer.Conflict, order7)
	require.NoError(t, a.Layer().ClearFlag(operator(), a.byRemoteID("job-1"), "I wrote to the customer"))
	require.Equal(t, execlayer.Failed, run())
	require.Len(t, mail.Effects(), 1)
}

// The flag is about a success that stands, so it says nothing of a later wish.
func oldFlagLeavesARefusedRepeatFailed(t *testing.T, w *world) {
	tool := w.recheckedRefunds()
	tool.RepeatAfter = time.Hour
	a, id := w.missedRefund(tool, func(_ context.Context, _ *execlayertest.Clock, apply func()) error { apply(); return nil })
	w.recheck(a)
	a.refund("2", execlayer.Succeeded, order7)
	w.after(3*time.Hour, a)
	w.bank.Script(execlayertest.Refuse("no funds"))
	a.refund("3", execlayer.Failed, order7)
	require.Equal(t, ledger.FlagContradicted, a.record(id).Flag)
	w.effects(1)
}

func slowCallerOfAReturnedJobIsNotToldDone(t *testing.T, w *world) {
	tool := w.payouts()
	tool.Timeout, tool.LookupLag = time.Hour, time.Second
	tool.Lookup = func(context.Context, refund) (receipt, bool, error) { return receipt{}, false, retry.Accepted("job-1") }
	owner, b := w.stall(tool, execlayertest.Fail(retry.Accepted("job-1"))), w.start(wrap(tool))
	owner.store.disconnect()
	w.after(2*lease, b)
	require.NoError(t, b.Layer().MarkFailed(operator(), b.byRemoteID("job-1"), "bounced"))
	require.NoError(t, b.Layer().MarkUndone(operator(), b.byRemoteID("job-1"), "returned"))
	b.refund("2", execlayer.Undone, order7)
	w.bank.Script(execlayertest.Refuse("account closed"))
	b.refund("3", execlayer.Failed, order7)
	require.False(t, owner.wake().Status.Done())
	w.effects(0)
}

// The bank sends no "paid" for a job that came straight back.
func returnedJobWithANestedWriteIsNotRunAgain(t *testing.T, w *world) {
	inner, mail := w.emails()
	a := w.nest(w.payouts(), inner, sendFirst)
	w.bank.Script(job("job-1"))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
	a.is(id, ledger.Undone, ledger.FlagContradicted)
	a.refund("2", execlayer.Unknown, order7)
	a.refund("3", execlayer.Unknown, order7)
	require.Len(t, mail.Effects(), 1)
}

// The first attempt met a 503, so the one job is all that there ever was.
func loneJobLeavesNothingStray(t *testing.T, w *world) {
	a := w.start(wrap(w.payouts()))
	w.bank.Script(execlayertest.NotApplied, job("job-1"))
	a.refund("1", execlayer.Pending, order7)
	require.NoError(t, a.Layer().MarkFailed(operator(), a.byRemoteID("job-1"), "declined"))
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
	require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
	a.refund("2", execlayer.Undone, order7)
}

func refusedNestedWriteLeavesNothingStray(t *testing.T, w *world) {
	inner, mail := w.emails()
	mail.Script(execlayertest.Refuse("no such mailbox"))
	a := w.nest(w.payouts(), inner, func(ctx context.Context, send sendFunc) error { _ = send(ctx); return nil })
	w.bank.Script(job("job-1"))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	require.NoError(t, a.Layer().MarkFailed(operator(), a.byRemoteID("job-1"), "declined"))
	a.is(id, ledger.Failed, "")
	a.refund("2", execlayer.Failed, order7)
}

func copyFoundAfterABounceStopsTheNextPayment(t *testing.T, w *world) {
	a := w.start(wrap(w.recheckedRefunds()))
	w.bank.Script(execlayertest.DeliverTwice(30 * time.Minute))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(3*time.Minute, a)
	require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "returned"))
	a.refund("2", execlayer.Undone, order7)
	w.recheck(a)
	a.is(id, ledger.Undone, ledger.FlagDoubled)
	a.refund("3", execlayer.Unknown, order7)
	w.requests(1)
}

func nothingIsResentBesideAStrayEffect(t *testing.T, w *world) {
	owner, _ := w.giveUpOn(nil)
	tool := w.dedupedRefunds(day)
	tool.Retry.Attempts = 1
	b := w.start(wrap(tool))
	b.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, b.Layer().MarkUndone(operator(), b.ref(owner.id), "returned"))
	b.refund("4", execlayer.Undone, order7)
	w.bank.Script(execlayertest.DropRequest)
	b.refund("5", execlayer.Unknown, order7)
	owner.endLate(b)
	w.after(time.Minute, b)
	b.refund("6", execlayer.Unknown, order7)
	w.effects(2) // one of them bounced
}

func flagIsNotClearedOverALaterFinding(t *testing.T, w *world) {
	owner, _ := w.giveUpOn(nil)
	b := w.start(wrap(w.recheckedRefunds()))
	w.bank.Script(execlayertest.DeliverTwice(0))
	b.refund("3", execlayer.Succeeded, order7)
	require.NoError(t, b.Layer().MarkUndone(operator(), b.ref(owner.id), "returned"))
	w.after(3*time.Minute, b)
	button := b.is(owner.id, ledger.Undone, ledger.FlagDoubled).Ref()
	owner.store.heal()
	owner.gate.open()
	require.Eventually(t, func() bool { return b.ref(owner.id) != button }, patience, time.Millisecond)
	require.ErrorIs(t, b.Layer().ClearFlag(operator(), button, "I reversed the copy"), execlayer.ErrStale)
}

// The step has no Undo, and half of an earlier round stands beside it.
func rollbackByHandKeepsAStepsOwnFlag(t *testing.T, w *world) {
	a, id := w.missedRefund(w.recheckedRefunds(), execlayertest.StopHalfway)
	err := a.Layer().Transact(alice("2"), "t1", func(ctx context.Context) error {
		a.expect(ctx, execlayer.Succeeded, "refund", order7)
		w.recheck(a)
		return errService
	})
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
	require.NoError(t, a.Layer().MarkFailed(operator(), a.ref(a.record(id).Transaction), "I reversed the step"))
	a.is(id, ledger.Undone, ledger.FlagContradicted)
	a.refund("3", execlayer.Unknown, order7)
	w.requests(2)
}
