package scenarios

import (
	"context"
	"encoding/json"
	"errors"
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

func chain(t *testing.T, open opener) {
	group(t, open, "chain",
		stagesRunInOrder, middlewareSeesOnlyCallers, middlewareCanRewriteOrAnswer, onReplySeesEveryReply,
		replaySkipsValidate, failedValidationOpensNoIntent, twinsSuccessOverridesValidate, hookTroubleSendsNothing,
		typedCallerGetsItsOwnValueAndError, readsAreRetriedAndNeverReplayed, everyCallIsAudited, outcomeSendsNothing,
	)
}

func stagesRunInOrder(t *testing.T, w *world) {
	var order []string
	note := func(stage string) { order = append(order, stage) }
	around := func(name string) execlayer.Middleware {
		return func(next execlayer.Handler) execlayer.Handler {
			return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
				note(name)
				defer note("/" + name)
				return next(ctx, c)
			}
		}
	}
	tool := w.refunds()
	tool.Authorize = func(context.Context, refund) error { note("authorize"); return nil }
	tool.Validate = func(context.Context, refund) error { note("validate"); return nil }
	a := w.startWith(execlayer.Config{NoWorker: true, Middleware: []execlayer.Middleware{around("outer"), around("inner")}}, wrap(tool))
	w.bank.Script(then(func() { note("run") }, execlayertest.NotApplied), then(func() { note("run") }, nil))
	a.refund("1", execlayer.Succeeded, order7)
	require.Equal(t, []string{"outer", "inner", "authorize", "validate", "run", "authorize", "run", "/inner", "/outer"}, order)
	order = nil
	a.refund("1", execlayer.Invalid, `{}`)
	require.Equal(t, []string{"outer", "inner", "/inner", "/outer"}, order)
}

// intercepted returns a config with f as its one middleware.
func intercepted(f func(context.Context, execlayer.Call, execlayer.Handler) execlayer.Reply) execlayer.Config {
	return execlayer.Config{NoWorker: true, Middleware: []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
		return func(ctx context.Context, c execlayer.Call) execlayer.Reply { return f(ctx, c, next) }
	}}}
}

func middlewareSeesOnlyCallers(t *testing.T, w *world) {
	var calls atomic.Int32
	a := w.startWith(intercepted(func(ctx context.Context, c execlayer.Call, next execlayer.Handler) execlayer.Reply {
		calls.Add(1)
		return next(ctx, c)
	}), wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Minute))
	a.refund("1", execlayer.Pending, order7)
	w.after(time.Minute, a)
	w.effects(1)
	require.EqualValues(t, 1, calls.Load())
}

func middlewareCanRewriteOrAnswer(t *testing.T, w *world) {
	a := w.startWith(intercepted(func(ctx context.Context, c execlayer.Call, next execlayer.Handler) execlayer.Reply {
		switch execlayer.RequestFrom(ctx).ID {
		case "answer":
			return execlayer.Reply{Status: execlayer.Denied, Message: "closed for the night"}
		case "twice":
			next(ctx, c)
		}
		c.Args = json.RawMessage(order7)
		reply := next(ctx, c)
		reply.Output = json.RawMessage(`{"id":"redacted"}`)
		return reply
	}))
	send := execlayer.MustWrap(a.Layer(), w.refunds())
	_, err := send(alice("answer"), refund{Order: 8})
	require.EqualError(t, err, "closed for the night")
	w.requests(0)

	for _, request := range []string{"rewrite", "twice"} {
		got, err := send(alice(request), refund{Order: 7, Cents: 1})
		require.NoError(t, err)
		require.Equal(t, receipt{"redacted"}, got)
	}
	w.requests(1)
	require.Equal(t, int64(249), w.bank.Effects()[0].In.Cents)
}

func onReplySeesEveryReply(t *testing.T, w *world) {
	send := execlayer.MustWrap(w.start().Layer(), w.refunds())
	var replies []execlayer.Reply
	ctx := execlayer.OnReply(alice("1"), func(r execlayer.Reply) { replies = append(replies, r) })
	var err error
	for _, cents := range []int64{249, 249, 2490} {
		_, err = send(ctx, refund{Order: 7, Cents: cents})
	}
	require.Len(t, replies, 3)
	require.Equal(t, []bool{false, true}, []bool{replies[0].Replayed, replies[1].Replayed})
	failure, ok := errors.AsType[*execlayer.Error](err)
	require.True(t, ok)
	require.Equal(t, replies[2], failure.Reply)
	require.EqualError(t, err, replies[2].Message)
	w.effects(1)
}

// refundsOnce is refunds with the business rule that a refunded order is not refunded again.
func (w *world) refundsOnce(first func()) refundTool {
	tool := w.refunds()
	tool.Validate = func(context.Context, refund) error {
		if first(); len(w.bank.Effects()) > 0 {
			return errors.New("already refunded")
		}
		return nil
	}
	return tool
}

func replaySkipsValidate(_ *testing.T, w *world) {
	a := w.start(wrap(w.refundsOnce(func() {})))
	a.refund("1", execlayer.Succeeded, order7)
	a.replays(alice("2"), "refund", order7, "r1")
	a.refund("2", execlayer.Conflict, order7Changed)
	w.effects(1)
}

func failedValidationOpensNoIntent(t *testing.T, w *world) {
	var verdict error
	tool := w.refunds()
	tool.Validate = func(context.Context, refund) error { return verdict }
	a := w.start(wrap(tool))
	for want, err := range map[execlayer.Status]error{execlayer.Invalid: errService, execlayer.Unavailable: retry.NotApplied(errService)} {
		verdict = err
		require.Contains(t, a.refund("1", want, order7Changed).Message, errService.Error())
	}
	require.Empty(t, a.ids(ledger.Query{}))
	verdict = nil
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(1)
}

func twinsSuccessOverridesValidate(t *testing.T, w *world) {
	var g *gate
	a, b := w.start(wrap(w.refundsOnce(func() { g.pass() }))), w.start(wrap(w.refunds()))
	g = w.gate()
	slow := a.begin(alice("1"), "refund", order7)
	g.reached()
	b.refund("1", execlayer.Succeeded, order7)
	g.open()
	require.JSONEq(t, `{"id":"r1"}`, string(slow().Output))
	w.requests(1)
}

func hookTroubleSendsNothing(t *testing.T, w *world) {
	crash := func(ctx context.Context, hook string) {
		if execlayer.RequestFrom(ctx).ID == hook {
			panic("internal details")
		}
	}
	tool := w.refunds()
	tool.Authorize = func(ctx context.Context, _ refund) error { crash(ctx, "authorize"); return nil }
	tool.Validate = func(ctx context.Context, _ refund) error { crash(ctx, "validate"); return nil }
	tool.RemoteID = func(receipt) string { panic("no id") }
	a := w.startWith(execlayer.Config{
		NoWorker: true,
		OnEvent:  func(ledger.Event) { panic("no metrics") },
		Policy: policy.Func(func(ctx context.Context, _ policy.Call) (policy.Decision, error) {
			crash(ctx, "policy")
			return policy.Decision{Level: policy.Execute}, nil
		}),
	}, wrap(tool))
	for hook, want := range map[string]execlayer.Status{"policy": execlayer.Denied, "authorize": execlayer.Denied, "validate": execlayer.Invalid} {
		require.NotContains(t, a.refund(hook, want, order7).Message, "internal details")
	}
	w.requests(0)
	a.refund("1", execlayer.Succeeded, order7) // the hooks that only watch cannot spoil it
	w.effects(1)
}

func typedCallerGetsItsOwnValueAndError(t *testing.T, w *world) {
	own := &receipt{"r1"}
	service := &execlayertest.Service[refund, *receipt]{Clock: w.clock, Output: func(int, refund) *receipt { return own }}
	send := execlayer.MustWrap(w.start().Layer(), execlayer.Tool[refund, *receipt]{Name: "refund", Run: service.Run, KeyFields: []string{"order"}})
	first, err := send(alice("1"), refund{Order: 7})
	require.NoError(t, err)
	require.Same(t, own, first)
	replayed, err := send(alice("1"), refund{Order: 7})
	require.NoError(t, err)
	require.Equal(t, own, replayed)

	service.Script(execlayertest.Fail(retry.Refused(errService)), commitThen(errService))
	for i, want := range []execlayer.Status{execlayer.Failed, execlayer.Unknown} {
		_, err = send(alice("1"), refund{Order: int64(i)})
		require.Equal(t, want, execlayer.StatusOf(err))
		require.ErrorIs(t, err, errService)
	}
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(errService))
	require.Len(t, service.Requests(), 3)
}

func readsAreRetriedAndNeverReplayed(t *testing.T, w *world) {
	a := w.start(wrap(refundTool{Name: "quote", ReadOnly: true, Run: w.bank.Run}))
	read := func(want execlayer.Status) execlayer.Reply {
		return a.expect(context.Background(), want, "quote", order7)
	}
	w.bank.Script(execlayertest.Hang, execlayertest.Panic)
	require.JSONEq(t, `{"id":"r3"}`, string(read(execlayer.Succeeded).Output))
	require.JSONEq(t, `{"id":"r4"}`, string(read(execlayer.Succeeded).Output))

	down := execlayertest.Fail(errService)
	w.bank.Script(down, down, down, execlayertest.Refuse("no such order"))
	require.Contains(t, read(execlayer.Failed).Message, errService.Error())
	w.requests(7)
	require.Contains(t, read(execlayer.Failed).Message, "no such order")
	w.requests(8)
	require.Empty(t, a.ids(ledger.Query{}))
}

func everyCallIsAudited(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()), wrap(refundTool{Name: "quote", ReadOnly: true, Run: w.bank.Run}))
	var want, got []string
	for _, call := range [][2]string{{"refund", order7}, {"refund", order7}, {"refund", order7Changed}, {"refund", "{"}, {"quote", order7}, {"nothing", "{}"}} {
		want = append(want, call[0]+" "+string(a.call(alice("1"), call[0], call[1]).Status))
	}
	require.NoError(t, a.Close())
	for e, err := range w.start().Layer().Audit(operator(), ledger.AuditQuery{}) {
		require.NoError(t, err)
		if e.Kind == ledger.EventCalled {
			require.Equal(t, "alice", e.Actor)
			got = append(got, e.Tool+" "+e.Status)
		}
	}
	require.Equal(t, want, got)
}

func outcomeSendsNothing(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.DropRequest)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(time.Minute)
	require.Equal(t, execlayer.Unknown, a.Layer().Outcome(alice("2"), id).Status)
	require.Equal(t, execlayer.Invalid, a.Layer().Outcome(alice("2"), "no such id").Status)
	w.requests(1)
	a.store.disconnect()
	require.Equal(t, execlayer.Unavailable, a.Layer().Outcome(alice("2"), id).Status)
}
