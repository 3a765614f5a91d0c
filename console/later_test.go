package console_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

func TestInboxAgeIsNotResetByLookups(t *testing.T) {
	a := newApp(t)
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "batch", Run: a.bank.Run, KeyFields: []string{"order"},
		Retry: retry.Policy{Attempts: 1}, LookupLag: time.Second,
		Lookup: func(context.Context, refund) (receipt, bool, error) {
			return receipt{}, false, retry.Partial(errors.New("1 of 2 is there"))
		}})
	a.bank.Script(execlayertest.LoseReply)
	older := a.ask("batch", refund{Order: 1}).IntentID
	a.clock.Advance(time.Minute)
	require.Len(t, a.effects(), 1) // and the lookup flags it
	newer := a.unknown(2, execlayertest.LoseReply)
	a.clock.Advance(3 * time.Hour)
	require.Len(t, a.effects(), 2)

	require.Equal(t, []string{older, newer}, a.get("").rows())
	require.Regexp(t, "^Partial .* 3h ago$", a.get("").part("row-"+older).text())
}

// doubled returns the ID of a refund that a lookup has found twice, and that can be asked for again.
func (a *app) doubled() string {
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "twice", Run: a.bank.Run, KeyFields: []string{"order"},
		RepeatAfter: time.Minute, RemoteID: func(r receipt) string { return r.ID },
		LookupAll: func(context.Context, refund) ([]receipt, error) { return []receipt{{"re_1"}, {"re_1b"}}, nil }})
	a.bank.Script(execlayertest.LoseReply)
	return a.ask("twice", refund{Order: 1}).IntentID
}

func TestDoubledEffectIsStillToldOnceClearedAndStaysWithItsRound(t *testing.T) {
	a := newApp(t)
	id := a.doubled()
	require.Contains(t, a.intent(id).press("clear").text(), "It happened more than once, and a person has dealt with that: re_1, re_1b.")

	a.clock.Advance(time.Hour)
	a.ask("twice", refund{Order: 1})
	require.Regexp(t, "round 1 · re_1, re_1b · key .* round 2 · re_2 · key", a.intent(id).part("rounds").text())
}

func TestNewsOfAnEarlierRoundIsCountedForThatRound(t *testing.T) {
	a := newApp(t)
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "payout", KeyFields: []string{"order"}, RepeatAfter: time.Minute,
		Run: func(ctx context.Context, in refund) (receipt, error) {
			job, _ := a.bank.Run(ctx, in)
			return receipt{}, retry.Accepted(job.ID)
		}})
	id := a.ask("payout", refund{Order: 1}).IntentID
	first := ledger.Ref(a.intent(id).press("happened").form().Get("ref"))
	a.ask("payout", refund{Order: 1}) // it hears of the success
	a.clock.Advance(time.Hour)
	require.Equal(t, execlayer.Pending, a.ask("payout", refund{Order: 1}).Status)
	require.NoError(t, a.layer.MarkUndone(a.asPerson(), first, "bounced"))
	require.Len(t, a.effects(), 2)

	require.Equal(t, "Accepted", a.intent(id).part("status").text())
	require.Regexp(t, "Taken back payout .* round 1 · re_1", a.intent(id).part("rounds").text())
	outcomes := a.get("?view=outcomes").text()
	require.Contains(t, outcomes, "0 succeeded, 0 failed or rejected, 1 undone, 1 accepted")
}

func TestClearingTheLastFlagOfAnOldRecordIsASuccess(t *testing.T) {
	a := newApp(t)
	id := a.unknown(1, execlayertest.LoseReply)
	a.clock.Advance(time.Hour)
	failed := a.intent(id).press("did-not-happen")
	r, err := a.layer.Get(a.asPerson(), id)
	require.NoError(t, err)
	require.NoError(t, a.layer.MarkSucceeded(a.asPerson(), r.Ref(), nil, ""))
	require.Equal(t, "Contradicted", failed.refreshed().part("status").text())

	a.clock.Advance(40 * 24 * time.Hour) // retention erases it as soon as the flag goes
	p := a.intent(id).press("clear", "note", "one refund only")
	require.NotContains(t, p.html, `id="problem"`)
	require.Equal(t, "Succeeded", p.part("status").text())
}

func TestAdviceOnADoubledRoundLeavesALaterPaymentAlone(t *testing.T) {
	a := newApp(t)
	id := a.doubled()
	a.clock.Advance(time.Hour)
	a.ask("twice", refund{Order: 1})
	require.Len(t, a.bank.Effects(), 2)

	p := a.intent(id)
	require.Regexp(t, `Round 1 happened more than once.* \(round 2\): It happened\. Open each of these at the service: re_1, re_1b\. Keep re_1, which`, p.text())
	require.Contains(t, p.part("evidence").text(), "Remote ID re_2 Round 2")
}

func TestDidNotHappenIsRefusedFromAPageThatPredatesAPartialFinding(t *testing.T) {
	a := newApp(t)
	finding := errors.New("the search is down")
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "batch", Run: a.bank.Run, KeyFields: []string{"order"},
		Retry: retry.Policy{Attempts: 1}, LookupLag: time.Second,
		Lookup: func(context.Context, refund) (receipt, bool, error) { return receipt{}, false, finding }})
	a.bank.Script(execlayertest.LoseReply)
	id := a.ask("batch", refund{Order: 1}).IntentID
	a.clock.Advance(time.Minute)
	seen := a.intent(id)

	finding = retry.Partial(errors.New("1 of 2 is there"))
	for range 2 { // the first finding, and one that says that the part is still there
		a.clock.Advance(time.Hour)
		require.Len(t, a.effects(), 1)
		seen = seen.press("did-not-happen")
		require.Contains(t, seen.part("problem").text(), "Your action was not taken. Part of its effect has been found")
		require.Equal(t, "Partial", seen.part("status").text())
	}
	require.Equal(t, "Failed", seen.press("did-not-happen").part("status").text())
}

func TestLookupsNeitherMoveAnUnknownToAnotherDayNorBuryItsStory(t *testing.T) {
	a := newApp(t)
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "searched", Run: a.bank.Run, KeyFields: []string{"order"},
		Lookup: func(context.Context, refund) (receipt, bool, error) {
			return receipt{}, false, errors.New("the search is down")
		}})
	a.bank.Script(execlayertest.LoseReply)
	day := a.clock.Now().UTC().Format(time.DateOnly)
	id := a.ask("searched", refund{Order: 1}).IntentID
	for range 30 {
		a.clock.Advance(time.Hour)
		require.Len(t, a.effects(), 1)
	}
	require.Equal(t, []string{id}, a.get("?view=search&from="+day+"&until="+day).rows())
	timeline := a.intent(id).part("timeline").text()
	require.Regexp(t, `The same \d+ more times, last at`, timeline)
	require.Less(t, strings.Count(timeline, "the search is down"), 6)
}
