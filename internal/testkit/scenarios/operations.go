package scenarios

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

const year = 365 * day

func operations(t *testing.T, open opener) {
	group(t, open, "operations",
		anUnwrappedToolsExpiryIsNotified, aPeerThatOnlyLooksDestroysNothing, aBystanderLeavesWorkAlone,
		aDeadReplicasLookupIsTakenOver, aLimitRecoversFromAFastClock, aSlowClockDoesNotEmptyALimit, pruneDeletesIdleCounters,
		eachOutageIsLogged, unpauseLeavesOtherWaitsAlone, readyFollowsTheLedger, backlogCountsWhatIsDue,
	)
}

func anUnwrappedToolsExpiryIsNotified(t *testing.T, w *world) {
	var told tally[ledger.State]
	cfg := execlayer.Config{NoWorker: true, Notify: func(_ context.Context, r ledger.Record) error { told.add(r.State); return nil }}
	w.bank.Script(comeBackIn(time.Minute))
	w.startWith(cfg, wrap(w.refunds())).refund("1", execlayer.Pending, order7)

	cfg.NoWorker = false
	emails, _ := w.emails()
	w.startWith(cfg, wrap(emails))
	w.clock.Advance(2 * day)
	require.Eventually(t, func() bool { return len(told.all()) == 2 }, patience, time.Millisecond)
	require.Equal(t, []ledger.State{ledger.Due, ledger.Failed}, told.all(), "overdue, and then expired")
	w.effects(0)
}

func aPeerThatOnlyLooksDestroysNothing(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	waiting := a.askApproval(249_00)
	a.spend(execlayer.Succeeded, 2, 10_00)
	events := len(a.audited(operator(), ledger.AuditQuery{}))

	fast := execlayertest.NewClock()
	fast.Advance(32 * day)
	peer, err := execlayer.New(w.store, execlayer.Config{Clock: fast})
	require.NoError(t, err)
	require.NoError(t, peer.Pause(operator(), "other", ""))
	time.Sleep(700 * time.Millisecond) // its poll is on real time
	fast.Advance(time.Hour)
	require.NoError(t, peer.Close())

	require.Len(t, a.audited(operator(), ledger.AuditQuery{}), events+1)
	a.replays(as("alice", "r2"), "refund", refundOf(2, 10_00), "r1")
	a.approve(manager(), waiting)
	a.runDue()
	w.paid(10_00, 249_00)
}

func aBystanderLeavesWorkAlone(t *testing.T, w *world) {
	owner := w.start(wrap(w.searchableRefunds(time.Hour)))
	w.bank.Script(comeBackIn(time.Minute), execlayertest.DropRequest)
	owner.refund("1", execlayer.Pending, order7)
	owner.refund("1", execlayer.Unknown, order8)
	w.clock.Advance(time.Minute)

	var lines logLines
	bystander := w.startWith(execlayer.Config{NoWorker: true, Logger: slog.New(&lines), Resume: func(context.Context, ledger.Record) (context.Context, error) {
		return nil, scope.ErrNotMine
	}}, wrap(w.searchableRefunds(time.Hour)))
	bystander.store.refuseWrites() // so RunDue would report any write
	bystander.runDue()
	require.Zero(t, lines.n.Load())
	w.effects(0)
	owner.runDue()
	w.effects(1)
}

func aDeadReplicasLookupIsTakenOver(t *testing.T, w *world) {
	w.bank.Lag = time.Second
	var a *app
	var dying atomic.Bool
	doomed := w.searchableRefunds(time.Minute)
	doomed.Lookup = func(context.Context, refund) (receipt, bool, error) {
		if dying.Load() {
			a.Crash()
		}
		return receipt{}, false, errService
	}
	a = w.start(wrap(doomed))
	b := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	dying.Store(true)
	w.clock.Advance(time.Minute)
	require.Error(t, a.Layer().RunDue(t.Context()))

	b.runDue()
	b.is(id, ledger.Unknown, "")
	w.after(timeout+lease, b)
	b.is(id, ledger.Succeeded, "")
	w.effects(1)
}

// admitted asks for n refunds of one cent, on orders from first, and returns how many were made.
func (w *world) admitted(a *app, first, n int64) int {
	before := len(w.bank.Effects())
	for order := range n {
		a.call(alice("1"), "refund", refundOf(first+order, 1))
	}
	return len(w.bank.Effects()) - before
}

func aLimitRecoversFromAFastClock(_ *testing.T, w *world) {
	for name, before := range map[string]int{"new": 0, "part used": 6, "filled by it": 9} {
		w.run(name, func(t *testing.T, w *world) {
			a, _ := w.governed(capped(managerOver100, 10, time.Hour), wrap(w.refunds()))
			now := w.clock.Now()
			require.Equal(t, before, w.admitted(a, 100, int64(before)))
			w.clock.Set(now.Add(year))
			require.Equal(t, 1, w.admitted(a, 200, 1))
			w.clock.Set(now)
			require.Equal(t, 9-before, w.admitted(a, 300, 11), "all of them count, for the rest of the hour")
			w.clock.Advance(59 * time.Minute)
			require.Zero(t, w.admitted(a, 400, 1))
			w.clock.Advance(3 * time.Minute)
			w.bank.Script(execlayertest.Fail(retry.Refused(errService))) // its charge is given back
			require.Equal(t, 10, w.admitted(a, 500, 12))
			require.NoError(t, a.Layer().Verify(operator(), nil))
		})
	}
}

func aSlowClockDoesNotEmptyALimit(t *testing.T, w *world) {
	a, _ := w.governed(capped(managerOver100, 3, time.Hour), wrap(w.refunds()))
	now := w.clock.Now()
	require.Equal(t, 3, w.admitted(a, 100, 3))
	w.clock.Set(now.Add(-year))
	require.Zero(t, w.admitted(a, 200, 2))
	w.clock.Set(now)
	require.Zero(t, w.admitted(a, 300, 2))
}

func pruneDeletesIdleCounters(t *testing.T, w *world) {
	a, _ := w.governed(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		return policy.Decision{Level: policy.Execute, Limits: []policy.Limit{
			{Name: "each " + string(c.Args), Amount: 1, Max: 1, Per: time.Minute},
			{Name: "ever", Amount: 1, Max: 21},
			{Name: "decade", Amount: 1, Max: 100, Per: 10 * year},
		}}, nil
	}, wrap(w.refunds()))
	counters := func() int {
		found, err := w.store.Scan(t.Context(), ledger.Range{From: "c", To: "d"})
		require.NoError(t, err)
		return len(found)
	}
	require.Equal(t, 20, w.admitted(a, 1, 20))
	w.clock.Advance(year)
	require.Equal(t, 22, counters())
	_, err := a.Layer().Prune(operator(), w.clock.Now().Add(-day), nil)
	require.NoError(t, err)
	require.Equal(t, 2, counters())
	require.Equal(t, 1, w.admitted(a, 100, 2), "the limit with no span still counts")
}

// logLines counts what is logged.
type logLines struct{ n atomic.Int64 }

func (*logLines) Enabled(context.Context, slog.Level) bool    { return true }
func (l *logLines) Handle(context.Context, slog.Record) error { l.n.Add(1); return nil }
func (l *logLines) WithAttrs([]slog.Attr) slog.Handler        { return l }
func (l *logLines) WithGroup(string) slog.Handler             { return l }

func eachOutageIsLogged(t *testing.T, w *world) {
	var lines logLines
	a := w.startWith(execlayer.Config{NoWorker: true, Logger: slog.New(&lines)}, wrap(w.refunds()))
	for outage := range int64(2) {
		a.store.unreadable.Store(true)
		require.Zero(t, w.admitted(a, 1, 5))
		a.store.heal()
		require.Equal(t, outage+1, lines.n.Load())
		w.clock.Advance(7 * day)
	}
}

func unpauseLeavesOtherWaitsAlone(_ *testing.T, w *world) {
	for name, paused := range map[string]bool{"not paused": false, "paused": true} {
		w.run(name, func(t *testing.T, w *world) {
			var lookups atomic.Int32
			tool := w.searchableRefunds(time.Minute)
			tool.Lookup = func(context.Context, refund) (receipt, bool, error) {
				lookups.Add(1)
				return receipt{}, false, retry.After(errService, time.Hour)
			}
			a := w.start(wrap(tool))
			w.bank.Script(execlayertest.LoseReply)
			a.refund("1", execlayer.Unknown, order7)
			if paused {
				a.pause("other")
			}
			a.unpause("other")
			w.after(time.Minute, a)
			require.EqualValues(t, 1, lookups.Load())
		})
	}
}

func readyFollowsTheLedger(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	l := a.Layer()
	require.NoError(t, l.Ready(t.Context()))
	a.store.disconnect()
	require.ErrorIs(t, l.Ready(t.Context()), ledger.ErrUnavailable)

	a.store.unreadable.Store(false) // as with a full disk
	a.refund("1", execlayer.Unavailable, order7)
	require.Eventually(t, func() bool { return errors.Is(l.Ready(t.Context()), ledger.ErrUnavailable) }, patience, time.Millisecond)
	a.store.heal() // an unready process gets no calls, so it must recover without one
	require.Eventually(t, func() bool { return l.Ready(t.Context()) == nil }, patience, time.Millisecond)
	a.restart()
	require.Error(t, l.Ready(t.Context()))
}

func backlogCountsWhatIsDue(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Minute), comeBackIn(2*time.Minute), comeBackIn(time.Hour))
	first := w.clock.Now().Add(time.Minute)
	require.Zero(t, w.admitted(a, 1, 3))
	w.clock.Advance(5 * time.Minute)
	backlog, err := w.start().Layer().Backlog(operator())
	require.NoError(t, err)
	require.Equal(t, []execlayer.Backlog{{Tool: "refund", Due: 2, Since: first}}, backlog)
	_, err = a.Layer().Backlog(memberOf("acme", "ann"))
	require.ErrorIs(t, err, execlayer.ErrForbidden)

	a.runDue()
	w.effects(2)
	backlog, err = a.Layer().Backlog(operator())
	require.NoError(t, err)
	require.Empty(t, backlog)
}
