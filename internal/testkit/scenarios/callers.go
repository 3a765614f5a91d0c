package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func callers(t *testing.T, open opener) {
	group(t, open, "callers",
		attemptOutlivesItsCaller, callerWhoLeavesInDoubtHearsUnknown, retriesOutliveTheirCaller, successSurvivesALateCancellation,
		attemptEndsAtItsTimeout, notAppliedIsRetriedUnderOneKey, retriesBackOff, longWaitIsLeftToTheWorker, attemptsBoundACallInDoubt,
	)
}

type valueKey struct{}

func attemptOutlivesItsCaller(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	g := w.gate()
	seen := make(chan context.Context, 1)
	w.bank.Script(g.before(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		seen <- ctx
		return ctx.Err()
	}))
	left := a.abandon(context.WithValue(alice("1"), valueKey{}, "credentials"), g, "refund", order7)
	require.Equal(t, execlayer.Pending, left.Status)
	g.open()
	require.Equal(t, "credentials", receive(t, seen).Value(valueKey{}))
	a.await(left.IntentID, ledger.Succeeded)
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
}

func callerWhoLeavesInDoubtHearsUnknown(t *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(day)))
	g := w.gate()
	w.bank.Script(execlayertest.LoseReply, g.before(nil))
	left := a.abandon(alice("1"), g, "refund", order7)
	require.Equal(t, execlayer.Unknown, left.Status)
	g.open()
	a.await(left.IntentID, ledger.Succeeded)
	w.effects(1)
}

func retriesOutliveTheirCaller(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	g := w.gate()
	w.bank.Script(g.before(execlayertest.NotApplied))
	id := a.abandon(alice("1"), g, "refund", order7).IntentID
	g.open()
	a.await(id, ledger.Succeeded)
	w.effects(1)
}

func successSurvivesALateCancellation(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	ctx, cancel := context.WithCancel(alice("1"))
	w.bank.Script(then(cancel, nil))
	require.Contains(t, []execlayer.Status{execlayer.Pending, execlayer.Succeeded}, a.call(ctx, "refund", order7).Status)
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
}

func attemptEndsAtItsTimeout(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Timeout = 2 * time.Minute
	send := execlayer.MustWrap(w.start().Layer(), tool)
	w.bank.Script(execlayertest.Hang)
	began := w.clock.Now()
	_, err := send(alice("1"), refund{Order: 7})
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, tool.Timeout, w.clock.Now().Sub(began))
	w.requests(1)
}

func notAppliedIsRetriedUnderOneKey(t *testing.T, w *world) {
	var attempts []execlayer.Attempt
	tool := w.refunds()
	tool.RunWithKey = func(ctx context.Context, in refund, key string) (receipt, error) {
		attempts = append(attempts, execlayer.AttemptFrom(ctx))
		return w.bank.RunWithKey(ctx, in, key)
	}
	w.bank.Script(execlayertest.NotApplied, execlayertest.NotApplied)
	began := w.clock.Now()
	id := w.start(wrap(tool)).refund("1", execlayer.Succeeded, order7).IntentID
	require.Equal(t, []string{id, id, id}, w.keys())
	for i, attempt := range attempts {
		require.Equal(t, execlayer.Attempt{IntentID: id, IdempotencyKey: id, Number: i + 1, FirstSent: began}, attempt)
	}
	w.effects(1)
}

func retriesBackOff(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Retry = retry.Policy{Attempts: 6, Initial: time.Second, Max: 4 * time.Second}
	busy := execlayertest.NotApplied
	w.bank.Script(comeBackIn(3*time.Second), busy, busy, busy, busy, busy)
	reply := w.start(wrap(tool)).refund("1", execlayer.Failed, order7)
	require.NotContains(t, reply.Message, "busy", "only a refusal is quoted")
	w.requests(6)
	sent := w.bank.Requests()
	require.Equal(t, 3*time.Second, sent[1].Time.Sub(sent[0].Time))
	for i, most := range []time.Duration{2 * time.Second, 4 * time.Second, 4 * time.Second, 4 * time.Second} {
		require.WithinRange(t, sent[i+2].Time, sent[i+1].Time.Add(most/2), sent[i+1].Time.Add(most))
	}
}

func longWaitIsLeftToTheWorker(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Hour))
	began := w.clock.Now()
	require.Equal(t, 3600, a.refund("1", execlayer.Pending, order7).RetryAfterSeconds)
	require.Equal(t, began, w.clock.Now())
	w.after(time.Hour-time.Second, a)
	w.requests(1)
	w.after(time.Second, a)
	w.effects(1)
	a.replays(alice("1"), "refund", order7, "r1")
}

func attemptsBoundACallInDoubt(_ *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(day)))
	lost := execlayertest.LoseReply
	w.bank.Script(lost, lost, lost, lost)
	a.refund("1", execlayer.Unknown, order7)
	w.requests(3)
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(5)
	w.effects(1)
}
