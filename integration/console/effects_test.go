package console_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

const day = 24 * time.Hour

func TestEffectsAreFoundByTheDayTheyHappenedAndCountedOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		noon := time.Now().UTC().Truncate(day).Add(-3*day + 12*time.Hour)
		var twice, marked string
		a.ago(time.Since(noon)+day, execlayer.Config{}, func(a *app) {
			a.ask("plain", refund{Order: 101})
			a.clock.Advance(day)
			twice = a.ask("repeated", refund{Order: 48291, Cents: 4000}).IntentID
			marked = a.ask("plain", refund{Order: 102, Fault: "lose"}).IntentID
			require.NoError(t, a.layer.MarkSucceeded(a.asOperator(), a.record(marked).Ref(), nil, ""))
			a.clock.Advance(day)
			a.ask("plain", refund{Order: 103})
		})
		// Today one gets a request that is refused, and the other an output from a webhook.
		require.Equal(t, execlayer.Failed, a.ask("repeated", refund{Order: 48291, Cents: 1500, Fault: "refuse"}).Status)
		require.NoError(t, a.layer.MarkSucceeded(a.asOperator(), a.record(marked).Ref(), json.RawMessage(`{"id":"re_3"}`), ""))
		require.Len(t, a.effects(), 4)

		b, address := a.visit("maya", "?view=search")
		run(b, script[string](`$("[name=state]").value = "succeeded"; $("[name=from]").value = $("[name=until]").value = %q`, noon.Format(time.DateOnly)))
		b.follow(".filters button")
		require.Regexp(t, `^order=(48291 cents=4000\norder=102 .*|102 .*\norder=48291 cents=4000)$`, b.text("#results .summary"))
		b.fitsAPhone("#results time")
		require.Contains(t, b.text("#results time"), noon.Format("2 Jan 2006"))

		b.follow("#row-" + twice + "-1")
		require.Regexp(t, `(?s)Happened once before.*Failed`, b.text("h1"))
		require.Regexp(t, `^An earlier request happened`, b.text(".standing"))
		require.Contains(t, b.text("#rounds"), "cents=4000")
		require.Contains(t, b.text("#rounds"), "re_2")
		b.open(address + "?view=search&q=re_2")
		require.Contains(t, b.text("#results"), "cents=4000")

		b.open(address + "?view=outcomes&span=24h")
		require.Equal(t, "0", b.text("#succeeded strong"))
		b.open(address + "?view=outcomes&span=7d")
		require.Equal(t, "4", b.text("#succeeded strong"))
		require.Empty(t, b.text("#lacks"))
		b.until(`$(".scroll").scrollWidth <= $(".scroll").clientWidth && $("td[data-label=Succeeded]").checkVisibility()`)
	})
}

func TestSearchPutsWholeWordsFirstAndSaysWhatItCannotFind(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		a.ago(40*day, execlayer.Config{}, func(a *app) { a.ask("plain", refund{Order: 31337}) })
		a.ask("plain", refund{Order: 48291, Cents: 4900})
		a.ask("plain", refund{Order: 2, Cents: 24900})
		require.Equal(t, execlayer.Denied, a.ask("denied", refund{Order: 50505}).Status)
		b, _ := a.visit("maya", "?view=search")
		search := func(words string) {
			b.write("q", words)
			b.follow(".filters button")
		}
		search("#48291")
		require.Contains(t, b.text("#results"), "order=48291")
		search("4900")
		require.Equal(t, "order=48291 cents=4900", b.text("#results .summary"))
		require.Equal(t, "order=2 cents=24900", b.text("#parts .summary"))
		search("31337")
		require.Contains(t, b.text("#results"), "has erased the arguments of 1 ")
		search("50505")
		require.Regexp(t, `(?s)Denied.*order=50505`, b.text("#refused"))
	})
}

func TestCountsWarnOfATrailThatIsShorterThanTheSpan(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		a.ago(5*day, execlayer.Config{}, func(a *app) { a.ask("plain", refund{Order: 1}) })
		a.ago(time.Hour, execlayer.Config{AuditRetention: day}, func(a *app) {
			a.ask("plain", refund{Order: 2})
			require.Len(t, a.effects(), 2) // which also trims the trail
		})
		b, address := a.visit("maya", "?view=outcomes&span=7d")
		require.Equal(t, "1", b.text("#succeeded strong"))
		require.Contains(t, b.text("#lacks"), "too low")
		b.open(address + "?view=outcomes&span=24h")
		require.Empty(t, b.text("#lacks"))
	})
}

func TestRollbackNamesWhatStandsAndClosesItsUndo(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		txn := a.transact(7, errAbort, "undoable", "undo_fails", "plain")
		b, address := a.visit("maya", "?intent="+txn)
		require.Contains(t, b.text("h1"), "exchange-7")
		require.Regexp(t, `what still stands: undo_fails \w{8} \(re_2 order=7.*; plain \w{8} \(re_3 `, b.text(".standing"))
		require.NotContains(t, b.text(".standing"), "undoable")

		b.press("did-not-happen")
		b.open(run(b, script[string](`[...document.querySelectorAll("a.row")].find((a) => a.innerText.includes("Undo of undo_fails")).href`)))
		require.Contains(t, b.text(".standing"), "reversed by hand")
		require.NotContains(t, b.text(".standing"), "still there")
		b.open(address)
		b.sees("main", "Nothing needs a person")
		require.Len(t, a.effects(), 3)

		b.open(address + "?intent=" + a.transact(8, errAbort, "plain"))
		b.press("clear")
		require.Equal(t, "Closed", b.text("#status.plain"))
	})
}

func TestWhatTheServiceSaysLaterHasItsPages(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		doubled, partial := a.ask("searchable", refund{Order: 1, Fault: "twice"}), a.ask("searchable", refund{Order: 2, Fault: "half"})
		payout := refund{Order: 3, Fault: "accept"}
		require.Equal(t, execlayer.Pending, a.ask("plain", payout).Status)
		b, address := a.visit("maya", "")
		b.sees("#flags", "Doubled")
		b.sees("#unknown", "Partial")

		b.open(address + "?intent=" + doubled.IntentID)
		require.Contains(t, b.text(".standing"), "re_1, re_2")
		b.open(address + "?intent=" + partial.IntentID)
		require.Regexp(t, "Some of it happened.*1 of 2 transfers", b.text(".standing"))

		b.open(address + "?view=search&q=job_3")
		b.follow("a.row")
		require.Equal(t, "Accepted", b.text("#status"))
		for _, action := range []string{"happened", "taken-back"} {
			b.click("#fold summary")
			b.write("note", "the bank says so")
			b.press(action)
		}
		require.Equal(t, "Taken back", b.text("#status"))
		require.Equal(t, execlayer.Undone, a.ask("plain", payout).Status)

		mug := refund{Order: 4, Cents: 1500}
		a.askIn(execlayer.WithRequest(a.asAgent(), execlayer.Request{ID: "first"}), "confirmed", mug)
		second := execlayer.WithRequest(a.asAgent(), execlayer.Request{ID: "second"})
		held := a.askIn(second, "confirmed", mug)
		b.open(address + "?intent=" + a.askIn(execlayer.WithReceipt(second, held.Receipt), "confirmed", mug).IntentID)
		require.Contains(t, b.text("h1"), "Confirmed repeat")
		require.Contains(t, b.text("#twin"), "order=4")
		require.Len(t, a.effects(), 6)
	})
}
