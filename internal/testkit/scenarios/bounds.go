package scenarios

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func bounds(t *testing.T, open opener) {
	group(t, open, "bounds",
		longestDurationsMeanForEver, longestWaitIsNeverOver, realDeadlineIsTheAttemptsOwn, checksOfAnAttemptHaveADeadline,
		workerClearsALargeBacklog, joinerWhoLeavesInDoubtHearsUnknown, waitOutlastsARestart, lookupCanAskForAWait,
	)
}

func longestDurationsMeanForEver(_ *testing.T, w *world) {
	const forever = time.Duration(math.MaxInt64)
	tool := w.dedupedRefunds(forever)
	tool.Expiry, tool.Retention, tool.RepeatAfter, tool.Retry = forever, forever, forever, retry.Policy{Attempts: 1, Max: forever}
	slow := w.searchableRefunds(forever)
	slow.Name, slow.Timeout = "slow", forever
	a := w.start(wrap(tool), wrap(slow))
	w.bank.Script(execlayertest.LoseReply, execlayertest.DropRequest)
	a.refund("1", execlayer.Unknown, order7)
	a.expect(alice("1"), execlayer.Unknown, "slow", order7)
	for range 2 {
		w.after(3650*day, a)
		a.replays(alice("2"), "refund", order7, "r1")
		a.expect(alice("2"), execlayer.Unknown, "slow", order7)
	}
	w.requests(3)
	w.effects(1)
}

func longestWaitIsNeverOver(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(math.MaxInt64))
	reply := a.refund("1", execlayer.Pending, order7)
	require.Positive(t, reply.RetryAfterSeconds)
	w.after(time.Hour, a)
	a.refund("1", execlayer.Pending, order7)
	w.after(expiry, a)
	a.is(reply.IntentID, ledger.Failed, "")
	w.requests(1)
}

func realDeadlineIsTheAttemptsOwn(t *testing.T, w *world) {
	l, err := execlayer.New(w.store, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, l.Close()) }()
	tool := w.refunds()
	tool.Timeout = day
	var deadline time.Time
	var attempt execlayer.Attempt
	w.bank.Script(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		deadline, _ = ctx.Deadline()
		attempt = execlayer.AttemptFrom(ctx)
		return nil
	})
	ctx, cancel := context.WithTimeout(alice("1"), time.Hour)
	defer cancel()
	_, err = execlayer.MustWrap(l, tool)(ctx, refund{Order: 7})
	require.NoError(t, err)
	require.Equal(t, day, deadline.Sub(attempt.FirstSent))
	w.effects(1)
}

// A check that hung for ever would take the intent, RunDue and Close with it.
func checksOfAnAttemptHaveADeadline(t *testing.T, w *world) {
	var stuck bool
	var ended error
	tool := w.refunds()
	tool.Authorize = func(ctx context.Context, _ refund) error {
		if !stuck {
			return nil
		}
		ended = w.clock.Sleep(ctx, time.Hour)
		return ended
	}
	a := w.start(wrap(tool))
	w.bank.Script(comeBackIn(time.Minute))
	a.refund("1", execlayer.Pending, order7)
	stuck = true
	w.after(time.Minute, a)
	require.ErrorIs(t, ended, context.DeadlineExceeded)
	w.effects(0)
}

func workerClearsALargeBacklog(t *testing.T, w *world) {
	const intents = 150 // more than it handles at once
	a := w.start(wrap(w.refunds()))
	var calls []func() execlayer.Reply
	for order := range intents {
		w.bank.Script(comeBackIn(time.Minute))
		calls = append(calls, a.begin(alice("1"), "refund", fmt.Sprintf(`{"order":%d,"cents":1}`, order)))
	}
	for _, call := range calls {
		require.Equal(t, execlayer.Pending, call().Status)
	}
	w.after(time.Minute, a)
	w.effects(intents)
	require.Len(t, a.ids(ledger.Query{States: []ledger.State{ledger.Succeeded}}), intents)
}

func joinerWhoLeavesInDoubtHearsUnknown(t *testing.T, w *world) {
	owner := w.stall(w.dedupedRefunds(day), execlayertest.LoseReply)
	resend := w.gate()
	w.bank.Script(resend.before(nil))
	ctx, leave := context.WithCancel(alice("2"))
	repeat := w.join(ctx, owner.app, "refund", order7)
	owner.gate.open()
	resend.reached()
	leave()
	require.Equal(t, execlayer.Unknown, repeat().Status)
	resend.open()
	require.Equal(t, execlayer.Succeeded, owner.caller().Status)
	w.effects(1)
}

func waitOutlastsARestart(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(comeBackIn(time.Hour))
	require.Equal(t, 3600, a.refund("1", execlayer.Failed, order7).RetryAfterSeconds)
	require.False(t, a.call(alice("1"), "refund", order7).Status.Done())
	w.requests(1)
	w.clock.Advance(time.Hour)
	a.refund("1", execlayer.Succeeded, order7)
	w.effects(1)
}

func lookupCanAskForAWait(t *testing.T, w *world) {
	var lookups int
	tool := w.refunds()
	tool.Lookup = func(context.Context, refund) (receipt, bool, error) {
		lookups++
		return receipt{}, false, retry.After(errService, time.Hour)
	}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.refund("1", execlayer.Unknown, order7)
	w.after(time.Hour-time.Second, a)
	require.Equal(t, 1, lookups)
	w.after(time.Second, a)
	require.Equal(t, 2, lookups)
}
