package scenarios

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

func declarations(t *testing.T, open opener) {
	group(t, open, "declarations", wrongDeclarationNamesItsRemedy, hiddenFieldIsRefused, toolIsWrappedOnce, toolsAreListedByName)
}

func wrongDeclarationNamesItsRemedy(t *testing.T, w *world) {
	a := w.start()
	for _, c := range []struct {
		names string
		edit  func(*refundTool)
	}{
		{"Name", func(d *refundTool) { d.Name = "" }},
		{"Name", func(d *refundTool) { d.Name = "@transaction" }},
		{"FormerNames", func(d *refundTool) { d.FormerNames = []string{""} }},
		{"FormerNames", func(d *refundTool) { d.FormerNames = []string{"@transaction"} }},
		{"FormerNames", func(d *refundTool) { d.FormerNames = []string{d.Name} }},
		{"DedupesSuccessOnly needs ServiceDedupes", func(d *refundTool) { d.DedupesSuccessOnly = true }},
		{"exactly one of Run", func(d *refundTool) { d.RunWithKey = nil }},
		{"exactly one of Run", func(d *refundTool) { d.Run = w.bank.Run }},
		{"needs RunWithKey", func(d *refundTool) { d.Run, d.RunWithKey, d.ServiceDedupes = w.bank.Run, nil, day }},
		{"Idempotent needs KeyFields", func(d *refundTool) { d.Idempotent, d.KeyFields = true, nil }},
		{"RepeatAfter", func(d *refundTool) { d.Idempotent, d.RepeatAfter = true, day }},
		{"PerRequest needs KeyFields", func(d *refundTool) { d.PerRequest, d.KeyFields = true, nil }},
		{"needs Lookup", func(d *refundTool) { d.LookupLag = time.Minute }},
		{"ReadOnly", func(d *refundTool) { d.ReadOnly = true }},
		{"negative", func(d *refundTool) { d.Timeout = -1 }},
		{"negative", func(d *refundTool) { d.Retry.Attempts = -1 }},
		{"order_id", func(d *refundTool) { d.KeyFields = []string{"order_id"} }},
		{"Order", func(d *refundTool) { d.KeyFields = []string{"Order"} }},
		{"note", func(d *refundTool) { d.IgnoreFields = []string{"note"} }},
		{"order", func(d *refundTool) { d.IgnoreFields = []string{"order"} }},
		{"chema", func(d *refundTool) { d.Schema = json.RawMessage(`{"type":`) }},
	} {
		tool := w.refunds()
		c.edit(&tool)
		require.ErrorContains(t, wrap(tool)(a.Layer()), c.names)
		require.Panics(t, func() { execlayer.MustWrap(a.Layer(), tool) })
	}
	require.Empty(t, a.Layer().Tools())
	require.NoError(t, wrap(w.refunds())(a.Layer()), "a refused declaration pins nothing")
}

func hiddenFieldIsRefused(t *testing.T, w *world) {
	type unexported struct {
		Order   int `json:"order"`
		account string
	}
	type skipped struct {
		Order   int    `json:"order"`
		Account string `json:"-"`
	}
	_ = unexported{}.account
	l := w.start().Layer()
	require.ErrorContains(t, wrap(execlayer.Tool[unexported, receipt]{Name: "a", Run: newService[unexported](w).Run})(l), "account")
	require.ErrorContains(t, wrap(execlayer.Tool[skipped, receipt]{Name: "b", Run: newService[skipped](w).Run})(l), "Account")
}

func toolIsWrappedOnce(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	other, twin := newService[refund](w), w.refunds()
	twin.RunWithKey = other.RunWithKey
	require.ErrorContains(t, wrap(twin)(a.Layer()), "already")
	a.refund("1", execlayer.Succeeded, order7)
	w.effects(1)
	require.Empty(t, other.Requests())
}

func toolsAreListedByName(t *testing.T, w *world) {
	send, _ := w.emails()
	send.Description = "Sends an email."
	tools := w.start(wrap(w.refunds()), wrap(send)).Layer().Tools()
	require.Len(t, tools, 2)
	require.Equal(t, []string{"email", "Sends an email.", "refund"}, []string{tools[0].Name, tools[0].Description, tools[1].Name})
	var schema struct{ Required []string }
	require.NoError(t, json.Unmarshal(tools[1].Schema, &schema))
	require.ElementsMatch(t, []string{"order", "cents"}, schema.Required)
}
