package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func levelScenarios(t *testing.T, open opener) {
	group(t, open, "levels",
		eachLevelGivesReadsAndWritesTheirOwnAnswer,
		aSuggestionIsValidatedAndLeavesNothingToRun,
		aSuggestionDoesNotSendAnApprovedIntent,
		everyDoubtInThePolicyDenies,
		anIrreversibleToolNeedsApprovalUnlessAllowedOrDeduped,
		aTenantSeesAndTouchesOnlyItsOwnRecords,
		operatorActionsNeedAnActorAndARealRef,
	)
}

// balances declares "balance", a read on the bank.
func (w *world) balances() refundTool {
	return refundTool{Name: "balance", Run: w.bank.Run, ReadOnly: true}
}

func eachLevelGivesReadsAndWritesTheirOwnAnswer(_ *testing.T, w *world) {
	for level, want := range map[policy.Level]struct{ read, write execlayer.Status }{
		policy.Deny:            {execlayer.Denied, execlayer.Denied},
		policy.Read:            {execlayer.Succeeded, execlayer.Denied},
		policy.Suggest:         {execlayer.Succeeded, execlayer.Suggested},
		policy.Draft:           {execlayer.Succeeded, execlayer.Drafted},
		policy.RequireApproval: {execlayer.Denied, execlayer.AwaitingApproval},
		policy.Execute:         {execlayer.Succeeded, execlayer.Succeeded},
	} {
		for tool, status := range map[string]execlayer.Status{"balance": want.read, "refund": want.write} {
			w.run(level.String()+" "+tool, func(t *testing.T, w *world) {
				a, _ := w.governed(atLevel(level), wrap(w.refunds()), wrap(w.balances()))
				reply := a.expect(as("alice", "r1"), status, tool, refundOf(1, 10_00))
				if level == policy.RequireApproval && tool == "balance" {
					require.Contains(t, reply.Message, "approvals are for writes")
				}
				w.clock.Advance(time.Hour)
				a.runDue()
				if status == execlayer.Succeeded {
					w.effects(1)
				} else {
					w.requests(0)
				}
			})
		}
	}
}

func aSuggestionIsValidatedAndLeavesNothingToRun(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Validate = func(_ context.Context, in refund) error {
		if in.Order == 2 {
			return errors.New("order 2 was never paid")
		}
		return nil
	}
	a, rules := w.governed(atLevel(policy.Suggest), wrap(tool))
	require.Contains(t, a.expect(as("alice", "r1"), execlayer.Suggested, "refund", refundOf(1, 24900)).Message, "24900")
	a.expect(as("alice", "r1"), execlayer.Invalid, "refund", refundOf(2, 24900))

	rules.set(atLevel(policy.Execute))
	a.runDue()
	require.Empty(t, a.listed(operator(), ledger.Query{}))
	w.requests(0)
}

func aSuggestionDoesNotSendAnApprovedIntent(_ *testing.T, w *world) {
	a, rules := w.governed(managerOver100, wrap(w.refunds()))
	a.approve(manager(), a.askApproval(249_00))
	rules.set(func(ctx context.Context, c policy.Call) (policy.Decision, error) {
		if c.Actor.ID == "trainee" {
			return policy.Decision{Level: policy.Suggest}, nil
		}
		return managerOver100(ctx, c)
	})
	a.expect(as("trainee", "r2"), execlayer.Pending, "refund", refundOf(1, 249_00))
	w.requests(0)
	a.runDue()
	w.paid(249_00)
}

func everyDoubtInThePolicyDenies(_ *testing.T, w *world) {
	for name, f := range map[string]policy.Func{
		"an error": func(context.Context, policy.Call) (policy.Decision, error) {
			return policy.Decision{Level: policy.Execute}, errors.New("the directory is down")
		},
		"a panic":             func(context.Context, policy.Call) (policy.Decision, error) { panic("nil map") },
		"a level too high":    atLevel(policy.Execute + 1),
		"a negative level":    atLevel(-1),
		"negative approvals":  decides(policy.Decision{Level: policy.RequireApproval, Approvals: -1}),
		"an empty decision":   decides(policy.Decision{}),
		"a negative duration": decides(policy.Decision{Level: policy.Execute, Limits: []policy.Limit{{Name: "n", Max: 1, Per: -1}}}),
	} {
		w.run(name, func(t *testing.T, w *world) {
			a, _ := w.governed(f, wrap(w.refunds()), wrap(w.balances()))
			a.expect(as("alice", "r1"), execlayer.Denied, "refund", refundOf(1, 10_00))
			a.expect(as("alice", "r1"), execlayer.Denied, "balance", refundOf(1, 10_00))
			require.Empty(t, a.listed(operator(), ledger.Query{}))
			w.requests(0)
		})
	}
}

func anIrreversibleToolNeedsApprovalUnlessAllowedOrDeduped(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		policy  policy.Policy
		dedupes time.Duration
		want    execlayer.Status
	}{
		"no policy": {nil, 0, execlayer.AwaitingApproval},
		"execute":   {atLevel(policy.Execute), 0, execlayer.AwaitingApproval},
		"allowed":   {decides(policy.Decision{Level: policy.Execute, AllowIrreversible: true}), 0, execlayer.Succeeded},
		"deduped":   {nil, day, execlayer.Succeeded},
	} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.dedupedRefunds(c.dedupes)
			tool.Irreversible = true
			a := w.startWith(execlayer.Config{NoWorker: true, Policy: c.policy}, wrap(tool))
			id := a.expect(as("alice", "r1"), c.want, "refund", refundOf(1, 10_00)).IntentID
			if a.runDue(); c.want == execlayer.AwaitingApproval {
				w.requests(0)
				a.approve(staff("bob"), id)
				a.runDue()
			}
			w.effects(1)
		})
	}
}

// actionsOn returns every action that a person can take on a record.
func actionsOn(l *execlayer.Layer, ref ledger.Ref) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Approve":       func(ctx context.Context) error { return l.Approve(ctx, ref, "") },
		"Reject":        func(ctx context.Context) error { return l.Reject(ctx, ref, "") },
		"Submit":        func(ctx context.Context) error { return l.Submit(ctx, ref, nil) },
		"MarkSucceeded": func(ctx context.Context) error { return l.MarkSucceeded(ctx, ref, nil, "") },
		"MarkFailed":    func(ctx context.Context) error { return l.MarkFailed(ctx, ref, "") },
		"ClearFlag":     func(ctx context.Context) error { return l.ClearFlag(ctx, ref, "") },
	}
}

func aTenantSeesAndTouchesOnlyItsOwnRecords(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.expect(memberOf("acme", "alice"), execlayer.AwaitingApproval, "refund", refundOf(1, 249_00)).IntentID
	before, stranger := a.record(id), memberOf("globex", "mia", "manager")
	const noSuchID = "00000000-0000-8000-8000-000000000000"

	_, theirs := a.Layer().Get(stranger, id)
	_, nobodys := a.Layer().Get(stranger, noSuchID)
	require.ErrorIs(t, theirs, execlayer.ErrNotFound)
	require.Equal(t, nobodys, theirs)
	require.Equal(t, a.Layer().Outcome(stranger, noSuchID), a.Layer().Outcome(stranger, id))
	for name, action := range actionsOn(a.Layer(), before.Ref()) {
		require.Equal(t, nobodys, action(stranger), name)
	}
	for _, q := range []ledger.Query{{}, {NeedsPerson: true}, {IDPrefix: id}, {IdempotencyKey: id}} {
		require.Empty(t, a.listed(stranger, q))
		require.Len(t, a.listed(memberOf("acme", "bob"), q), 1)
		require.Len(t, a.listed(operator(), q), 1)
	}
	require.Empty(t, a.audited(stranger, ledger.AuditQuery{IntentID: id}))
	require.NotEmpty(t, a.audited(memberOf("acme", "bob"), ledger.AuditQuery{IntentID: id}))

	a.runDue()
	require.Equal(t, before, a.record(id))
	w.requests(0)
	a.approve(memberOf("acme", "mia", "manager"), id)
	a.runDue()
	w.paid(249_00)
}

func operatorActionsNeedAnActorAndARealRef(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	before, nameless := a.record(id), staff("", "manager")

	for name, action := range actionsOn(a.Layer(), before.Ref()) {
		require.ErrorIs(t, action(nameless), execlayer.ErrForbidden, name)
	}
	require.ErrorIs(t, a.Layer().Pause(nameless, "", ""), execlayer.ErrForbidden)
	require.ErrorIs(t, a.Layer().Unpause(nameless, "", ""), execlayer.ErrForbidden)
	for _, ref := range []ledger.Ref{"", "..", ledger.Ref(id), ledger.Ref(id + ".0.00"), before.Ref()[1:]} {
		for name, action := range actionsOn(a.Layer(), ref) {
			require.Error(t, action(manager()), "%s of %q", name, ref)
		}
	}
	a.runDue()
	require.Equal(t, before, a.record(id))
	w.requests(0)
}
