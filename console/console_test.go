package console_test

import (
	"context"
	"errors"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/execlayertest"
)

func TestRefusesToStartWithNoWayToIdentifyThePerson(t *testing.T) {
	a := newApp(t)
	_, err := console.New(a.layer, console.Config{})
	require.ErrorContains(t, err, "Config.Identify")
	_, err = console.New(nil, console.Config{Identify: func(*http.Request) (execlayer.Actor, error) { return a.person, nil }})
	require.ErrorContains(t, err, "layer is nil")
}

func TestStrangerSeesAndChangesNothing(t *testing.T) {
	a := newApp(t)
	id := a.ask("approved", refund{Order: 48291}).IntentID
	seen := a.intent(id)
	for _, identify := range []func(*http.Request) (execlayer.Actor, error){
		func(*http.Request) (execlayer.Actor, error) { return a.person, errors.New("session 48291 expired") },
		func(*http.Request) (execlayer.Actor, error) { return execlayer.Actor{Roles: a.person.Roles}, nil },
	} {
		var err error
		a.console, err = console.New(a.layer, console.Config{Identify: identify})
		require.NoError(t, err)
		for _, p := range []page{a.get(""), a.get("?intent=" + id), a.get("?view=search"), a.get("?view=outcomes"), seen.press("approve")} {
			require.Equal(t, http.StatusForbidden, p.status)
			require.NotContains(t, p.text(), "48291")
		}
	}
	require.Empty(t, a.effects())
}

func TestAnotherTenantsIntentLooksLikeNone(t *testing.T) {
	a := newApp(t)
	id := a.ask("approved", refund{Order: 48291}).IntentID
	seen := a.intent(id)
	require.NoError(t, a.layer.Pause(a.asPerson(), "plain", "order 48291"))

	a.person.Tenant = "globex"
	require.Equal(t, a.get("?intent=00000000-0000-8000-8000-000000000000"), a.get("?intent="+id))
	require.Equal(t, http.StatusNotFound, seen.press("approve").status)
	for _, query := range []string{"", "?view=search", "?view=search&q=" + id, "?view=outcomes"} {
		require.NotRegexp(t, "48291|approved", strings.ReplaceAll(a.get(query).text(), id, ""))
	}
	require.Empty(t, a.effects())

	a.person.Tenant = ""
	require.Contains(t, a.get("").part("approvals").text(), "agent · acme")
}

func TestChangesNeedAPostFromTheConsoleItself(t *testing.T) {
	a := newApp(t)
	form := a.intent(a.ask("approved", refund{Order: 1}).IntentID).form()
	form.Set("action", "approve")
	for _, header := range []http.Header{
		{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://other.example"}}, {"Origin": {"null"}},
	} {
		r := posting(form)
		header.Set("Content-Type", r.Header.Get("Content-Type"))
		r.Header = header
		require.Equal(t, http.StatusForbidden, a.do(r).status, header)
	}
	a.get("?" + form.Encode())
	r := posting(form)
	r.Method = http.MethodPut
	require.Equal(t, http.StatusMethodNotAllowed, a.do(r).status)
	require.Empty(t, a.effects())

	r = posting(form)
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	a.do(r)
	require.Len(t, a.effects(), 1)
}

func TestWorksUnderAnyPath(t *testing.T) {
	a := newApp(t)
	mux := http.NewServeMux()
	mux.Handle("/", a.console)
	mux.Handle("/ops/ledger/", a.console)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", a.console))
	mux.Handle("/exact", a.console)
	server := httptest.NewServer(mux)
	defer server.Close()

	for i, path := range []string{"/", "/ops/ledger/", "/stripped/", "/exact"} {
		form := a.intent(a.ask("approved", refund{Order: int64(i)}).IntentID).form()
		form.Set("action", "approve")
		resp, err := server.Client().PostForm(server.URL+path, form)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		require.Equal(t, path, resp.Request.URL.Path)
		require.Contains(t, string(body), "maya approved it")
		require.Len(t, a.effects(), i+1)
	}
}

// everyPage returns each kind of page, and that of each intent.
func (a *app) everyPage() []page {
	pages := []page{a.get("?view=search"), a.get(""), a.get("?view=outcomes"), a.get("?view=none")}
	for _, id := range pages[0].rows() {
		pages = append(pages, a.intent(id))
	}
	return pages
}

func TestPagesAreLockedDownAndLinkOnlyToThemselves(t *testing.T) {
	a := newApp(t)
	a.ask("drafted", refund{Order: 1})
	for _, p := range a.everyPage() {
		policy := p.header.Get("Content-Security-Policy")
		for _, want := range []string{"default-src 'none'", "frame-ancestors 'none'", "form-action 'self'", "base-uri 'none'"} {
			require.Contains(t, policy, want)
		}
		require.NotContains(t, policy, "unsafe")
		require.Equal(t, "no-store", p.header.Get("Cache-Control"))
		for _, m := range regexp.MustCompile(` (?:href|src|action)="([^"#][^"]*)"`).FindAllStringSubmatch(p.html, -1) {
			require.Equal(t, "?", m[1][:1])
			require.Equal(t, http.StatusOK, a.get(html.UnescapeString(m[1])).status, m[1])
		}
	}
}

func TestHostileTextStaysText(t *testing.T) {
	a := newApp(t)
	const markup = `"'></textarea></title><img src=x onerror=alert(1)>{{.}}`
	const hostile = markup + "\u202e\x1b[2J\u200b"
	a.agent = execlayer.Actor{ID: "agent", Tenant: hostile, Roles: []string{hostile}}
	a.person = execlayer.Actor{ID: hostile, Tenant: hostile, Roles: []string{"manager", hostile}}
	a.request = execlayer.Request{ID: hostile, Conversation: hostile, Text: hostile, Model: hostile}
	a.bank.Output = func(int, refund) receipt { return receipt{hostile} }

	a.ask(hostile, refund{})
	a.ask("plain", refund{Order: 1, Reason: hostile})
	a.ask("plain", refund{Order: 1, Cents: 1, Reason: hostile})
	a.ask("drafted", refund{Order: 2, Reason: hostile})
	a.intent(a.ask("approved", refund{Order: 3, Reason: hostile}).IntentID).press("approve", "note", hostile)
	a.intent(a.ask("approved", refund{Order: 4}).IntentID).press("reject", "note", hostile)
	a.unknown(5, execlayertest.Fail(errors.New(hostile)))
	require.Error(t, a.layer.Transact(a.asAgent(), hostile, func(context.Context) error { return errors.New(hostile) }))
	require.NoError(t, a.layer.Pause(a.asPerson(), "", hostile))

	pages := a.everyPage()
	require.Len(t, pages, 4+6)
	for _, p := range pages {
		require.NotContains(t, p.html, "<img src=x")
		require.NotRegexp(t, "[\u202e\x1b\u200b]", p.html)
		require.Contains(t, p.text(), markup+`\u202e\u001b[2J\u200b`)
	}
}

func TestLedgerErrorGoesToTheLogAndNotThePage(t *testing.T) {
	a := newApp(t)
	a.store.onScan.Store(new(func(context.Context) error { return errors.New("dial db.internal: refused") }))
	for _, query := range []string{"", "?view=search", "?view=outcomes"} {
		p := a.get(query)
		require.Equal(t, http.StatusServiceUnavailable, p.status)
		require.NotContains(t, p.html, "db.internal")
	}
	require.Contains(t, a.log.String(), "db.internal")
}

func TestBadAddressesAreExplained(t *testing.T) {
	a := newApp(t)
	for query, want := range map[string]string{
		"?intent=":                                     "There is no such intent",
		"?intent=%00%ff":                               "There is no such intent",
		"?view=settings":                               "There is no such page",
		"?view=outcomes&span=1y":                       "There is no such span",
		"?view=search&state=lost":                      "There is no such state",
		"?view=search&until=1/2/2026":                  "That is not a date",
		"?view=search&before=noon":                     "That is not a date",
		"?view=search&q=" + strings.Repeat("x", 1<<10): "That search is too long",
	} {
		p := a.get(query)
		require.Equal(t, 4, p.status/100, query)
		require.Contains(t, p.text(), want)
	}
}
