package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

func TestEditThatTheTabKeptIsNotSentForALaterRequest(t *testing.T) {
	a := newApp(t, setup{mounted: true})
	query := "?intent=" + a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID
	b, address := a.visit("maya", query)
	const edit = `{"order": 1, "cents": 6000}`
	b.click("#edit summary")
	b.write("args", edit)
	a.signedOut.Store(true)
	require.Equal(t, http.StatusForbidden, b.press("submit"))
	a.signedOut.Store(false)

	a.ask("drafted", refund{Order: 1, Cents: 500})
	b.open(address + query)
	b.until(`const box = $("#typed [data-for=args]"); box.checkVisibility() && box.value === %q`, edit)
	b.press("submit")
	b.sees("#status", "Succeeded")
	require.Equal(t, []refund{{Order: 1, Cents: 500}}, a.effects())
}

func TestShowingItAsItIsNowKeepsAReturnedEdit(t *testing.T) {
	a := newApp(t, setup{})
	a.open(execlayer.Config{NoWorker: true}) // so that the edit stays unchecked until the test says
	t.Cleanup(func() { require.NoError(t, a.layer.Close()) })
	b, _ := a.visit("maya", "?intent="+a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID)
	const edit = `{"order": 1, "cents": 25.50}`
	b.click("#edit summary")
	b.write("args", edit)
	b.write("note", "less postage")
	b.press("submit")
	b.sees("#done", "Not checked yet")
	b.click("#fold summary")
	require.Empty(t, a.effects())
	b.sees("#changed", "This has changed")
	// With no token in the address, as on another replica, only the tab has the edit.
	run(b, script[bool](`history.replaceState(null, "", location.search.replace("kept=", "lost=")); true`))
	b.press("review")
	require.Contains(t, b.text("#problem"), "cents")
	require.Equal(t, edit, b.value("args"))
	require.Equal(t, "less postage", b.value("note"))
}

func TestOpenPageSaysThatPartOfTheEffectWasFound(t *testing.T) {
	a := newApp(t, setup{mounted: true})
	var id string
	a.ago(timeout/2, execlayer.Config{}, func(a *app) { id = a.ask("searchable", refund{Order: 1, Fault: "half later"}).IntentID })
	b, _ := a.visit("maya", "?intent="+id)
	require.Equal(t, "Unknown", b.text("#status"))
	a.bank.searchable.Store(true)
	b.sees("#changed", "This has changed")
	require.Equal(t, http.StatusConflict, b.press("did-not-happen"))
	require.Equal(t, "Partial", b.text("#status"))
	require.Equal(t, ledger.Unknown, a.record(id).State)
}

func TestErasureOutlivesARefusalAndASignInAndNoReloadCarriesItOut(t *testing.T) {
	a := newApp(t, setup{mounted: true})
	id := a.ask("plain", refund{Order: 1, Cents: 24900, Reason: "the parcel for Ada Quill was lost"}).IntentID
	b, _ := a.visit("maya", "?intent="+id)
	b.follow("#evidence a")
	long := strings.Repeat("why ", 300) + "not"
	b.write("note", long)
	require.Equal(t, http.StatusUnprocessableEntity, b.press("erase"))
	b.reload()
	require.Equal(t, long, b.value("note"))
	b.fitsAPhone("#problem, .choices .button")

	b.write("note", "request 7731")
	a.signedOut.Store(true)
	require.Equal(t, http.StatusForbidden, b.press("erase"))
	a.signedOut.Store(false)
	b.reload()
	require.Equal(t, "request 7731", b.value("note"))
	require.False(t, a.record(id).Erased)

	require.Equal(t, http.StatusOK, b.press("erase"))
	require.NotContains(t, b.text("main"), "Ada Quill")
	b.follow("#evidence a")
	require.Empty(t, b.value("note"))
	require.Len(t, a.effects(), 1)
}
