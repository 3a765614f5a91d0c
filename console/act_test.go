package console_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
)

func TestApprovalRunsTheArgumentsShownOnce(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 1, Cents: 24900}
	seen := a.intent(a.ask("approved", in).IntentID)
	require.Contains(t, seen.part("arguments").text(), `"cents": 24900`)
	require.Empty(t, a.effects())

	done := seen.press("approve", "note", "the photo shows it")
	require.Contains(t, done.part("done").text(), "maya approved it")
	require.Contains(t, done.part("timeline").text(), "the photo shows it")
	require.Equal(t, []refund{in}, a.effects())

	require.Contains(t, seen.press("approve", "note", "the photo shows it").part("done").text(), "maya approved it", "a repeat is a success")
	require.Equal(t, http.StatusConflict, seen.press("approve", "note", "other words").status, "which would be lost")
	require.Len(t, a.effects(), 1)
}

func TestRejectionSendsNothingAndTellsTheCaller(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 1, Cents: 100}
	a.intent(a.ask("approved", in).IntentID).press("reject", "note", "past the return window")
	require.Empty(t, a.effects())
	require.Contains(t, a.ask("approved", in).Message, "past the return window")
}

func TestApprovalByTheWrongPersonIsExplained(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("approved", refund{Order: 1}).IntentID)
	for want, person := range map[string]execlayer.Actor{
		"The requester cannot approve": {ID: "agent", Roles: []string{"manager"}},
		"one of these roles: manager":  {ID: "intern"},
	} {
		a.person = person
		p := seen.press("approve", "note", "fine by me")
		require.Equal(t, http.StatusForbidden, p.status)
		require.Contains(t, p.part("problem").text(), want)
		require.Equal(t, "fine by me", p.form().Get("note"))
	}
	require.Empty(t, a.effects())
}

func TestStaleApprovalShowsTheNewArgumentsAndKeepsTheNote(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("approved", refund{Order: 1, Cents: 100}).IntentID)
	a.ask("approved", refund{Order: 1, Cents: 999900})

	for _, action := range []string{"approve", "review"} {
		p := seen.press(action, "note", "</textarea> & so on")
		require.Equal(t, http.StatusConflict, p.status)
		require.Contains(t, p.part("problem").text(), "This has changed")
		require.Contains(t, p.part("arguments").text(), "999900")
		require.Contains(t, p.part("typed").text(), "</textarea> & so on")
		require.Empty(t, a.effects())
	}
	seen.press("review").press("approve")
	require.Equal(t, []refund{{Order: 1, Cents: 999900}}, a.effects())
}

func TestEditedDraftRunsWithItsSecretAndNote(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("drafted", refund{Order: 1, Cents: 8000, Card: "4242424242424242"}).IntentID)
	done := seen.press("submit", "args", strings.Replace(seen.form().Get("args"), "8000", "6000", 1), "note", "less postage")
	require.Equal(t, []refund{{Order: 1, Cents: 6000, Card: "4242424242424242"}}, a.effects())
	require.Contains(t, done.part("timeline").text(), "maya edited and submitted it less postage")
	require.NotContains(t, seen.html+done.html, "42424242")
}

func TestEditNamesTheKeyFieldsEvenWhereTheToolIsNotWrapped(t *testing.T) {
	a := newApp(t)
	id := a.ask("drafted", refund{Order: 1}).IntentID
	a.otherConsole()
	require.Contains(t, a.intent(id).part("edit").text(), "These key fields cannot change: order")
}

func TestUntouchedDraftIsNotAnEdit(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 9007199254740993, Reason: "a\r\nb \u202e</textarea>&amp;"}
	done := a.intent(a.ask("drafted", in).IntentID).press("submit")
	require.Contains(t, done.part("done").text(), "maya submitted it")
	require.Equal(t, []refund{in}, a.effects())
}

func TestEditLeavesEscapedTextAsItWas(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 9007199254740993, Cents: 77, Reason: "a\r\n\tb \u202e\U000e0041\\u202e</textarea>&amp;"}
	seen := a.intent(a.ask("drafted", in).IntentID)
	seen.press("submit", "args", strings.Replace(seen.form().Get("args"), "77", "78", 1))
	in.Cents = 78
	require.Equal(t, []refund{in}, a.effects())
}

func TestBadEditIsExplainedAndKept(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID)
	for _, edit := range []string{``, `{"order": 1, "cents": 60`, `{"order": 2, "cents": 60}`, `{"order": 1, "cents": "lots"}`, `{“order”: 1}`} {
		p := seen.press("submit", "args", edit)
		require.Equal(t, http.StatusUnprocessableEntity, p.status, edit)
		require.Contains(t, p.part("problem").text(), "The draft was not submitted")
		require.Equal(t, edit, p.form().Get("args"))
	}
	require.Empty(t, a.effects())
}

func TestEditForAnEarlierRoundIsShownAndNotSent(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID)
	a.ask("drafted", refund{Order: 1, Cents: 5000})
	require.Contains(t, seen.press("submit").form().Get("args"), "5000")
	p := seen.press("submit", "args", `{"order":1,"cents":1}`)
	require.Contains(t, p.part("typed").text(), `{"order":1,"cents":1}`)
	require.Empty(t, a.effects())
	p.press("submit")
	require.Equal(t, []refund{{Order: 1, Cents: 5000}}, a.effects())
}

func TestWhatWasTypedOutlivesTheForm(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID)
	seen.press("reject")
	p := seen.press("submit", "args", `{"order":1,"cents":6000}`, "note", "less postage")
	require.Equal(t, "Rejected", p.part("status").text())
	require.Contains(t, p.part("typed").text(), `{"order":1,"cents":6000} Output Note less postage`)

	require.NoError(t, a.layer.Close())
	p = seen.press("submit", "note", "less postage")
	require.Equal(t, http.StatusServiceUnavailable, p.status)
	require.Contains(t, p.part("typed").text(), "less postage")
	require.Empty(t, a.bank.Effects())
}

func TestHugeDraftCanBeSubmittedButNotEdited(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 1, Reason: strings.Repeat("x", 1<<20)}
	seen := a.intent(a.ask("drafted", in).IntentID)
	require.Contains(t, seen.html, in.Reason)
	seen = seen.part("act")
	require.NotContains(t, seen.form(), "args")
	seen.press("submit")
	require.Equal(t, []refund{in}, a.effects())
}

func TestHappenedGivesARepeatTheOutput(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.unknown(1, execlayertest.LoseReply))
	p := seen.press("happened", "output", "re_1")
	require.Equal(t, http.StatusUnprocessableEntity, p.status)
	require.Equal(t, "re_1", p.form().Get("output"))

	p.press("happened", "output", `{"id": "re_1"}`)
	require.JSONEq(t, `{"id":"re_1"}`, string(a.ask("plain", refund{Order: 1, Cents: 100}).Output))
	require.Len(t, a.effects(), 1)
}

func TestDidNotHappenWaitsForALateRequest(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.unknown(1, execlayertest.DropRequest))
	require.Contains(t, seen.press("did-not-happen").part("problem").text(), "may still be on its way")

	a.clock.Advance(time.Minute)
	require.Equal(t, "Failed", seen.press("did-not-happen").part("status").text())
	require.Empty(t, a.effects())
	require.Equal(t, execlayer.Failed, a.ask("plain", refund{Order: 1, Cents: 100}).Status)
	a.ask("plain", refund{Order: 1, Cents: 100})
	require.Len(t, a.effects(), 1)
}

func TestStaleHappenedDoesNotOverruleAColleague(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.unknown(1, execlayertest.DropRequest))
	a.clock.Advance(time.Minute)
	seen.press("did-not-happen")
	p := seen.press("happened")
	require.Contains(t, p.part("problem").text(), "This has changed")
	require.Equal(t, "Failed", p.part("status").text())
}

func TestTransactionShowsItsStepsAndItsFlagCanBeCleared(t *testing.T) {
	a := newApp(t)
	var undone, kept string
	require.Error(t, a.layer.Transact(a.asAgent(), "exchange-7", func(ctx context.Context) error {
		undone, kept = a.askIn(ctx, "undoable", refund{Order: 1}).IntentID, a.askIn(ctx, "plain", refund{Order: 2}).IntentID
		return errors.New("out of stock")
	}))
	id := a.intent(kept).part("steps").rows()[0]
	require.Contains(t, a.get("").part("flags").rows(), id)
	txn := a.intent(id)
	require.Regexp(t, `Undone undoable .* Succeeded Undo of undoable .* Not undone plain`, txn.part("steps").text())
	require.Subset(t, txn.part("steps").rows(), []string{undone, kept})

	require.Contains(t, txn.press("clear").part("done").text(), "maya cleared its flag")
	require.NotContains(t, a.get("").rows(), id)
	require.Len(t, a.effects(), 2)
}

func TestBadFormsChangeNothing(t *testing.T) {
	a := newApp(t)
	seen := a.intent(a.ask("approved", refund{Order: 1}).IntentID)
	for _, c := range []struct {
		field, value string
		status       int
	}{
		{"ref", "", http.StatusBadRequest},
		{"ref", "x\r\nSet-Cookie: a=b.1.0", http.StatusNotFound},
		{"action", "", http.StatusConflict},
		{"action", "happened", http.StatusConflict},
		{"note", strings.Repeat("x", 1025), http.StatusUnprocessableEntity},
		{"note", strings.Repeat("x", 8<<20), http.StatusRequestEntityTooLarge},
	} {
		form := seen.form()
		form.Set("action", "approve")
		form.Set(c.field, c.value)
		require.Equal(t, c.status, a.post(form).status, "%s=%.20q", c.field, c.value)
	}
	require.Empty(t, a.effects())
	seen.press("approve", "note", strings.Repeat("x", 1024))
	require.Len(t, a.effects(), 1)
}
