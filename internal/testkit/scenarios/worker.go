package scenarios

import (
	"context"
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

func backgroundWork(t *testing.T, open opener) {
	group(t, open, "worker",
		workerFinishesAfterACrash, workerNoticesAnotherProcess, workerNeedsTheTool, workersShareOneAttempt, workerBacksOff,
		workerLeavesAWaitingCallerAlone, workerStopsSendingAtExpiry, workerStillLooksAfterExpiry, dueIntentExpires,
		workerResumesAsTheRequester, policyErrorOnlyPostponesTheWorker,
	)
}

func workerFinishesAfterACrash(_ *testing.T, w *world) {
	for name, declare := range map[string]func(*world) refundTool{"keys": keyed, "lookup": lagging} {
		w.run(name, func(_ *testing.T, w *world) {
			a := w.startWith(execlayer.Config{}, wrap(declare(w)))
			w.bank.Script(a.crashBeforeSend)
			a.call(alice("1"), "refund", order7)
			a.restart()
			w.clock.Advance(2 * time.Minute)
			a.await(a.onlyID(), ledger.Succeeded)
			w.effects(1)
		})
	}
}

func workerNoticesAnotherProcess(_ *testing.T, w *world) {
	b := w.startWith(execlayer.Config{}, wrap(w.refunds()))
	w.clock.Advance(0)
	w.bank.Script(comeBackIn(time.Hour))
	id := w.start(wrap(w.refunds())).refund("1", execlayer.Pending, order7).IntentID
	w.clock.Set(w.clock.Now().Add(time.Hour)) // no timer of b's fires
	b.await(id, ledger.Succeeded)
	w.effects(1)
}

func workerNeedsTheTool(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Minute))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	w.after(time.Minute, w.start())
	a.is(id, ledger.Due, "")
	a.runDue()
	w.effects(1)
}

func workersShareOneAttempt(t *testing.T, w *world) {
	apps := []*app{w.start(wrap(w.refunds())), w.start(wrap(w.refunds())), w.start(wrap(w.refunds()))}
	w.bank.Script(comeBackIn(time.Minute), comeBackIn(time.Minute))
	apps[0].refund("1", execlayer.Pending, order7)
	apps[0].refund("1", execlayer.Pending, order8)
	w.clock.Advance(time.Minute)
	var passes []func() error
	for _, a := range apps {
		passes = append(passes, background(t, func() error { return a.Layer().RunDue(t.Context()) }))
	}
	for _, pass := range passes {
		require.NoError(t, pass())
	}
	w.requests(4)
	w.effects(2)
}

func workerBacksOff(_ *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Retry = retry.Policy{Attempts: 1, Initial: time.Minute, Max: time.Hour}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	for i, most := range []time.Duration{time.Minute, 2 * time.Minute} {
		w.after(most/2-time.Second, a)
		w.requests(i + 1)
		w.after(most/2+time.Second, a)
		w.requests(i + 2)
	}
	a.is(id, ledger.Succeeded, "")
	w.effects(1)
}

func workerLeavesAWaitingCallerAlone(t *testing.T, w *world) {
	var g *gate
	var authorized atomic.Int32
	tool := w.refunds()
	tool.Authorize = func(context.Context, refund) error {
		if authorized.Add(1) == 2 {
			g.pass() // the caller has slept, and its second attempt is due
		}
		return nil
	}
	a, b := w.start(wrap(tool)), w.start(wrap(w.refunds()))
	g = w.gate()
	w.bank.Script(execlayertest.NotApplied)
	call := a.begin(alice("1"), "refund", order7)
	g.reached()
	w.after(time.Second, a)
	b.runDue()
	w.requests(1)
	g.open()
	require.Equal(t, execlayer.Succeeded, call().Status)
	w.effects(1)
}

func workerStopsSendingAtExpiry(_ *testing.T, w *world) {
	for name, declare := range map[string]func(*world) refundTool{"keys": func(w *world) refundTool { return w.dedupedRefunds(7 * day) }, "put": (*world).puts} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := declare(w)
			tool.Retry.Attempts = 1
			a := w.start(wrap(tool))
			w.bank.Script(execlayertest.DropRequest)
			id := a.refund("1", execlayer.Unknown, order7).IntentID
			w.after(expiry, a)
			a.is(id, ledger.Unknown, ledger.FlagUnknown)
			w.requests(1)
			a.refund("2", execlayer.Succeeded, order7) // asking again renews it
			w.effects(1)
		})
	}
}

func workerStillLooksAfterExpiry(_ *testing.T, w *world) {
	w.bank.Lag = time.Second
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(execlayertest.LoseReply, execlayertest.DropRequest)
	landed, dropped := a.refund("1", execlayer.Unknown, order7), a.refund("1", execlayer.Unknown, order8)
	w.after(3*day, a)
	a.is(landed.IntentID, ledger.Succeeded, "")
	a.is(dropped.IntentID, ledger.Failed, "")
	w.requests(2)
}

func dueIntentExpires(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(25*time.Hour), comeBackIn(25*time.Hour))
	forgotten := a.refund("1", execlayer.Pending, order7).IntentID
	a.refund("1", execlayer.Pending, order8)
	w.clock.Advance(2 * time.Hour)
	wanted := a.refund("2", execlayer.Pending, order8).IntentID
	w.after(23*time.Hour, a)
	a.is(forgotten, ledger.Failed, "")
	a.is(wanted, ledger.Succeeded, "")
	w.effects(1)
}

func workerResumesAsTheRequester(t *testing.T, w *world) {
	var ready atomic.Bool
	a := w.startWith(execlayer.Config{NoWorker: true, Resume: func(ctx context.Context, r ledger.Record) (context.Context, error) {
		if !ready.Load() {
			return nil, errService
		}
		return context.WithValue(ctx, valueKey{}, r.Actor.ID+"'s token"), nil
	}}, wrap(w.refunds()))
	var seen context.Context
	w.bank.Script(comeBackIn(time.Minute), func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		seen = ctx
		return nil
	})
	id := a.expect(chat("a", "1"), execlayer.Pending, "refund", order7).IntentID
	w.after(time.Minute, a)
	a.is(id, ledger.Due, "")
	w.requests(1)

	ready.Store(true)
	w.after(time.Minute, a)
	w.effects(1)
	require.Equal(t, "alice's token", seen.Value(valueKey{}))
	require.Equal(t, "alice", execlayer.ActorFrom(seen).ID)
	require.Equal(t, execlayer.Request{ID: "1", Conversation: "a"}, execlayer.RequestFrom(seen))
}

func policyErrorOnlyPostponesTheWorker(_ *testing.T, w *world) {
	var down atomic.Bool
	a := w.startWith(execlayer.Config{NoWorker: true, Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
		if down.Load() {
			return policy.Decision{Level: policy.Execute}, errService
		}
		return policy.Decision{Level: policy.Execute}, nil
	})}, wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Minute))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	down.Store(true)
	w.after(time.Minute, a)
	a.is(id, ledger.Due, "")
	a.refund("1", execlayer.Denied, order8)
	w.requests(1)
	down.Store(false)
	w.after(time.Minute, a)
	w.effects(1)
}
