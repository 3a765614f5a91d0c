package scenarios

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func draftScenarios(t *testing.T, open opener) {
	group(t, open, "drafts",
		aSubmittedDraftRunsAsItsSubmitterWithTheirEdit,
		aBadSubmissionLeavesTheDraftAsItWas,
		aReplacedOrExpiredDraftCannotBeSubmitted,
		aSubmissionNeedsWhateverApprovalItsSubmitterWould,
		anEarlierApprovalDoesNotCoverASubmission,
		aRejectedDraftComesBackNeedingApproval,
		aSubmissionIsChargedAsEdited,
	)
}

// aliceDrafts lets alice only draft, and gives everyone else the usual policy.
func aliceDrafts(ctx context.Context, c policy.Call) (policy.Decision, error) {
	if c.Actor.ID == "alice" {
		return policy.Decision{Level: policy.Draft}, nil
	}
	return managerOver100(ctx, c)
}

func (a *app) draft(cents int64) (id string) {
	a.t.Helper()
	return a.expect(as("alice", "r1"), execlayer.Drafted, "refund", refundOf(1, cents)).IntentID
}

// fromEitherDesk runs a scenario twice. desk returns where a person submits:
// the app itself, and then a process that has no tools.
func (w *world) fromEitherDesk(name string, scenario func(t *testing.T, w *world, desk func(*app) *app)) {
	w.run(name+" with the tool", func(t *testing.T, w *world) { scenario(t, w, func(a *app) *app { return a }) })
	w.run(name+" without the tool", func(t *testing.T, w *world) { scenario(t, w, func(*app) *app { return w.start() }) })
}

func aSubmittedDraftRunsAsItsSubmitterWithTheirEdit(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		edit  []byte
		cents int64
	}{
		"unedited": {nil, 80_00},
		"edited":   {[]byte(` {"cents": 6.0e3, "order": 1} `), 60_00},
	} {
		w.fromEitherDesk(name, func(t *testing.T, w *world, desk func(*app) *app) {
			a, _ := w.governed(aliceDrafts, wrap(w.refunds()))
			id := a.draft(80_00)
			a.draft(80_00)
			seen := a.ref(id)
			require.ErrorIs(t, a.Layer().Approve(manager(), seen, ""), execlayer.ErrStale, "a draft is submitted, not approved")
			require.NoError(t, desk(a).Layer().Submit(staff("sam"), seen, c.edit))
			require.ErrorIs(t, desk(a).Layer().Submit(staff("sam"), seen, c.edit), execlayer.ErrStale, "a double click")
			a.restart()
			a.runDue()

			require.Equal(t, "sam", a.inState(id, ledger.Succeeded).Actor.ID)
			reply := a.expect(as("alice", "r2"), execlayer.Succeeded, "refund", refundOf(1, 80_00))
			require.True(t, reply.Replayed)
			if c.edit != nil {
				require.Contains(t, reply.Message, "as a person edited it")
			}
			a.expect(as("sam", "r3"), execlayer.Succeeded, "refund", refundOf(1, c.cents))
			w.paid(c.cents)
		})
	}
}

func aBadSubmissionLeavesTheDraftAsItWas(_ *testing.T, w *world) {
	for name, c := range map[string]struct{ by, edit string }{
		"a key field":      {"sam", refundOf(2, 80_00)},
		"a wrong type":     {"sam", `{"order":1,"cents":"many"}`},
		"an unknown field": {"sam", `{"order":1,"cents":8000,"to":"me"}`},
		"a repeated field": {"sam", `{"order":1,"cents":1,"cents":8000}`},
		"not JSON":         {"sam", `{"order":1,`},
		"nothing":          {"sam", ``},
		"null":             {"sam", `null`},
		"against a rule":   {"sam", refundOf(1, 13)},
		"not their order":  {"eve", refundOf(1, 80_00)},
		"by the drafter":   {"alice", refundOf(1, 80_00)},
	} {
		w.fromEitherDesk(name, func(t *testing.T, w *world, desk func(*app) *app) {
			tool := w.refunds()
			tool.Validate = func(_ context.Context, in refund) error { return errorIf(in.Cents == 13, "an unlucky amount") }
			tool.Authorize = func(ctx context.Context, _ refund) error {
				return errorIf(execlayer.ActorFrom(ctx).ID == "eve", "not her order")
			}
			a, _ := w.governed(aliceDrafts, wrap(tool))
			id := a.draft(80_00)
			before := a.record(id)

			err := desk(a).Layer().Submit(staff(c.by), before.Ref(), []byte(c.edit))
			a.runDue()
			after := a.inState(id, ledger.Draft)
			require.True(t, err != nil || after.Reason != "", "somebody is told why")
			require.Equal(t, before.Args, after.Args)
			require.Equal(t, before.Actor, after.Actor)
			w.requests(0)

			require.NoError(t, a.Layer().Submit(staff("sam"), after.Ref(), nil))
			a.runDue()
			w.paid(80_00)
		})
	}
}

func errorIf(wrong bool, text string) error {
	if wrong {
		return errors.New(text)
	}
	return nil
}

func aReplacedOrExpiredDraftCannotBeSubmitted(t *testing.T, w *world) {
	a, _ := w.governed(aliceDrafts, wrap(w.refunds()))
	id := a.draft(10_00)
	seen := a.ref(id)
	a.expect(as("bob", "r2"), execlayer.Drafted, "refund", refundOf(1, 10_00))
	a.expect(as("bob", "r2"), execlayer.Conflict, "refund", refundOf(1, 90_00))
	a.draft(90_00)
	require.ErrorIs(t, a.Layer().Submit(staff("sam"), seen, nil), execlayer.ErrStale)

	seen = a.ref(id)
	w.clock.Advance(expiry)
	require.ErrorIs(t, a.Layer().Submit(staff("sam"), seen, nil), execlayer.ErrStale)
	a.runDue()
	a.inState(id, ledger.Failed)
	w.requests(0)
}

func aSubmissionNeedsWhateverApprovalItsSubmitterWould(_ *testing.T, w *world) {
	w.fromEitherDesk("submitted", func(t *testing.T, w *world, desk func(*app) *app) {
		a, _ := w.governed(aliceDrafts, wrap(w.refunds()))
		id := a.draft(80_00)
		require.NoError(t, desk(a).Layer().Submit(manager(), a.ref(id), []byte(refundOf(1, 800_00))))
		a.runDue()
		require.JSONEq(t, refundOf(1, 800_00), string(a.inState(id, ledger.AwaitingApproval).Args))
		require.ErrorIs(t, a.Layer().Approve(manager(), a.ref(id), ""), execlayer.ErrForbidden, "the submitter")
		require.ErrorIs(t, a.Layer().Approve(staff("alice", "manager"), a.ref(id), ""), execlayer.ErrForbidden, "the drafter")
		w.requests(0)

		a.approve(staff("max", "manager"), id)
		a.runDue()
		w.paid(800_00)
	})
}

func anEarlierApprovalDoesNotCoverASubmission(t *testing.T, w *world) {
	a, rules := w.governed(managerOver100, wrap(w.refunds()))
	id := w.approvedButNotApplied(a)
	rules.set(aliceDrafts)
	a.draft(249_00)
	require.NoError(t, a.Layer().Submit(manager(), a.ref(id), []byte(refundOf(1, 5000_00))))
	a.runDue()
	w.effects(0)
	a.inState(id, ledger.AwaitingApproval)
}

func aRejectedDraftComesBackNeedingApproval(t *testing.T, w *world) {
	a, _ := w.governed(aliceDrafts, wrap(w.refunds()))
	id := a.draft(80_00)
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), ""))
	a.expect(as("alice", "r1"), execlayer.Denied, "refund", refundOf(1, 80_00))

	a.draft(70_00)
	require.NoError(t, a.Layer().Submit(staff("sam"), a.ref(id), nil))
	a.runDue()
	a.inState(id, ledger.AwaitingApproval)
	w.requests(0)
}

func aSubmissionIsChargedAsEdited(_ *testing.T, w *world) {
	w.fromEitherDesk("submitted", func(t *testing.T, w *world, desk func(*app) *app) {
		a, _ := w.governed(capped(aliceDrafts, 100_00, day), wrap(w.refunds()))
		id := a.draft(1_00)
		require.NoError(t, desk(a).Layer().Submit(staff("sam"), a.ref(id), []byte(refundOf(1, 90_00))))
		a.runDue()
		a.expect(as("bob", "r2"), execlayer.Limited, "refund", refundOf(2, 10_01))
		a.expect(as("bob", "r2"), execlayer.Succeeded, "refund", refundOf(2, 10_00))
		w.paid(90_00, 10_00)
	})
}
