package scenarios

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func resends(t *testing.T, open opener) {
	group(t, open, "resends",
		resendLeavesAMarginInTheWindow, windowCountsFromTheFirstSend, laggingSearchIsWaitedOut, lateRequestIsWaitedOut,
		absenceCountsFromTheAttemptsEnd, absenceCountsFromTheLookupsStart, absenceWithNoEndCountsFromDeadlineOrLease,
		absenceIsOfTheLatestAttempt, irreversibleIsNotResentOnAbsence, absenceAfterTheLastAttemptFails, everyAttemptIsAuthorized,
	)
}

func resendLeavesAMarginInTheWindow(_ *testing.T, w *world) {
	for name, c := range map[string]struct{ lag, lastStart time.Duration }{
		"of one timeout": {0, time.Hour - 2*timeout},
		"of the lag":     {10 * time.Minute, 50*time.Minute - timeout},
	} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.dedupedRefunds(time.Hour)
			tool.LookupLag, tool.Retry.Attempts = c.lag, 1
			a := w.start(wrap(tool))
			w.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply)
			a.refund("1", execlayer.Unknown, order7)
			id := a.refund("1", execlayer.Unknown, order8).IntentID
			w.clock.Advance(c.lastStart)
			a.refund("1", execlayer.Succeeded, order7)
			w.after(time.Millisecond, a)
			a.refund("1", execlayer.Unknown, order8)
			a.is(id, ledger.Unknown, ledger.FlagUnknown)
			w.requests(3)
			w.effects(2)
		})
	}
}

func windowCountsFromTheFirstSend(_ *testing.T, w *world) {
	tool := w.dedupedRefunds(time.Hour)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply)
	for range 3 {
		a.refund("1", execlayer.Unknown, order7)
		w.clock.Advance(40 * time.Minute)
	}
	w.requests(2)
	w.effects(1)
}

func laggingSearchIsWaitedOut(t *testing.T, w *world) {
	w.bank.Lag = 30 * time.Second
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(execlayertest.LoseReply)
	began := w.clock.Now()
	require.Equal(t, 60, a.refund("1", execlayer.Unknown, order7).RetryAfterSeconds)
	require.Equal(t, began, w.clock.Now(), "a call does not wait out the lag")
	w.after(29*time.Second, a)
	a.refund("1", execlayer.Unknown, order7)
	w.clock.Advance(time.Second)
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
}

func lateRequestIsWaitedOut(_ *testing.T, w *world) {
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(execlayertest.LandLate(time.Minute))
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	for range 7 {
		w.after(10*time.Second, a)
	}
	a.is(id, ledger.Succeeded, "")
	w.requests(1)
	w.effects(1)
}

// resendsAfter requires that order 7, which is in doubt, is sent again in exactly d.
func (w *world) resendsAfter(d time.Duration, a *app) {
	w.t.Helper()
	before := len(w.bank.Requests())
	w.clock.Advance(d - time.Millisecond)
	a.refund("1", execlayer.Unknown, order7)
	w.requests(before)
	w.clock.Advance(time.Millisecond)
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(before + 1)
	w.effects(1)
}

func absenceCountsFromTheAttemptsEnd(_ *testing.T, w *world) {
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(then(func() { w.clock.Advance(20 * time.Second) }, execlayertest.DropRequest))
	a.refund("1", execlayer.Unknown, order7)
	w.resendsAfter(time.Minute, a)
}

func absenceCountsFromTheLookupsStart(_ *testing.T, w *world) {
	w.bank.Lag = 10 * time.Second
	tool := w.searchableRefunds(10 * time.Second)
	tool.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		defer w.clock.Advance(20 * time.Second) // its answer is slow, and out of date when it comes
		return w.bank.Lookup(ctx, in)
	}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.call(alice("1"), "refund", order7)
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(1)
}

func absenceWithNoEndCountsFromDeadlineOrLease(_ *testing.T, w *world) {
	for name, c := range map[string]struct{ timeout, later time.Duration }{"deadline": {timeout, timeout}, "lease": {time.Second, lease}} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.searchableRefunds(5 * time.Second)
			tool.Timeout = c.timeout
			a := w.start(wrap(tool))
			w.bank.Script(a.crashBeforeSend)
			a.call(alice("1"), "refund", order7)
			a.restart()
			w.resendsAfter(c.later+5*time.Second, a)
		})
	}
}

func absenceIsOfTheLatestAttempt(t *testing.T, w *world) {
	w.bank.Lag = time.Minute
	a, b := w.start(wrap(w.searchableRefunds(time.Minute))), w.start()
	g := w.gate()
	slow := w.searchableRefunds(time.Minute)
	slow.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		defer g.pass()
		return w.bank.Lookup(ctx, in)
	}
	execlayer.MustWrap(b.Layer(), slow)
	w.bank.Script(execlayertest.DropRequest, execlayertest.LoseReply)
	a.refund("1", execlayer.Unknown, order7)
	w.clock.Advance(time.Minute)

	stale := b.begin(alice("1"), "refund", order7) // it rightly finds nothing, and is overtaken
	g.reached()
	a.refund("1", execlayer.Unknown, order7)
	g.open()
	require.Equal(t, execlayer.Unknown, stale().Status)
	w.requests(2)
	w.effects(1)
}

func irreversibleIsNotResentOnAbsence(_ *testing.T, w *world) {
	tool := w.searchableRefunds(time.Minute)
	tool.Irreversible = true
	a := w.startWith(execlayer.Config{NoWorker: true, Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
		return policy.Decision{Level: policy.Execute, AllowIrreversible: true}, nil
	})}, wrap(tool))
	w.bank.Script(execlayertest.DropRequest)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.after(2*time.Minute, a)
	a.refund("1", execlayer.Unknown, order7)
	a.is(id, ledger.Unknown, ledger.FlagUnknown)
	w.requests(1)
}

func absenceAfterTheLastAttemptFails(t *testing.T, w *world) {
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	drop := execlayertest.DropRequest
	w.bank.Script(drop, drop, drop)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	for range 5 {
		w.after(time.Minute, a)
	}
	a.is(id, ledger.Failed, "")
	a.refund("1", execlayer.Failed, order7)
	require.Equal(t, []string{id, id, id}, w.keys())
	a.refund("2", execlayer.Succeeded, order7)
	require.NotEqual(t, id, w.keys()[3], "a key that was in doubt is not used again")
	w.effects(1)
}

func everyAttemptIsAuthorized(_ *testing.T, w *world) {
	for want, fault := range map[execlayer.Status]execlayertest.Fault{execlayer.Failed: execlayertest.NotApplied, execlayer.Unknown: execlayertest.LoseReply} {
		w.run(string(want), func(t *testing.T, w *world) {
			var revoked atomic.Bool
			tool := w.dedupedRefunds(day)
			tool.Authorize = func(ctx context.Context, _ refund) error {
				if revoked.Load() && execlayer.ActorFrom(ctx).ID == "alice" {
					return errors.New("revoked")
				}
				return nil
			}
			a := w.start(wrap(tool))
			w.bank.Script(then(func() { revoked.Store(true) }, fault))
			id := a.refund("1", want, order7).IntentID
			w.after(time.Minute, a)
			require.Equal(t, string(want), string(a.record(id).State))
			if want == execlayer.Unknown {
				a.expect(as("bob", "2"), want, "refund", order7) // a resend is alice's, whoever asks
			}
			w.requests(1)
		})
	}
}
