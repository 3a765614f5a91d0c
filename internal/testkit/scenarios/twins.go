package scenarios

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// These rules hold for every tool, with or without ConfirmRepeats.
func twins(t *testing.T, open opener) {
	group(t, open, "twins",
		twinInDoubtHoldsAtAnyAgeAndFromAnywhere, twinHoldsUntilItsSuccessIsHeardOrExpiry, notifyDoesNotHearForTheAgent,
		twinHoldsWhileItsResendWaits, erasedFailureThatSucceededHoldsItsTwins, twinOfADeadProcessWaitsAndIsHeld, heldStepLeavesItsTransactionUndecided,
		rejectionBindsLaterTwinsUntilOneIsApproved, rejectionKeepsItsRolesAndCount, replacedRequestIsNamed,
		crowdedConversationCostsTheSameAndStillHolds, perRequestSettingIgnoresARedeliveredMessage,
		firstNewsOfAnApprovedCallIsPlainSuccess, nobodyIsPagedWhileALookupMayStillFindIt, callOverItsCapIsNeverPutToAnApprover,
		lateNestedWriteOfARefusedAttemptIsRefused, undoneTransactionLetsItsToolFail, oneApprovalCoversNestedCallsAcrossACrash,
		mistakenNameIsToldTheNearestTool,
	)
}

// partialRefunds is refunds, one for each order in each request.
func (w *world) partialRefunds() refundTool {
	tool := w.refunds()
	tool.PerRequest = true
	return tool
}

func twinInDoubtHoldsAtAnyAgeAndFromAnywhere(t *testing.T, w *world) {
	a := w.start(wrap(w.partialRefunds()))
	w.bank.Script(execlayertest.LoseReply)
	id := a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).IntentID
	for i, wait := range []time.Duration{0, 25 * time.Hour, 400 * day} {
		w.after(wait, a)
		for _, conversation := range []string{"a", "b", ""} {
			reply := a.expect(chat(conversation, fmt.Sprint("later", i)), execlayer.Held, "refund", order7)
			require.Equal(t, id, reply.IntentID)
			require.Equal(t, execlayer.Unknown, reply.Earlier)
			require.Empty(t, reply.Receipt)
		}
	}
	w.effects(1)
	a.expect(as("bob", "1"), execlayer.Succeeded, "refund", order7)
	require.NoError(t, a.markFailed(id))
	a.expect(chat("b", "2"), execlayer.Succeeded, "refund", order7)
	w.effects(3)
}

func twinHoldsUntilItsSuccessIsHeardOrExpiry(_ *testing.T, w *world) {
	settled := func(w *world) *app {
		tool := w.partialRefunds()
		tool.Retention = time.Hour // erasure must not end the hold
		a := w.start(wrap(tool))
		w.bank.Script(execlayertest.LoseReply)
		id := a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).IntentID
		w.after(3*day, a)
		a.confirm(id)
		w.after(expiry-time.Second, a)
		return a
	}
	w.run("heard", func(t *testing.T, w *world) {
		a := settled(w)
		require.True(t, a.expect(chat("b", "2"), execlayer.Held, "refund", order7).Earlier.Done())
		a.expect(chat("b", "2"), execlayer.Held, "refund", order7)
		w.effects(1)
		a.expect(chat("b", "3"), execlayer.Succeeded, "refund", order7)
		w.effects(2)
	})
	w.run("never heard", func(_ *testing.T, w *world) {
		a := settled(w)
		w.after(time.Second, a)
		a.expect(chat("b", "2"), execlayer.Succeeded, "refund", order7)
		w.effects(2)
	})
}

func notifyDoesNotHearForTheAgent(_ *testing.T, w *world) {
	for name, base := range map[string]func(context.Context) context.Context{
		"the hook's context":   func(ctx context.Context) context.Context { return ctx },
		"a context of its own": func(context.Context) context.Context { return context.Background() },
	} {
		w.run(name, func(t *testing.T, w *world) {
			var a *app
			var told tally[execlayer.Status]
			a = w.startWith(execlayer.Config{NoWorker: true, Notify: func(ctx context.Context, r ledger.Record) error {
				told.add(a.Layer().Outcome(execlayer.WithActor(base(ctx), r.Actor), r.ID).Status)
				return nil
			}}, wrap(w.partialRefunds()))
			w.bank.Script(execlayertest.LoseReply)
			a.confirm(a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).IntentID)
			a.runDue()
			require.Equal(t, []execlayer.Status{execlayer.Succeeded}, told.all())
			a.expect(chat("a", "2"), execlayer.Held, "refund", order7)
			w.effects(1)
		})
	}
}

func twinHoldsWhileItsResendWaits(_ *testing.T, w *world) {
	tool := w.searchableRefunds(time.Minute)
	tool.PerRequest = true
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.DropRequest, comeBackIn(time.Hour))
	id := a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).IntentID
	w.after(time.Minute, a)
	a.inState(id, ledger.Due)
	a.expect(chat("b", "2"), execlayer.Held, "refund", order7)
	w.after(time.Hour, a)
	w.effects(1)
}

func erasedFailureThatSucceededHoldsItsTwins(t *testing.T, w *world) {
	a := w.start(wrap(w.partialRefunds()))
	w.bank.Script(execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(timeout)
	require.NoError(t, a.markFailed(id))
	w.after(retention, a)
	require.True(t, a.record(id).Erased)
	a.confirm(id)
	a.refund("2", execlayer.Held, order7)
	w.effects(1)
}

func twinOfADeadProcessWaitsAndIsHeld(t *testing.T, w *world) {
	a := w.start(wrap(w.partialRefunds()))
	w.bank.Script(a.crashAfterCommit)
	a.call(chat("a", "1"), "refund", order7)
	a.restart()
	newChat := a.watch(chat("b", "2"), "refund", order7)
	w.clock.Advance(lease)
	require.Equal(t, execlayer.Held, newChat().Status)
	w.effects(1)
}

func heldStepLeavesItsTransactionUndecided(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.partialRefunds()))
	w.bank.Script(execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, refundOf(2, 120_00)).IntentID
	err := s.transact(a, "trip", nil, 1, 2)
	s.ends(execlayer.Unknown, err)
	require.ErrorContains(t, err, "stays undecided")

	a.confirm(id)
	s.ends(execlayer.Unknown, s.transact(a, "trip", nil, 1, 2))
	s.ends(execlayer.Unknown, s.transact(a, "trip", nil, 1, 2))
	w.paid(120_00, 60_00)
	s.undone()

	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.transactionRecord().Ref(), nil, "order 2 was refunded before"))
	s.ends(execlayer.Succeeded, s.transact(a, "trip", nil, 1, 2))
	w.effects(2)
}

func rejectionBindsLaterTwinsUntilOneIsApproved(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.partialRefunds()))
	require.NoError(t, a.Layer().Reject(manager(), a.ref(a.askApproval(249_00)), "too much"))
	a.refund("2", execlayer.Succeeded, refundOf(2, 99_00))

	a.refund("2", execlayer.AwaitingApproval, refundOf(1, 99_00))
	w.after(2*retention, a) // both requests are erased
	w.after(2*retention, a)
	second := a.record(a.refund("3", execlayer.AwaitingApproval, refundOf(1, 99_00)).IntentID)
	require.Equal(t, []string{"manager"}, second.Approval.Roles)
	w.effects(1)

	a.approve(manager(), second.ID)
	a.runDue()
	a.refund("3", execlayer.Succeeded, refundOf(1, 99_00))
	a.refund("4", execlayer.Succeeded, refundOf(1, 5_00))
	w.paid(99_00, 99_00, 5_00)
}

func rejectionKeepsItsRolesAndCount(_ *testing.T, w *world) {
	for name, c := range map[string]struct{ now, want []string }{
		"a rule with no roles": {nil, []string{"cfo"}},
		"a rule with its own":  {[]string{"board"}, []string{"board"}},
	} {
		for kind, tool := range map[string]func(*world) refundTool{"keyed": (*world).refunds, "per request": (*world).partialRefunds} {
			w.run(name+", "+kind, func(t *testing.T, w *world) {
				a, rules := w.governed(decides(policy.Decision{Level: policy.RequireApproval, Approvers: []string{"cfo"}, Approvals: 2}), wrap(tool(w)))
				require.NoError(t, a.Layer().Reject(staff("cleo", "cfo"), a.ref(a.askApproval(100_000_00)), "no"))
				rules.set(decides(policy.Decision{Level: policy.RequireApproval, Approvers: c.now}))
				id := a.refund("2", execlayer.AwaitingApproval, refundOf(1, 99_999_00)).IntentID
				require.ErrorIs(t, a.Layer().Approve(staff("ian"), a.ref(id), ""), execlayer.ErrForbidden)
				a.approve(staff("one", c.want...), id)
				a.runDue()
				w.effects(0)
				a.approve(staff("two", c.want...), id)
				a.runDue()
				w.effects(1)
			})
		}
	}
}

func replacedRequestIsNamed(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	require.NotContains(t, a.refund("1", execlayer.AwaitingApproval, refundOf(1, 249_00)).Message, "replaced")
	reply := a.refund("2", execlayer.AwaitingApproval, refundOf(1, 300_00))
	require.Contains(t, reply.Message, `replaced an earlier request with `+refundOf(1, 249_00))

	var dropped []string
	for _, e := range a.audited(operator(), ledger.AuditQuery{}) {
		if e.Kind == ledger.EventSuperseded {
			require.Contains(t, e.Detail, "dropped")
			dropped = append(dropped, string(e.Args))
		}
	}
	require.Equal(t, []string{refundOf(1, 249_00)}, dropped)
	a.approve(manager(), reply.IntentID)
	a.runDue()
	w.paid(300_00)
}

func crowdedConversationCostsTheSameAndStillHolds(t *testing.T, w *world) {
	send, mail := w.emails()
	a, rules := w.governed(atLevel(policy.RequireApproval), wrap(send))
	readsOf := func(n int) int64 {
		before := a.store.reads.Load()
		a.expect(chat("a", fmt.Sprint(n)), execlayer.AwaitingApproval, "email", fmt.Sprintf(`{"to":"%d@example.com","body":"Hello"}`, n))
		return int64(a.store.reads.Load() - before)
	}
	var reads []int64
	for n := range 80 {
		reads = append(reads, readsOf(n))
	}
	require.Equal(t, reads[20], reads[79])

	rules.set(atLevel(policy.Execute))
	mail.Script(execlayertest.LoseReply)
	a.expect(chat("a", "x"), execlayer.Unknown, "email", hello)
	a.expect(chat("a", "y"), execlayer.Held, "email", reworded)
	require.Len(t, mail.Effects(), 1)
}

// An Idempotent tool sets its value whenever it is asked. With PerRequest instead,
// a message that a queue delivers again replays, and the newer value stands.
func perRequestSettingIgnoresARedeliveredMessage(_ *testing.T, w *world) {
	a := w.start(wrap(w.partialRefunds()))
	a.refund("1", execlayer.Succeeded, refundOf(1, 1))
	a.refund("2", execlayer.Succeeded, refundOf(1, 2))
	a.replays(alice("1"), "refund", refundOf(1, 1), "r1")
	w.paid(1, 2)
}

func firstNewsOfAnApprovedCallIsPlainSuccess(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	a.approve(manager(), a.askApproval(249_00))
	a.runDue()
	require.Equal(t, "refund succeeded.", a.refund("2", execlayer.Succeeded, refundOf(1, 249_00)).Message)
	require.Contains(t, a.refund("3", execlayer.Succeeded, refundOf(1, 249_00)).Message, "not done again")
	w.effects(1)
}

func nobodyIsPagedWhileALookupMayStillFindIt(t *testing.T, w *world) {
	var paged tally[string]
	a := w.startWith(execlayer.Config{Notify: func(_ context.Context, r ledger.Record) error {
		if r.NeedsPerson() {
			paged.add(r.ID)
		}
		return nil
	}}, wrap(w.searchableRefunds(0)))
	w.bank.Lag = time.Second
	w.bank.Script(execlayertest.LoseReply, execlayertest.DropRequest)
	found, lost := a.refund("1", execlayer.Unknown, order7), a.refund("1", execlayer.Unknown, order8)
	require.NotContains(t, found.Message, "person")
	w.clock.Advance(5*time.Minute - time.Second)
	a.is(found.IntentID, ledger.Succeeded, "")
	require.Empty(t, paged.all())

	w.after(time.Second, a)
	a.runDue()
	a.is(lost.IntentID, ledger.Unknown, ledger.FlagUnknown)
	require.Equal(t, []string{lost.IntentID}, paged.all())
	w.requests(2)
}

func callOverItsCapIsNeverPutToAnApprover(t *testing.T, w *world) {
	a, rules := w.governed(capped(managerOver100, 1000_00, day), wrap(w.refunds()))
	require.Contains(t, a.spend(execlayer.Limited, 1, 5000_00).Message, "Waiting will not make room")
	require.Empty(t, a.ids(ledger.Query{}))

	id := a.askApproval(900_00)
	rules.set(capped(managerOver100, 500_00, day)) // a deploy lowers the cap while it waits
	a.approve(manager(), id)
	a.runDue()
	require.Contains(t, a.refund("r1", execlayer.Limited, refundOf(1, 900_00)).Message, "limit")
	a.inState(id, ledger.Failed)

	rules.set(capped(managerOver100, 250_00, 0)) // a cap for all time, which is nearly used up
	a.spend(execlayer.Succeeded, 2, 100_00)
	a.spend(execlayer.Limited, 3, 200_00)
	w.paid(100_00)
}

func lateNestedWriteOfARefusedAttemptIsRefused(t *testing.T, w *world) {
	inner, mail := w.emails()
	mail.Script(execlayertest.Refuse("no such address"))
	var detached context.Context
	a := w.nest(w.refunds(), inner, func(ctx context.Context, send sendFunc) error {
		detached, _ = context.WithoutCancel(ctx), send(ctx)
		return retry.Refused(errService)
	})
	a.refund("1", execlayer.Failed, order7)
	a.expect(detached, execlayer.Unavailable, "email", hello)
	require.Empty(t, mail.Effects())
}

func undoneTransactionLetsItsToolFail(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		undo execlayertest.Fault
		want execlayer.Status
	}{"wholly undone": {nil, execlayer.Failed}, "a step stands": {execlayertest.Refuse("too late"), execlayer.Unknown}} {
		w.run(name, func(t *testing.T, w *world) {
			s := w.saga()
			a := w.start(s.reversible(w.refunds()))
			s.undos.Script(c.undo)
			execlayer.MustWrap(a.Layer(), execlayer.Tool[struct{}, struct{}]{Name: "trip", Run: func(ctx context.Context, _ struct{}) (struct{}, error) {
				return struct{}{}, retry.Refused(a.Layer().Transact(ctx, execlayer.AttemptFrom(ctx).IdempotencyKey, func(ctx context.Context) error {
					a.call(ctx, "refund", order7)
					return errCalledOff
				}))
			}})
			a.expect(alice("1"), c.want, "trip", "{}")
			w.effects(1)
			require.Len(t, s.undos.Requests(), 1)
		})
	}
}

func oneApprovalCoversNestedCallsAcrossACrash(t *testing.T, w *world) {
	send, mail := w.emails()
	send.KeyFields, send.PerRequest = []string{"to"}, true
	a, _ := w.governed(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		if c.Within == "campaign" {
			return policy.Decision{Level: policy.Execute}, nil
		}
		return policy.Decision{Level: policy.RequireApproval}, nil
	}, wrap(send), func(l *execlayer.Layer) error {
		return wrap(execlayer.Tool[struct{}, struct{}]{Name: "campaign", ServiceDedupes: retention,
			RunWithKey: func(ctx context.Context, _ struct{}, _ string) (struct{}, error) {
				for i := range 20 {
					l.Call(ctx, "email", fmt.Appendf(nil, `{"to":"%d@example.com","body":"News"}`, i))
				}
				return struct{}{}, nil
			}})(l)
	})
	mail.Script(nil, execlayertest.LoseReply, comeBackIn(time.Hour), nil, a.crashAfterCommit)
	a.expect(alice("1"), execlayer.AwaitingApproval, "email", hello)
	a.approve(manager(), a.expect(alice("1"), execlayer.AwaitingApproval, "campaign", "{}").IntentID)
	_ = a.Layer().RunDue(t.Context()) // it dies in there
	a.restart()
	w.after(lease, a)
	require.Len(t, mail.Effects(), 19)
	w.after(time.Hour, a) // the worker sends the last by itself, and the policy still knows what it is nested in
	sent := map[string]bool{}
	for _, e := range mail.Effects() {
		sent[e.In.To] = true
	}
	require.Len(t, mail.Effects(), 20)
	require.Len(t, sent, 20)
}

func mistakenNameIsToldTheNearestTool(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Name = "create_refund"
	send, _ := w.emails()
	a := w.start(wrap(tool), wrap(send))
	for _, name := range []string{"functions.create_refund", "Create_Refund", "createRefund", "create_refunds"} {
		require.Contains(t, a.expect(alice("1"), execlayer.Invalid, name, order7).Message, `the nearest is "create_refund"`)
	}
	require.NotContains(t, a.expect(alice("1"), execlayer.Invalid, "delete_user", order7).Message, "nearest")
	w.requests(0)
}
