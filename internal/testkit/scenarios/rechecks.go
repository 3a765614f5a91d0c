package scenarios

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func rechecks(t *testing.T, open opener) {
	group(t, open, "rechecks",
		redeliveredRequestIsFlaggedOnce, commitLaterThanDeclaredIsFlagged, ordinaryLookupOfTwoEffectsIsFlagged,
		effectOfAFailedRoundIsLateNews, recheckKeepsItsOwnRoundsKeyAndArguments, missedSuccessStandsAndIsLogged,
		failingRecheckIsBounded, recheckDelaysRetentionAndRevivesNothing,
		halfABatchIsFinished, halfABatchNeverFails, halfABatchIsNotSentAgainUnsafely,
	)
}

// recheckedRefunds is refunds that are looked up a minute after they settle, and again after an hour.
func (w *world) recheckedRefunds() refundTool {
	tool := w.payouts()
	tool.LookupAll, tool.LookupLag, tool.Recheck = w.bank.LookupAll, time.Minute, time.Hour
	return tool
}

// count returns how many events of a kind an intent's history has.
func (a *app) count(id string, kind ledger.EventKind) (n int) {
	a.t.Helper()
	for _, e := range a.record(id).History {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func redeliveredRequestIsFlaggedOnce(_ *testing.T, w *world) {
	for name, delay := range map[string]time.Duration{"at once": 0, "after the first look": 30 * time.Minute} {
		w.run(name, func(t *testing.T, w *world) {
			var told tally[ledger.Flag]
			a := w.startWith(execlayer.Config{NoWorker: true, Notify: func(_ context.Context, r ledger.Record) error {
				told.add(r.Flag)
				return nil
			}}, wrap(w.recheckedRefunds()))
			w.bank.Script(execlayertest.DeliverTwice(delay))
			id, sound := a.refund("1", execlayer.Succeeded, order7).IntentID, a.refund("1", execlayer.Succeeded, order8).IntentID
			a.restart()
			w.after(time.Minute, a)
			w.after(time.Hour, a)
			w.after(day, a)

			require.Equal(t, 4, w.bank.Lookups())
			a.is(sound, ledger.Succeeded, "")
			ids := a.is(id, ledger.Succeeded, ledger.FlagDoubled).RemoteIDs
			require.Len(t, ids, 2)
			require.Equal(t, []string{id}, a.ids(ledger.Query{RemoteID: ids[1]}))
			require.Equal(t, []ledger.Flag{ledger.FlagDoubled}, told.all())
			require.Contains(t, a.refund("2", execlayer.Succeeded, order7).Message, "2 times ("+strings.Join(ids, ", ")+")")
			w.requests(2)
		})
	}
	w.run("and not again once it is cleared", func(t *testing.T, w *world) {
		a := w.start(wrap(w.recheckedRefunds()))
		w.bank.Script(execlayertest.DeliverTwice(0))
		id := a.refund("1", execlayer.Succeeded, order7).IntentID
		w.after(time.Minute, a)
		require.NoError(t, a.Layer().ClearFlag(operator(), a.is(id, ledger.Succeeded, ledger.FlagDoubled).Ref(), "one was reversed"))
		w.after(time.Hour, a)
		a.is(id, ledger.Succeeded, "")
	})
}

func commitLaterThanDeclaredIsFlagged(t *testing.T, w *world) {
	a := w.startWith(execlayer.Config{}, wrap(w.recheckedRefunds()))
	w.bank.Script(execlayertest.LandLate(20 * time.Minute))
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(2 * time.Hour)
	w.effects(2)
	require.Equal(t, []string{"r1", "r2"}, a.is(id, ledger.Succeeded, ledger.FlagDoubled).RemoteIDs)
}

func ordinaryLookupOfTwoEffectsIsFlagged(t *testing.T, w *world) {
	tool := w.payouts()
	tool.LookupAll = func(ctx context.Context, in refund) ([]receipt, error) {
		found, err := w.bank.LookupAll(ctx, in)
		return append(found, found[0]), err // as a search that pages can
	}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply, func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
		_ = execlayertest.DeliverTwice(0)(ctx, clock, apply)
		return execlayertest.ErrNoReply
	})
	a.is(a.refund("1", execlayer.Succeeded, order8).IntentID, ledger.Succeeded, "")
	reply := a.refund("1", execlayer.Succeeded, order7)
	require.Contains(t, reply.Message, "doubled")
	require.Equal(t, []string{"r2", "r3"}, a.is(reply.IntentID, ledger.Succeeded, ledger.FlagDoubled).RemoteIDs)
}

// A gateway delivers the request twice, and passes on the refusal of the second copy.
func effectOfAFailedRoundIsLateNews(_ *testing.T, w *world) {
	a := w.withCap(300, day, wrap(w.recheckedRefunds()))
	w.bank.Script(commitThen(retry.Refused(errService)))
	id := a.refund("1", execlayer.Failed, order7).IntentID
	w.after(time.Minute, a)
	a.is(id, ledger.Succeeded, ledger.FlagContradicted)
	a.replays(alice("2"), "refund", order7, "r1")
	a.refund("2", execlayer.Limited, order8)
	w.requests(1)
}

func recheckKeepsItsOwnRoundsKeyAndArguments(t *testing.T, w *world) {
	tool := w.recheckedRefunds()
	var looked tally[int64]
	tool.LookupAll = func(ctx context.Context, in refund) ([]receipt, error) {
		require.Equal(t, w.keys()[in.Cents-1], execlayer.AttemptFrom(ctx).IdempotencyKey)
		looked.add(in.Cents)
		return w.bank.LookupAll(ctx, in)
	}
	a := w.start(wrap(tool))
	w.bank.Script(commitThen(retry.Refused(errService)))
	id := a.refund("1", execlayer.Failed, refundOf(7, 1)).IntentID
	a.refund("2", execlayer.Succeeded, refundOf(7, 2))
	w.after(time.Minute, a)
	require.JSONEq(t, refundOf(7, 2), string(a.is(id, ledger.Succeeded, ledger.FlagContradicted).Args))
	require.NoError(t, a.Layer().ClearFlag(operator(), a.ref(id), ""))
	w.after(time.Hour, a)
	a.is(id, ledger.Succeeded, "")
	require.Equal(t, []int64{1, 2, 1, 2}, looked.all())
}

// lineCounter counts the lines of a log.
type lineCounter struct{ atomic.Int32 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(1)
	return len(p), nil
}

func missedSuccessStandsAndIsLogged(t *testing.T, w *world) {
	var lines lineCounter
	a := w.startWith(execlayer.Config{NoWorker: true, Logger: slog.New(slog.NewTextHandler(&lines, nil))}, wrap(w.recheckedRefunds()))
	w.bank.Lag = 10 * time.Minute // longer than is declared
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(time.Minute, a)
	w.after(time.Hour, a)
	a.is(id, ledger.Succeeded, "")
	require.Equal(t, []int{1, 1}, []int{a.count(id, ledger.EventRecheckMissed), a.count(id, ledger.EventRechecked)})
	require.EqualValues(t, 1, lines.Load())
	w.requests(1)
}

func failingRecheckIsBounded(t *testing.T, w *world) {
	tool := w.recheckedRefunds()
	var tries atomic.Int32
	tool.LookupAll = func(context.Context, refund) ([]receipt, error) {
		tries.Add(1)
		return nil, errService
	}
	a := w.startWith(execlayer.Config{}, wrap(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.clock.Advance(2 * day)
	n := tries.Load()
	require.Greater(t, n, int32(10))
	require.Less(t, n, int32(50))
	require.Equal(t, 2, a.count(id, ledger.EventLookupFailed))
	w.clock.Advance(retention)
	require.Equal(t, n, tries.Load())
	require.True(t, a.is(id, ledger.Succeeded, "").Erased)
}

func recheckDelaysRetentionAndRevivesNothing(t *testing.T, w *world) {
	tool := w.recheckedRefunds()
	tool.Retention = time.Second
	a := w.start(wrap(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "bounced"))
	w.after(30*time.Minute, a)
	pruned, err := a.Layer().Prune(operator(), w.clock.Now(), nil)
	require.NoError(t, err)
	require.Zero(t, pruned)
	require.False(t, a.is(id, ledger.Undone, "").Erased)
	w.after(30*time.Minute, a)
	require.True(t, a.is(id, ledger.Undone, "").Erased)
	require.Equal(t, 2, w.bank.Lookups())
	require.NoError(t, a.Layer().Verify(operator(), nil))
}

func halfABatchIsFinished(t *testing.T, w *world) {
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	w.bank.Script(execlayertest.StopHalfway)
	reply := a.refund("1", execlayer.Unknown, order7)
	require.Contains(t, reply.Message, "only half of it is there")
	require.True(t, a.record(reply.IntentID).Partial)
	w.after(time.Minute-time.Second, a)
	w.requests(1)
	w.after(time.Second, a)
	require.False(t, a.is(reply.IntentID, ledger.Succeeded, "").Partial)
	w.effects(1)
	require.False(t, w.bank.Effects()[0].Partial)
}

func halfABatchNeverFails(t *testing.T, w *world) {
	tool := w.searchableRefunds(time.Minute)
	var looks atomic.Int32
	tool.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		switch looks.Add(1) {
		case 2:
			return receipt{}, false, nil
		case 3:
			return receipt{}, false, retry.RefusedUnderKey(errService)
		}
		return w.bank.Lookup(ctx, in)
	}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.StopHalfway, execlayertest.Refuse("no"), execlayertest.NotApplied)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	for range 8 {
		w.after(time.Minute, a)
	}
	require.Contains(t, a.is(id, ledger.Unknown, ledger.FlagUnknown).Reason, "only half")
	w.requests(3)
}

func halfABatchIsNotSentAgainUnsafely(_ *testing.T, w *world) {
	for name, edit := range map[string]func(*refundTool){
		"irreversible":          func(t *refundTool) { t.Irreversible, t.ServiceDedupes = true, time.Hour },
		"under a key it knows":  func(t *refundTool) { t.ServiceDedupes = 2 * day },
		"with no bound on lags": func(t *refundTool) { t.LookupLag = 0 },
	} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.searchableRefunds(time.Minute)
			edit(&tool)
			a := w.start(wrap(tool))
			w.bank.Script(execlayertest.StopHalfway)
			id := a.refund("1", execlayer.Unknown, order7).IntentID
			w.after(time.Minute, a)
			w.after(2*time.Hour, a)
			a.is(id, ledger.Unknown, ledger.FlagUnknown)
			w.requests(1)
		})
	}
}
