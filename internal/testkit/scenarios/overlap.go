package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// overlap has the cases in which one call's news could be taken for another's.
func overlap(t *testing.T, open opener) {
	group(t, open, "overlap",
		middlewareCannotRenameANestedWrite, parallelPutsAllSucceed, oldRoundsKeyCannotSettleTheNext,
		joinedErrorsThatDisagreeAreUnknown, lateErrorLeavesASuccessHeard, nilPointerErrorFromAHookDenies,
		foundEffectIsReportedThoughItsWriteIsInDoubt, claimIsVoidIfTheClockWentBackMeanwhile,
	)
}

func middlewareCannotRenameANestedWrite(t *testing.T, w *world) {
	var request string
	rename := func(next execlayer.Handler) execlayer.Handler {
		return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
			return next(execlayer.WithRequest(ctx, execlayer.Request{ID: request}), c)
		}
	}
	mail := newService[refund](w)
	var a *app
	outer := w.dedupedRefunds(day)
	outer.Retry.Attempts = 1
	outer.RunWithKey = func(ctx context.Context, in refund, key string) (receipt, error) {
		a.call(ctx, "mail", order7)
		return w.bank.RunWithKey(ctx, in, key)
	}
	a = w.startWith(execlayer.Config{NoWorker: true, Middleware: []execlayer.Middleware{rename}},
		wrap(outer), wrap(refundTool{Name: "mail", Run: mail.Run}))
	w.bank.Script(execlayertest.LoseReply)
	request = "1"
	a.refund("", execlayer.Unknown, order7)
	request = "2"
	a.refund("", execlayer.Succeeded, order7)
	w.effects(1)
	require.Len(t, mail.Effects(), 1)
}

func parallelPutsAllSucceed(t *testing.T, w *world) {
	service := &execlayertest.Service[refund, struct{}]{Clock: w.clock}
	a := w.start(wrap(execlayer.Tool[refund, struct{}]{Name: "set", Run: service.Run, Idempotent: true, KeyFields: []string{"order"}}))
	var statuses tally[execlayer.Status]
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 10 {
				statuses.add(a.call(alice("1"), "set", order7).Status)
			}
		})
	}
	callers.Wait()
	for _, s := range statuses.all() {
		require.Equal(t, execlayer.Succeeded, s)
	}
	require.GreaterOrEqual(t, len(service.Effects()), 10)
}

func oldRoundsKeyCannotSettleTheNext(t *testing.T, w *world) {
	tool := w.refunds()
	tool.RepeatAfter = time.Hour
	a := w.start(wrap(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(2*time.Hour, a)
	w.bank.Script(execlayertest.DropRequest)
	a.refund("2", execlayer.Unknown, order7)

	var found []ledger.Record
	for r, err := range a.Layer().List(operator(), ledger.Query{IdempotencyKey: w.bank.Effects()[0].Key}) {
		require.NoError(t, err)
		found = append(found, r)
	}
	require.Len(t, found, 1)
	require.Equal(t, id, found[0].ID)
	require.Equal(t, 1, found[0].KeyRound)
	require.ErrorIs(t, a.Layer().MarkSucceeded(operator(), found[0].Ref(), nil, "a webhook, redelivered"), execlayer.ErrStale)
	a.refund("2", execlayer.Unknown, order7)
	w.effects(1)
}

func joinedErrorsThatDisagreeAreUnknown(t *testing.T, w *world) {
	call := execlayer.MustWrap(w.start().Layer(), w.refunds())
	w.bank.Script(execlayertest.Refuse("no"), execlayertest.LoseReply)
	_, failed := call(alice("1"), refund{Order: 1})
	_, unknown := call(alice("1"), refund{Order: 2})
	w.effects(1)
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(errors.Join(failed, unknown)))
	require.Equal(t, execlayer.Failed, execlayer.StatusOf(fmt.Errorf("both: %w", errors.Join(failed, failed))))
}

func lateErrorLeavesASuccessHeard(_ *testing.T, w *world) {
	tool := w.searchableRefunds(time.Minute)
	tool.KeyFields, tool.Timeout = nil, 100*time.Millisecond
	a := w.start(wrap(tool))
	release, returned := make(chan struct{}), make(chan struct{})
	w.bank.Script(func(_ context.Context, clock *execlayertest.Clock, apply func()) error {
		defer close(returned)
		apply()
		clock.Advance(tool.Timeout)
		<-release
		return execlayertest.ErrNoReply
	})
	a.refund("1", execlayer.Succeeded, order7)
	close(release)
	<-returned
	for order := range 20 { // the late end is stored on a goroutine of its own
		a.refund("1", execlayer.Succeeded, fmt.Sprintf(`{"order":%d,"cents":1}`, order))
	}
	w.effects(21)
}

func nilPointerErrorFromAHookDenies(_ *testing.T, w *world) {
	tool := w.refunds()
	tool.Authorize = func(context.Context, refund) error { return (*url.Error)(nil) }
	w.start(wrap(tool)).refund("1", execlayer.Denied, order7)
	w.requests(0)
}

// Told Unknown of a success that was stored as heard, a model would reword its call, and not be held.
func foundEffectIsReportedThoughItsWriteIsInDoubt(_ *testing.T, w *world) {
	var a *app
	tool := w.searchableRefunds(time.Minute)
	tool.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		a.store.loseWriteReplies()
		a.store.unreadable.Store(true)
		return w.bank.Lookup(ctx, in)
	}
	a = w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.refund("1", execlayer.Succeeded, order7)
	w.effects(1)
}

// The owner cannot tell that it was frozen past its lease, and that a person has failed the intent.
func claimIsVoidIfTheClockWentBackMeanwhile(t *testing.T, w *world) {
	var a *app
	other := w.start()
	a = w.startWith(execlayer.Config{NoWorker: true, OnEvent: func(e ledger.Event) {
		if e.Kind == ledger.EventSent {
			w.clock.Advance(time.Hour)
			require.NoError(t, other.markFailed(e.IntentID))
			w.clock.Set(e.Time.Add(-time.Hour))
		}
	}}, wrap(w.refunds()))
	a.refund("1", execlayer.Failed, order7)
	w.requests(0)
}
