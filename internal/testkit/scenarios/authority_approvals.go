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

func approvalScenarios(t *testing.T, open opener) {
	group(t, open, "approvals",
		aChangeAfterThePersonLookedVoidsTheApproval,
		anApprovalElsewhereRunsTheStoredArgumentsAsTheFirstActor,
		onlyAnotherPersonWithTheRoleCanApprove,
		anApprovalIsCheckedAgainBeforeTheSend,
		askingAgainExtendsARequestButNotAnApproval,
		anApprovedCallThatCrashesIsNeverRunAgain,
		anExpiredApprovalCoversNoResend,
		aRejectionSticksUntilARoundIsApproved,
		anApprovedIntentCanBeRejectedUntilItIsSent,
		anApprovalCarriesOverOnlyForTheSameActorAndBytes,
		anApprovalCoversOneRound,
		severalApproversMustBeDistinctAndQualified,
		anAgreementExpiresWhileItWaitsForTheNext,
		approversWhoRaceCauseOneEffect,
		nothingIsSentWithoutAuthority,
	)
}

func aChangeAfterThePersonLookedVoidsTheApproval(t *testing.T, w *world) {
	a, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.refunds()))
	id := a.askApproval(10_00)
	seen := a.record(id)
	require.JSONEq(t, refundOf(1, 10_00), string(seen.Args))

	a.expect(as("bob", "r2"), execlayer.Conflict, "refund", refundOf(1, 1000_00))
	a.askApproval(1000_00)
	require.ErrorIs(t, a.Layer().Approve(manager(), seen.Ref(), ""), execlayer.ErrStale)
	a.askApproval(10_00)
	require.ErrorIs(t, a.Layer().Approve(manager(), seen.Ref(), ""), execlayer.ErrStale, "changed and changed back")
	a.runDue()
	w.requests(0)

	a.approve(manager(), id)
	a.expect(as("alice", "r1"), execlayer.Conflict, "refund", refundOf(1, 1000_00))
	a.runDue()
	w.paid(10_00)
}

func anApprovalElsewhereRunsTheStoredArgumentsAsTheFirstActor(t *testing.T, w *world) {
	const order = 9007199254740993
	var actors tally[string]
	w.bank.Script(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		actors.add(execlayer.ActorFrom(ctx).ID + " in " + execlayer.RequestFrom(ctx).ID)
		return nil
	})
	asker, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := asker.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", refundOf(order, 249_00)).IntentID
	asker.Crash()
	w.clock.Advance(time.Hour)

	console := w.start()
	require.Contains(t, string(console.record(id).Args), "9007199254740993")
	console.approve(manager(), id)
	console.runDue()
	w.requests(0)

	w.startWith(execlayer.Config{Policy: policy.Func(managerOver100)}, wrap(w.refunds())).runDue()
	w.clock.Advance(time.Hour)
	w.paid(249_00)
	require.EqualValues(t, order, w.bank.Effects()[0].In.Order)
	require.Equal(t, []string{"alice in r1"}, actors.all())
}

func onlyAnotherPersonWithTheRoleCanApprove(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	for _, ctx := range []context.Context{staff("alice", "manager"), staff("bob"), staff("bob", "Manager"), staff("manager")} {
		require.ErrorIs(t, a.Layer().Approve(ctx, a.ref(id), ""), execlayer.ErrForbidden)
	}
	a.runDue()
	a.inState(id, ledger.AwaitingApproval)
	w.requests(0)
}

func anApprovalIsCheckedAgainBeforeTheSend(_ *testing.T, w *world) {
	type change struct {
		policy              policy.Func
		authorize, validate error
		wait                time.Duration
		want                ledger.State
	}
	for name, c := range map[string]change{
		"deny":           {policy: atLevel(policy.Deny), want: ledger.Failed},
		"read":           {policy: atLevel(policy.Read), want: ledger.Failed},
		"suggest":        {policy: atLevel(policy.Suggest), want: ledger.Failed},
		"draft":          {policy: atLevel(policy.Draft), want: ledger.Failed},
		"another role":   {policy: decides(policy.Decision{Level: policy.RequireApproval, Approvers: []string{"finance"}}), want: ledger.AwaitingApproval},
		"more approvers": {policy: decides(policy.Decision{Level: policy.RequireApproval, Approvals: 2}), want: ledger.AwaitingApproval},
		"a policy error": {policy: atLevel(-1), want: ledger.Due},
		"access lost":    {policy: managerOver100, authorize: errors.New("not her order"), want: ledger.Failed},
		"now invalid":    {policy: managerOver100, validate: errors.New("already refunded"), want: ledger.Failed},
		"expired":        {policy: managerOver100, wait: expiry, want: ledger.Failed},
	} {
		w.run(name, func(_ *testing.T, w *world) {
			var now atomic.Pointer[change]
			now.Store(&change{})
			tool := w.refunds()
			tool.Authorize = func(context.Context, refund) error { return now.Load().authorize }
			tool.Validate = func(context.Context, refund) error { return now.Load().validate }
			a, rules := w.governed(managerOver100, wrap(tool))
			id := a.askApproval(249_00)
			a.approve(manager(), id)

			now.Store(&c)
			rules.set(c.policy)
			w.clock.Advance(c.wait)
			a.runDue()
			a.inState(id, c.want)
			a.call(as("alice", "r1"), "refund", refundOf(1, 249_00))
			a.runDue()
			w.requests(0)
		})
	}
}

func askingAgainExtendsARequestButNotAnApproval(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	w.clock.Advance(expiry - time.Hour)
	a.askApproval(249_00)
	w.clock.Advance(expiry - time.Hour)
	a.approve(manager(), id)

	require.NoError(t, a.Layer().Pause(operator(), "", ""))
	w.clock.Advance(expiry - time.Hour)
	a.expect(as("alice", "r1"), execlayer.Pending, "refund", refundOf(1, 249_00))
	w.clock.Advance(time.Hour)
	require.NoError(t, a.Layer().Unpause(operator(), "", ""))
	a.runDue()
	a.inState(id, ledger.Failed)

	a.askApproval(249_00)
	seen := a.ref(id)
	w.clock.Advance(expiry)
	require.ErrorIs(t, a.Layer().Approve(manager(), seen, ""), execlayer.ErrStale)
	a.runDue()
	w.requests(0)
}

func anApprovedCallThatCrashesIsNeverRunAgain(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		tool func(*world) refundTool
		want execlayer.Status
	}{
		"no guarantee": {(*world).refunds, execlayer.Unknown},
		"a key":        {func(w *world) refundTool { return w.dedupedRefunds(day) }, execlayer.Succeeded},
		"a lookup":     {func(w *world) refundTool { return w.searchableRefunds(time.Minute) }, execlayer.Succeeded},
	} {
		w.run(name, func(t *testing.T, w *world) {
			a, _ := w.governed(managerOver100, wrap(c.tool(w)))
			id := a.askApproval(249_00)
			seen := a.ref(id)
			a.approve(manager(), id)
			w.bank.Script(a.crashAfterCommit)
			_ = a.Layer().RunDue(t.Context()) // it dies

			a.restart()
			w.clock.Advance(time.Hour)
			require.ErrorIs(t, a.Layer().Approve(manager(), seen, ""), execlayer.ErrStale)
			a.expect(as("alice", "r2"), c.want, "refund", refundOf(1, 249_00))
			a.runDue()
			w.effects(1)
		})
	}
}

func anExpiredApprovalCoversNoResend(_ *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.dedupedRefunds(7*day)))
	a.approve(manager(), a.askApproval(249_00))
	w.bank.Script(execlayertest.DropRequest, execlayertest.DropRequest, execlayertest.DropRequest)
	a.runDue()
	sent := len(w.bank.Requests())

	w.clock.Advance(expiry)
	a.expect(as("alice", "r2"), execlayer.Unknown, "refund", refundOf(1, 249_00))
	a.runDue()
	w.requests(sent)
	w.effects(0)
}

func aRejectionSticksUntilARoundIsApproved(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), "the item was used"))
	require.Contains(t, a.expect(as("alice", "r1"), execlayer.Denied, "refund", refundOf(1, 249_00)).Message, "the item was used")

	a.askApproval(99_00)
	a.askApproval(1_00)
	w.clock.Advance(expiry + retention + day)
	a.runDue()
	require.True(t, a.record(id).Erased)
	a.expect(as("bob", "r2"), execlayer.AwaitingApproval, "refund", refundOf(1, 99_00))
	require.ErrorIs(t, a.Layer().Approve(staff("carol"), a.ref(id), ""), execlayer.ErrForbidden, "it still needs a manager")
	w.requests(0)

	a.approve(manager(), id)
	a.runDue()
	w.paid(99_00)
}

func anApprovedIntentCanBeRejectedUntilItIsSent(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.approve(manager(), id)
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), "wrong order"))
	a.runDue()
	a.expect(as("alice", "r1"), execlayer.Denied, "refund", refundOf(1, 249_00))
	a.expect(as("alice", "r2"), execlayer.AwaitingApproval, "refund", refundOf(1, 249_00))
	w.requests(0)

	a.approve(manager(), id)
	a.runDue()
	require.ErrorIs(t, a.Layer().Reject(manager(), a.ref(id), ""), execlayer.ErrStale)
	w.paid(249_00)
}

// approvedButNotApplied leaves alice's refund of 249.00 failed, with its approval unused.
func (w *world) approvedButNotApplied(a *app) (id string) {
	w.t.Helper()
	id = a.askApproval(249_00)
	a.approve(manager(), id)
	w.outage()
	a.expect(as("alice", "r1"), execlayer.Failed, "refund", refundOf(1, 249_00))
	return id
}

func anApprovalCarriesOverOnlyForTheSameActorAndBytes(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		actor, args string
		wait        time.Duration
		effects     int
	}{
		"the same call":  {"alice", refundOf(1, 249_00), time.Hour, 1},
		"20 days later":  {"alice", refundOf(1, 249_00), 20 * day, 0},
		"another actor":  {"bob", refundOf(1, 249_00), 0, 0},
		"another amount": {"alice", refundOf(1, 248_00), 0, 0},
		"another reason": {"alice", `{"order":1,"cents":24900,"reason":"unseen"}`, 0, 0},
	} {
		w.run(name, func(_ *testing.T, w *world) {
			a, _ := w.governed(managerOver100, wrap(w.refunds()))
			w.approvedButNotApplied(a)
			w.clock.Advance(c.wait)
			want := execlayer.AwaitingApproval
			if c.effects == 1 {
				want = execlayer.Succeeded
			}
			a.expect(as(c.actor, "r2"), want, "refund", c.args)
			a.runDue()
			w.effects(c.effects)
		})
	}
}

func anApprovalCoversOneRound(t *testing.T, w *world) {
	tool := w.refunds()
	tool.RepeatAfter = time.Minute
	a, _ := w.governed(managerOver100, wrap(tool))
	id := a.askApproval(249_00)
	a.approve(manager(), id)
	a.expect(as("alice", "r1"), execlayer.Succeeded, "refund", refundOf(1, 249_00))
	first := a.record(id).Approval.ID

	w.clock.Advance(time.Minute)
	a.askApproval(249_00)
	a.runDue()
	require.NotEqual(t, first, a.record(id).Approval.ID)
	w.effects(1)
}

func twoOfFinance() policy.Func {
	return decides(policy.Decision{Level: policy.RequireApproval, Approvers: []string{"finance"}, Approvals: 2})
}

func severalApproversMustBeDistinctAndQualified(t *testing.T, w *world) {
	a, _ := w.governed(twoOfFinance(), wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.approve(staff("fay", "finance"), id)
	a.askApproval(250_00) // a change voids Fay's agreement

	seen := a.ref(id)
	require.NoError(t, a.Layer().Approve(staff("finn", "finance"), seen, ""))
	require.ErrorIs(t, a.Layer().Approve(staff("finn", "finance"), seen, ""), execlayer.ErrForbidden)
	require.ErrorIs(t, a.Layer().Approve(manager(), seen, ""), execlayer.ErrForbidden)
	a.restart()
	a.runDue()
	a.askApproval(250_00)
	w.requests(0)

	require.NoError(t, a.Layer().Approve(staff("fay", "finance"), seen, ""), "both were shown the same record")
	a.runDue()
	w.paid(250_00)
}

func anAgreementExpiresWhileItWaitsForTheNext(_ *testing.T, w *world) {
	a, _ := w.governed(twoOfFinance(), wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.approve(staff("fay", "finance"), id)
	w.clock.Advance(expiry - time.Hour)
	a.askApproval(249_00)
	w.clock.Advance(time.Hour)

	a.approve(staff("finn", "finance"), id)
	a.runDue()
	w.requests(0)
	a.approve(staff("fay", "finance"), id)
	a.runDue()
	w.effects(1)
}

func approversWhoRaceCauseOneEffect(t *testing.T, w *world) {
	a, _ := w.governed(twoOfFinance(), wrap(w.refunds()))
	b, _ := w.governed(twoOfFinance(), wrap(w.refunds()))
	id := a.askApproval(249_00)
	seen := a.ref(id)

	var errs tally[error]
	var people sync.WaitGroup
	for i := range 8 {
		people.Go(func() {
			l := []*app{a, b}[i%2].Layer()
			if err := l.Approve(staff(fmt.Sprint("f", i), "finance"), seen, ""); err != nil {
				errs.add(err)
			}
			if err := l.RunDue(t.Context()); err != nil {
				errs.add(err)
			}
		})
	}
	people.Wait()
	require.Len(t, errs.all(), 6)
	for _, err := range errs.all() {
		require.ErrorIs(t, err, execlayer.ErrStale)
	}
	require.Len(t, a.record(id).Approval.Approvers, 2)
	w.requests(1)
}
