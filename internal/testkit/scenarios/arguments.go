package scenarios

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func arguments(t *testing.T, open opener) {
	group(t, open, "arguments",
		spellingMakesNoDifference, arrayOrderDoes, largeIntegersKeepTheirDigits, ambiguousOrOversizedInputIsInvalid,
		everyFaultIsNamedAtOnce, changedAmountAlwaysConflicts, typedValuesArriveEqual, timeIsItsInstant,
		unstorableOutputIsAlreadyDone, emptyOutputIsNeverAlreadyDone, toolCannotChangeStoredArguments,
	)
}

func spellingMakesNoDifference(_ *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	a.refund("1", execlayer.Succeeded, order7)
	for _, args := range []string{
		`{"cents":249,"order":7}`, " {\n\t\"order\" : 7 , \"cents\" : 249 }\r\n", `{"order":7.0,"cents":249.00}`,
		`{"order":7,"cents":2.49e2}`, `{"order":"7","cents":"249"}`, `{"\u006frder":7,"cents":249,"reason":null}`,
	} {
		a.replays(alice("1"), "refund", args, "r1")
	}
	w.requests(1)
}

func arrayOrderDoes(t *testing.T, w *world) {
	service := newService[json.RawMessage](w)
	a := w.start(wrap(execlayer.Tool[json.RawMessage, receipt]{Name: "route", Run: service.Run, KeyFields: []string{"van"}}))
	a.expect(alice("1"), execlayer.Succeeded, "route", `{"van":1,"stops":[1,2]}`)
	a.expect(alice("1"), execlayer.Conflict, "route", `{"van":1,"stops":[2,1]}`)
	require.Len(t, service.Requests(), 1)
}

func largeIntegersKeepTheirDigits(t *testing.T, w *world) {
	var decided string
	cfg := execlayer.Config{NoWorker: true, Policy: policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		decided = string(c.Args)
		return policy.Decision{Level: policy.RequireApproval}, nil
	})}
	a := w.startWith(cfg, wrap(w.refunds()))
	for _, order := range []string{"9007199254740992", "9007199254740993"} {
		r := a.record(a.refund("1", execlayer.AwaitingApproval, `{"order":`+order+`,"cents":1}`).IntentID)
		require.Contains(t, decided, order)
		require.Contains(t, string(r.Args), order)
		require.NoError(t, a.Layer().Approve(operator(), r.Ref(), ""))
		a.runDue()
	}
	w.effects(2)
	require.Equal(t, int64(9007199254740992), w.bank.Effects()[0].In.Order)
	require.Equal(t, int64(9007199254740993), w.bank.Effects()[1].In.Order)

	a.refund("1", execlayer.Conflict, `{"order":9007199254740993,"cents":2}`)
	var audited []byte
	for e, err := range a.Layer().Audit(operator(), ledger.AuditQuery{}) {
		require.NoError(t, err)
		audited = append(audited, e.Args...)
	}
	require.Contains(t, string(audited), "9007199254740993")
}

func ambiguousOrOversizedInputIsInvalid(t *testing.T, w *world) {
	raws := newService[json.RawMessage](w)
	a := w.start(wrap(w.refunds()), wrap(execlayer.Tool[json.RawMessage, receipt]{Name: "raw", Run: raws.Run}))
	for _, args := range [][]byte{
		[]byte(`{"order":7,"cents":1,"cents":99999}`),
		[]byte(`{"order":7,"cents":1,"CENTS":99999}`),
		[]byte(`{"order":7,"cents":1e999999999}`),
		[]byte(`{"order":7,"cents":1`),
		[]byte(order7 + order8),
		[]byte(`{"order":` + strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000) + `}`),
		append([]byte(`{"order":7,"cents":1,"reason":"`), make([]byte, 50<<20)...),
	} {
		for _, tool := range []string{"refund", "raw"} {
			reply := a.Layer().Call(alice("1"), tool, args)
			require.Equal(t, execlayer.Invalid, reply.Status, "%s %.40s", tool, args)
			require.Less(t, len(reply.Message), 1000)
		}
	}
	a.expect(alice("1"), execlayer.Invalid, "no such tool", order7)
	w.requests(0)
	require.Empty(t, raws.Requests())
	require.Empty(t, a.ids(ledger.Query{}))
}

func everyFaultIsNamedAtOnce(t *testing.T, w *world) {
	type payment struct {
		Payee string `json:"payee"`
		Cents int    `json:"cents" jsonschema:"minimum=1"`
		Unit  string `json:"unit" jsonschema:"enum=eur,enum=usd"`
	}
	service := newService[payment](w)
	a := w.start(wrap(execlayer.Tool[payment, receipt]{Name: "pay", Run: service.Run}))
	first := a.expect(alice("1"), execlayer.Invalid, "pay", `{"cents":0,"unit":"gbp"}`)
	for _, field := range []string{"payee", "cents", "unit"} {
		require.Contains(t, first.Message, field)
	}
	for range 20 {
		require.Equal(t, first, a.call(alice("1"), "pay", `{"unit":"gbp","cents":0}`))
	}
	require.Empty(t, service.Requests())
}

func changedAmountAlwaysConflicts(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	conflicts := func(standing string) {
		t.Helper()
		reply := a.refund("2", execlayer.Conflict, order7Changed)
		require.Equal(t, a.onlyID(), reply.IntentID)
		require.Contains(t, reply.Message, standing)
		require.Empty(t, reply.Output)
	}
	g := w.gate()
	w.bank.Script(g.before(execlayertest.LoseReply))
	first := a.begin(alice("1"), "refund", order7)
	g.reached()
	conflicts("under way")
	g.open()
	require.Equal(t, execlayer.Unknown, first().Status)
	conflicts("unknown")
	a.confirm(a.onlyID())
	conflicts("succeeded")
	a.restart()
	conflicts("succeeded")
	a.replays(alice("3"), "refund", order7, "r1")
	conflicts("succeeded")
	w.requests(1)
}

func typedValuesArriveEqual(t *testing.T, w *world) {
	type rich struct {
		email
		List  []int          `json:"list"`
		Map   map[string]int `json:"map"`
		When  time.Time      `json:"when"`
		Bytes []byte         `json:"bytes"`
		Big   int64          `json:"big,string"`
	}
	service := newService[rich](w)
	send := execlayer.MustWrap(w.start().Layer(), execlayer.Tool[rich, receipt]{Name: "rich", Run: service.Run})
	for i, in := range []rich{
		{},
		{email{"<a&b>", "é\u2028"}, []int{2, 1}, map[string]int{"a": 0, "A": 1}, w.clock.Now().Add(1), []byte{0, 0xff}, math.MaxInt64},
	} {
		_, err := send(alice("1"), in)
		require.NoError(t, err)
		require.Equal(t, in, service.Effects()[i].In)
	}
}

func timeIsItsInstant(t *testing.T, w *world) {
	type booking struct {
		At time.Time `json:"at"`
	}
	service := newService[booking](w)
	a := w.start(wrap(execlayer.Tool[booking, receipt]{Name: "book", Run: service.Run, KeyFields: []string{"at"}}))
	a.expect(alice("1"), execlayer.Succeeded, "book", `{"at":"2026-03-01T12:00:00Z"}`)
	a.replays(alice("2"), "book", `{"at":"2026-03-01T14:00:00.000+02:00"}`, "r1")
	require.Len(t, service.Effects(), 1)
}

func unstorableOutputIsAlreadyDone(_ *testing.T, w *world) {
	type report struct {
		Text  string  `json:"text"`
		Score float64 `json:"score"`
	}
	for name, output := range map[string]func() report{
		"NaN":       func() report { return report{Text: "kept", Score: math.NaN()} },
		"too large": func() report { return report{Text: string(bytes.Repeat([]byte("x"), 17<<20))} },
	} {
		w.run(name, func(t *testing.T, w *world) {
			want := output()
			service := &execlayertest.Service[refund, report]{Clock: w.clock, Output: func(int, refund) report { return want }}
			a := w.start()
			send := execlayer.MustWrap(a.Layer(), execlayer.Tool[refund, report]{Name: "refund", Run: service.Run, KeyFields: []string{"order"}})
			got, err := send(alice("1"), refund{Order: 7, Cents: 249})
			require.NoError(t, err)
			require.Equal(t, len(want.Text), len(got.Text)) //nolint:testifylint // Len would print it
			_, err = send(alice("1"), refund{Order: 7, Cents: 249})
			require.Equal(t, execlayer.AlreadyDone, execlayer.StatusOf(err))
			require.Empty(t, a.refund("2", execlayer.AlreadyDone, order7).Output)
			require.Len(t, service.Requests(), 1)
		})
	}
}

func emptyOutputIsNeverAlreadyDone(t *testing.T, w *world) {
	service := &execlayertest.Service[refund, struct{}]{Clock: w.clock}
	a := w.start(wrap(execlayer.Tool[refund, struct{}]{Name: "refund", Run: service.Run, KeyFields: []string{"order"}}))
	service.Script(execlayertest.LoseReply)
	id := a.refund("1", execlayer.Unknown, order7).IntentID
	require.NoError(t, a.Layer().MarkSucceeded(operator(), a.record(id).Ref(), nil, ""))
	a.refund("1", execlayer.Succeeded, order7)
	w.after(retention, a)
	require.True(t, a.record(id).Erased)
	a.refund("2", execlayer.Succeeded, order7)
	require.Len(t, service.Requests(), 1)
}

func toolCannotChangeStoredArguments(t *testing.T, w *world) {
	var seen []string
	spoil := func(_ context.Context, in json.RawMessage) error {
		seen = append(seen, string(in))
		clear(in)
		return nil
	}
	service := newService[json.RawMessage](w)
	service.Script(execlayertest.NotApplied)
	w.start(wrap(execlayer.Tool[json.RawMessage, receipt]{
		Name: "raw", Authorize: spoil, Validate: spoil,
		Run: func(ctx context.Context, in json.RawMessage) (receipt, error) {
			_ = spoil(ctx, in)
			return service.Run(ctx, in)
		},
	})).expect(alice("1"), execlayer.Succeeded, "raw", order7)
	require.Len(t, seen, 5, "authorize, validate, run, authorize, run")
	for _, args := range seen {
		require.JSONEq(t, order7, args)
	}
}
