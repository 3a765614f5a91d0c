package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

func accepted(t *testing.T, open opener) {
	group(t, open, "accepted",
		acceptedJobIsPolledAndNeverSentAgain, acceptedJobThatFailsGivesItsChargeBack, acceptanceEndsDoubt, acceptedJobIsOverdueOnlyAfterExpiry,
		webhookSettlesAnAcceptedJob, webhookCanBeatRunsReturn, wordOfAPastRoundNeverFailsTheNext, lateAcceptanceContradictsAFailure,
		acceptedJobHoldsOnlyItsTwins, transactionWaitsForAnAcceptedStep, bouncedPaymentIsTakenBack, takenBackStepCannotCommit,
		oldPageCannotFailALiveJob, wordOfOneCopyDoesNotUndoADoubledRound, pastRoundIsRefundedOnce,
		bounceOfOneRoundDoesNotUndoAnother,
	)
}

// payouts is refunds on a bank whose effects have remote ids.
func (w *world) payouts() refundTool {
	tool := w.refunds()
	tool.RemoteID = func(r receipt) string { return r.ID }
	return tool
}

// job accepts a request that never ends by itself.
func job(id string) execlayertest.Fault { return execlayertest.Accept(id, 1000*day, nil) }

// byRemoteID is how a webhook finds its record.
func (a *app) byRemoteID(id string) ledger.Ref {
	a.t.Helper()
	return a.only(ledger.Query{RemoteID: id}).Ref()
}

func acceptedJobIsPolledAndNeverSentAgain(t *testing.T, w *world) {
	tool := w.searchableRefunds(time.Second)
	tool.ServiceDedupes = 10 * day // nothing that allows a resend in doubt allows one here
	var asked tally[string]
	tool.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		asked.add(execlayer.AttemptFrom(ctx).RemoteID)
		out, found, _ := w.bank.Lookup(ctx, in) // a plain search, which knows nothing of jobs
		return out, found, nil
	}
	a := w.startWith(execlayer.Config{}, wrap(tool))
	w.bank.Script(execlayertest.Accept("job-1", time.Hour, nil))
	reply := a.refund("1", execlayer.Pending, order7)
	require.Contains(t, reply.Message, `accepted by the service as "job-1"`)
	w.clock.Advance(time.Hour - time.Second)
	a.restart()
	a.is(reply.IntentID, ledger.Accepted, "")
	require.Equal(t, execlayer.Pending, a.refund("2", execlayer.Conflict, order7Changed).Earlier)

	w.after(10*time.Minute, a)
	a.is(reply.IntentID, ledger.Succeeded, "")
	a.replays(alice("2"), "refund", order7, "r1")
	w.requests(1)
	require.Equal(t, "job-1", asked.all()[0])
	require.Less(t, len(asked.all()), 70, "it backs off")
}

func acceptedJobThatFailsGivesItsChargeBack(t *testing.T, w *world) {
	a := w.withCap(300, day, wrap(w.searchableRefunds(0)))
	w.bank.Script(execlayertest.Accept("job-1", time.Minute, errors.New("the account is closed")))
	a.refund("1", execlayer.Pending, order7)
	a.refund("1", execlayer.Limited, order8)
	w.after(time.Minute, a)
	require.Contains(t, a.refund("1", execlayer.Failed, order7).Message, "the account is closed")
	a.refund("2", execlayer.Succeeded, order7)
	w.effects(1)
	require.NotEqual(t, w.keys()[0], w.keys()[1])
}

func acceptanceEndsDoubt(_ *testing.T, w *world) {
	w.run("from a resend", func(_ *testing.T, w *world) {
		a := w.start(wrap(w.dedupedRefunds(day)))
		w.bank.Script(execlayertest.DropRequest, job("job-1"))
		a.is(a.refund("1", execlayer.Pending, order7).IntentID, ledger.Accepted, "")
		w.after(time.Hour, a)
		w.requests(2)
	})
	w.run("from a lookup", func(t *testing.T, w *world) {
		a := w.start(wrap(w.searchableRefunds(time.Second)))
		w.bank.Script(func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
			_ = job("job-1")(ctx, clock, apply)
			return execlayertest.ErrNoReply
		})
		require.Equal(t, "job-1", a.record(a.refund("1", execlayer.Pending, order7).IntentID).RemoteID)
		w.after(time.Hour, a)
		w.requests(1)
	})
}

func acceptedJobIsOverdueOnlyAfterExpiry(t *testing.T, w *world) {
	var told tally[ledger.State]
	a := w.notifying(&told, atLevel(policy.Execute), nil)
	w.bank.Script(job("job-1"))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	w.after(expiry-time.Second, a)
	a.is(id, ledger.Accepted, "")
	require.Empty(t, told.all())
	w.after(100*day, a)
	a.is(id, ledger.Accepted, ledger.FlagOverdue)
	require.Equal(t, []ledger.State{ledger.Accepted}, told.all())
	a.refund("2", execlayer.Pending, order7)
	w.requests(1)
}

func webhookSettlesAnAcceptedJob(t *testing.T, w *world) {
	a, desk := w.start(wrap(w.payouts())), w.start()
	w.bank.Script(job("job-7"), job("job-8"))
	paid, bounced := a.refund("1", execlayer.Pending, order7), a.refund("1", execlayer.Pending, order8)
	require.Empty(t, desk.ids(ledger.Query{RemoteID: "job-9"}))
	for range 2 { // each webhook is delivered again
		require.NoError(t, desk.Layer().MarkSucceeded(operator(), desk.byRemoteID("job-7"), []byte(`{"id":"p7"}`), ""))
		require.NoError(t, desk.Layer().MarkFailed(operator(), desk.byRemoteID("job-8"), "no such account"))
	}
	err := desk.Layer().MarkFailed(operator(), desk.byRemoteID("job-7"), "")
	require.ErrorIs(t, err, execlayer.ErrStale)
	require.ErrorContains(t, err, "mark it undone")
	a.is(paid.IntentID, ledger.Succeeded, "")
	a.is(bounced.IntentID, ledger.Failed, "")
	a.replays(alice("1"), "refund", order7, "p7")
	require.Contains(t, a.refund("1", execlayer.Failed, order8).Message, "no such account")
	w.requests(2)

	plain := a.refund("1", execlayer.Succeeded, refundOf(9, 1))
	require.Equal(t, []string{plain.IntentID}, desk.ids(ledger.Query{RemoteID: "r1"}), "an id that is not indexed is found too")
}

func webhookCanBeatRunsReturn(t *testing.T, w *world) {
	a := w.start(wrap(w.payouts()))
	w.bank.Script(then(func() {
		require.Empty(t, a.ids(ledger.Query{RemoteID: "job-1"}))
		byKey := a.only(ledger.Query{IdempotencyKey: w.keys()[0]}).Ref()
		require.ErrorIs(t, a.Layer().MarkFailed(operator(), byKey, ""), execlayer.ErrRunning)
		require.NoError(t, a.Layer().MarkSucceeded(operator(), byKey, []byte(`{"id":"p1"}`), ""))
	}, job("job-1")))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	a.is(id, ledger.Succeeded, "")
	require.Equal(t, []string{id}, a.ids(ledger.Query{RemoteID: "job-1"}))
	w.requests(1)
}

func wordOfAPastRoundNeverFailsTheNext(t *testing.T, w *world) {
	a := w.start(wrap(w.payouts()))
	l := a.Layer()
	w.bank.Script(job("job-1"), job("job-2"), job("job-3"))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	for i, remote := range []string{"job-1", "job-2"} {
		require.NoError(t, l.MarkFailed(operator(), a.byRemoteID(remote), "bounced"))
		a.refund(remote, execlayer.Pending, refundOf(7, int64(i+1)))
	}
	for _, q := range []ledger.Query{{RemoteID: "job-1"}, {RemoteID: "job-2"}, {IdempotencyKey: w.keys()[0]}} {
		require.NoError(t, l.MarkFailed(operator(), a.only(q).Ref(), "bounced"))
	}
	require.Equal(t, 3, a.is(id, ledger.Accepted, "").Round)

	// The bank then says that the first went through after all.
	require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
	require.JSONEq(t, order7, string(a.is(id, ledger.Succeeded, ledger.FlagContradicted).Args))
	require.NoError(t, l.MarkFailed(operator(), a.byRemoteID("job-3"), "bounced"))
	a.is(id, ledger.Succeeded, ledger.FlagContradicted)
	w.requests(3)
}

func lateAcceptanceContradictsAFailure(t *testing.T, w *world) {
	owner, b := w.giveUpOn(execlayertest.Fail(retry.Accepted("job-1")))
	owner.store.heal()
	owner.gate.open()
	require.Equal(t, ledger.FlagContradicted, b.await(owner.id, ledger.Accepted).Flag)
	b.refund("2", execlayer.Pending, order7)
	w.requests(1)
}

func acceptedJobHoldsOnlyItsTwins(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	mail.Script(job("job-1"))
	a.expect(chat("a", "1"), execlayer.Pending, "email", hello)
	a.expect(chat("a", "1"), execlayer.Succeeded, "email", `{"to":"bob@example.com","body":"Hello"}`)
	w.after(3*day, a)
	require.Equal(t, execlayer.Pending, a.expect(chat("b", "2"), execlayer.Held, "email", hello).Earlier)
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
	a.expect(chat("b", "3"), execlayer.Held, "email", hello)
	require.Len(t, mail.Requests(), 2)
}

func transactionWaitsForAnAcceptedStep(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.payouts()))
	w.bank.Script(nil, job("job-1"))
	s.ends(execlayer.Pending, s.transact(a, "trip", nil, 1, 2))
	require.NoError(t, a.Layer().MarkFailed(operator(), a.byRemoteID("job-1"), "declined"))
	s.ends(execlayer.Undone, s.transact(a, "trip", nil, 1, 2))
	s.undone(1)
	w.requests(2)
}

func bouncedPaymentIsTakenBack(t *testing.T, w *world) {
	var told tally[ledger.State]
	a := w.notifying(&told, capped(atLevel(policy.Execute), 300, 30*day), nil)
	w.bank.Script(execlayertest.Accept("job-1", time.Hour, nil))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	w.clock.Advance(time.Hour)
	a.confirm(id)
	w.after(3*day, a)
	a.replays(alice("1"), "refund", order7, "r1")

	for range 2 {
		require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "the account is closed"))
	}
	a.confirm(id) // the first webhook, delivered again
	a.runDue()
	require.Equal(t, []ledger.State{ledger.Succeeded, ledger.Undone}, told.all())
	for range 2 {
		require.Contains(t, a.refund("2", execlayer.Undone, order7).Message, "the account is closed")
	}
	w.requests(1)
	a.refund("3", execlayer.Succeeded, order7) // under the cap, since the charge came back
	require.NotEqual(t, w.keys()[0], w.keys()[1])
	require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "the account is closed"))
	a.is(id, ledger.Succeeded, "")
}

func takenBackStepCannotCommit(t *testing.T, w *world) {
	s := w.saga()
	a := w.start(s.reversible(w.payouts()))
	err := a.Layer().Transact(staff("alice"), "trip", func(ctx context.Context) error {
		a.expect(ctx, execlayer.Succeeded, "refund", order7)
		second := a.expect(ctx, execlayer.Succeeded, "refund", order8)
		require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(second.IntentID), "bounced"))
		require.ErrorContains(t, a.Layer().MarkSucceeded(operator(), a.transactionRecord().Ref(), nil, ""), "cannot commit")
		return nil
	})
	s.ends(execlayer.Undone, err)
	s.undone(7)
}

func oldPageCannotFailALiveJob(t *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(day)))
	w.bank.Script(execlayertest.Fail(retry.After(errService, time.Hour)), job("job-1"))
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	seen := a.ref(id)
	w.after(time.Hour, a)
	require.ErrorIs(t, a.Layer().MarkFailed(operator(), seen, "not at the bank"), execlayer.ErrStale)
	a.refund("2", execlayer.Pending, order7)
	w.requests(2)
}

func wordOfOneCopyDoesNotUndoADoubledRound(t *testing.T, w *world) {
	tool := w.recheckedRefunds()
	tool.RepeatAfter = 2 * time.Hour
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.DeliverTwice(0), job("job-2"))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(time.Hour, a)
	require.ErrorContains(t, a.Layer().MarkUndone(operator(), a.byRemoteID("r2"), "the extra one was reversed"), "doubled")
	a.replays(alice("2"), "refund", order7, "r1")

	w.after(time.Hour, a)
	a.refund("3", execlayer.Pending, order7)
	require.ErrorIs(t, a.Layer().MarkFailed(operator(), a.byRemoteID("r2"), ""), execlayer.ErrStale)
	a.inState(id, ledger.Accepted)
	w.requests(2)
}

// A poll saw job-1 bounce, and the user asked again. The bank's webhooks then come late.
func bounceOfOneRoundDoesNotUndoAnother(_ *testing.T, w *world) {
	for bounced, paid := range map[string][]string{"job-1": {"job-1"}, "job-2": {"job-2", "job-1"}} {
		w.run(bounced, func(t *testing.T, w *world) {
			a := w.start(wrap(w.payouts()))
			l := a.Layer()
			w.bank.Script(job("job-1"), job("job-2"))
			id := a.refund("1", execlayer.Pending, order7).IntentID
			require.NoError(t, l.MarkFailed(operator(), a.byRemoteID("job-1"), "bounced"))
			a.refund("2", execlayer.Failed, order7)
			a.refund("3", execlayer.Pending, order7)
			for _, remote := range paid {
				require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID(remote), nil, ""))
			}
			require.ErrorIs(t, l.MarkUndone(operator(), a.byRemoteID(bounced), "returned"), execlayer.ErrStale)
			require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID("job-2"), nil, ""))
			a.is(id, ledger.Succeeded, ledger.FlagContradicted)
			a.refund("4", execlayer.AlreadyDone, order7)
			a.refund("5", execlayer.AlreadyDone, order7)
			w.requests(2)
		})
	}
}

func pastRoundIsRefundedOnce(t *testing.T, w *world) {
	tool := w.payouts()
	tool.RepeatAfter = time.Second
	a := w.withCap(500, 0, wrap(tool))
	l := a.Layer()
	w.bank.Script(job("job-1"))
	a.confirm(a.refund("1", execlayer.Pending, order7).IntentID)
	a.refund("1", execlayer.Succeeded, order7)
	w.clock.Advance(time.Second)
	a.refund("2", execlayer.Succeeded, order7)
	for range 3 {
		require.NoError(t, l.MarkFailed(operator(), a.byRemoteID("job-1"), ""))
		require.NoError(t, l.MarkSucceeded(operator(), a.byRemoteID("job-1"), nil, ""))
	}
	a.spend(execlayer.Limited, 8, 300)
	w.effects(1)
}
