package scenarios

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func nesting(t *testing.T, open opener) {
	group(t, open, "nesting",
		nestedCallIsSafeAcrossAttempts, nestedCallSeesNoIntentAndNoObserver, nestedErrorCarriesNoMark,
		outerMarkCountsOnlyIfNestedWritesFailed, outerMarkCannotDisownAnEarlierAttemptsWrite, nestedRepeatAfterIsNotARepeat,
	)
}

// sendFunc sends an email through the layer.
type sendFunc func(context.Context) error

// nest starts an app whose "refund", declared as outer, calls run with a function that sends an email through inner.
func (w *world) nest(outer refundTool, inner execlayer.Tool[email, receipt], run func(context.Context, sendFunc) error) *app {
	a := w.start()
	send := execlayer.MustWrap(a.Layer(), inner)
	outer.RunWithKey = func(ctx context.Context, in refund, key string) (receipt, error) {
		if err := run(ctx, func(ctx context.Context) error {
			_, err := send(ctx, email{To: "ann@example.com", Body: "Refunded"})
			return err
		}); err != nil {
			return receipt{}, err
		}
		return w.bank.RunWithKey(ctx, in, key)
	}
	execlayer.MustWrap(a.Layer(), outer)
	return a
}

func sendFirst(ctx context.Context, send sendFunc) error { return send(ctx) }

func nestedCallIsSafeAcrossAttempts(t *testing.T, w *world) {
	outer := w.dedupedRefunds(day)
	outer.Retry.Attempts = 1
	inner, mail := w.emails()
	a := w.nest(outer, inner, sendFirst)
	w.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply)
	id := a.refund("", execlayer.Unknown, order7).IntentID
	a.expect(as("bob", "2"), execlayer.Unknown, "refund", order7)
	w.after(time.Minute, a)
	a.is(id, ledger.Succeeded, "")
	w.requests(3)
	require.Len(t, mail.Effects(), 1)

	nested := a.record(a.ids(ledger.Query{Tool: "email"})[0])
	require.Equal(t, []string{"alice", id}, []string{nested.Actor.ID, nested.RequestID})
	a.refund("", execlayer.Succeeded, order8)
	require.Len(t, mail.Effects(), 2, "another outer intent has its own")
}

func nestedCallSeesNoIntentAndNoObserver(t *testing.T, w *world) {
	inner := w.refunds()
	inner.Name = "inner"
	a := w.start(wrap(inner))
	execlayer.MustWrap(a.Layer(), execlayer.Tool[struct{}, struct{}]{Name: "both", Run: func(ctx context.Context, _ struct{}) (struct{}, error) {
		a.call(ctx, "inner", order7)
		a.call(ctx, "inner", order8)
		return struct{}{}, nil
	}})
	var replies int
	ctx := execlayer.OnReply(execlayer.WithIntent(alice("1"), "click"), func(execlayer.Reply) { replies++ })
	a.expect(ctx, execlayer.Succeeded, "both", "{}")
	require.Equal(t, 1, replies)
	w.effects(2)
}

func nestedErrorCarriesNoMark(_ *testing.T, w *world) {
	for name, fault := range map[string]execlayertest.Fault{"refused": execlayertest.Refuse("no such address"), "not applied": execlayertest.NotApplied} {
		w.run(name, func(t *testing.T, w *world) {
			inner, mail := w.emails()
			inner.Retry.Attempts = 1
			mail.Script(fault)
			w.nest(w.refunds(), inner, func(ctx context.Context, send sendFunc) error {
				_, _ = w.bank.Run(ctx, refund{})
				return fmt.Errorf("refunded, but: %w", send(ctx))
			}).refund("1", execlayer.Unknown, order7)
			w.effects(1)
			require.Len(t, mail.Requests(), 1)
		})
	}
}

func outerMarkCountsOnlyIfNestedWritesFailed(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		fault    execlayertest.Fault
		readOnly bool
		want     execlayer.Status
	}{
		"succeeded": {nil, false, execlayer.Unknown},
		"unknown":   {execlayertest.LoseReply, false, execlayer.Unknown},
		"pending":   {comeBackIn(time.Hour), false, execlayer.Unknown},
		"failed":    {execlayertest.Refuse("no such address"), false, execlayer.Failed},
		"a read":    {nil, true, execlayer.Failed},
	} {
		w.run(name, func(t *testing.T, w *world) {
			inner, mail := w.emails()
			inner.ReadOnly = c.readOnly
			mail.Script(c.fault)
			w.nest(w.refunds(), inner, func(ctx context.Context, send sendFunc) error {
				_ = send(ctx)
				return retry.Refused(errService)
			}).refund("1", c.want, order7)
			require.Len(t, mail.Requests(), 1)
		})
	}
}

// A refusal under the key ends the doubt about the outer service. It cannot
// speak for an email that an earlier attempt sent.
func outerMarkCannotDisownAnEarlierAttemptsWrite(t *testing.T, w *world) {
	outer := w.dedupedRefunds(day)
	outer.Retry.Attempts = 2
	inner, mail := w.emails()
	w.nest(outer, inner, func(ctx context.Context, send sendFunc) error {
		if execlayer.AttemptFrom(ctx).Number == 1 {
			_ = send(ctx)
			return errService
		}
		return retry.RefusedUnderKey(errService)
	}).refund("1", execlayer.Unknown, order7)
	require.Len(t, mail.Effects(), 1)
}

func nestedRepeatAfterIsNotARepeat(t *testing.T, w *world) {
	outer := w.dedupedRefunds(day)
	outer.Retry.Attempts = 1
	inner, mail := w.emails()
	inner.RepeatAfter = time.Second
	a := w.nest(outer, inner, sendFirst)
	w.bank.Script(execlayertest.LoseReply)
	a.refund("1", execlayer.Unknown, order7)
	w.clock.Advance(time.Minute)
	a.refund("1", execlayer.Succeeded, order7)
	require.Len(t, mail.Effects(), 1)
}
