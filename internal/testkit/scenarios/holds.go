package scenarios

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func holds(t *testing.T, open opener) {
	group(t, open, "holds",
		unknownEmailHoldsItsLikelyRetries, keyedIntentHoldsOnlyItsKey, namedIntentHoldsAnUnnamedRetry,
		waitingIntentHoldsOnlyItsOwnArguments, dueIntentHolds, abandonedIntentHolds, holdStopsARestart,
		heldReplyCarriesTheOutput, heldReplyToAnotherRequestKeepsHoldingIt, failureEndsAHold, expiryEndsAHold,
		parallelCallsRun, parallelCallWaitsForAnotherProcess, retryAfterACrashIsHeld,
		lostReplyHoldsAgain, onlyTheRequesterHears,
	)
}

func unknownEmailHoldsItsLikelyRetries(_ *testing.T, w *world) {
	elsewhere := execlayer.WithActor(chat("a", "1"), execlayer.Actor{ID: "alice", Tenant: "other"})
	for name, c := range map[string]struct {
		first, next context.Context
		tool, args  string
		want        execlayer.Status
	}{
		"reworded in the request":              {alice("1"), alice("1"), "email", reworded, execlayer.Held},
		"reworded in the conversation":         {chat("a", "1"), chat("a", "2"), "email", reworded, execlayer.Held},
		"the same in the conversation":         {chat("a", "1"), chat("a", "2"), "email", hello, execlayer.Held},
		"the same with no conversation":        {alice("1"), alice("2"), "email", hello, execlayer.Held},
		"the request in another conversation":  {chat("a", "1"), chat("b", "1"), "email", reworded, execlayer.Held},
		"reworded later with no conversation":  {alice("1"), alice("2"), "email", reworded, execlayer.Succeeded},
		"the same in another conversation":     {chat("a", "1"), chat("b", "2"), "email", hello, execlayer.Held},
		"the same outside the conversation":    {chat("a", "1"), alice("2"), "email", hello, execlayer.Held},
		"the same in a conversation begun now": {alice("1"), chat("a", "2"), "email", hello, execlayer.Held},
		"another actor":                        {alice("1"), as("bob", "1"), "email", hello, execlayer.Succeeded},
		"another tenant":                       {chat("a", "1"), elsewhere, "email", hello, execlayer.Succeeded},
		"another tool":                         {alice("1"), alice("1"), "letter", hello, execlayer.Succeeded},
		"a named intent":                       {alice("1"), execlayer.WithIntent(alice("1"), "click"), "email", hello, execlayer.Succeeded},
	} {
		w.run(name, func(t *testing.T, w *world) {
			send, mail := w.emails()
			letter := send
			letter.Name = "letter"
			a, b := w.start(wrap(send), wrap(letter)), w.start(wrap(send), wrap(letter))
			mail.Script(execlayertest.Hang)
			id := a.expect(c.first, execlayer.Unknown, "email", hello).IntentID
			for _, process := range []*app{b, a} {
				if reply := process.expect(c.next, c.want, c.tool, c.args); c.want == execlayer.Held {
					require.Equal(t, id, reply.IntentID)
					require.Contains(t, reply.Message, "unknown")
				}
			}
			require.Len(t, mail.Effects(), map[execlayer.Status]int{execlayer.Held: 1, execlayer.Succeeded: 2}[c.want])
		})
	}
}

func keyedIntentHoldsOnlyItsKey(_ *testing.T, w *world) {
	tool := w.refunds()
	tool.PerRequest = true
	a := w.start(wrap(tool))
	w.bank.Script(execlayertest.LoseReply)
	a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7)
	a.expect(chat("a", "2"), execlayer.Held, "refund", order7)
	a.expect(chat("a", "2"), execlayer.Held, "refund", order7Changed)
	w.effects(1)
	a.expect(chat("a", "1"), execlayer.Succeeded, "refund", order8)
	a.expect(chat("b", "3"), execlayer.Held, "refund", order7)
	w.effects(2)
}

func namedIntentHoldsAnUnnamedRetry(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	w.bank.Script(execlayertest.LoseReply)
	a.expect(execlayer.WithIntent(alice("1"), "click"), execlayer.Unknown, "refund", order7)
	a.refund("2", execlayer.Held, order7)
	w.effects(1)
}

func waitingIntentHoldsOnlyItsOwnArguments(_ *testing.T, w *world) {
	for level, status := range map[policy.Level]execlayer.Status{policy.Draft: execlayer.Drafted, policy.RequireApproval: execlayer.AwaitingApproval} {
		w.run(string(status), func(t *testing.T, w *world) {
			send, mail := w.emails()
			a, _ := w.governed(atLevel(level), wrap(send))
			a.expect(chat("a", "1"), status, "email", hello)
			a.expect(chat("a", "2"), execlayer.Held, "email", hello)
			a.expect(chat("a", "1"), status, "email", reworded)
			require.Len(t, a.ids(ledger.Query{}), 2)
			require.Empty(t, mail.Requests())
		})
	}
}

func dueIntentHolds(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	mail.Script(comeBackIn(time.Hour))
	a.expect(alice("1"), execlayer.Pending, "email", hello)
	a.expect(alice("1"), execlayer.Held, "email", reworded)
	w.after(time.Hour, a)
	a.expect(alice("1"), execlayer.Held, "email", reworded)
	require.Len(t, mail.Effects(), 1)
}

func abandonedIntentHolds(t *testing.T, w *world) {
	send, mail := w.emails()
	a, b := w.start(wrap(send)), w.start(wrap(send))
	g := w.gate()
	mail.Script(g.before(nil))
	id := a.abandon(alice("1"), g, "email", hello).IntentID
	a.expect(alice("1"), execlayer.Held, "email", reworded)
	elsewhere := b.begin(alice("2"), "email", hello)
	g.open()
	require.Equal(t, execlayer.Held, elsewhere().Status)
	a.await(id, ledger.Succeeded)
	require.Len(t, mail.Effects(), 1)
}

func holdStopsARestart(t *testing.T, w *world) {
	send, mail := w.emails()
	send.Retry.Attempts = 1
	a := w.start(wrap(send))
	mail.Script(execlayertest.NotApplied, execlayertest.LoseReply)
	a.expect(alice("1"), execlayer.Failed, "email", hello)
	a.expect(alice("1"), execlayer.Unknown, "email", reworded)
	a.expect(alice("1"), execlayer.Held, "email", hello)
	require.Len(t, mail.Effects(), 1)
}

// lostEmail starts an app whose one email, in request 1 of conversation a, is sent and unknown.
func (w *world) lostEmail() (a *app, mail *mailer, id string) {
	send, mail := w.emails()
	a = w.start(wrap(send))
	mail.Script(execlayertest.LoseReply)
	return a, mail, a.expect(chat("a", "1"), execlayer.Unknown, "email", hello).IntentID
}

func heldReplyCarriesTheOutput(t *testing.T, w *world) {
	a, mail, id := w.lostEmail()
	require.Empty(t, a.expect(chat("a", "1"), execlayer.Held, "email", reworded).Output)
	a.confirm(id)
	require.JSONEq(t, `{"id":"r1"}`, string(a.expect(chat("a", "1"), execlayer.Held, "email", reworded).Output))
	require.Len(t, mail.Effects(), 1)
	a.expect(chat("a", "1"), execlayer.Succeeded, "email", reworded) // told of the first, it means a second
	require.Len(t, mail.Effects(), 2)
}

func heldReplyToAnotherRequestKeepsHoldingIt(t *testing.T, w *world) {
	a, mail, id := w.lostEmail()
	a.confirm(id)
	for _, args := range []string{hello, hello, reworded} {
		require.JSONEq(t, `{"id":"r1"}`, string(a.expect(chat("a", "2"), execlayer.Held, "email", args).Output))
		a.restart()
	}
	require.Len(t, mail.Effects(), 1)
	a.expect(chat("a", "3"), execlayer.Succeeded, "email", hello)
	a.expect(chat("a", "2"), execlayer.Held, "email", hello)
	require.Len(t, mail.Effects(), 2)
}

func failureEndsAHold(t *testing.T, w *world) {
	a, mail, id := w.lostEmail()
	w.clock.Advance(timeout)
	require.NoError(t, a.markFailed(id))
	a.expect(chat("a", "2"), execlayer.Succeeded, "email", hello)
	require.Len(t, mail.Requests(), 2)
}

func expiryEndsAHold(t *testing.T, w *world) {
	a, mail, _ := w.lostEmail()
	w.clock.Advance(expiry - time.Second)
	a.expect(chat("a", "2"), execlayer.Held, "email", reworded)
	w.clock.Advance(time.Second)
	a.expect(chat("a", "2"), execlayer.Succeeded, "email", reworded)
	a.expect(chat("a", "2"), execlayer.Held, "email", hello) // but not a twin's
	a.expect(chat("a", "1"), execlayer.Unknown, "email", hello)
	require.Len(t, mail.Effects(), 2)
}

func parallelCallsRun(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	g := w.gate()
	var calls []func() execlayer.Reply
	for i := range 3 {
		mail.Script(g.before(nil))
		calls = append(calls, a.begin(chat("a", "1"), "email", fmt.Sprintf(`{"to":"%d@example.com","body":"Hello"}`, i)))
		g.reached()
	}
	g.open()
	for _, call := range calls {
		require.Equal(t, execlayer.Succeeded, call().Status)
	}
	require.Len(t, mail.Effects(), 3)
}

func parallelCallWaitsForAnotherProcess(_ *testing.T, w *world) {
	for want, c := range map[execlayer.Status]struct {
		fault   execlayertest.Fault
		effects int
	}{execlayer.Succeeded: {nil, 2}, execlayer.Held: {execlayertest.LoseReply, 1}} {
		w.run(string(want), func(t *testing.T, w *world) {
			send, mail := w.emails()
			a, b := w.start(wrap(send)), w.start(wrap(send))
			g := w.gate()
			mail.Script(g.before(c.fault))
			first := a.begin(alice("1"), "email", hello)
			g.reached()
			second := b.watch(alice("1"), "email", reworded)
			require.Len(t, mail.Requests(), 1)
			g.open()
			first()
			require.Equal(t, want, second().Status)
			require.Len(t, mail.Effects(), c.effects)
		})
	}
}

func retryAfterACrashIsHeld(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	mail.Script(a.crashAfterCommit)
	a.call(chat("a", "1"), "email", hello)
	a.restart()
	tryAgain := a.watch(chat("a", "2"), "email", hello)
	w.clock.Advance(lease)
	require.Equal(t, execlayer.Held, tryAgain().Status)
	a.expect(chat("a", "2"), execlayer.Held, "email", hello)
	require.Len(t, mail.Requests(), 1)
}

func lostReplyHoldsAgain(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	id := a.expect(chat("a", "1"), execlayer.Succeeded, "email", hello).IntentID
	require.ErrorIs(t, a.Layer().MarkUnheard(as("bob", "1"), id), execlayer.ErrForbidden)
	require.ErrorIs(t, a.Layer().MarkUnheard(alice("1"), "no such id"), execlayer.ErrNotFound)

	broken, cancel := context.WithCancel(chat("a", "1"))
	cancel()
	require.NoError(t, a.Layer().MarkUnheard(broken, id))
	a.expect(chat("a", "1"), execlayer.Held, "email", reworded)
	require.NoError(t, a.Layer().MarkUnheard(broken, id), "the held reply was lost too")
	a.expect(chat("a", "2"), execlayer.Held, "email", hello)
	require.Len(t, mail.Effects(), 1)
}

func onlyTheRequesterHears(_ *testing.T, w *world) {
	for asker, want := range map[string]execlayer.Status{"alice": execlayer.Succeeded, "bob": execlayer.Held} {
		w.run(asker, func(t *testing.T, w *world) {
			a, mail, id := w.lostEmail()
			require.Equal(t, execlayer.Unknown, a.Layer().Outcome(as(asker, "1"), id).Status)
			a.confirm(id)
			outcome := a.Layer().Outcome(as(asker, "1"), id)
			require.Equal(t, execlayer.Succeeded, outcome.Status)
			require.JSONEq(t, `{"id":"r1"}`, string(outcome.Output))
			require.Len(t, mail.Requests(), 1)
			a.expect(chat("a", "2"), want, "email", reworded)
		})
	}
}
