package console_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

type refund struct {
	Order  int64  `json:"order"`
	Cents  int64  `json:"cents"`
	Reason string `json:"reason,omitempty"`
	Card   string `json:"card,omitempty"`
}

type receipt struct {
	ID string `json:"id"`
}

// watchedStore counts the entries read, and can make scans fail or stall.
type watchedStore struct {
	ledger.Store
	read   atomic.Int64
	onScan atomic.Pointer[func(context.Context) error]
}

func (s *watchedStore) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	s.read.Add(int64(len(keys)))
	return s.Store.Get(ctx, keys...)
}

func (s *watchedStore) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if f := s.onScan.Load(); f != nil {
		if err := (*f)(ctx); err != nil {
			return nil, err
		}
	}
	entries, err := s.Store.Scan(ctx, r)
	s.read.Add(int64(len(entries)))
	return entries, err
}

// app is an application with a console. Its tools all reach one bank, and are
// named for what sets them apart.
type app struct {
	*testing.T
	clock   *execlayertest.Clock
	store   *watchedStore
	bank    *execlayertest.Service[refund, receipt]
	layer   *execlayer.Layer
	console http.Handler
	log     bytes.Buffer
	undos   atomic.Int64 // reversals that reached the bank

	person  execlayer.Actor // at the console
	agent   execlayer.Actor
	request execlayer.Request
}

func newApp(t *testing.T) *app {
	t.Parallel()
	return startApp(t)
}

// inBubble runs a test in which the console's budgets of time can run out without a wait.
func inBubble(t *testing.T, test func(*app)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(startApp(t)) })
}

func startApp(t *testing.T) *app {
	a := &app{
		T: t, clock: execlayertest.NewClock(), store: &watchedStore{Store: memledger.New()},
		person: execlayer.Actor{ID: "maya", Tenant: "acme", Roles: []string{"manager"}}, agent: execlayer.Actor{ID: "agent", Tenant: "acme"},
	}
	a.bank = &execlayertest.Service[refund, receipt]{Clock: a.clock, Output: func(n int, _ refund) receipt { return receipt{fmt.Sprint("re_", n)} }}
	rules, err := policy.New("v1",
		policy.Rule{Name: "large", Tools: []string{"approved"}, Level: policy.RequireApproval, Approvers: []string{"manager"}},
		policy.Rule{Name: "review", Tools: []string{"drafted"}, Actors: []string{"agent"}, Level: policy.Draft},
		policy.Rule{Name: "routine", Level: policy.Execute})
	require.NoError(t, err)
	a.layer, err = execlayer.New(a.store, execlayer.Config{Clock: a.clock, Policy: rules, NoWorker: true, SealKeys: [][]byte{make([]byte, 32)}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.layer.Close()) })
	for _, name := range []string{"plain", "approved", "drafted", "searchable", "undoable"} {
		tool := execlayer.Tool[refund, receipt]{
			Name: name, Run: a.bank.Run, KeyFields: []string{"order"}, SecretFields: []string{"card"}, RemoteID: func(r receipt) string { return r.ID },
		}
		switch name {
		case "searchable":
			tool.Lookup, tool.LookupLag = a.bank.Lookup, time.Minute
		case "undoable":
			tool.Undo = func(context.Context, refund, receipt) error { a.undos.Add(1); return nil }
		}
		execlayer.MustWrap(a.layer, tool)
	}
	a.console, err = console.New(a.layer, console.Config{
		Identify: func(*http.Request) (execlayer.Actor, error) { return a.person, nil },
		Clock:    a.clock, Logger: slog.New(slog.NewTextHandler(&a.log, nil)),
	})
	require.NoError(t, err)
	console.SetBudgets(a.console, 100_000, time.Hour) // so that a busy machine changes nothing
	return a
}

func (a *app) asAgent() context.Context {
	return execlayer.WithRequest(execlayer.WithActor(a.Context(), a.agent), a.request)
}

func (a *app) asPerson() context.Context { return execlayer.WithActor(a.Context(), a.person) }

// ask has the agent call a tool, a second after its last call.
func (a *app) ask(tool string, in refund) execlayer.Reply {
	a.clock.Advance(time.Second)
	return a.askIn(a.asAgent(), tool, in)
}

func (a *app) askIn(ctx context.Context, tool string, in refund) execlayer.Reply {
	args, err := json.Marshal(in)
	require.NoError(a, err)
	return a.layer.Call(ctx, tool, args)
}

// unknown returns the ID of a refund that met a fault, and that no machine can settle.
func (a *app) unknown(order int64, fault execlayertest.Fault) string {
	a.bank.Script(fault)
	reply := a.ask("plain", refund{Order: order, Cents: 100})
	require.Equal(a, execlayer.Unknown, reply.Status)
	return reply.IntentID
}

// effects lets the worker run, and returns all that the bank has done.
func (a *app) effects() []refund {
	require.NoError(a, a.layer.RunDue(a.Context()))
	var done []refund
	for _, e := range a.bank.Effects() {
		done = append(done, e.In)
	}
	return done
}

type page struct {
	app    *app
	status int
	header http.Header
	html   string
}

func (a *app) do(r *http.Request) page {
	w := httptest.NewRecorder()
	a.console.ServeHTTP(w, r)
	return page{a, w.Code, w.Header(), w.Body.String()}
}

func (a *app) get(query string) page {
	return a.do(httptest.NewRequest(http.MethodGet, "/"+query, nil))
}

func (a *app) intent(id string) page {
	p := a.get("?intent=" + id)
	require.Equal(a, http.StatusOK, p.status)
	return p
}

func posting(form url.Values) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

// form returns what a browser would send for the page's form as it stands.
func (p page) form() url.Values {
	form := url.Values{}
	for _, m := range regexp.MustCompile(`(?s)name="(ref|flag|at|unedited)" value="(.*?)"|<textarea[^>]* name="(\w+)"[^>]*>\n(.*?)</textarea>`).FindAllStringSubmatch(p.html, -1) {
		form.Set(m[1]+m[3], strings.ReplaceAll(html.UnescapeString(m[2]+m[4]), "\n", "\r\n"))
	}
	return form
}

// press types into fields, given as name and value, presses one of the page's buttons and follows any redirect.
func (p page) press(action string, fields ...string) page {
	p.app.Helper()
	require.Contains(p.app, p.html, `name="action" value="`+action+`"`)
	form := p.form()
	form.Set("action", action)
	for i := 0; i < len(fields); i += 2 {
		require.Contains(p.app, form, fields[i])
		form.Set(fields[i], fields[i+1])
	}
	return p.app.post(form)
}

// post sends a form, and follows any redirect.
func (a *app) post(form url.Values) page {
	next := a.do(posting(form))
	if next.status == http.StatusSeeOther {
		return a.get(next.header.Get("Location"))
	}
	return next
}

// part returns the element with an id, which must not hold another with its tag.
func (p page) part(id string) page {
	p.app.Helper()
	m := regexp.MustCompile(`<(\w+)[^<>]* id="` + id + `"`).FindStringSubmatchIndex(p.html)
	require.NotNil(p.app, m, "no #%s in: %s", id, p.text())
	p.html, _, _ = strings.Cut(p.html[m[0]:], "</"+p.html[m[2]:m[3]]+">")
	return p
}

// text returns the words on the page, with single spaces.
func (p page) text() string {
	inline := regexp.MustCompile(`</?bdi[^>]*>`).ReplaceAllString(p.html, "")
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(inline, " "))), " ")
}

// rows returns the IDs of the intents listed.
func (p page) rows() []string {
	var ids []string
	for _, m := range regexp.MustCompile(`id="row-([^"]+)"`).FindAllStringSubmatch(p.html, -1) {
		ids = append(ids, m[1])
	}
	return ids
}

func (p page) attribute(name string) string {
	p.app.Helper()
	m := regexp.MustCompile(` ` + name + `="([^"]*)"`).FindStringSubmatch(p.html)
	require.NotNil(p.app, m, "no %s", name)
	return html.UnescapeString(m[1])
}
