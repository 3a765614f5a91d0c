package scenarios

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func keyTypeIsPinned(t *testing.T, w *world) {
	type orderOf[K any] struct {
		Order  K      `json:"order"`
		Cents  int64  `json:"cents"`
		Reason string `json:"reason,omitempty"`
	}
	untyped, _ := redeclared[json.RawMessage](w, laxSchema)
	w.start(wrap(untyped)) // so no type is stored yet
	w.start(wrap(w.refunds())).refund("1", execlayer.Succeeded, order7)
	w.start(wrap(untyped))

	text, service := redeclared[orderOf[string]](w, "")
	raw, _ := redeclared[json.RawMessage](w, `{"type":"object","properties":{"order":{"type":"string"},"reason":{}}}`)
	for _, changed := range []wrapper{wrap(text), wrap(raw)} {
		require.ErrorContains(t, changed(w.start().Layer()), `"order" with the type number, but it now has the type string`)
	}
	wider, _ := redeclared[orderOf[*float64]](w, "")
	w.start(wrap(wider)).replays(alice("2"), "refund", order7, "r1")

	text.IdentityVersion = 1
	w.start(wrap(text)).refund("3", execlayer.Succeeded, `{"order":"8","cents":249}`)
	require.Len(t, service.Effects(), 1)
	require.ErrorContains(t, wrap(w.refunds())(w.start().Layer()), "IdentityVersion to 2", "order 8 would be refunded again")

	numbers, _ := redeclared[orderOf[[]int]](w, "")
	strings, _ := redeclared[orderOf[[]string]](w, "")
	numbers.Name, strings.Name = "batch", "batch"
	w.start(wrap(numbers))
	require.ErrorContains(t, wrap(strings)(w.start().Layer()), `"order[]"`)

	type byID struct{ ID int }
	type byNumber struct{ Number int }
	before, _ := redeclared[orderOf[byID]](w, "")
	after, _ := redeclared[orderOf[byNumber]](w, "")
	before.Name, after.Name = "nested", "nested"
	w.start(wrap(before))
	require.ErrorContains(t, wrap(after)(w.start().Layer()), `the member "order.ID", but it now has "order.Number" instead`)
}

// renamed returns tool under the last of names, which follow its present one.
func renamed[In any](tool execlayer.Tool[In, receipt], names ...string) execlayer.Tool[In, receipt] {
	for _, name := range names {
		tool.FormerNames, tool.Name = append(slices.Clone(tool.FormerNames), tool.Name), name
	}
	return tool
}

func renamedToolKeepsItsIntents(t *testing.T, w *world) {
	large := func(_ context.Context, c policy.Call) (policy.Decision, error) {
		if centsIn(c) > 1000 {
			return policy.Decision{Level: policy.RequireApproval}, nil
		}
		return policy.Decision{Level: policy.Execute}, nil
	}
	old, _ := w.governed(large, wrap(w.refunds()))
	waiting := old.askApproval(24900)
	old.refund("2", execlayer.Succeeded, order8)

	deployed, _ := w.governed(large, wrap(renamed(w.refunds(), "make_refund", "create_refund")))
	require.Len(t, deployed.Layer().Tools(), 1)
	require.Contains(t, deployed.expect(alice("3"), execlayer.Succeeded, "create_refund", order8).Message, "former name of create_refund")
	require.Contains(t, deployed.refund("3", execlayer.Invalid, order8).Message, "create_refund")
	deployed.approve(manager(), waiting)
	for _, name := range []string{"refund", "make_refund", "create_refund"} {
		deployed.pause(name)
		deployed.expect(alice("4"), execlayer.Unavailable, "create_refund", refundOf(9, 1))
		w.after(time.Minute, deployed)
		deployed.unpause(name)
	}
	w.paid(249)
	deployed.runDue()
	deployed.expect(alice("4"), execlayer.Succeeded, "create_refund", refundOf(9, 1))
	require.Len(t, deployed.ids(ledger.Query{Tool: "create_refund"}), 3)

	w.start(wrap(w.refunds())).replays(alice("5"), "refund", refundOf(9, 1), "r3") // the deploy is rolled back
	w.paid(249, 24900, 1)
}

func renamedToolKeepsItsTwinsAndUndos(t *testing.T, w *world) {
	send, mail := w.emails()
	tool, undos := w.refunds(), newService[refund](w)
	tool.Undo = undoneAt(undos)
	old := w.start(wrap(send), wrap(tool))
	mail.Script(execlayertest.LoseReply)
	old.expect(chat("a", "1"), execlayer.Unknown, "email", hello)
	w.leaveRollback(old, undos)

	deployed := w.start(wrap(renamed(send, "send_email")), wrap(renamed(tool, "create_refund")))
	w.after(time.Hour, deployed)
	deployed.expect(chat("b", "2"), execlayer.Held, "send_email", hello)
	require.Len(t, mail.Effects(), 1)
	require.Len(t, undos.Effects(), 1)
}

func firstNameIsPinned(t *testing.T, w *world) {
	named := func(name string, former ...string) refundTool {
		tool := w.refunds()
		tool.Name, tool.FormerNames = name, former
		return tool
	}
	a := w.start(wrap(named("b", "a")), wrap(named("c")))
	require.ErrorContains(t, wrap(named("a"))(a.Layer()), `shares the name "a"`)
	for _, c := range []struct {
		tool   refundTool
		remedy string
	}{
		{named("b"), `Begin FormerNames with "a"`},
		{named("d", "b"), `Begin FormerNames with "a"`},
		{named("d", "a", "c"), `Begin FormerNames with "c"`},
		{named("c", "z"), "Remove FormerNames"},
	} {
		require.ErrorContains(t, wrap(c.tool)(w.start().Layer()), c.remedy)
	}
	acknowledged := named("b")
	acknowledged.IdentityVersion = 1
	w.start(wrap(acknowledged))
	w.start(wrap(acknowledged))
	require.ErrorContains(t, wrap(named("b", "a"))(w.start().Layer()), "IdentityVersion to 2")
}

func rollbackStarts(_ *testing.T, w *world) {
	type withMemo struct {
		refund
		Memo string `json:"memo,omitempty"`
	}
	byOrder := []string{"order"}
	for name, tc := range map[string]struct {
		key, newKey, newIgnore []string
		starts                 bool
	}{
		"a new ignored field":                      {byOrder, byOrder, []string{"memo", "reason"}, true},
		"a field that is no longer ignored":        {byOrder, byOrder, nil, true},
		"a new ignored field, with no key":         {nil, nil, []string{"memo", "reason"}, true},
		"an old field now ignored, with no key":    {nil, nil, []string{"cents", "reason"}, false},
		"a field no longer ignored, with no key":   {nil, nil, nil, false},
		"another key, under which calls were made": {byOrder, []string{"order", "cents"}, []string{"reason"}, false},
	} {
		w.run(name, func(t *testing.T, w *world) {
			first := w.refunds()
			first.KeyFields = tc.key
			w.start(wrap(first))
			second, service := redeclared[withMemo](w, "")
			second.KeyFields, second.IgnoreFields, second.IdentityVersion = tc.newKey, tc.newIgnore, 1
			w.start(wrap(second)).refund("1", execlayer.Succeeded, order7)
			if !tc.starts {
				require.ErrorContains(t, wrap(first)(w.start().Layer()), "IdentityVersion to 2")
				return
			}
			w.start(wrap(first)).replays(alice("1"), "refund", order7, "r1")
			w.start(wrap(second)).replays(alice("1"), "refund", order7, "r1")
			w.requests(0)
			require.Len(t, service.Effects(), 1)

			first.IgnoreFields = append(first.IgnoreFields, "cents")
			require.ErrorContains(t, wrap(first)(w.start().Layer()), "IdentityVersion", "the ledger has never known this one")
		})
	}
}
