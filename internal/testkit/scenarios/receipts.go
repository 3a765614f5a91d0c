package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func receipts(t *testing.T, open opener) {
	group(t, open, "receipts",
		tryAgainAfterADeadTurnRefundsOnce, twoMugsAndShippingInOneMessage, droppedRequestIsAskedForAgain,
		redeliveredConfirmationMakesNoThird, confirmedRepeatInAnotherRequestRunsOnce,
		badReceiptCountsAsNone, receiptNeverClearsDoubt, rewordedKeyIsHeldAndCanBeConfirmed, receiptNeverClearsABusinessKey,
		confirmingComesToAnEnd, twinsThatArriveTogetherStartOneEffect, waitingTwinCanBeConfirmed, policyDecidesOnConfirmations,
		optingInNeverWeakensAHold, nestedCallsAndStepsAreNotAsked, quotesAreMaskedAndKeptOutOfTheTrail,
		everyToolDropsTheReceiptArgument, erasedSuccessStillHoldsItsTwins, newDeclarationsThatCannotWork,
	)
}

// window is the ConfirmRepeats of these scenarios.
const window = 10 * time.Minute

func confirming[In any](tool execlayer.Tool[In, receipt]) wrapper {
	tool.ConfirmRepeats = window
	return wrap(tool)
}

// with returns arguments with a receipt, as a model passes it.
func with(args, receipt string) string {
	return strings.TrimSuffix(args, "}") + fmt.Sprintf(`,"execlayer_separate_from":%q}`, receipt)
}

// receiptOf makes a call, and requires its status and that its message gives a receipt.
func (a *app) receiptOf(ctx context.Context, want execlayer.Status, tool, args string) string {
	a.t.Helper()
	reply := a.expect(ctx, want, tool, args)
	require.NotEmpty(a.t, reply.Receipt, reply.Message)
	require.Contains(a.t, reply.Message, fmt.Sprintf("execlayer_separate_from: %q", reply.Receipt))
	return reply.Receipt
}

func tryAgainAfterADeadTurnRefundsOnce(t *testing.T, w *world) {
	a := w.start(confirming(w.partialRefunds()))
	first := a.call(a.CrashAfterReply(chat("a", "1")), "refund", order7)
	require.Empty(t, first.Receipt)
	a.restart()
	w.clock.Advance(2 * time.Minute)
	for _, ctx := range []context.Context{chat("a", "2"), chat("a", "2"), chat("b", "3")} {
		held := a.expect(ctx, execlayer.Held, "refund", order7)
		require.Equal(t, first.IntentID, held.IntentID)
		require.Equal(t, execlayer.Succeeded, held.Earlier)
		require.JSONEq(t, `{"id":"r1"}`, string(held.Output))
		require.Contains(t, held.Message, `refund succeeded 2m ago with `+order7+`, and gave {"id":"r1"}.`)
	}
	w.effects(1)
	w.clock.Advance(window - 2*time.Minute)
	a.expect(chat("a", "4"), execlayer.Succeeded, "refund", order7)
	w.effects(2)
}

func twoMugsAndShippingInOneMessage(t *testing.T, w *world) {
	a := w.start(confirming(w.partialRefunds()))
	mug, shipping := refundOf(7, 15_00), refundOf(7, 4_99)
	for range 2 { // the second time, the whole turn is redelivered
		a.refund("1", execlayer.Succeeded, mug)
		blue := a.receiptOf(alice("1"), execlayer.Succeeded, "refund", mug)
		red := a.receiptOf(alice("1"), execlayer.Succeeded, "refund", with(mug, blue))
		require.Contains(t, a.refund("1", execlayer.Succeeded, with(mug, blue)).Message, "not done again")
		require.Equal(t, execlayer.Succeeded, a.refund("1", execlayer.Conflict, shipping).Earlier)
		require.Equal(t, red, a.receiptOf(alice("1"), execlayer.Conflict, "refund", with(shipping, blue)))
		a.refund("1", execlayer.Succeeded, with(shipping, red))
		w.paid(15_00, 15_00, 4_99)
		w.after(2*day, a)
		a.restart()
	}
}

func droppedRequestIsAskedForAgain(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, confirming(w.partialRefunds()))
	television := refundOf(7, 249_00)
	a.refund("1", execlayer.AwaitingApproval, television)
	mug := a.refund("1", execlayer.Succeeded, refundOf(7, 20_00))
	require.Contains(t, mug.Message, "the dropped one as well, and with its arguments in place of these")
	a.refund("1", execlayer.AwaitingApproval, with(television, mug.Receipt))
	w.paid(20_00)
}

func redeliveredConfirmationMakesNoThird(t *testing.T, w *world) {
	a := w.start(confirming(w.partialRefunds()))
	a.refund("1", execlayer.Succeeded, order7)
	var second execlayer.Reply
	for range 3 { // "another one, please": the model calls, and confirms with whatever receipt it gets
		second = a.refund("2", execlayer.Succeeded, with(order7, a.call(alice("2"), "refund", order7).Receipt))
		w.effects(2)
	}
	require.Contains(t, second.Message, "not done again")
	a.refund("2", execlayer.Succeeded, with(order7, second.Receipt))
	w.effects(3)
}

func confirmedRepeatInAnotherRequestRunsOnce(t *testing.T, w *world) {
	send, mail := w.emails()
	send.ConfirmRepeats = window
	a := w.start()
	typed := execlayer.MustWrap(a.Layer(), send)
	in := email{To: "ann@example.com", Body: "Hello"}
	first := a.expect(alice("1"), execlayer.Succeeded, "email", hello)
	receipt := a.receiptOf(alice("2"), execlayer.Held, "email", hello)
	for range 2 {
		out, err := typed(execlayer.WithReceipt(alice("2"), receipt), in)
		require.NoError(t, err)
		require.Equal(t, "r2", out.ID)
	}
	// That turn dies too. The receipt in its transcript does not clear the newer mail.
	held := a.expect(alice("3"), execlayer.Held, "email", with(hello, receipt))
	require.JSONEq(t, `{"id":"r2"}`, string(held.Output))
	require.Equal(t, first.IntentID, a.record(held.IntentID).SeparateFrom)
	require.Len(t, mail.Effects(), 2)
}

func badReceiptCountsAsNone(t *testing.T, w *world) {
	credit := w.partialRefunds()
	credit.Name = "credit"
	a := w.start(confirming(w.partialRefunds()), confirming(credit))
	others := func(ctx context.Context, tool, args string) string {
		a.expect(ctx, execlayer.Succeeded, tool, args)
		return a.receiptOf(ctx, execlayer.Succeeded, tool, args)
	}
	bad := []string{`""`, `null`, `7`, `{}`, `"4be1c07a92"`, `"bcdfghjkmn"`, `"` + strings.Repeat("x", 10_000) + `"`}
	for _, receipt := range []string{others(as("bob", "1"), "refund", order7), others(alice("1"), "credit", order7), others(alice("1"), "refund", order8)} {
		bad = append(bad, `"`+receipt+`"`)
	}
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	for _, receipt := range append(bad, `"`+id+`"`) {
		args := `{"order":7,"cents":249,"execlayer_separate_from":` + receipt + `}`
		require.Equal(t, id, a.refund("1", execlayer.Succeeded, args).IntentID)
		a.refund("2", execlayer.Held, args)
	}
	w.effects(4)
}

func receiptNeverClearsDoubt(t *testing.T, w *world) {
	a := w.start(confirming(w.partialRefunds()))
	w.bank.Script(comeBackIn(time.Hour), execlayertest.LoseReply)
	id := a.expect(chat("a", "1"), execlayer.Pending, "refund", order7).IntentID
	whilePending := a.receiptOf(chat("a", "2"), execlayer.Held, "refund", order7)
	w.after(time.Hour, a)
	require.Empty(t, a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7).Receipt)
	forAnother := a.receiptOf(chat("a", "2"), execlayer.Held, "refund", order8)
	for _, receipt := range []string{whilePending, forAnother} {
		for _, request := range []string{"1", "2"} {
			require.Empty(t, a.call(chat("a", request), "refund", with(order7, receipt)).Receipt)
		}
	}
	// Nor does a receipt that told only of doubt clear the success that came of it.
	a.confirm(id)
	a.expect(chat("a", "2"), execlayer.Held, "refund", with(order7, forAnother))
	w.effects(1)
}

func rewordedKeyIsHeldAndCanBeConfirmed(t *testing.T, w *world) {
	a := w.start(confirming(w.refunds()))
	w.bank.Script(execlayertest.LoseReply)
	a.expect(chat("a", "1"), execlayer.Unknown, "refund", order7)
	held := a.expect(chat("a", "2"), execlayer.Held, "refund", order8)
	require.Contains(t, held.Message, order7+" may have gone through")
	require.Equal(t, execlayer.Unknown, held.Earlier)
	w.effects(1)

	a.expect(chat("b", "3"), execlayer.Succeeded, "refund", refundOf(1, 1))
	a.expect(chat("a", "2"), execlayer.Succeeded, "refund", with(order8, held.Receipt))
	a.expect(chat("a", "4"), execlayer.Succeeded, "refund", with(refundOf(2, 1), held.Receipt)) // it serves several calls
	a.expect(chat("a", "4"), execlayer.Held, "refund", refundOf(3, 1))
	w.clock.Advance(window)
	a.expect(chat("a", "4"), execlayer.Succeeded, "refund", refundOf(3, 1))
	w.effects(5)
}

func receiptNeverClearsABusinessKey(t *testing.T, w *world) {
	a := w.start(confirming(w.refunds()))
	id := a.expect(chat("a", "1"), execlayer.Succeeded, "refund", order7).IntentID
	require.NoError(t, a.Layer().MarkUnheard(alice("1"), id))
	receipt := a.receiptOf(chat("a", "1"), execlayer.Held, "refund", order8)
	for _, request := range []string{"1", "2"} {
		require.Empty(t, a.expect(chat("a", request), execlayer.Succeeded, "refund", with(order7, receipt)).Receipt)
		require.Empty(t, a.expect(chat("a", request), execlayer.Conflict, "refund", with(order7Changed, receipt)).Receipt)
	}
	w.effects(1)
}

func confirmingComesToAnEnd(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(confirming(send))
	const n = 24 // more than one reply lists, and than a call reads before it turns to the hints
	for i := range n {
		mail.Script(execlayertest.LoseReply)
		a.expect(execlayer.WithIntent(chat("a", "1"), fmt.Sprint(i)), execlayer.Unknown, "email", fmt.Sprintf(`{"to":"%d@example.com","body":""}`, i))
	}
	reply, confirmations := a.call(chat("a", "2"), "email", hello), 0
	for ; reply.Status == execlayer.Held && confirmations < n; confirmations++ {
		require.Less(t, len(reply.Message), 1500)
		reply = a.call(chat("a", "2"), "email", with(hello, reply.Receipt))
	}
	require.Equal(t, execlayer.Succeeded, reply.Status)
	require.Equal(t, 5, confirmations)
	require.Len(t, mail.Effects(), n+1)
}

func twinsThatArriveTogetherStartOneEffect(t *testing.T, w *world) {
	apps := []*app{w.start(confirming(w.partialRefunds())), w.start(confirming(w.partialRefunds()))}
	var receipt string
	for wave := range 3 {
		var calls []func() execlayer.Reply
		for i := range 12 {
			calls = append(calls, apps[i%2].begin(chat(fmt.Sprint(i), fmt.Sprint(wave, "-", i)), "refund", with(order7, receipt)))
		}
		held := 0
		for _, call := range calls {
			if call().Status == execlayer.Held {
				held++
			}
		}
		require.Equal(t, 11, held)
		w.effects(wave + 1)
		receipt = apps[0].receiptOf(alice("next"), execlayer.Held, "refund", order7)
	}
}

func waitingTwinCanBeConfirmed(t *testing.T, w *world) {
	a, _ := w.governed(managerOver100, confirming(w.partialRefunds()))
	large, larger := refundOf(1, 249_00), refundOf(1, 300_00)
	a.askApproval(249_00)
	require.Equal(t, execlayer.AwaitingApproval, a.expect(chat("b", "2"), execlayer.Held, "refund", large).Earlier)
	// A later message cannot change the amount, and a model that tries is told so.
	require.Contains(t, a.expect(alice("r2"), execlayer.Held, "refund", larger).Message, "a person has to reject it first")
	// In its own request the second replaces the first, and says how to have both.
	receipt := a.receiptOf(alice("r1"), execlayer.AwaitingApproval, "refund", larger)
	a.refund("r1", execlayer.AwaitingApproval, with(large, receipt))
	w.effects(0)
	for _, id := range a.ids(ledger.Query{NeedsPerson: true}) {
		a.approve(manager(), id)
	}
	a.runDue()
	w.effects(2)
}

func policyDecidesOnConfirmations(_ *testing.T, w *world) {
	for want, level := range map[execlayer.Status]policy.Level{execlayer.Denied: policy.Deny, execlayer.AwaitingApproval: policy.RequireApproval} {
		w.run(string(want), func(t *testing.T, w *world) {
			var asked tally[string]
			a, _ := w.governed(func(_ context.Context, c policy.Call) (policy.Decision, error) {
				if c.SeparateFrom == "" {
					return policy.Decision{Level: policy.Execute}, nil
				}
				asked.add(c.SeparateFrom)
				return policy.Decision{Level: level}, nil
			}, confirming(w.partialRefunds()))
			first := a.refund("1", execlayer.Succeeded, order7).IntentID
			receipt := a.receiptOf(alice("2"), execlayer.Held, "refund", order7)
			second := a.refund("2", want, with(order7, receipt))
			require.Equal(t, []string{first}, asked.all())
			a.refund("2", execlayer.Succeeded, with(order8, receipt)) // it clears nothing here, so this is no confirmation
			w.effects(2)
			if level == policy.RequireApproval {
				a.approve(manager(), second.IntentID)
				a.runDue()
				w.effects(3)
				require.Equal(t, []string{first, first}, asked.all(), "the worker's check is told too")
			}
		})
	}
}

func optingInNeverWeakensAHold(t *testing.T, w *world) {
	send, mail := w.emails()
	a := w.start(wrap(send))
	id := a.expect(chat("a", "1"), execlayer.Succeeded, "email", hello).IntentID
	require.NoError(t, a.Layer().MarkUnheard(alice("1"), id))
	b := w.start(confirming(send)) // a deploy opts in
	w.after(expiry-time.Second, b)
	b.receiptOf(chat("a", "2"), execlayer.Held, "email", reworded)
	receipt := b.receiptOf(chat("a", "3"), execlayer.Held, "email", hello)
	require.Len(t, mail.Effects(), 1)
	b.expect(chat("a", "3"), execlayer.Succeeded, "email", with(hello, receipt))
	require.Len(t, mail.Effects(), 2)
}

func nestedCallsAndStepsAreNotAsked(t *testing.T, w *world) {
	inner, mail := w.emails()
	inner.ConfirmRepeats = window
	a := w.nest(w.refunds(), inner, sendFirst)
	a.refund("1", execlayer.Succeeded, order7)
	a.refund("1", execlayer.Succeeded, order8)
	for _, id := range []string{"one", "two"} {
		require.NoError(t, a.Layer().Transact(alice(""), id, func(ctx context.Context) error {
			a.expect(ctx, execlayer.Succeeded, "email", hello)
			return nil
		}))
	}
	a.expect(execlayer.WithIntent(alice("2"), "click"), execlayer.Succeeded, "email", hello)
	require.Len(t, mail.Effects(), 5)
}

func quotesAreMaskedAndKeptOutOfTheTrail(t *testing.T, w *world) {
	tool := w.secretRefunds()
	tool.PerRequest = true
	rules := newRulebook(atLevel(policy.Execute))
	a := w.sealing(rules.Decide, "a", confirming(tool))
	const args = `{"order":7,"cents":4321,"reason":"hunter2"}`
	a.refund("1", execlayer.Succeeded, args)
	held := a.refund("2", execlayer.Held, order7)
	require.Contains(t, held.Message, `"cents":4321,"reason":"[secret]"}, and gave {"id":"[secret]"}`)
	a.refund("2", execlayer.Succeeded, with(order7, held.Receipt))

	trail, err := json.Marshal(a.audited(operator(), ledger.AuditQuery{}))
	require.NoError(t, err)
	require.Contains(t, string(trail), `"kind":"confirmed"`)
	for _, private := range []string{held.Receipt, "cents\\\":4321", "hunter2"} {
		require.NotContains(t, string(trail), private)
	}

	rules.set(func(_ context.Context, c policy.Call) (policy.Decision, error) { // the earlier calls are now out of bounds
		return policy.Decision{Level: map[bool]policy.Level{true: policy.Execute}[centsIn(c) == 1]}, nil
	})
	blind := a.refund("3", execlayer.Held, refundOf(7, 1))
	require.NotContains(t, blind.Message, "cents")
	require.Empty(t, blind.Output)
	w.effects(2)
}

func everyToolDropsTheReceiptArgument(t *testing.T, w *world) {
	send, _ := w.emails()
	a := w.start(wrap(w.refunds()), confirming(send))
	id := a.refund("1", execlayer.Succeeded, with(order7, "anything")).IntentID
	require.JSONEq(t, order7, string(a.record(id).Args))
	a.replays(alice("1"), "refund", order7, "r1")
	for _, info := range a.Layer().Tools() {
		var schema struct {
			Properties map[string]struct{ Type string }
			Required   []string
		}
		require.NoError(t, json.Unmarshal(info.Schema, &schema))
		require.Equal(t, map[string]string{"email": "string"}[info.Name], schema.Properties["execlayer_separate_from"].Type)
		require.NotContains(t, schema.Required, "execlayer_separate_from")
	}
}

func erasedSuccessStillHoldsItsTwins(t *testing.T, w *world) {
	tool := w.partialRefunds()
	tool.Retention = time.Minute
	a := w.start(confirming(tool))
	id := a.refund("1", execlayer.Succeeded, order7).IntentID
	w.after(time.Minute, a)
	require.True(t, a.record(id).Erased)
	require.Equal(t, execlayer.AlreadyDone, a.refund("2", execlayer.Held, order7).Earlier)
	w.effects(1)
}

func newDeclarationsThatCannotWork(t *testing.T, w *world) {
	a := w.start()
	for remedy, edit := range map[string]func(*refundTool){
		"negative":              func(t *refundTool) { t.ConfirmRepeats = -1 },
		"remove ConfirmRepeats": func(t *refundTool) { t.ConfirmRepeats, t.Idempotent = window, true },
		"ReadOnly tool does no harm": func(t *refundTool) {
			*t = refundTool{Name: "x", Run: w.bank.Run, ReadOnly: true, ConfirmRepeats: window}
		},
		"add LookupAll":                   func(t *refundTool) { t.Recheck = time.Hour },
		"set one of Lookup and LookupAll": func(t *refundTool) { t.Lookup, t.LookupAll = w.bank.Lookup, w.bank.LookupAll },
	} {
		tool := w.refunds()
		edit(&tool)
		require.ErrorContains(t, wrap(tool)(a.Layer()), remedy)
	}
}
