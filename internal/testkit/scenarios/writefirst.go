package scenarios

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

func writeFirst(t *testing.T, open opener) {
	group(t, open, "write first",
		claimIsStoredBeforeRun, outcomeIsStoredBeforeItIsHeard, deadLedgerSendsNothing, unconfirmedClaimIsUnknown,
		writesThatReportErrorsSendOnce, unstoredSuccessIsReportedAndKept, unstoredFailureIsUnknown,
		endedContextSendsNothing, claimIgnoresCancellation, crashAtAnyWriteNeverDoubles,
	)
}

func claimIsStoredBeforeRun(t *testing.T, w *world) {
	a, b := w.start(wrap(w.refunds())), w.start()
	g := w.gate()
	w.bank.Script(g.before(nil))
	call := a.begin(alice("1"), "refund", order7)
	g.reached()
	r := b.is(b.onlyID(), ledger.Running, "")
	require.JSONEq(t, order7, string(r.Args))
	require.Equal(t, []string{r.IdempotencyKey}, w.keys())
	g.open()
	call()
}

func outcomeIsStoredBeforeItIsHeard(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(nil, execlayertest.Refuse("card closed"))
	a.refund("1", execlayer.Succeeded, order7)
	a.restart()
	a.refund("1", execlayer.Failed, order8)
	a.restart()
	w.clock.Advance(lease)
	a.replays(alice("1"), "refund", order7, "r1")
	a.refund("1", execlayer.Failed, order8)
	w.requests(2)
}

func deadLedgerSendsNothing(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	for _, fail := range []func(){a.store.refuseWrites, a.store.disconnect} {
		fail()
		a.refund("1", execlayer.Unavailable, order7)
	}
	a.store.heal()
	w.after(time.Hour, a)
	w.requests(0)
	a.refund("1", execlayer.Succeeded, order7)
	w.effects(1)
}

func unconfirmedClaimIsUnknown(_ *testing.T, w *world) {
	for name, stored := range map[string]bool{"stored": true, "not stored": false} {
		w.run(name, func(_ *testing.T, w *world) {
			a := w.start(wrap(w.refunds()))
			a.store.intercept(func(commit func() error) error {
				if a.store.disconnect(); stored {
					_ = commit()
				}
				return errLedgerReplyLost
			})
			a.refund("1", execlayer.Unknown, order7)
			w.requests(0)
			a.store.heal()
			a.refund("1", execlayer.Succeeded, order7)
			w.requests(1)
		})
	}
}

func writesThatReportErrorsSendOnce(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	a.store.loseWriteReplies()
	w.bank.Script(execlayertest.NotApplied, nil, execlayertest.Refuse("card closed"))
	a.refund("1", execlayer.Succeeded, order7)
	a.refund("1", execlayer.Failed, order8)
	w.after(time.Hour, a)
	a.replays(alice("2"), "refund", order7, "r1")
	w.requests(3)
	w.effects(1)
}

func unstoredSuccessIsReportedAndKept(t *testing.T, w *world) {
	a, b := w.start(wrap(w.refunds())), w.start(wrap(w.refunds()))
	w.bank.Script(then(a.store.disconnect, nil))
	reply := a.refund("1", execlayer.Succeeded, order7)
	require.JSONEq(t, `{"id":"r1"}`, string(reply.Output))
	w.clock.Advance(lease)
	b.refund("2", execlayer.Unknown, order7)

	a.store.heal()
	b.await(reply.IntentID, ledger.Succeeded) // with no call and no worker
	b.replays(alice("2"), "refund", order7, "r1")
	w.requests(1)
}

func unstoredFailureIsUnknown(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(then(a.store.refuseWrites, execlayertest.Refuse("card closed")), then(a.store.refuseWrites, execlayertest.NotApplied))
	for _, args := range []string{order7, order8} {
		require.NotContains(t, a.refund("1", execlayer.Unknown, args).Message, "card closed")
		a.store.heal()
	}
	a.refund("2", execlayer.Failed, order7) // the refusal is still news
	w.requests(2)
}

func endedContextSendsNothing(t *testing.T, w *world) {
	ctx, cancel := context.WithCancel(alice("1"))
	tool := w.refunds()
	tool.Validate = func(context.Context, refund) error {
		cancel()
		return nil
	}
	a := w.start(wrap(tool))
	a.expect(ctx, execlayer.Unavailable, "refund", order7) // it ends during the call
	a.expect(ctx, execlayer.Unavailable, "refund", order7) // and now before it
	w.after(time.Hour, a)
	w.requests(0)
	require.Empty(t, a.ids(ledger.Query{}))
}

func claimIgnoresCancellation(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	ctx, cancel := context.WithCancel(alice("1"))
	a.store.intercept(func(commit func() error) error {
		cancel()
		return commit()
	})
	require.Contains(t, []execlayer.Status{execlayer.Pending, execlayer.Succeeded}, a.call(ctx, "refund", order7).Status)
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
}

// crashAtAnyWriteNeverDoubles kills the process just before and just after each
// write of a call that meets a busy service and then a lost reply.
func crashAtAnyWriteNeverDoubles(_ *testing.T, w *world) {
	for name, declare := range map[string]func(*world) refundTool{
		"keys":   func(w *world) refundTool { return w.dedupedRefunds(day) },
		"lookup": func(w *world) refundTool { return w.searchableRefunds(time.Minute) },
		"none":   (*world).refunds,
	} {
		w.run(name, func(t *testing.T, w *world) {
			tool := declare(w)
			tool.Retry.Attempts = 10
			tool.RunWithKey = w.busyThenSilent
			a := w.start(wrap(tool))
			for moment := range int64(14) {
				final, effects := w.crashAt(a, moment)
				require.LessOrEqual(t, effects, 1, "moment %d", moment)
				if name != "none" || final != execlayer.Unknown {
					require.Equal(t, execlayer.Succeeded, final, "moment %d", moment)
					require.Equal(t, 1, effects, "moment %d", moment)
				}
			}
		})
	}
}

// busyThenSilent is a bank that is busy for an intent's first attempt, and loses its reply to the second.
func (w *world) busyThenSilent(ctx context.Context, in refund, key string) (receipt, error) {
	switch execlayer.AttemptFrom(ctx).Number {
	case 1:
		w.bank.Script(execlayertest.NotApplied)
	case 2:
		w.bank.Script(execlayertest.LoseReply)
	}
	return w.bank.RunWithKey(ctx, in, key)
}

// crashAt refunds the order numbered moment, and crashes before write moment/2
// or, if moment is odd, after it. It then asks until the answer is final.
func (w *world) crashAt(a *app, moment int64) (final execlayer.Status, effects int) {
	var passed atomic.Int64
	tick := func() (crashed bool) {
		if crashed = passed.Add(1)-1 == moment; crashed {
			a.Crash()
		}
		return crashed
	}
	a.flushTrail()
	a.store.intercept(func(commit func() error) error {
		if tick() {
			return ledger.ErrUnavailable
		}
		defer tick()
		return commit()
	})
	args := fmt.Sprintf(`{"order":%d,"cents":249}`, moment)
	a.call(alice("1"), "refund", args)
	a.store.heal()
	a.restart()
	for range 3 {
		w.clock.Advance(2 * time.Minute)
		final = a.call(alice("1"), "refund", args).Status
	}
	for _, e := range w.bank.Effects() {
		if e.In.Order == moment {
			effects++
		}
	}
	return final, effects
}
