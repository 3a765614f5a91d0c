package params_test

import (
	"encoding/json"
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/params"
)

func roundTrip[In any](t *testing.T, s *params.Spec, in In) {
	t.Helper()
	data, err := s.Encode(in)
	require.NoError(t, err)
	got, err := params.Decode[In](parse(t, s, string(data)).JSON)
	require.NoError(t, err)
	require.Equal(t, in, got)
}

func TestRunSeesWhatATypedCallerPassed(t *testing.T) {
	t.Parallel()
	s := spec[everything](t, "", params.Fields{})
	roundTrip(t, s, everything{})
	roundTrip(t, s, everything{
		audit: audit{By: "a"}, Int: math.MinInt64, Float: 1e300, Single: 0.1, Number: "10.50", Text: "<\uFFFD\\ufffd>", Ptr: new(0),
		Quoted: math.MaxInt64, Twice: `"`, At: time.Date(2026, 3, 1, 9, 30, 0, 1, time.UTC), Bytes: []byte{0xff},
		ByID: map[int]string{-1: "a"}, Raw: json.RawMessage(`{"b":1,"a":2}`), ID: uuid.New(), Big: big.NewInt(7),
		Any: map[string]any{"small": 1.5, "id": json.Number("9007199254740993"), "list": []any{2.0, 1e300}},
	})
	type nils struct {
		Slice []int
		Map   map[string]int
		Bytes []byte
		Any   any
		Time  time.Time
	}
	roundTrip(t, spec[nils](t, "", params.Fields{}), nils{})
}

func TestAZeroKeyFieldIsAValueDespiteOmitempty(t *testing.T) {
	t.Parallel()
	type cycle struct {
		N int `json:"n,omitempty"`
	}
	type in struct {
		ID    int   `json:"id,string,omitempty"`
		Cycle cycle `json:"cycle,omitzero"`
		Ptr   *int  `json:"ptr,omitempty"`
	}
	roundTrip(t, spec[in](t, "", params.Fields{Key: []string{"id", "cycle.n"}}), in{})

	s := spec[in](t, "", params.Fields{Key: []string{"ptr"}})
	data, err := s.Encode(in{})
	require.NoError(t, err)
	require.Contains(t, refusal(t, s, string(data)), "ptr identifies the operation")
}

func TestEncodeRefusesWhatItWouldChange(t *testing.T) {
	t.Parallel()
	cycle := &everything{}
	cycle.Next = cycle
	for want, in := range map[string]everything{
		"lines[0].sku holds text that is not valid UTF-8": {Lines: []line{{SKU: "\xff"}}},
		"env holds text that is not valid UTF-8":          {Env: map[string]string{"\xff": ""}},
		"float must be a finite number":                   {Float: math.NaN()},
		"any.id is unexported":                            {Any: struct{ id int }{1}},
		"touchy is changed by its own marshal method":     {Touchy: "a"},
		"at has a zone offset with seconds":               {At: time.Date(1880, 1, 1, 0, 0, 0, 0, time.FixedZone("", 61))},
		"refers to itself":                                {Next: cycle},
		"cannot be written as JSON":                       {Any: func() {}},
	} {
		_, err := params.Encode(in)
		require.ErrorContains(t, err, want)
	}
}

func TestDecodeCopiesAndSurvivesAPanic(t *testing.T) {
	t.Parallel()
	data := []byte(`{"a":1}`)
	raw, err := params.Decode[json.RawMessage](data)
	require.NoError(t, err)
	clear(data)
	require.JSONEq(t, `{"a":1}`, string(raw))

	_, err = params.Decode[everything]([]byte(`{"touchy":"panic"}`))
	require.ErrorContains(t, err, "panicked")
}

func BenchmarkCall(b *testing.B) {
	type plain struct {
		OrderID  int64     `json:"order_id"`
		Cents    int64     `json:"cents"`
		Currency string    `json:"currency"`
		Reason   string    `json:"reason,omitempty"`
		At       time.Time `json:"at"`
		Tags     []string  `json:"tags"`
	}
	type tagged struct {
		OrderID  int64     `json:"order_id"`
		Cents    int64     `json:"cents" jsonschema:"minimum=1"`
		Currency string    `json:"currency" jsonschema:"enum=eur,enum=usd"`
		Reason   string    `json:"reason,omitempty" jsonschema:"maxLength=200"`
		At       time.Time `json:"at"`
		Tags     []string  `json:"tags"`
	}
	in := plain{48291, 24900, "eur", "The parcel arrived damaged, and the customer has sent photographs of it.",
		time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC), []string{"damaged", "priority"}}
	fields := params.Fields{Key: []string{"order_id"}, Ignore: []string{"reason"}}
	withRules := spec[tagged](b, "", fields)
	b.Run("plain", func(b *testing.B) { benchmarkCall(b, spec[plain](b, "", fields), in) })
	b.Run("tagged", func(b *testing.B) { benchmarkCall(b, withRules, tagged(in)) })
	b.Run("schema", func(b *testing.B) { benchmarkCall(b, spec[plain](b, string(withRules.Schema()), fields), in) })
}

func benchmarkCall[In any](b *testing.B, s *params.Spec, in In) {
	b.ReportAllocs()
	for b.Loop() {
		data, _ := s.Encode(in)
		args, _ := s.Parse(data)
		if _, err := params.Decode[In](args.JSON); err != nil {
			b.Fatal(err)
		}
	}
}
