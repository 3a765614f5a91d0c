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

func leases(t *testing.T, open opener) {
	group(t, open, "leases",
		runThatIgnoresItsDeadlineIsNotSentTwice, livingOwnerKeepsItsClaim, lapsedLeaseIsUnknown, frozenOwnerStartsNothing,
		ownerWithoutALedgerStillSendsOnce, formerOwnerCannotFailTheIntent, formerOwnerCannotRenew,
		markFailedWaitsForTheWire, lateSuccessContradictsAFailure, lateSuccessKeepsItsOwnArguments, successIsNeverOverwritten,
	)
}

func runThatIgnoresItsDeadlineIsNotSentTwice(t *testing.T, w *world) {
	tool := w.searchableRefunds(time.Second)
	tool.ServiceDedupes = day // every ground for a resend, and a bank that would show one
	a, b := w.start(wrap(tool)), w.start(wrap(tool))
	g := w.gate()
	w.bank.Script(g.before(nil))
	first := a.begin(alice("1"), "refund", order7)
	g.reached()
	w.clock.Advance(timeout)
	id := first().IntentID
	require.Equal(t, execlayer.Unknown, a.Layer().Outcome(alice("1"), id).Status)

	w.clock.Advance(3 * (lease + timeout))
	for _, process := range []*app{a, b} {
		process.runDue()
		process.refund("2", execlayer.Unknown, order7)
		require.ErrorIs(t, process.markFailed(id), execlayer.ErrRunning)
	}
	require.Positive(t, w.bank.Lookups())
	g.open()
	b.await(id, ledger.Succeeded)
	b.is(id, ledger.Succeeded, "")
	b.replays(alice("2"), "refund", order7, "r1")
	w.requests(1)
}

// stalled is a process whose attempt on order 7 waits at a gate.
type stalled struct {
	*app
	id     string
	gate   *gate
	caller func() execlayer.Reply
}

// stall starts a process and stops its attempt on order 7. Once woken, fault, if any, deals with that request.
func (w *world) stall(tool refundTool, fault execlayertest.Fault) stalled {
	s := stalled{app: w.start(wrap(tool))}
	s.gate = w.gate()
	w.bank.Script(s.gate.before(fault))
	s.caller = s.begin(alice("1"), "refund", order7)
	s.gate.reached()
	s.id = s.onlyID()
	return s
}

// wake reconnects the process and lets its attempt end.
func (s stalled) wake() execlayer.Reply {
	s.store.heal()
	s.gate.open()
	return s.caller()
}

func livingOwnerKeepsItsClaim(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Timeout = time.Hour
	owner, b := w.stall(tool, nil), w.start(wrap(tool))
	w.after(4*lease, b)
	b.is(owner.id, ledger.Running, "")
	require.Equal(t, execlayer.Pending, b.Layer().Outcome(alice("1"), owner.id).Status)
	require.Equal(t, execlayer.Succeeded, owner.wake().Status)
	w.requests(1)
}

func lapsedLeaseIsUnknown(t *testing.T, w *world) {
	a := w.startWith(execlayer.Config{NoWorker: true, Lease: 20 * time.Second}, wrap(w.refunds()))
	w.bank.Script(a.crashBeforeSend)
	a.call(alice("1"), "refund", order7)
	b := w.start(wrap(w.refunds()))
	w.after(20*time.Second-1, b)
	b.is(b.onlyID(), ledger.Running, "")
	repeat := b.watch(alice("1"), "refund", order7)
	w.clock.Advance(1)
	require.Equal(t, execlayer.Unknown, repeat().Status)
	w.requests(1)
}

func frozenOwnerStartsNothing(t *testing.T, w *world) {
	var g *gate
	tool := w.searchableRefunds(time.Minute)
	a := w.startWith(execlayer.Config{NoWorker: true, OnEvent: func(e ledger.Event) {
		if e.Kind == ledger.EventSent {
			g.pass() // the claim is stored, and Run is next
		}
	}}, wrap(tool))
	b := w.start(wrap(tool))
	g = w.gate()
	frozen := a.begin(alice("1"), "refund", order7)
	g.reached()
	w.clock.Advance(timeout + time.Minute)
	id := b.refund("2", execlayer.Succeeded, order7).IntentID
	g.open()
	require.JSONEq(t, `{"id":"r1"}`, string(frozen().Output))
	b.is(id, ledger.Succeeded, "")
	w.requests(1)
}

func ownerWithoutALedgerStillSendsOnce(t *testing.T, w *world) {
	w.bank.Lag = 5 * time.Second
	tool := w.searchableRefunds(5 * time.Second)
	owner, b := w.stall(tool, nil), w.start(wrap(tool))
	owner.store.disconnect()
	w.clock.Advance(lease)
	for range 10 {
		w.after(time.Second, b)
		b.refund("2", execlayer.Unknown, order7)
	}
	owner.gate.open()
	require.Equal(t, execlayer.Succeeded, owner.caller().Status)
	for range 15 {
		w.after(time.Second, b)
	}
	b.replays(alice("2"), "refund", order7, "r1")
	w.requests(1)
}

// takeOver cuts an owner off until its lease lapses, and has another process send again, up to a gate.
func (w *world) takeOver(owner stalled, tool refundTool, fault execlayertest.Fault) stalled {
	owner.store.disconnect()
	w.clock.Advance(lease)
	return w.stall(tool, fault)
}

func formerOwnerCannotFailTheIntent(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	former := w.stall(tool, execlayertest.Refuse("409"))
	heir := w.takeOver(former, tool, nil)
	former.store.heal()
	former.polls(former.gate.open)
	heir.is(heir.id, ledger.Running, "")
	require.Equal(t, execlayer.Succeeded, heir.wake().Status)
	require.Equal(t, execlayer.Succeeded, former.caller().Status)
	w.effects(1)
}

func formerOwnerCannotRenew(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Timeout = time.Hour
	ended := make(chan error, 1)
	former := w.stall(tool, func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		<-ctx.Done()
		ended <- ctx.Err()
		return ctx.Err()
	})
	heir := w.takeOver(former, tool, nil)
	heir.Crash()
	former.store.heal()
	w.clock.Advance(lease)
	former.gate.open()
	require.ErrorIs(t, receive(t, ended), context.Canceled, "an attempt that was taken over is told to stop")
	former.caller()
	require.NotEqual(t, ledger.Running, former.record(former.id).State)
}

func markFailedWaitsForTheWire(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		declare func(*world) refundTool
		crash   bool
		quiet   time.Duration
	}{
		"one timeout":            {(*world).refunds, false, timeout},
		"the lag":                {lagging, false, time.Minute},
		"from the dead deadline": {(*world).refunds, true, 2 * timeout},
	} {
		w.run(name, func(t *testing.T, w *world) {
			a := w.start(wrap(c.declare(w)))
			fault := execlayertest.DropRequest
			if c.crash {
				fault = a.crashBeforeSend
			}
			w.bank.Script(fault)
			a.call(alice("1"), "refund", order7)
			cli := w.start() // it has no tools: the record carries its own deadlines
			id := cli.onlyID()
			require.ErrorIs(t, cli.markFailed(id), execlayer.ErrRunning)
			w.clock.Advance(c.quiet - time.Millisecond)
			require.ErrorIs(t, cli.markFailed(id), execlayer.ErrRunning)
			w.clock.Advance(time.Millisecond)
			require.NoError(t, cli.markFailed(id))
			cli.is(id, ledger.Failed, "")
		})
	}
}

// givenUp returns a stalled owner whose intent a person, in process b, has marked failed.
func (w *world) givenUp() (owner stalled, b *app) {
	owner, b = w.stall(w.refunds(), nil), w.start(wrap(w.refunds()))
	owner.store.disconnect()
	w.clock.Advance(2 * timeout)
	require.Equal(w.t, execlayer.Unknown, owner.caller().Status)
	require.NoError(w.t, b.markFailed(owner.id))
	return owner, b
}

// awaitContradiction wakes an owner that was given up, and waits for its news.
func (s stalled) awaitContradiction() ledger.Record {
	s.store.heal()
	s.gate.open()
	require.Eventually(s.t, func() bool { return len(s.ids(ledger.Query{Flagged: true})) == 1 }, patience, time.Millisecond)
	return s.is(s.id, ledger.Succeeded, ledger.FlagContradicted)
}

func lateSuccessContradictsAFailure(t *testing.T, w *world) {
	owner, b := w.givenUp()
	b.refund("1", execlayer.Failed, order7)
	owner.awaitContradiction()
	b.replays(alice("2"), "refund", order7, "r1")
	w.effects(1)

	w.after(2*retention, b)
	r := b.is(owner.id, ledger.Succeeded, ledger.FlagContradicted)
	require.NoError(t, b.Layer().ClearFlag(operator(), r.Ref(), "told the customer"))
	b.is(owner.id, ledger.Succeeded, "")
}

func lateSuccessKeepsItsOwnArguments(t *testing.T, w *world) {
	owner, b := w.givenUp()
	w.bank.Script(comeBackIn(time.Hour))
	b.refund("2", execlayer.Pending, order7Changed)
	require.JSONEq(t, order7, string(owner.awaitContradiction().Args))
	w.after(time.Hour, b)
	b.refund("2", execlayer.Conflict, order7Changed)
	b.replays(alice("2"), "refund", order7, "r1")
	w.effects(1)
}

func successIsNeverOverwritten(t *testing.T, w *world) {
	owner, b := w.givenUp()
	b.refund("2", execlayer.Succeeded, order7Changed)
	require.JSONEq(t, order7Changed, string(owner.awaitContradiction().Args))
	b.replays(alice("2"), "refund", order7Changed, "r1")
	w.effects(2) // which is why it is flagged
}
