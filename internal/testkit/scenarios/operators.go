package scenarios

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

func operators(t *testing.T, open opener) {
	group(t, open, "operators",
		operatorMustBeNamed, markSucceededSuitsWebhooks, markSucceededWithoutOutputIsAlreadyDone, markSucceededChecksItsOutput,
		markSucceededAfterAFailureIsFlagged, markSucceededIsStaleAcrossRounds, markFailedIsStaleAfterAnotherAttempt,
		markFailedCannotUndoASuccess, listFindsByEveryField, recordTellsItsStory,
	)
}

// lostRefund starts an app whose refund of order 7 is made and unknown.
func (w *world) lostRefund() (*app, ledger.Record) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.LoseReply)
	return a, a.record(a.refund("1", execlayer.Unknown, order7).IntentID)
}

func operatorMustBeNamed(t *testing.T, w *world) {
	a, seen := w.lostRefund()
	w.clock.Advance(timeout)
	l := a.Layer()
	for want, ctx := range map[error]context.Context{
		execlayer.ErrForbidden: context.Background(),
		execlayer.ErrNotFound:  execlayer.WithActor(context.Background(), execlayer.Actor{ID: "eve", Tenant: "other"}),
	} {
		_, err := l.Get(ctx, seen.ID)
		require.ErrorIs(t, err, want)
		require.ErrorIs(t, l.MarkFailed(ctx, seen.Ref(), ""), want)
		require.ErrorIs(t, l.MarkSucceeded(ctx, seen.Ref(), nil, ""), want)
		for _, err := range l.List(ctx, ledger.Query{}) {
			require.ErrorIs(t, err, execlayer.ErrForbidden)
		}
	}
	require.ErrorIs(t, l.MarkFailed(operator(), "not a ref", ""), execlayer.ErrNotFound)
	a.is(seen.ID, ledger.Unknown, ledger.FlagUnknown)
}

func markSucceededSuitsWebhooks(t *testing.T, w *world) {
	owner, hook := w.stall(w.dedupedRefunds(day), execlayertest.LoseReply), w.start()
	seen := hook.record(owner.id).Ref()
	for _, output := range []string{`{"id":"r1"}`, `{"id":"r1"}`, `{"id":"another"}`} {
		require.NoError(t, hook.Layer().MarkSucceeded(operator(), seen, []byte(output), "webhook"))
	}
	require.JSONEq(t, `{"id":"r1"}`, string(owner.wake().Output))
	hook.is(owner.id, ledger.Succeeded, "")
	w.requests(1)
}

func markSucceededWithoutOutputIsAlreadyDone(t *testing.T, w *world) {
	a, seen := w.lostRefund()
	require.NoError(t, a.Layer().MarkSucceeded(operator(), seen.Ref(), nil, ""))
	require.True(t, a.refund("1", execlayer.AlreadyDone, order7).Status.Done())
	a.confirm(seen.ID)
	a.replays(alice("1"), "refund", order7, "r1")
	w.requests(1)
}

func markSucceededChecksItsOutput(t *testing.T, w *world) {
	a, seen := w.lostRefund()
	for _, output := range []string{`{"id":`, `{"id":7}`} {
		require.Equal(t, execlayer.Invalid, execlayer.StatusOf(a.Layer().MarkSucceeded(operator(), seen.Ref(), []byte(output), "")))
	}
	a.is(seen.ID, ledger.Unknown, ledger.FlagUnknown)
}

func markSucceededAfterAFailureIsFlagged(t *testing.T, w *world) {
	a, seen := w.lostRefund()
	w.clock.Advance(timeout)
	require.NoError(t, a.markFailed(seen.ID))
	a.refund("1", execlayer.Failed, order7)
	require.NoError(t, a.Layer().MarkSucceeded(operator(), seen.Ref(), nil, "webhook"))
	a.is(seen.ID, ledger.Succeeded, ledger.FlagContradicted)
	a.refund("2", execlayer.AlreadyDone, order7)
	w.requests(1)
}

func markSucceededIsStaleAcrossRounds(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.Refuse("card closed"), execlayertest.DropRequest)
	seen := a.record(a.refund("1", execlayer.Failed, order7).IntentID)
	a.refund("2", execlayer.Unknown, order7Changed)
	require.ErrorIs(t, a.Layer().MarkSucceeded(operator(), seen.Ref(), nil, ""), execlayer.ErrStale)
	a.is(seen.ID, ledger.Unknown, ledger.FlagUnknown)
}

func markFailedIsStaleAfterAnotherAttempt(t *testing.T, w *world) {
	tool := w.dedupedRefunds(day)
	tool.Retry.Attempts = 1
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.DropRequest, execlayertest.LoseReply)
	seen := a.record(a.refund("1", execlayer.Unknown, order7).IntentID)
	a.refund("1", execlayer.Unknown, order7) // while the person looks at the bank
	w.clock.Advance(time.Hour)
	require.ErrorIs(t, a.Layer().MarkFailed(operator(), seen.Ref(), ""), execlayer.ErrStale)
	w.effects(1)
}

func markFailedCannotUndoASuccess(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.clock.Advance(time.Hour)
	require.ErrorIs(t, a.markFailed(id), execlayer.ErrStale)
	a.replays(alice("2"), "refund", order7, "r1")
	w.effects(1)
}

func listFindsByEveryField(t *testing.T, w *world) {
	send, _ := w.emails()
	a := w.start(wrap(w.refunds()), wrap(send))
	w.bank.Script(nil, execlayertest.Refuse("card closed"), execlayertest.LoseReply, comeBackIn(2*day))
	began := w.clock.Now()
	var all []string
	for _, call := range [][2]string{
		{"refund", order7}, {"refund", order8}, {"refund", `{"order":9,"cents":1}`}, {"refund", `{"order":10,"cents":1}`}, {"email", hello},
	} {
		all = append(all, a.call(chat(call[0], "1"), call[0], call[1]).IntentID)
		w.clock.Advance(time.Second)
	}
	done, failed, unknown, due, mailed := all[0], all[1], all[2], all[3], all[4]
	finds := func(q ledger.Query, want ...string) {
		t.Helper()
		require.Equal(t, want, a.ids(q), "%+v", q)
		slices.Reverse(want)
		q.NewestFirst = true
		require.Equal(t, want, a.ids(q), "%+v", q)
	}
	finds(ledger.Query{}, done, failed, unknown, due, mailed)
	finds(ledger.Query{States: []ledger.State{ledger.Succeeded, ledger.Due}}, done, due, mailed)
	finds(ledger.Query{States: []ledger.State{ledger.Succeeded}, Tool: "refund"}, done)
	finds(ledger.Query{Flagged: true}, unknown)
	finds(ledger.Query{Flagged: true, Tool: "email"})
	finds(ledger.Query{NeedsPerson: true}, unknown)
	finds(ledger.Query{IdempotencyKey: w.keys()[1]}, failed)
	finds(ledger.Query{IdempotencyKey: "not a key"})
	finds(ledger.Query{IDPrefix: due[:13]}, due)
	finds(ledger.Query{Conversation: "email"}, mailed)
	finds(ledger.Query{UpdatedAfter: began.Add(time.Second), UpdatedBefore: began.Add(4 * time.Second)}, unknown, due)

	w.clock.Advance(expiry) // what time has done is found before anything has stored it
	finds(ledger.Query{States: []ledger.State{ledger.Due}})
	finds(ledger.Query{States: []ledger.State{ledger.Failed}}, failed, due)
	finds(ledger.Query{UpdatedAfter: began.Add(time.Hour), States: []ledger.State{ledger.Failed}}, due)
}

func recordTellsItsStory(t *testing.T, w *world) {
	tool := w.refunds()
	tool.Version = "v3"
	a := w.startWith(execlayer.Config{NoWorker: true, Versions: map[string]string{"app": "1.2"}}, wrap(tool))
	w.bank.Script(execlayertest.NotApplied, commitThen(errService))
	ctx := execlayer.WithRequest(alice(""), execlayer.Request{ID: "1", Conversation: "a", Text: "Refund it", Model: "m"})
	id := a.expect(ctx, execlayer.Unknown, "refund", order7).IntentID
	a.confirm(id)

	r := a.record(id)
	require.Equal(t, []string{"refund", "v3", "1.2", "a", "Refund it", "m"},
		[]string{r.Tool, r.ToolVersion, r.Versions["app"], r.Conversation, r.RequestText, r.Model})
	var kinds []ledger.EventKind
	for _, e := range r.History {
		kinds = append(kinds, e.Kind)
	}
	require.Equal(t, []ledger.EventKind{
		ledger.EventRequested, ledger.EventSent, ledger.EventNotApplied, ledger.EventSent, ledger.EventInDoubt,
		ledger.EventTold, ledger.EventFlagged, ledger.EventMarkedSucceeded,
	}, kinds)
	require.Equal(t, errService.Error(), r.History[4].Detail)
	require.Equal(t, []string{"operator", "seen at the service"}, []string{r.History[7].Actor, r.History[7].Detail})
}
