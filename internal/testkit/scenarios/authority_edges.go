package scenarios

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func edgeScenarios(t *testing.T, open opener) {
	group(t, open, "edges",
		aPolicyErrorOnlyPostponesAnUndo,
		aPolicyErrorOnlyPostponesARetryWhoseCallerLeft,
		aFailedStepStaysFailedWhenTheStepsRunAgain,
		aPersonCanEndAnOverdueRollback,
		retentionLosesNoNotice,
		aBlankEditSubmitsNothing,
		aRejectedDraftDoesNotWidenWhoMayApprove,
		aReplacedRequestGivesItsChargeBack,
		aResumeThatLiftsNothingSaysSo,
	)
}

func policyDown(context.Context, policy.Call) (policy.Decision, error) {
	return policy.Decision{}, errService
}

func aPolicyErrorOnlyPostponesAnUndo(_ *testing.T, w *world) {
	s := w.saga()
	a, rules := w.governed(atLevel(policy.Execute), s.reversible(w.refunds()))
	w.bank.Script(then(func() { rules.set(policyDown) }, nil))
	s.ends(execlayer.Unknown, s.transact(a, "t1", nil, 1, 2))
	s.undone()

	rules.set(atLevel(policy.Execute))
	w.after(time.Minute, a)
	s.undone(1)
	w.effects(1)
}

func aPolicyErrorOnlyPostponesARetryWhoseCallerLeft(t *testing.T, w *world) {
	ctx, leave := context.WithCancel(alice("r1"))
	defer leave()
	var asked atomic.Int32
	a, _ := w.governed(func(ctx context.Context, c policy.Call) (policy.Decision, error) {
		if asked.Add(1) == 2 {
			leave()
			return policyDown(ctx, c)
		}
		return policy.Decision{Level: policy.Execute}, nil
	}, wrap(w.refunds()))
	w.bank.Script(execlayertest.NotApplied)
	id := a.expect(ctx, execlayer.Pending, "refund", order7).IntentID
	require.Eventually(t, func() bool {
		w.clock.Advance(time.Second)
		return a.Layer().RunDue(t.Context()) == nil && len(w.bank.Effects()) > 0
	}, patience, time.Millisecond, "the retry was never sent")
	a.await(id, ledger.Succeeded)
	w.effects(1)
}

func aFailedStepStaysFailedWhenTheStepsRunAgain(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	var large execlayer.Reply
	steps := func(ctx context.Context) error {
		if a.call(ctx, "refund", refundOf(1, 10_00)).Status == execlayer.Failed {
			a.call(ctx, "refund", refundOf(2, 20_00))
		}
		large = a.call(ctx, "refund", refundOf(3, 300_00))
		return nil
	}
	w.outage()
	require.Equal(t, execlayer.AwaitingApproval, execlayer.StatusOf(a.Layer().Transact(staff("alice"), "t1", steps)))
	a.approve(manager(), large.IntentID)
	a.runDue()
	require.NoError(t, a.Layer().Transact(staff("alice"), "t1", steps))
	w.paid(20_00, 300_00)
}

func aPersonCanEndAnOverdueRollback(_ *testing.T, w *world) {
	w.run("its tool is wrapped nowhere", func(t *testing.T, w *world) {
		s := w.saga()
		s.crashMidRollback()
		a := w.start()
		id := a.ids(ledger.Query{Tool: "@transaction"})[0]
		require.ErrorIs(t, a.markFailed(id), execlayer.ErrRunning)
		w.after(time.Hour, a)
		a.is(id, ledger.Due, ledger.FlagOverdue)
		require.NoError(t, a.markFailed(id))
		s.ends(execlayer.Undone, s.transact(a, "t1", nil))
		s.undone(3)
	})
	w.run("its undo is paused", func(t *testing.T, w *world) {
		s := w.saga()
		a := w.start(s.reversible(w.refunds()))
		w.bank.Script(then(func() { require.NoError(t, a.Layer().Pause(operator(), "", "")) }, nil))
		id := s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1))
		w.after(time.Hour, a)
		require.NoError(t, a.markFailed(id))
		require.NoError(t, a.Layer().Unpause(operator(), "", ""))
		w.after(time.Hour, a)
		s.undone() // it was reversed by hand
		require.Empty(t, a.ids(ledger.Query{NeedsPerson: true}))
	})
	w.run("not while its undo runs", func(t *testing.T, w *world) {
		var id string
		var marked error
		var undos int
		var a *app
		tool := w.refunds()
		tool.Undo = func(context.Context, refund, receipt) error {
			undos, marked = undos+1, a.markFailed(id)
			return nil
		}
		s := w.saga()
		a = w.start(wrap(tool))
		w.bank.Script(then(func() { require.NoError(t, a.Layer().Pause(operator(), "", "")) }, nil))
		id = s.ends(execlayer.Unknown, s.transact(a, "t1", errCalledOff, 1))
		w.after(time.Hour, a)
		require.NoError(t, a.Layer().Unpause(operator(), "", ""))
		a.runDue()
		require.ErrorIs(t, marked, execlayer.ErrRunning)
		require.Equal(t, 1, undos)
	})
}

func retentionLosesNoNotice(t *testing.T, w *world) {
	var notices tally[ledger.State]
	a := w.startWith(execlayer.Config{NoWorker: true, Policy: atLevel(policy.RequireApproval),
		Notify: func(_ context.Context, r ledger.Record) error { notices.add(r.State); return nil },
	}, wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.runDue()
	w.after(expiry+retention+day, a)
	require.True(t, a.record(id).Erased)
	a.confirm(id)
	a.runDue()
	require.Equal(t, []ledger.State{ledger.AwaitingApproval, ledger.Failed, ledger.Succeeded}, notices.all())
}

func aBlankEditSubmitsNothing(t *testing.T, w *world) {
	purges := newService[json.RawMessage](w)
	a, rules := w.governed(atLevel(policy.Draft), wrap(execlayer.Tool[json.RawMessage, receipt]{Name: "purge", Run: purges.Run}))
	id := a.expect(alice("r1"), execlayer.Drafted, "purge", `{"only":"spam"}`).IntentID
	rules.set(atLevel(policy.Execute))
	for _, submitter := range []*app{a, w.start()} {
		for _, blank := range []string{"", " \r\n"} {
			require.Equal(t, execlayer.Invalid, execlayer.StatusOf(submitter.Layer().Submit(manager(), a.ref(id), []byte(blank))))
		}
	}
	a.runDue()
	a.inState(id, ledger.Draft)
	require.Empty(t, purges.Requests())
}

func aRejectedDraftDoesNotWidenWhoMayApprove(t *testing.T, w *world) {
	a, rules := w.governed(atLevel(policy.Draft), wrap(w.refunds()))
	id := a.refund("r1", execlayer.Drafted, refundOf(1, 249_00)).IntentID
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), ""))
	rules.set(decides(policy.Decision{Level: policy.Execute, Approvers: []string{"manager"}, Approvals: 2}))
	a.askApproval(99_00)

	require.ErrorIs(t, a.Layer().Approve(staff("intern"), a.ref(id), ""), execlayer.ErrForbidden)
	a.approve(manager(), id)
	a.runDue()
	w.effects(0)
	a.approve(staff("max", "manager"), id)
	a.runDue()
	w.paid(99_00)
}

func aReplacedRequestGivesItsChargeBack(t *testing.T, w *world) {
	once := decides(policy.Decision{Level: policy.Execute, Limits: []policy.Limit{{Name: "refunds", Amount: 1, Max: 1}}})
	a, rules := w.governed(once, wrap(w.refunds()))
	w.bank.Script(then(func() { rules.set(atLevel(policy.RequireApproval)) }, execlayertest.NotApplied))
	id := a.askApproval(10_00) // charged, turned away, and then in need of approval
	a.askApproval(20_00)
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), ""))

	rules.set(once)
	a.refund("r2", execlayer.Succeeded, refundOf(2, 30_00))
	a.refund("r2", execlayer.Limited, refundOf(3, 40_00))
	w.paid(30_00)
}

func aResumeThatLiftsNothingSaysSo(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	require.NoError(t, a.Layer().Pause(memberOf("acme", "olga"), "refund", ""))
	require.ErrorContains(t, a.Layer().Unpause(operator(), "refund", ""), `"acme"`)
	require.NoError(t, a.Layer().Unpause(memberOf("globex", "gil"), "", ""), "another tenant learns nothing of it")
	a.expect(memberOf("acme", "alice"), execlayer.Unavailable, "refund", order7)
	for _, e := range a.audited(operator(), ledger.AuditQuery{}) {
		require.NotEqual(t, ledger.EventResumed, e.Kind)
	}
	w.requests(0)
}
