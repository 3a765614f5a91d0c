package console_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/execlayertest"
)

// fill makes n calls, for orders from 1000 on, and returns their IDs.
func (a *app) fill(tool string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, a.ask(tool, refund{Order: int64(1000 + i)}).IntentID)
	}
	return ids
}

// stall makes the next n scans outlast their budget. It needs a bubble.
func (a *app) stall(n int) {
	a.store.onScan.Store(new(func(ctx context.Context) error {
		if n--; n < 0 {
			return nil
		}
		<-ctx.Done()
		return ctx.Err()
	}))
}

func TestInboxSortsWhatNeedsAPersonOldestFirst(t *testing.T) {
	a := newApp(t)
	require.Contains(t, a.get("").text(), "Nothing needs a person")
	a.fill("plain", 2)
	approvals, drafts, unknown := a.fill("approved", 53), a.fill("drafted", 2), a.unknown(1, execlayertest.LoseReply)

	p := a.get("")
	require.Equal(t, slices.Concat([]string{unknown}, approvals[:50], drafts), p.rows())
	require.Contains(t, p.part("approvals").text(), "the oldest 50 of 53")
	require.Equal(t, "Drafts 2 oldest 2s ago", p.part("count-drafts").text())
	require.Contains(t, p.html, "<title>(56) Inbox")
}

func TestInboxReadsNoMoreOfALargerLedger(t *testing.T) {
	a := newApp(t)
	a.fill("approved", 3)
	cost := func() int64 {
		before := a.store.read.Load()
		require.Len(t, a.get("").rows(), 3)
		return a.store.read.Load() - before
	}
	small := cost()
	a.fill("plain", 500)
	require.Equal(t, small, cost())
}

func TestInboxThatRanOutOfTimeDoesNotClaimToBeEmpty(t *testing.T) {
	inBubble(t, func(a *app) {
		a.stall(1)
		text := a.get("").text()
		require.Contains(a, text, "This list stopped short")
		require.NotContains(a, text, "Nothing needs a person")
	})
}

func TestPauseIsShownWhereItApplies(t *testing.T) {
	a := newApp(t)
	stopped, other := a.fill("approved", 1)[0], a.fill("drafted", 1)[0]
	require.NoError(t, a.layer.Pause(a.asPerson(), "approved", "the bank is down"))
	const banner = "approved is paused for acme the bank is down Set by maya"
	require.Contains(t, a.get("").text(), banner)
	require.Contains(t, a.intent(stopped).text(), banner)
	require.NotContains(t, a.intent(other).text(), "paused")
}

func TestSearchNarrowsByWordsStateAndDay(t *testing.T) {
	a := newApp(t)
	old := a.ask("plain", refund{Order: 48291, Reason: "R&D sample", Card: "4242424242424242"}).IntentID
	a.clock.Advance(24 * time.Hour)
	draft := a.ask("drafted", refund{Order: 48291}).IntentID
	a.fill("plain", 2)
	for query, want := range map[string][]string{
		"q=+48291+":                 {draft, old},
		"q=48291+r%26d":             {old},
		"q=48291&state=draft":       {draft},
		"q=48291&state=succeeded":   {old},
		"until=2026-01-05":          {old},
		"q=" + strings.ToUpper(old): {old},
		"q=4242424242424242":        nil,
	} {
		p := a.get("?view=search&" + query)
		require.Equal(t, want, p.rows(), query)
		require.NotContains(t, p.text(), "Stopped")
	}
}

func TestSearchGoesOnFromWhereItStopped(t *testing.T) {
	a := newApp(t)
	var want []string
	for i := range 130 { // in threes that share an instant
		if i%3 == 0 {
			a.clock.Advance(time.Second)
		}
		want = append(want, a.askIn(a.asAgent(), "plain", refund{Order: int64(i)}).IntentID)
	}
	p := a.get("?view=search")
	got := p.rows()
	require.Less(t, len(got), 54)
	for strings.Contains(p.html, `id="older"`) {
		p = a.get(p.part("older").attribute("href"))
		got = append(got, p.rows()...)
	}
	require.ElementsMatch(t, want, got)
}

func TestShortSearchSaysSoAndStillFindsIDsAndOpenIntents(t *testing.T) {
	inBubble(t, func(a *app) {
		settled, open := a.ask("plain", refund{Order: 48291}).IntentID, a.ask("approved", refund{Order: 48291}).IntentID
		a.fill("plain", 30)
		console.SetBudgets(a.console, 10, time.Hour)

		p := a.get("?view=search&q=48291")
		require.Equal(a, []string{open}, p.rows())
		require.Contains(a, p.text(), "Stopped after 10 intents")
		require.Equal(a, []string{settled}, a.get("?view=search&q="+settled[:8]).rows())
		require.Contains(a, a.get("?view=search&state=undone").text(), "No match so far")

		a.stall(1)
		require.Contains(a, a.get("?view=search").text(), "ran out of time")
	})
}

func TestOutcomesCountDuplicatesPrevented(t *testing.T) {
	a := newApp(t)
	for range 3 {
		a.fill("plain", 2)
	}
	a.unknown(1, execlayertest.DropRequest)
	require.Len(t, a.effects(), 2)

	p := a.get("?view=outcomes")
	require.Contains(t, p.part("succeeded").text(), "Succeeded 2")
	require.Equal(t, "Duplicates prevented 4 of 7 calls", p.part("prevented").text())
	require.Contains(t, p.text(), "From Jan 5 09:00 UTC: 2 succeeded, 0 failed or rejected, 0 undone, 0 accepted, 1 unknown, 4 duplicates prevented")
	require.Regexp(t, `class="good"[^>]* y="75.00%" height="25.00%".*class="saved"[^>]* y="12.50%" height="50.00%"`, p.html)

	a.clock.Advance(2 * time.Hour)
	require.Contains(t, a.get("?view=outcomes&span=1h").part("succeeded").text(), "Succeeded 0")
}

func TestOutcomesFallBackToASpanThatCanBeCounted(t *testing.T) {
	inBubble(t, func(a *app) {
		a.fill("plain", 1)
		a.stall(1)
		p := a.get("?view=outcomes")
		require.Contains(a, p.text(), "The last 24 hours had too many events to count here, so this is the last hour")
		require.Contains(a, p.part("succeeded").text(), "Succeeded 1")

		a.stall(1)
		p = a.get("?view=outcomes&span=5m")
		require.Contains(a, p.text(), "The count stopped short")
		require.NotContains(a, p.text(), "Succeeded")
	})
}

func TestTimelineTellsOfALostReplyAndItsReconciliation(t *testing.T) {
	a := newApp(t)
	a.bank.Lag = 20 * time.Second
	a.bank.Script(execlayertest.LoseReply)
	id := a.ask("searchable", refund{Order: 1}).IntentID
	a.clock.Advance(30 * time.Second)
	require.Len(t, a.effects(), 1)
	a.ask("searchable", refund{Order: 1})

	p := a.intent(id)
	require.Contains(t, p.text(), "It happened. The reply was lost, and a lookup found the effect after 30s.")
	require.Regexp(t, `was sent .* no clear answer.* found nothing.* found the effect at the service Doubt ended after 30s `+
		`09:00:32 agent called again.* Duplicate prevented$`, p.part("timeline").text())
	for item := range strings.SplitSeq(p.part("timeline").html, "<li") {
		doubtful := strings.Contains(item, "no clear answer") || strings.Contains(item, "found nothing") || strings.Contains(item, "unknown")
		require.Equal(t, doubtful, strings.Contains(item, "in-doubt"), item)
	}
}

func TestTimelineSaysWhatItLeavesOut(t *testing.T) {
	a := newApp(t)
	var id string
	for cents := range int64(30) {
		id = a.ask("approved", refund{Order: 1, Cents: cents}).IntentID
	}
	require.Regexp(t, `\d+ events are left out here`, a.intent(id).text())
	for range 22 {
		id = a.fill("plain", 1)[0]
	}
	require.Contains(t, a.intent(id).text(), "repeats of this call stopped short")
}

func TestMissingEvidenceShowsAsMissing(t *testing.T) {
	a := newApp(t)
	a.request = execlayer.Request{Text: "refund me"}
	id := a.fill("plain", 1)[0]
	for _, want := range []string{"words refund me", "Remote ID re_1", "Rule routine", "Model not recorded", "Conversation not recorded"} {
		require.Contains(t, a.intent(id).part("evidence").text(), want)
	}
	a.clock.Advance(31 * 24 * time.Hour)
	require.Contains(t, a.intent(id).part("evidence").text(), "words erased")
	require.Contains(t, a.intent(id).part("timeline").text(), "Retention has erased")
}

func TestRelatedIntentsAreThoseOfTheConversationAndTenant(t *testing.T) {
	a := newApp(t)
	a.person.Tenant, a.request.Conversation = "", "chat-1"
	ids := a.fill("plain", 3)
	a.agent.Tenant = "globex"
	a.fill("plain", 1)
	a.agent.Tenant, a.request.Conversation = "acme", "chat-2"
	a.fill("drafted", 5)

	p := a.intent(ids[1]).part("conversation")
	require.Equal(t, []string{ids[0], ids[2]}, p.rows())
	require.NotContains(t, p.text(), "there may be more")
	console.SetBudgets(a.console, 4, time.Hour)
	require.Contains(t, a.intent(ids[1]).part("conversation").text(), "there may be more")
}

func TestPageIsSentAgainOnlyOnceItHasChanged(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.fill("approved", 1)[0])
	require.Equal(t, http.StatusNoContent, a.get(seen.attribute("data-poll")).status)
	seen.press("reject")
	require.Equal(t, "Rejected", a.get(seen.attribute("data-poll")).part("status").text())
}

func TestLinkCannotFakeAConfirmation(t *testing.T) {
	a := newApp(t)
	require.NotContains(t, a.intent(a.fill("approved", 1)[0]+"&done=approve").text(), "Recorded")
}

func TestSearchThatStopsAmongRecordsOfOneInstantSkipsNone(t *testing.T) {
	a := newApp(t)
	var want []string
	for i := range 25 {
		want = append(want, a.askIn(a.asAgent(), "plain", refund{Order: int64(i)}).IntentID)
	}
	console.SetBudgets(a.console, 7, time.Hour)
	for _, query := range []string{"?view=search", "?view=search&from=2026-01-05"} {
		p := a.get(query)
		got := p.rows()
		require.Len(t, got, 7)
		for strings.Contains(p.html, `id="older"`) {
			p = a.get(p.part("older").attribute("href"))
			got = append(got, p.rows()...)
		}
		require.ElementsMatch(t, want, got)
	}
}

func TestMatchesInsideLongerWordsComeSecondAndCanAllBeListed(t *testing.T) {
	a := newApp(t)
	whole := a.ask("plain", refund{Order: 100}).IntentID
	for i := range int64(60) {
		a.ask("plain", refund{Order: 10000 + i})
	}
	p := a.get("?view=search&q=100")
	require.Equal(t, []string{whole}, p.part("results").rows())
	require.Len(t, p.part("parts").rows(), 50)
	require.Contains(t, p.part("parts").html, "&amp;parts")
	p = a.get("?view=search&q=100&parts")
	require.Len(t, append(p.rows(), a.get(p.part("older").attribute("href")).rows()...), 61)
}
