package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

// start returns an application, and a browser on the inbox of the command's console.
func start(t *testing.T) (a *app, b *browser, address string) {
	a = newApp(t, setup{})
	b, address = a.visit("maya", "")
	return a, b, address
}

func (a *app) ref(id string) ledger.Ref { return a.record(id).Ref() }

func TestApprovalArrivesInTheInboxAndRunsOnceApprovedByKeyboard(t *testing.T) {
	a, b, _ := start(t)
	b.sees("main", "Nothing needs a person")
	in := refund{Order: 48291, Cents: 24900}
	a.ask("approved", in)
	b.sees("#approvals", "order=48291")

	b.keys("j")
	a.ask("drafted", refund{Order: 2})
	b.sees("#drafts", "order=2") // and the focus outlives the refresh
	b.load(func() { b.keys("\r") })
	b.write("note", "the photo shows it\n")
	require.Empty(t, a.effects())
	require.Equal(t, http.StatusOK, b.load(func() { b.keys("\t\r") }))

	b.sees("#status", "Succeeded")
	b.sees("#timeline", "the photo shows it")
	require.Equal(t, []refund{in}, a.effects())
}

func TestRejectionSendsNothing(t *testing.T) {
	a, b, _ := start(t)
	in := refund{Order: 48291, Cents: 24900}
	a.ask("approved", in)
	b.load(func() { b.keys("/\b48291\r") }) // unlike a keyboard, chromedp types a key that the page has taken
	b.sees("[aria-label=Results]", "order=48291")
	b.follow("a.row")
	b.write("note", "past the return window")
	require.Equal(t, http.StatusOK, b.press("reject"))

	b.sees("#status", "Rejected")
	require.Contains(t, a.ask("approved", in).Message, "past the return window")
	require.Empty(t, a.effects())
}

func TestEditedDraftRunsAsEdited(t *testing.T) {
	a, b, address := start(t)
	in := refund{Order: 9007199254740993, Cents: 8000, Reason: "R&D\n\u202e</textarea>", Card: "4242424242424242"}
	b.open(address + "?intent=" + a.ask("drafted", in).IntentID)
	require.NotContains(t, run(b, script[string](`document.documentElement.outerHTML`)), in.Card)

	b.click("#edit summary")
	run(b, chromedp.Evaluate[bool](`const box = document.querySelector("[name=args]"), at = box.value.indexOf("8000");
		box.focus(); box.setSelectionRange(at, at + 4); true`))
	b.keys("6000")
	require.Equal(t, http.StatusOK, b.press("submit"))

	b.sees("#status", "Succeeded")
	in.Cents = 6000
	require.Equal(t, []refund{in}, a.effects())
}

func TestUnknownThatHappenedIsNotSentAgain(t *testing.T) {
	a, b, address := start(t)
	in := refund{Order: 1, Cents: 100, Fault: "lose"}
	b.open(address + "?intent=" + a.ask("plain", in).IntentID)
	b.sees(".in-doubt", "may have taken effect")
	b.click("#add-output summary")
	b.write("output", `{"id": "re_91"}`)
	require.Equal(t, http.StatusOK, b.press("happened"))

	require.JSONEq(t, `{"id":"re_91"}`, string(a.ask("plain", in).Output))
	require.Equal(t, []refund{in}, a.effects())
}

func TestPageIsNotSwappedUnderThePersonAndKeepsTheirWords(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"review", "approve"} {
		t.Run(action, func(t *testing.T) {
			a, b, address := start(t)
			b.open(address + "?intent=" + a.ask("approved", refund{Order: 1, Cents: 111}).IntentID)
			a.ask("approved", refund{Order: 1, Cents: 999900})
			b.sees("#changed", "This has changed")
			b.sees("#arguments", "111")

			b.write("note", "looks right")
			require.Equal(t, http.StatusConflict, b.press(action))
			b.sees("#problem", "This has changed")
			b.sees("#arguments", "999900")
			b.until(`const box = $("#typed [data-for=note]"); box.checkVisibility() && box.value === "looks right"`)
			require.Empty(t, a.effects())
		})
	}
}

func TestInboxSaysWhenItIsNoLongerFresh(t *testing.T) {
	address, stop := newApp(t, setup{}).console("maya")
	b := newBrowser(t)
	b.open(address)
	stop()
	b.sees("#offline", "Not up to date")
}

func TestHostileArgumentsStayTextAndFitAPhone(t *testing.T) {
	a, b, address := start(t)
	var fetched atomic.Int64
	beacon := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }))
	defer beacon.Close()
	hostile := fmt.Sprintf(`'></textarea></pre><script class=evil>window.ran=1</script><img class=evil src=%s onerror=window.ran=1>`, beacon.URL)
	in := refund{Order: 1, Reason: hostile + "\u202eevil" + strings.Repeat("W", 2000)}

	run(b, chromedp.EmulateViewport(360, 740))
	pages := []string{"", "?view=outcomes", "?view=search", "?view=search&q=" + url.QueryEscape(hostile)}
	for _, tool := range []string{hostile, "drafted", "approved"} {
		if id := a.ask(tool, in).IntentID; id != "" {
			pages = append(pages, "?intent="+id)
		}
	}
	for _, page := range pages {
		b.open(address + page)
		require.False(t, run(b, chromedp.Evaluate[bool](`"ran" in window || document.querySelector(".evil") !== null`)), page)
		require.LessOrEqual(t, run(b, chromedp.Evaluate[int](`document.documentElement.scrollWidth`)), 360, page)
	}
	b.sees("#arguments", hostile+`\u202eevil`)
	b.press("approve")
	b.sees("#status", "Succeeded")
	require.Equal(t, []refund{in}, a.effects())
	require.Zero(t, fetched.Load())
}

func TestCrossSitePostChangesNothingEvenWithTheTokenAndRef(t *testing.T) {
	a, b, address := start(t)
	ref := a.ref(a.ask("approved", refund{Order: 1}).IntentID)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method=post action="%s"><input name=ref value="%s"><button name=action value=approve>Go</button></form>`, address, ref)
	}))
	defer other.Close()

	b.open(other.URL)
	require.Equal(t, http.StatusForbidden, b.press("approve"))
	b.sees("h1", "This came from another site")
	require.Empty(t, a.effects())
}

func TestAnotherTenantsIDAndRefAreOfNoUse(t *testing.T) {
	a := newApp(t, setup{})
	id := a.ask("approved", refund{Order: 48291}).IntentID
	address, _ := a.console("maya", "--tenant", "globex")
	b := newBrowser(t)
	b.open(address)
	b.sees("main", "Nothing needs a person")
	require.Equal(t, http.StatusNotFound, b.goTo(address+"?intent="+id))
	require.Equal(t, http.StatusNotFound, run(b, chromedp.Evaluate[int](fmt.Sprintf(
		`fetch("", {method: "POST", body: new URLSearchParams({action: "approve", ref: %q})}).then(r => r.status)`, a.ref(id)), chromedp.EvalAwaitPromise)))
	require.Empty(t, a.effects())
}

func TestMissingTokenOrForeignNameGetsNothing(t *testing.T) {
	a, b, address := start(t) // having been in leaves the browser with no way back
	form := url.Values{"action": {"approve"}, "ref": {string(a.ref(a.ask("approved", refund{Order: 1}).IntentID))}}
	u, err := url.Parse(address)
	require.NoError(t, err)
	bare := "http://" + u.Host + "/"
	require.Equal(t, http.StatusForbidden, b.goTo(bare))
	b.sees("body", "The token is missing")

	post := func(address, host string) int {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader(form.Encode()))
		require.NoError(t, err)
		r.Host = host
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		resp, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		return resp.StatusCode
	}
	require.Equal(t, http.StatusForbidden, post(bare, u.Host))
	require.Equal(t, http.StatusForbidden, post(address, "rebound.example:"+u.Port()))
	require.Empty(t, a.effects())
	require.Equal(t, http.StatusOK, post(address, u.Host))
	require.Eventually(t, func() bool { return len(a.effects()) == 1 }, patience, 50*time.Millisecond)
}
