package scenarios

import (
	"context"
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

func rounds(t *testing.T, open opener) {
	group(t, open, "rounds",
		waitingIntentIsReplacedOnlyByItsActor, repeatOfRunningIntentWaits, dueIntentIsJoinedNotReplaced,
		putEndsAsLastAsked, unheardPutIsReplayed, repeatAfterCountsFromHearing, namedIntentNeverRepeats,
		untouchedKeyStartsAgain, untouchedKeyIsNotReusedForOtherArguments, refusalStandsForItsRequest,
		unheardFailureIsReportedFirst, callWithoutRequestIsAlwaysAnother, storedRefusalNeedsANewKey,
		rejectionStandsForItsRequest, staleRequestReplaysButStartsNothing, conflictQuotesOnlyItsOwnChat,
		oldFailureIsToldAsOld, buttonOfAReplacedRequestSaysSo, oldMessageDoesNotBringBackItsAmount, oldMessageDoesNotPayAfterABounce,
		oldRetryDoesNotPayAfterABounce, pollsDoNotFloodTheHistory,
	)
}

func waitingIntentIsReplacedOnlyByItsActor(_ *testing.T, w *world) {
	for level, status := range map[policy.Level]execlayer.Status{policy.Draft: execlayer.Drafted, policy.RequireApproval: execlayer.AwaitingApproval} {
		w.run(string(status), func(t *testing.T, w *world) {
			a, _ := w.governed(atLevel(level), wrap(w.refunds()))
			id := a.refund("1", status, order7).IntentID
			a.expect(as("bob", "2"), status, "refund", order7)
			a.expect(as("bob", "2"), execlayer.Conflict, "refund", order7Changed)
			require.Equal(t, 1, a.record(id).Round)

			a.refund("3", status, order7Changed)
			r := a.record(id)
			require.Equal(t, 2, r.Round)
			require.NotEqual(t, id, r.IdempotencyKey)
			require.JSONEq(t, order7Changed, string(r.Args))
			w.requests(0)
		})
	}
}

func repeatOfRunningIntentWaits(t *testing.T, w *world) {
	a, b := w.start(wrap(w.dedupedRefunds(day))), w.start(wrap(w.dedupedRefunds(day)))
	g := w.gate()
	w.bank.Script(g.before(nil))
	first := a.begin(alice("1"), "refund", order7)
	g.reached()

	var repeats []func() execlayer.Reply
	for _, process := range []*app{a, b} {
		ctx, leave := context.WithCancel(alice("2"))
		impatient := w.join(ctx, process, "refund", order7)
		leave()
		require.Equal(t, execlayer.Pending, impatient().Status)
	}
	for _, process := range []*app{a, b} {
		repeats = append(repeats, w.join(alice("3"), process, "refund", order7))
	}
	g.open()
	require.False(t, first().Replayed)
	for _, repeat := range repeats {
		reply := repeat()
		require.Equal(t, execlayer.Succeeded, reply.Status)
		require.True(t, reply.Replayed)
	}
	w.requests(1)
}

func dueIntentIsJoinedNotReplaced(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Hour))
	a.refund("1", execlayer.Pending, order7)
	a.refund("2", execlayer.Conflict, order7Changed)
	a.refund("2", execlayer.Pending, order7)
	w.requests(1)
	w.clock.Advance(time.Hour)
	a.refund("2", execlayer.Succeeded, order7)
	w.effects(1)
}

// comeBackIn is a fault that applies nothing and asks for a wait.
func comeBackIn(d time.Duration) execlayertest.Fault {
	return execlayertest.Fail(retry.After(retry.NotApplied(errService), d))
}

// puts is refunds declared as a PUT.
func (w *world) puts() refundTool {
	tool := w.refunds()
	tool.Idempotent = true
	return tool
}

func putEndsAsLastAsked(t *testing.T, w *world) {
	w.bank.Dedupes = day // a reused key would drop the last write
	a := w.start(wrap(w.puts()))
	for _, args := range []string{order7, order7Changed, order7, order7} {
		require.False(t, a.refund("1", execlayer.Succeeded, args).Replayed)
	}
	w.effects(4)
	require.Equal(t, int64(249), w.bank.Effects()[3].In.Cents)
}

func unheardPutIsReplayed(t *testing.T, w *world) {
	a := w.start(wrap(w.puts()))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	require.NoError(t, a.Layer().MarkUnheard(alice("1"), id))
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
	a.refund("1", execlayer.Succeeded, order7)
	w.requests(2)
}

func repeatAfterCountsFromHearing(t *testing.T, w *world) {
	tool := w.refunds()
	tool.RepeatAfter = time.Hour
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.confirm(a.refund("1", execlayer.Unknown, order7).IntentID)
	w.clock.Advance(2 * time.Hour)
	a.replays(alice("2"), "refund", order7, "r1")
	w.clock.Advance(time.Hour - 1)
	a.replays(alice("3"), "refund", order7, "r1")
	a.refund("3", execlayer.Conflict, order7Changed)
	w.effects(1)

	w.clock.Advance(1)
	a.refund("4", execlayer.Succeeded, order7)
	a.replays(alice("4"), "refund", order7, "r2")
	w.clock.Advance(time.Hour)
	a.refund("5", execlayer.Succeeded, order7Changed)
	w.effects(3)
	require.NotEqual(t, w.keys()[0], w.keys()[1])
	require.NotEqual(t, w.keys()[1], w.keys()[2])
}

func namedIntentNeverRepeats(_ *testing.T, w *world) {
	tool := w.refunds()
	tool.RepeatAfter = time.Hour
	a := w.start(wrap(tool))
	a.expect(execlayer.WithIntent(alice("1"), "click"), execlayer.Succeeded, "refund", order7)
	w.clock.Advance(day)
	a.replays(execlayer.WithIntent(alice("2"), "click"), "refund", order7, "r1")
	w.effects(1)
}

func untouchedKeyStartsAgain(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	busy := execlayertest.NotApplied
	w.bank.Script(busy, busy, busy, busy, busy, busy, busy, busy)
	id := a.refund("1", execlayer.Failed, order7).IntentID
	w.requests(3)
	a.refund("1", execlayer.Failed, order7)
	w.requests(6)
	a.expect(as("bob", "2"), execlayer.Succeeded, "refund", order7Reworded)
	for _, key := range w.keys() {
		require.Equal(t, id, key)
	}
	r := a.record(id)
	require.Equal(t, []string{"bob", "2"}, []string{r.Actor.ID, r.RequestID})
	w.effects(1)
	require.Equal(t, "reworded", w.bank.Effects()[0].In.Reason)
}

func untouchedKeyIsNotReusedForOtherArguments(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.NotApplied)
	a.refund("1", execlayer.Failed, order7)
	a.refund("1", execlayer.Succeeded, order7Changed)
	require.NotEqual(t, w.keys()[0], w.keys()[1])
	w.effects(1)
}

func refusalStandsForItsRequest(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.Refuse("card closed"), execlayertest.Refuse("too much"))
	require.Contains(t, a.refund("1", execlayer.Failed, order7).Message, "card closed")
	again := a.refund("1", execlayer.Failed, order7)
	require.True(t, again.Replayed)
	require.Contains(t, again.Message, "card closed")
	w.requests(1)

	require.Contains(t, a.refund("1", execlayer.Failed, order7Changed).Message, "too much")
	a.refund("2", execlayer.Succeeded, order7Changed)
	require.Equal(t, 3, a.record(again.IntentID).Round)
	require.NotEqual(t, w.keys()[1], w.keys()[2])
	w.effects(1)
}

func unheardFailureIsReportedFirst(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.DropRequest)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	w.clock.Advance(timeout)
	require.NoError(t, a.markFailed(id))
	for _, request := range []string{"2", "2", "1"} {
		a.refund(request, execlayer.Failed, order7)
	}
	w.requests(1)
	a.refund("3", execlayer.Succeeded, order7)
	require.NotEqual(t, w.keys()[0], w.keys()[1])
	w.effects(1)
}

func callWithoutRequestIsAlwaysAnother(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.Refuse("card closed"))
	a.refund("", execlayer.Failed, order7)
	a.refund("", execlayer.Succeeded, order7)
	w.effects(1)
}

func storedRefusalNeedsANewKey(t *testing.T, w *world) {
	a := w.start(wrap(w.dedupedRefunds(day)))
	w.bank.Script(execlayertest.Fail(retry.RefusedUnderKey(errService)))
	a.refund("1", execlayer.Failed, order7)
	id := a.refund("2", execlayer.Succeeded, order7).IntentID
	w.effects(1)
	for _, key := range w.keys() {
		require.Equal(t, []string{id}, a.ids(ledger.Query{IdempotencyKey: key}))
	}
}

func rejectionStandsForItsRequest(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(comeBackIn(time.Hour))
	id := a.refund("1", execlayer.Pending, order7).IntentID
	require.NoError(t, a.Layer().Reject(operator(), a.record(id).Ref(), "not this one"))
	for _, request := range []string{"2", "2", "1"} {
		require.Contains(t, a.refund(request, execlayer.Denied, order7).Message, "not this one")
	}
	a.refund("3", execlayer.AwaitingApproval, order7)
	w.after(time.Hour, a)
	w.effects(0)
}

func staleRequestReplaysButStartsNothing(_ *testing.T, w *world) {
	tool := w.refunds()
	tool.ServiceDedupes, w.bank.Dedupes, tool.Retry.Attempts = 7*day, 7*day, 1
	a := w.start(wrap(tool))
	asked := execlayer.WithRequest(alice(""), execlayer.Request{ID: "1", Time: w.clock.Now()})
	w.bank.Script(nil, execlayertest.DropRequest)
	a.expect(asked, execlayer.Succeeded, "refund", order7)
	a.expect(asked, execlayer.Unknown, "refund", order8)

	w.clock.Advance(expiry + time.Second)
	a.replays(asked, "refund", order7, "r1")
	a.expect(asked, execlayer.Unknown, "refund", order8)
	a.expect(asked, execlayer.Denied, "refund", `{"order":9,"cents":1}`)
	w.after(time.Minute, a)
	w.requests(2)

	w.bank.Script(execlayertest.DropRequest)
	a.refund("2", execlayer.Unknown, order8)
	a.expect(asked, execlayer.Unknown, "refund", order8) // not even what a fresh request wants
	w.requests(3)
}

func conflictQuotesOnlyItsOwnChat(t *testing.T, w *world) {
	a := w.start()
	typed := execlayer.MustWrap(a.Layer(), w.refunds())
	a.expect(chat("a", "1"), execlayer.Succeeded, "refund", order7)
	var changed refund
	require.NoError(t, json.Unmarshal([]byte(order7Changed), &changed))
	_, err := typed(chat("a", "2"), changed)
	require.Equal(t, execlayer.Conflict, execlayer.StatusOf(err))
	require.NotContains(t, err.Error(), order7, "an error may be logged")
	require.Contains(t, a.expect(chat("a", "2"), execlayer.Conflict, "refund", order7Changed).Message, order7)
	bob := execlayer.WithActor(chat("a", "3"), execlayer.Actor{ID: "bob"})
	for _, stranger := range []context.Context{chat("b", "3"), alice("3"), bob} {
		require.NotContains(t, a.expect(stranger, execlayer.Conflict, "refund", order7Changed).Message, order7)
	}
	w.requests(1)
}

func oldFailureIsToldAsOld(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.Fail(retry.Refused(errService)))
	require.NotContains(t, a.refund("1", execlayer.Failed, order7).Message, "earlier call")
	require.Contains(t, a.refund("1", execlayer.Failed, order7).Message, "earlier call")
	id := a.refund("2", execlayer.Succeeded, order7).IntentID
	require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "bounced"))
	require.Contains(t, a.refund("3", execlayer.Undone, order7).Message, "never to check")
	w.requests(2)
}

func buttonOfAReplacedRequestSaysSo(t *testing.T, w *world) {
	a, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.refunds()))
	button := a.ref(a.refund("1", execlayer.AwaitingApproval, order7).IntentID)
	a.refund("2", execlayer.AwaitingApproval, order7Changed)
	err := a.Layer().Approve(operator(), button, "")
	require.ErrorIs(t, err, execlayer.ErrStale)
	require.ErrorContains(t, err, "another request has taken the place")
	id := a.refund("2", execlayer.AwaitingApproval, order7Changed).IntentID
	require.NoError(t, a.Layer().Reject(operator(), a.ref(id), "the user withdrew it"))
	require.Contains(t, a.refund("3", execlayer.Denied, order7Changed).Message, "never to check")
	w.requests(0)
}

// "Refund 249", "make it 150", and then a queue delivers the first message again.
func oldMessageDoesNotBringBackItsAmount(t *testing.T, w *world) {
	a, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.refunds()))
	a.refund("1", execlayer.AwaitingApproval, order7)
	a.refund("try again", execlayer.AwaitingApproval, order7)
	button := a.ref(a.refund("2", execlayer.AwaitingApproval, order7Changed).IntentID)
	a.refund("1", execlayer.Conflict, order7)
	a.refund("try again", execlayer.Conflict, order7)
	require.NoError(t, a.Layer().Approve(operator(), button, ""))
	a.runDue()
	a.replays(alice("2"), "refund", order7Changed, "r1")
	w.effects(1)
}

func oldMessageDoesNotPayAfterABounce(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	for i, args := range []string{order7, order7Changed} {
		id := a.refund(strconv.Itoa(i+1), execlayer.Succeeded, args).IntentID
		require.NoError(t, a.Layer().MarkUndone(operator(), a.ref(id), "bounced"))
	}
	a.refund("3", execlayer.Undone, order7Changed)
	a.refund("1", execlayer.Conflict, order7)
	a.refund("1", execlayer.Undone, order7Changed)
	w.requests(2)
	a.refund("4", execlayer.Succeeded, order7) // a new message may go back to the first arguments
}

// One "try again" came while the job was open, and one that carries its time came after it was paid.
func oldRetryDoesNotPayAfterABounce(t *testing.T, w *world) {
	a := w.start(wrap(w.payouts()))
	at := func(request string) context.Context {
		w.clock.Advance(time.Minute)
		return execlayer.WithRequest(alice(""), execlayer.Request{ID: request, Time: w.clock.Now()})
	}
	w.bank.Script(job("job-1"))
	a.refund("1", execlayer.Pending, order7)
	a.refund("2", execlayer.Pending, order7)
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.byRemoteID("job-1"), []byte(`{"id":"p1"}`), ""))
	third := at("3")
	a.replays(third, "refund", order7, "p1")
	w.clock.Advance(time.Minute)
	require.NoError(t, a.Layer().MarkUndone(operator(), a.byRemoteID("job-1"), "returned"))
	a.refund("4", execlayer.Undone, order7)

	a.refund("2", execlayer.Undone, order7)
	a.expect(third, execlayer.Undone, "refund", order7)
	w.requests(1)
	a.expect(at("5"), execlayer.Succeeded, "refund", order7)
}

func pollsDoNotFloodTheHistory(t *testing.T, w *world) {
	a, _ := w.governed(atLevel(policy.RequireApproval), wrap(w.refunds()))
	var id string
	for i := range 100 {
		id = a.refund(strconv.Itoa(i), execlayer.AwaitingApproval, order7).IntentID
	}
	require.Less(t, len(a.record(id).History), 16)
}
