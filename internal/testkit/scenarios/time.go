package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

func passingTime(t *testing.T, open opener) {
	group(t, open, "time",
		flagNeedsNoWorker, stricterGuaranteeApplies, longerLagStillGuardsMarkFailed, longerLagStillGuardsTheWindow,
		clockSetBackOpensNoWindow, clockSetBackEndsNoWait,
		retentionKeepsIdentity, retentionErasesTheStore, retentionSparesTheUnsettled, erasedFailureKeepsItsRound,
	)
}

func flagNeedsNoWorker(t *testing.T, w *world) {
	a, cli := w.start(wrap(w.dedupedRefunds(day))), w.start()
	w.bank.Script(a.crashAfterCommit)
	a.call(alice("1"), "refund", order7)
	id := cli.onlyID()
	w.clock.Advance(lease)
	cli.is(id, ledger.Unknown, "")
	require.Empty(t, cli.ids(ledger.Query{Flagged: true}), "a worker could still settle it")
	w.clock.Advance(time.Hour)
	cli.is(id, ledger.Unknown, ledger.FlagOverdue)
	require.Equal(t, []string{id}, cli.ids(ledger.Query{Flagged: true}))
	require.ErrorIs(t, cli.Layer().ClearFlag(operator(), cli.record(id).Ref(), ""), execlayer.ErrStale)
	w.clock.Advance(day)
	cli.is(id, ledger.Unknown, ledger.FlagUnknown)
	cli.confirm(id)
	cli.is(id, ledger.Succeeded, "")
}

// stricterGuaranteeApplies sends under one declaration and repeats, two hours
// later, under another. One of them would allow a resend, in either order.
func stricterGuaranteeApplies(_ *testing.T, w *world) {
	type edit func(*refundTool)
	none := func(*refundTool) {}
	window := func(d time.Duration) edit { return func(tool *refundTool) { tool.ServiceDedupes = d } }
	lag := func(d time.Duration) edit { return func(tool *refundTool) { tool.LookupLag = d } }
	for name, pair := range map[string][2]edit{
		"keys":       {none, window(day)},
		"window":     {window(time.Hour), window(day)},
		"idempotent": {none, func(tool *refundTool) { tool.Idempotent = true }},
		"absence":    {none, lag(time.Minute)},
		"lag":        {lag(3 * time.Hour), lag(time.Minute)},
		"expiry":     {func(tool *refundTool) { tool.ServiceDedupes, tool.Expiry = day, time.Hour }, window(day)},
		"timeout":    {func(tool *refundTool) { tool.ServiceDedupes, tool.Timeout = 3*time.Hour, time.Hour }, window(3 * time.Hour)},
		"irreversible": {
			func(tool *refundTool) {
				tool.ServiceDedupes, tool.LookupLag, tool.Irreversible = time.Hour, time.Minute, true
			},
			func(tool *refundTool) { tool.ServiceDedupes, tool.LookupLag = time.Hour, time.Minute },
		},
	} {
		for i, order := range []string{"loosened", "tightened"} {
			w.run(name+" "+order, func(_ *testing.T, w *world) {
				before, today := w.searchableRefunds(0), w.searchableRefunds(0)
				before.Retry.Attempts = 1
				pair[i](&before)
				pair[1-i](&today)
				w.bank.Script(execlayertest.DropRequest)
				id := w.start(wrap(before)).refund("1", execlayer.Unknown, order7).IntentID
				b := w.start(wrap(today))
				w.after(2*time.Hour, b)
				require.Equal(w.t, ledger.Unknown, b.record(id).State)
				w.requests(1)
			})
		}
	}
}

func longerLagStillGuardsMarkFailed(t *testing.T, w *world) {
	w.bank.Script(execlayertest.LandLate(50 * time.Minute))
	id := w.start(wrap(w.searchableRefunds(time.Hour))).refund("1", execlayer.Unknown, order7).IntentID
	b := w.start(wrap(w.refunds()))
	w.after(10*time.Minute, b)
	require.ErrorIs(t, b.markFailed(id), execlayer.ErrRunning)
}

func longerLagStillGuardsTheWindow(_ *testing.T, w *world) {
	before := w.dedupedRefunds(time.Hour)
	before.LookupLag, before.Retry.Attempts = 20*time.Minute, 1
	w.bank.Script(execlayertest.LoseReply, execlayertest.LandLate(15*time.Minute))
	w.start(wrap(before)).refund("1", execlayer.Unknown, order7)
	w.after(50*time.Minute, w.start(wrap(w.dedupedRefunds(time.Hour))))
	w.clock.Advance(time.Hour)
	w.effects(1)
}

func clockSetBackOpensNoWindow(_ *testing.T, w *world) {
	tool := w.dedupedRefunds(time.Hour)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	sent := w.clock.Now()
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.after(2*time.Hour, a)
	for _, wrong := range []time.Duration{time.Minute, -day} {
		w.clock.Set(sent.Add(wrong))
		a.runDue()
		a.refund("2", execlayer.Unknown, order7)
		a.is(id, ledger.Unknown, ledger.FlagUnknown)
	}
	w.requests(1)
}

func clockSetBackEndsNoWait(t *testing.T, w *world) {
	a := w.start(wrap(w.searchableRefunds(time.Minute)))
	right := w.clock.Now()
	// The attempt's end is stamped by a clock an hour slow, which is then corrected.
	w.bank.Script(then(func() { w.clock.Set(right.Add(-time.Hour)) }, execlayertest.DropRequest))
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.after(10*time.Minute, a)
	a.refund("1", execlayer.Unknown, order7)
	require.ErrorIs(t, a.markFailed(id), execlayer.ErrRunning)
	a.is(id, ledger.Unknown, ledger.FlagClock)
	w.clock.Set(right)
	w.resendsAfter(timeout+time.Minute, a) // with no end that can be trusted, from the deadline
}

func retentionKeepsIdentity(t *testing.T, w *world) {
	tool := w.refunds()
	tool.RemoteID = func(r receipt) string { return r.ID }
	a := w.start(wrap(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(retention-time.Second, a)
	a.replays(alice("2"), "refund", order7, "r1")

	for _, sweep := range []func(){func() {}, a.runDue, a.restart} {
		w.clock.Advance(200 * day)
		sweep()
		r := a.is(id, ledger.Succeeded, "")
		require.True(t, r.Erased)
		require.Empty(t, r.Args)
		require.Empty(t, r.Output)
		require.Empty(t, r.History)
		require.Equal(t, []string{"alice", "r1", id}, []string{r.Actor.ID, r.RemoteID, r.IdempotencyKey})
		require.Empty(t, a.refund("3", execlayer.AlreadyDone, order7Reworded).Output)
		a.refund("3", execlayer.Conflict, order7Changed)
		require.Equal(t, execlayer.AlreadyDone, a.Layer().Outcome(alice("3"), id).Status)
	}
	w.requests(1)
}

func retentionErasesTheStore(t *testing.T, w *world) {
	const private = "private words"
	stored := func() (all string) {
		for from := ""; ; {
			entries, err := w.store.Scan(t.Context(), ledger.Range{From: from})
			require.NoError(t, err)
			if len(entries) == 0 {
				return all
			}
			for _, e := range entries {
				all, from = all+string(e.Value), e.Key+"\x00"
			}
		}
	}
	w.bank.Output = func(int, refund) receipt { return receipt{private} }
	a := w.start(wrap(w.refunds()))
	ctx := execlayer.WithRequest(alice(""), execlayer.Request{ID: "1", Text: private})
	w.bank.Script(execlayertest.Refuse(private))
	a.expect(ctx, execlayer.Failed, "refund", `{"order":7,"cents":1,"reason":"`+private+`"}`)
	a.expect(ctx, execlayer.Succeeded, "refund", `{"order":7,"cents":2,"reason":"`+private+`"}`)
	a.flushTrail()
	require.Contains(t, stored(), private)
	w.after(retention+day, a)
	require.NotContains(t, stored(), private)
}

func retentionSparesTheUnsettled(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.after(3*retention, a)
	require.JSONEq(t, order7, string(a.record(id).Args))
	a.confirm(id)
	w.after(retention-time.Second, a)
	a.replays(alice("2"), "refund", order7, "r1")
	w.requests(1)
}

func erasedFailureKeepsItsRound(t *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(365 * day)))
	w.bank.Script(execlayertest.Refuse("card closed"))
	a.refund("1", execlayer.Failed, order7)
	w.after(2*retention, a)
	a.refund("1", execlayer.Failed, order7)
	r := a.record(a.refund("2", execlayer.Succeeded, order7).IntentID)
	require.Equal(t, 2, r.Round)
	require.False(t, r.Erased)
	require.NotEqual(t, w.keys()[0], w.keys()[1])
	w.effects(1)
}
