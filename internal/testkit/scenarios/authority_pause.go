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

func pauseScenarios(t *testing.T, open opener) {
	group(t, open, "pause",
		aPauseIsDurableAndStopsOnlyNewEffects,
		aPauseCoversOneToolOrOneTenant,
		aPauseStopsTheWorkerUntilItIsLifted,
		aPauseStopsRetriesAndResends,
		aPauseStopsACallThatIsBeingValidated,
		aPausedIntentIsStillLookedUp,
	)
}

func (a *app) pause(tool string) {
	a.t.Helper()
	require.NoError(a.t, a.Layer().Pause(operator(), tool, "an incident"))
}

func (a *app) unpause(tool string) {
	a.t.Helper()
	require.NoError(a.t, a.Layer().Unpause(operator(), tool, ""))
}

func aPauseIsDurableAndStopsOnlyNewEffects(t *testing.T, w *world) {
	a, _ := w.governed(capped(managerOver100, 20_00, day), wrap(w.refunds()), wrap(w.balances()))
	a.spend(execlayer.Succeeded, 2, 10_00)
	console := w.start()
	console.pause("")
	console.pause("")
	a.restart()

	a.spend(execlayer.Unavailable, 3, 10_00)
	a.spend(execlayer.Succeeded, 2, 10_00)
	a.askApproval(249_00)
	a.expect(as("alice", "r1"), execlayer.Succeeded, "balance", refundOf(1, 0))
	pauses, err := a.Layer().Pauses(operator())
	require.NoError(t, err)
	require.Equal(t, []ledger.Pause{{Actor: "operator", Time: w.clock.Now(), Note: "an incident"}}, pauses)

	console.unpause("")
	a.runDue()
	w.paid(10_00, 0) // the refused call is not queued
	a.spend(execlayer.Succeeded, 3, 10_00)
	w.paid(10_00, 0, 10_00)
}

func aPauseCoversOneToolOrOneTenant(t *testing.T, w *world) {
	credit := w.refunds()
	credit.Name = "credit"
	a := w.start(wrap(w.refunds()), wrap(credit))
	acme, globex := memberOf("acme", "alice"), memberOf("globex", "gus")

	require.NoError(t, a.Layer().Pause(acme, "", ""))
	require.NoError(t, a.Layer().Unpause(globex, "", ""))
	a.expect(acme, execlayer.Unavailable, "credit", refundOf(1, 1))
	a.expect(globex, execlayer.Succeeded, "refund", refundOf(1, 2))
	pauses, err := a.Layer().Pauses(globex)
	require.NoError(t, err)
	require.Empty(t, pauses)

	a.pause("refund")
	require.ErrorIs(t, a.Layer().Unpause(globex, "refund", ""), execlayer.ErrForbidden)
	a.expect(globex, execlayer.Unavailable, "refund", refundOf(2, 3))
	a.expect(globex, execlayer.Succeeded, "credit", refundOf(2, 4))
	w.paid(2, 4)
}

func aPauseStopsTheWorkerUntilItIsLifted(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.approve(manager(), id)
	a.pause("refund")
	for range 24 {
		a.runDue()
		w.clock.Advance(10 * time.Minute)
	}
	require.Contains(t, a.spend(execlayer.Pending, 1, 249_00).Message, "paused")
	w.requests(0)

	w.start().unpause("refund")
	a.runDue()
	w.paid(249_00)
}

func aPauseStopsRetriesAndResends(_ *testing.T, w *world) {
	for want, fault := range map[execlayer.Status]execlayertest.Fault{
		execlayer.Pending: execlayertest.NotApplied,
		execlayer.Unknown: execlayertest.DropRequest,
	} {
		w.run(string(want), func(t *testing.T, w *world) {
			a := w.start(wrap(w.dedupedRefunds(day)))
			g := w.gate()
			w.bank.Script(g.before(fault))
			reply := background(t, func() execlayer.Reply { return a.call(as("alice", "r1"), "refund", refundOf(1, 10_00)) })
			g.reached()
			a.pause("")
			g.open()
			require.Equal(t, want, reply().Status)
			w.clock.Advance(time.Hour)
			a.runDue()
			w.requests(1)

			a.unpause("")
			a.runDue()
			w.effects(1)
		})
	}
}

func aPauseStopsACallThatIsBeingValidated(t *testing.T, w *world) {
	var g *gate
	tool := w.refunds()
	tool.Validate = func(context.Context, refund) error { g.pass(); return nil }
	a := w.start(wrap(tool))
	g = w.gate()
	reply := background(t, func() execlayer.Reply { return a.call(as("alice", "r1"), "refund", refundOf(1, 10_00)) })
	g.reached()
	a.pause("")
	g.open()
	require.Equal(t, execlayer.Unavailable, reply().Status)
	w.requests(0)
}

func aPausedIntentIsStillLookedUp(_ *testing.T, w *world) {
	w.bank.Lag = time.Minute
	a := w.start(wrap(w.searchableRefunds(time.Hour)))
	w.bank.Script(execlayertest.LoseReply)
	id := a.spend(execlayer.Unknown, 1, 10_00).IntentID
	a.pause("")
	w.clock.Advance(time.Minute)
	a.runDue()
	a.inState(id, ledger.Succeeded)
	w.requests(1)
}
