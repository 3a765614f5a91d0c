package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/evidence"
)

func TestASettledRecordIsErasedFromAPageThatAsks(t *testing.T) {
	a := newApp(t)
	in := refund{Order: 1, Cents: 24900}
	id := a.ask("approved", in).IntentID
	require.NotContains(t, a.intent(id).html, "?erase=")
	refused := a.get("?erase=" + id).press("erase")
	require.Equal(t, http.StatusConflict, refused.status)
	require.Contains(t, refused.text(), "settle or reject it first")

	a.intent(id).press("approve")
	require.Len(t, a.effects(), 1)
	require.Contains(t, a.intent(id).html, "?erase="+id)
	asking := a.get("?erase=" + id)
	require.Contains(t, asking.text(), "24900")
	for range 2 { // a double click
		done := asking.press("erase", "note", "request 7731")
		require.Contains(t, done.part("timeline").text(), "erased")
		require.NotContains(t, done.text(), "24900")
	}
	require.Equal(t, execlayer.AlreadyDone, a.ask("approved", in).Status)
	require.Len(t, a.effects(), 1)
}

func TestThePageSaysWhatIsSigned(t *testing.T) {
	a := newApp(t)
	id := a.ask("approved", refund{Order: 1, Cents: 24900}).IntentID
	require.Contains(t, a.intent(id).part("evidence").text(), "none has been made")
	key, _, err := evidence.GenerateKey("audit")
	require.NoError(t, err)
	_, err = a.layer.Checkpoint(t.Context(), key)
	require.NoError(t, err)
	require.Regexp(t, `3 of 3 events are under the checkpoint of .* by audit\+`, a.intent(id).part("evidence").text())
	approved := a.intent(id).press("approve").part("evidence").text()
	require.Contains(t, approved, "maya: not signed")
	require.Regexp(t, `3 of [4-9] events`, approved)

	desk, err := execlayer.New(a.store, execlayer.Config{NoWorker: true, Clock: a.clock, SigningKey: key})
	require.NoError(t, err)
	defer desk.Close()
	r, err := desk.Get(a.asPerson(), a.ask("approved", refund{Order: 2, Cents: 24900}).IntentID)
	require.NoError(t, err)
	require.NoError(t, desk.Approve(a.asPerson(), r.Ref(), ""))
	require.Contains(t, a.intent(r.ID).part("evidence").text(), "maya: signed with audit+")
}

func TestRefusedErasureIsARedirectThatKeepsTheNote(t *testing.T) {
	a := newApp(t)
	id := a.ask("approved", refund{Order: 1, Cents: 24900}).IntentID
	form := a.get("?erase=" + id).form()
	form.Set("action", "erase")
	form.Set("note", "request 7731")
	answer := a.do(posting(form))
	require.Equal(t, http.StatusSeeOther, answer.status)

	a.intent(id).press("reject")
	reloaded := a.get(answer.header.Get("Location"))
	require.Contains(t, reloaded.part("arguments").text(), "24900")
	require.Contains(t, reloaded.part("problem").text(), "it has moved on since")
	require.Equal(t, "request 7731", reloaded.form().Get("note"))
}
