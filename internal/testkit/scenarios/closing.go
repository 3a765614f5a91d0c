package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

func closing(t *testing.T, open opener) {
	group(t, open, "close",
		closedLayerRefusesEverything, closeWaitsForAnAbandonedAttempt, closeAdmitsNestedCalls, closeLeavesRetriesToTheNextWorker,
		closeWaitsNoLongerThanTheTimeout, closeReleasesAWatcher, closeReportsAnOutcomeItCouldNotStore,
	)
}

// beginClose closes a on another goroutine, and returns once it refuses calls.
func (a *app) beginClose() (wait func() error) {
	wait = background(a.t, a.Layer().Close)
	require.Eventually(a.t, func() bool {
		return a.call(alice("probe"), "no such tool", "{}").Status == execlayer.Unavailable
	}, patience, time.Millisecond)
	return wait
}

func closedLayerRefusesEverything(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	l := a.Layer()
	seen := a.record(a.refund("1", execlayer.Succeeded, order7).IntentID)
	require.NoError(t, l.Close())
	require.NoError(t, l.Close())

	a.refund("1", execlayer.Unavailable, order8)
	require.Equal(t, execlayer.Unavailable, l.Outcome(alice("1"), seen.ID).Status)
	send, _ := w.emails()
	_, err := l.Get(operator(), seen.ID)
	errs := []error{err, wrap(send)(l), l.RunDue(t.Context()), l.MarkFailed(operator(), seen.Ref(), ""), l.MarkUnheard(alice("1"), seen.ID)}
	for _, err := range l.List(operator(), ledger.Query{}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 6)
	for _, err := range errs {
		require.ErrorIs(t, err, execlayer.ErrClosed)
	}
	w.start(wrap(w.refunds())).replays(alice("1"), "refund", order7, "r1") // the store was only borrowed
	w.requests(1)
}

func closeWaitsForAnAbandonedAttempt(t *testing.T, w *world) {
	a, b := w.start(wrap(w.refunds())), w.start()
	g := w.gate()
	w.bank.Script(g.before(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error { return ctx.Err() }))
	id := a.abandon(alice("1"), g, "refund", order7).IntentID
	closed := a.beginClose()
	a.refund("1", execlayer.Unavailable, order8)
	w.clock.Advance(timeout - time.Second)
	b.is(id, ledger.Running, "")
	g.open()
	require.NoError(t, closed())
	b.is(id, ledger.Succeeded, "")
	w.requests(1)
}

func closeAdmitsNestedCalls(t *testing.T, w *world) {
	var g *gate
	inner, mail := w.emails()
	a := w.nest(w.refunds(), inner, func(ctx context.Context, send sendFunc) error {
		g.pass()
		return send(ctx)
	})
	g = w.gate()
	call := a.begin(alice("1"), "refund", order7)
	g.reached()
	closed := a.beginClose()
	g.open()
	require.Equal(t, execlayer.Succeeded, call().Status)
	require.NoError(t, closed())
	require.Len(t, mail.Effects(), 1)
	w.effects(1)
}

func closeLeavesRetriesToTheNextWorker(t *testing.T, w *world) {
	owner := w.stall(w.refunds(), execlayertest.NotApplied)
	closed := owner.beginClose()
	require.Equal(t, execlayer.Pending, owner.wake().Status)
	require.NoError(t, closed())
	w.requests(1)
	w.after(time.Second, w.start(wrap(w.refunds())))
	w.effects(1)
}

func closeWaitsNoLongerThanTheTimeout(t *testing.T, w *world) {
	owner, b := w.stall(w.refunds(), nil), w.start()
	closed := owner.beginClose()
	w.clock.Advance(timeout)
	require.NoError(t, closed())
	require.Equal(t, execlayer.Unknown, owner.caller().Status)
	w.clock.Advance(lease)
	b.is(owner.id, ledger.Unknown, ledger.FlagUnknown)
}

func closeReleasesAWatcher(t *testing.T, w *world) {
	owner, b := w.stall(w.refunds(), nil), w.start(wrap(w.refunds()))
	repeat := b.watch(alice("2"), "refund", order7)
	require.NoError(t, background(t, b.Close)())
	require.Equal(t, execlayer.Pending, repeat().Status)
	require.Equal(t, execlayer.Succeeded, owner.wake().Status)
	w.requests(1)
}

func closeReportsAnOutcomeItCouldNotStore(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(then(a.store.refuseWrites, nil))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	require.ErrorContains(t, a.Layer().Close(), id)
	a.Crash()
}
