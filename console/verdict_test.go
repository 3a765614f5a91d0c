package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// refreshed returns the page as its script would next fetch it.
func (p page) refreshed() page {
	p.app.Helper()
	next := p.app.get(p.attribute("data-poll"))
	require.Equal(p.app, http.StatusOK, next.status)
	return next
}

// otherConsole replaces a's console with one in another process, which has none of the tools.
func (a *app) otherConsole() {
	layer, err := execlayer.New(a.store, execlayer.Config{Clock: a.clock, NoWorker: true})
	require.NoError(a, err)
	a.Cleanup(func() { require.NoError(a, layer.Close()) })
	a.console, err = console.New(layer, console.Config{Identify: func(*http.Request) (execlayer.Actor, error) { return a.person, nil }, Clock: a.clock})
	require.NoError(a, err)
	console.SetBudgets(a.console, 100_000, time.Hour)
}

func TestEditThatTheWorkerTurnsBackIsExplainedAndKept(t *testing.T) {
	a := newApp(t)
	id := a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID
	a.otherConsole()
	const edit = `{"order": 1, "cents": 25.50}`
	sent := a.intent(id).press("submit", "args", edit, "note", "less postage")
	require.Contains(t, sent.part("done").text(), "Not checked yet")
	require.Empty(t, a.effects())

	back := sent.refreshed()
	require.NotContains(t, back.html, `id="done"`)
	require.Regexp(t, "The draft was not submitted .*cents", back.part("problem").text())
	require.Equal(t, edit, back.form().Get("args"))
	require.Equal(t, "less postage", back.form().Get("note"))

	sent = back.press("submit", "args", `{"order": 1, "cents": 2550}`)
	require.Equal(t, []refund{{Order: 1, Cents: 2550}}, a.effects())
	require.Contains(t, sent.refreshed().part("done").text(), "Recorded")
	require.NotContains(t, back.refreshed().html, `id="problem"`)
}

func TestConfirmationGoesWithItsRequest(t *testing.T) {
	a := newApp(t)
	a.bank.Script(execlayertest.Refuse("the card is closed"))
	done := a.intent(a.ask("approved", refund{Order: 1, Cents: 100}).IntentID).press("approve")
	require.Contains(t, done.html, `<details id="fold">`, "Reject is not where Approve was")
	require.Empty(t, a.effects())
	a.ask("approved", refund{Order: 1, Cents: 900})
	require.Equal(t, "Awaiting approval", done.refreshed().part("status").text())
	require.NotContains(t, done.refreshed().html, `id="done"`)
}

func TestRefusalIsARedirectThatOnlyItsOwnerCanRead(t *testing.T) {
	a := newApp(t)
	id := a.unknown(1, execlayertest.DropRequest)
	form := a.intent(id).form()
	form.Set("action", "did-not-happen")
	form.Set("note", "not at the bank")
	answer := a.do(posting(form))
	require.Equal(t, http.StatusSeeOther, answer.status)
	address := answer.header.Get("Location")

	a.clock.Advance(time.Hour)
	reloaded := a.get(address)
	require.Equal(t, "Unknown", reloaded.part("status").text())
	require.Equal(t, "not at the bank", reloaded.form().Get("note"))

	a.person.ID = "sam"
	require.Empty(t, a.get(address).form().Get("note"))
	require.NotContains(t, a.get(address).html, `id="problem"`, "sam has tried nothing")
	a.intent(id).press("happened")
	a.person.ID = "maya"
	require.NotContains(t, a.get(address).text(), "too early", "that is no longer true")
}

func TestReasonReachesAnotherReplica(t *testing.T) {
	a := newApp(t)
	form := a.intent(a.unknown(1, execlayertest.DropRequest)).form()
	form.Set("action", "did-not-happen")
	answer := a.do(posting(form))
	a.otherConsole()

	r := httptest.NewRequest(http.MethodGet, "/"+answer.header.Get("Location"), nil)
	require.Contains(t, a.do(r).part("problem").text(), "no longer has the reason")
	cookie, _, _ := strings.Cut(answer.header.Get("Set-Cookie"), ";")
	r.Header.Set("Cookie", cookie)
	require.Contains(t, a.do(r).part("problem").text(), "may still be on its way")
}

// racedStore runs a function once, just before the next write.
type racedStore struct {
	ledger.Store
	first func()
}

func (s *racedStore) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if first := s.first; first != nil {
		s.first = nil
		first()
	}
	return s.Store.Swap(ctx, changes...)
}

func TestOfTwoOperatorsAtOnceOneIsToldThatItHasChanged(t *testing.T) {
	t.Parallel()
	for _, theirs := range []string{"happened", "did-not-happen"} {
		t.Run(theirs, func(t *testing.T) {
			a := newApp(t)
			id := a.unknown(1, execlayertest.LoseReply)
			a.clock.Advance(time.Hour)
			raced := &racedStore{Store: a.store.Store}
			seen, sam := a.intent(id), execlayer.WithActor(t.Context(), execlayer.Actor{ID: "sam"})
			a.otherConsole()
			a.store.Store, raced.first = raced, func() {
				ref := ledger.Ref(seen.form().Get("ref"))
				if theirs == "happened" {
					require.NoError(t, a.layer.MarkSucceeded(sam, ref, nil, "sam's note"))
				} else {
					require.NoError(t, a.layer.MarkFailed(sam, ref, "sam's note"))
				}
			}
			p := seen.press("happened", "note", "maya's note")
			require.Contains(t, p.part("problem").text(), "Your action was not taken. Since you opened it, sam confirmed")
			require.Contains(t, p.html, "maya&#39;s note</textarea>")
			require.NotContains(t, p.part("timeline").text(), "maya")
		})
	}
}

func TestApproveIsTheMainButtonOnlyForThoseWhoCanUseIt(t *testing.T) {
	a := newApp(t)
	id := a.ask("approved", refund{Order: 1}).IntentID
	require.Contains(t, a.intent(id).part("act").html, "primary")
	for want, person := range map[string]execlayer.Actor{"You asked for this": {ID: "agent", Roles: []string{"manager"}}, "needs the role manager": {ID: "intern"}} {
		a.person = person
		require.NotContains(t, a.intent(id).part("act").html, "primary")
		require.Contains(t, a.intent(id).part("if-approve").text(), want)
	}
}

func TestOutputOfTheWrongShapeIsExplainedWithoutGoTypes(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.unknown(1, execlayertest.LoseReply))
	for output, want := range map[string]string{`{"id": 91}`: `"id" must be text`, `"re_91"`: "it must be an object"} {
		text := seen.press("happened", "output", output).part("problem").text()
		require.Contains(t, text, want)
		require.NotRegexp(t, "Go |unmarshal", text)
	}
}

const badEdit = `{"order": 1, "cents": 25.50}`

// returned gives the page that says "Not checked yet" of an edit that the worker has since turned back.
func (a *app) returned() (id string, sent page) {
	id = a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID
	a.otherConsole()
	sent = a.intent(id).press("submit", "args", badEdit, "note", "less postage")
	require.Empty(a, a.effects())
	return id, sent
}

func TestReturnedEditOutlivesAPostFromThePageThatHadNotCheckedIt(t *testing.T) {
	a := newApp(t)
	_, sent := a.returned()
	for action, want := range map[string]string{"review": "The draft was not submitted", "reject": "Your action was not taken"} {
		form := sent.form()
		form.Set("action", action)
		form.Set("note", "on second thoughts")
		r := posting(form)
		r.URL.RawQuery = strings.TrimPrefix(sent.attribute("data-poll"), "?")
		p := a.get(a.do(r).header.Get("Location"))
		require.Contains(t, p.part("problem").text(), want)
		require.Equal(t, badEdit, p.form().Get("args"))
		require.Equal(t, "less postage\r\non second thoughts", p.form().Get("note"))
	}
}

func TestReturnedEditIsNotOfferedOnceItsDraftHasGone(t *testing.T) {
	a := newApp(t)
	id, sent := a.returned()
	require.Contains(t, sent.refreshed().part("problem").text(), "submit it again")
	a.intent(id).press("reject")
	require.NotContains(t, sent.refreshed().part("problem").text(), "submit it again")

	a.ask("drafted", refund{Order: 1, Cents: 500})
	require.Contains(t, sent.refreshed().part("typed").text(), badEdit)
	require.NotContains(t, sent.refreshed().form().Get("args"), "25.50")
}

// It is not parallel, since it weighs the heap.
func TestKeptNoteDoesNotKeepTheRestOfItsForm(t *testing.T) {
	a := startApp(t)
	form := a.intent(a.unknown(1, execlayertest.DropRequest)).form()
	form.Set("action", "did-not-happen")
	form.Set("note", "checked")
	form.Set("unused", strings.Repeat("x", 1<<20))
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	for range 16 {
		require.Equal(t, "checked", a.post(form).form().Get("note"))
	}
	require.Less(t, heap()-before, int64(8<<20))
}
