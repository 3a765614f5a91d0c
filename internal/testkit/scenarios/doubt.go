package scenarios

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func doubt(t *testing.T, open opener) {
	group(t, open, "doubt",
		unmarkedEndIsUnknown, laterMarkSaysNothingOfDoubt, doubtOutlivesARestart, refusalUnderTheKeyEndsDoubt,
		refusalUnderAnUnhonouredKeyDoesNot, lookupComesBeforeAnyResend, lookupErrorIsNotAbsence, lookupCanReportARefusal,
		lateLookupSaysNothingOfALaterRound, lookupGetsAFullTimeout, crashAfterTheCommit, crashBeforeTheSend,
	)
}

func unmarkedEndIsUnknown(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	commitAnd := func(f func()) execlayertest.Fault {
		return func(_ context.Context, _ *execlayertest.Clock, apply func()) error {
			apply()
			f()
			return nil
		}
	}
	faults := []execlayertest.Fault{
		commitThen(errService), commitThen(io.EOF), commitThen(errors.New("503 Service Unavailable")),
		commitThen(context.Canceled), commitThen(syscall.ECONNREFUSED), commitThen(retry.After(errService, time.Second)),
		commitThen(errors.Join(retry.NotApplied(errService), io.EOF)),
		commitThen(fmt.Errorf("%w, then %w", io.EOF, retry.Refused(errService))),
		execlayertest.Hang, execlayertest.Panic, commitAnd(runtime.Goexit),
		commitAnd(func() { panic(retry.NotApplied(errService)) }),
	}
	for i, fault := range faults {
		w.bank.Script(fault)
		args := fmt.Sprintf(`{"order":%d,"cents":249}`, i)
		reply := a.refund("1", execlayer.Unknown, args)
		require.Contains(t, reply.Message, "Do not say that it failed")
		require.NotContains(t, reply.Message, errService.Error())
		a.is(reply.IntentID, ledger.Unknown, ledger.FlagUnknown)
		w.after(2*day, a)
		a.refund("2", execlayer.Unknown, args)
		w.requests(i + 1)
	}
}

func laterMarkSaysNothingOfDoubt(_ *testing.T, w *world) {
	for name, later := range map[string]execlayertest.Fault{"not applied": execlayertest.NotApplied, "refused": execlayertest.Refuse("401")} {
		w.run(name, func(_ *testing.T, w *world) {
			a := w.start(wrap(w.dedupedRefunds(day)))
			w.bank.Script(execlayertest.Hang, later, later, later, later, later, later)
			id := a.refund("1", execlayer.Unknown, order7).IntentID
			a.refund("2", execlayer.Unknown, order7)
			w.after(time.Minute, a)
			w.after(2*day, a)
			a.is(id, ledger.Unknown, ledger.FlagUnknown)
			w.effects(1)
		})
	}
}

func doubtOutlivesARestart(_ *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(a.crashAfterCommit, execlayertest.Refuse("401"))
	a.call(alice("1"), "refund", order7)
	a.restart()
	w.clock.Advance(lease)
	a.refund("1", execlayer.Unknown, order7)
	w.requests(2)
	a.refund("2", execlayer.Succeeded, order7)
	w.effects(1)
}

func refusalUnderTheKeyEndsDoubt(t *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(day)))
	w.bank.Script(execlayertest.LandLate(time.Second), execlayertest.Fail(retry.RefusedUnderKey(errService)))
	require.Contains(t, a.refund("1", execlayer.Failed, order7).Message, errService.Error())
	w.after(time.Minute, a)
	w.effects(0)
}

func refusalUnderAnUnhonouredKeyDoesNot(_ *testing.T, w *world) {
	tool := w.puts()
	tool.Retry.Attempts = 2
	w.bank.Script(execlayertest.LoseReply, execlayertest.Fail(retry.RefusedUnderKey(errService)))
	w.start(wrap(tool)).refund("1", execlayer.Unknown, order7)
	w.requests(2)
}

func lookupComesBeforeAnyResend(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Lookup, tool.RemoteID = w.bank.Lookup, func(r receipt) string { return "bank/" + r.ID }
	a := w.start(wrap(tool))
	a.refund("1", execlayer.Succeeded, order8)
	require.Zero(t, w.bank.Lookups(), "with no doubt there is nothing to look for")

	w.bank.Script(execlayertest.DropRequest, execlayertest.LoseReply)
	reply := a.refund("1", execlayer.Succeeded, order7)
	require.JSONEq(t, `{"id":"r2"}`, string(reply.Output))
	require.False(t, reply.Replayed)
	require.Equal(t, "bank/r2", a.record(reply.IntentID).RemoteID)
	require.Equal(t, 2, w.bank.Lookups())
	w.requests(3)
}

func lookupErrorIsNotAbsence(_ *testing.T, w *world) {
	for name, look := range map[string]func() (bool, error){
		"plain":             func() (bool, error) { return false, errService },
		"not applied":       func() (bool, error) { return false, retry.NotApplied(errService) },
		"refused":           func() (bool, error) { return false, retry.Refused(errService) },
		"found with errors": func() (bool, error) { return true, errService },
		"panic":             func() (bool, error) { panic("no index") },
	} {
		w.run(name, func(_ *testing.T, w *world) {
			tool := w.searchableRefunds(time.Minute)
			tool.Lookup = func(context.Context, refund) (receipt, bool, error) {
				found, err := look()
				return receipt{}, found, err
			}
			a := w.start(wrap(tool))
			w.bank.Script(execlayertest.LoseReply)
			id := a.refund("1", execlayer.Unknown, order7).IntentID
			w.after(time.Hour, a)
			a.refund("1", execlayer.Unknown, order7)
			a.is(id, ledger.Unknown, ledger.FlagOverdue)
			w.requests(1)
		})
	}
}

func lookupCanReportARefusal(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Lookup = func(context.Context, refund) (receipt, bool, error) {
		return receipt{}, false, retry.RefusedUnderKey(errService)
	}
	w.bank.Script(execlayertest.DropRequest)
	require.Contains(t, w.start(wrap(tool)).refund("1", execlayer.Failed, order7).Message, errService.Error())
	w.requests(1)
}

func lateLookupSaysNothingOfALaterRound(t *testing.T, w *world) {
	var g *gate
	slow := w.refunds()
	slow.Lookup = func(context.Context, refund) (receipt, bool, error) {
		g.pass()
		return receipt{}, false, retry.RefusedUnderKey(errService)
	}
	a, b := w.start(wrap(w.refunds())), w.start(wrap(slow))
	g = w.gate()
	w.bank.Script(execlayertest.DropRequest, execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(timeout)
	looking := b.begin(alice("1"), "refund", order7)
	g.reached()
	require.NoError(t, a.markFailed(id))
	a.refund("2", execlayer.Unknown, order7Changed)
	g.open()
	looking()
	a.refund("2", execlayer.Unknown, order7Changed)
	w.effects(1)
}

func lookupGetsAFullTimeout(t *testing.T, w *world) {
	takes := timeout + time.Second
	tool := w.refunds()
	tool.Lookup = func(ctx context.Context, in refund) (receipt, bool, error) {
		if err := w.clock.Sleep(ctx, takes); err != nil {
			return receipt{}, false, err
		}
		return w.bank.Lookup(ctx, in)
	}
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.Hang, execlayertest.Hang)
	a.refund("1", execlayer.Unknown, order8)
	require.Zero(t, w.bank.Lookups(), "and no more than that")
	takes = timeout - time.Second
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(2)
}

// crashCase is how a call ends after a crash, for one guarantee.
type crashCase struct {
	declare           func(*world) refundTool
	want              execlayer.Status
	requests, effects int
}

func keyed(w *world) refundTool      { return w.dedupedRefunds(day) }
func lagging(w *world) refundTool    { return w.searchableRefunds(time.Minute) }
func searchable(w *world) refundTool { return w.searchableRefunds(0) }

func (w *world) crashCases(fault func(*app) execlayertest.Fault, cases map[string]crashCase) {
	for name, c := range cases {
		w.run(name, func(_ *testing.T, w *world) {
			a := w.start(wrap(c.declare(w)))
			w.bank.Script(fault(a))
			a.call(alice("1"), "refund", order7)
			a.restart()
			w.clock.Advance(timeout + time.Minute)
			a.refund("2", c.want, order7)
			w.requests(c.requests)
			w.effects(c.effects)
		})
	}
}

func crashAfterTheCommit(_ *testing.T, w *world) {
	w.crashCases(func(a *app) execlayertest.Fault { return a.crashAfterCommit }, map[string]crashCase{
		"keys":            {keyed, execlayer.Succeeded, 2, 1},
		"lookup with lag": {lagging, execlayer.Succeeded, 1, 1},
		"lookup":          {searchable, execlayer.Succeeded, 1, 1},
		"none":            {(*world).refunds, execlayer.Unknown, 1, 1},
	})
}

func crashBeforeTheSend(_ *testing.T, w *world) {
	w.crashCases(func(a *app) execlayertest.Fault { return a.crashBeforeSend }, map[string]crashCase{
		"keys":            {keyed, execlayer.Succeeded, 2, 1},
		"put":             {(*world).puts, execlayer.Succeeded, 2, 1},
		"lookup with lag": {lagging, execlayer.Succeeded, 2, 1},
		"lookup":          {searchable, execlayer.Unknown, 1, 0},
		"none":            {(*world).refunds, execlayer.Unknown, 1, 0},
	})
}
