package console_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

func TestPageWithSelectedTextSaysThatItIsOutOfDate(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		a.ask("plain", refund{Order: 1, Fault: "lose"})
		b, address := a.visit("maya", "")
		selectHeading := func() { run(b, script[bool](`getSelection().selectAllChildren($("h1")); true`)) }
		selectHeading()
		waiting := a.ask("approved_twice", refund{Order: 48291}).IntentID
		b.sees("#behind", "Not up to date")
		require.Empty(t, b.text(".live"))
		b.click("footer")
		b.sees("#approvals", "order=48291")
		require.Equal(t, "Live", b.text(".live"))

		b.open(address + "?intent=" + waiting)
		b.press("approve")
		selectHeading()
		require.NoError(t, a.layer.Reject(a.asOperator(), a.record(waiting).Ref(), ""))
		b.sees("#behind", "Not up to date")
	})
}

func TestConfirmationGoesWhenTheAgentAsksAgain(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		in := refund{Order: 1, Cents: 100, Fault: "refuse"}
		b, _ := a.visit("maya", "?intent="+a.ask("approved", in).IntentID)
		b.press("approve")
		b.sees("#status", "Failed")
		b.sees("#done", "maya approved it")

		require.Equal(t, execlayer.AwaitingApproval, a.ask("approved", refund{Order: 1, Cents: 99900}).Status)
		b.sees("#arguments", "99900")
		require.Empty(t, b.text("#done"))
		require.Empty(t, a.effects())
	})
}

func TestSecondApproverSeesTheFirstAndKeepsTyping(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		in := refund{Order: 1, Cents: 100}
		id := a.ask("approved_twice", in).IntentID
		b, _ := a.visit("maya", "?intent="+id)
		b.write("note", "checked")
		require.NoError(t, a.layer.Approve(a.asOperator(), a.record(id).Ref(), ""))
		b.sees(".standing", "It has 1 of 2 approvals")
		b.sees("#evidence", "1 of 2 · sam")
		require.Empty(t, b.text("#changed"))

		b.keys(" it")
		b.press("approve")
		b.sees("#status", "Succeeded")
		b.sees("#timeline", "checked it")
		require.Equal(t, []refund{in}, a.effects())
	})
}
