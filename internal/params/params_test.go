package params_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
)

type line struct {
	SKU  string `json:"sku"`
	Note string `json:"note,omitempty"`
}

type audit struct {
	By string `json:"by,omitempty"`
}

// everything has an optional field of each kind that is treated in its own way.
type everything struct {
	audit
	Int    int64             `json:"int,omitempty"`
	Small  uint8             `json:"small,omitempty"`
	Float  float64           `json:"float,omitempty"`
	Single float32           `json:"single,omitempty"`
	Number json.Number       `json:"number,omitempty"`
	Text   string            `json:"text,omitempty"`
	Flag   bool              `json:"flag,omitempty"`
	Ptr    *int              `json:"ptr"`
	Quoted int64             `json:"quoted,string,omitempty"`
	Twice  string            `json:"twice,string,omitempty"`
	At     time.Time         `json:"at,omitzero"`
	Bytes  []byte            `json:"bytes,omitempty"`
	Lines  []line            `json:"lines,omitempty"`
	Pair   [2]int            `json:"pair,omitzero"`
	Env    map[string]string `json:"env,omitempty"`
	ByID   map[int]string    `json:"by_id,omitempty"`
	Nested audit             `json:"nested,omitzero"`
	Any    any               `json:"any,omitempty"`
	Raw    json.RawMessage   `json:"raw"`
	ID     uuid.UUID         `json:"id,omitzero"`
	Addr   netip.Addr        `json:"addr,omitzero"`
	Big    *big.Int          `json:"big,omitempty"`
	Rat    *big.Rat          `json:"rat,omitempty"`
	Money  money             `json:"money,omitzero"`
	Touchy touchy            `json:"touchy,omitempty"`
	Next   *everything       `json:"next,omitempty"`
}

// money, like the usual decimal types, remembers its scale but does not write it.
type money struct{ digits string }

func (m *money) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*json.Number)(&m.digits))
}

func (m money) MarshalJSON() ([]byte, error) {
	number, _ := canon.Decimal(cmp.Or(m.digits, "0"))
	return json.Marshal(number)
}

// touchy panics on one input, quotes another in its error, and hides its value when written.
type touchy string

func (x *touchy) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case `"panic"`:
		panic("boom")
	case `"hunter2"`:
		return errors.New("hunter2 is too short")
	}
	return json.Unmarshal(data, (*string)(x))
}

func (touchy) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

func spec[In any](t testing.TB, schema string, f params.Fields) *params.Spec {
	t.Helper()
	s, err := params.New[In](json.RawMessage(schema), f)
	require.NoError(t, err)
	return s
}

// parse also checks that normalizing a second time changes nothing.
func parse(t testing.TB, s *params.Spec, raw string) params.Args {
	t.Helper()
	args, err := s.Parse([]byte(raw))
	require.NoError(t, err, raw)
	again, err := s.Parse(args.JSON)
	require.NoError(t, err, raw)
	require.Equal(t, args, again, raw)
	return args
}

func refusal(t testing.TB, s *params.Spec, raw string) string {
	t.Helper()
	_, err := s.Parse([]byte(raw))
	require.Error(t, err, "%.200s", raw)
	return err.Error()
}

// requireClasses checks that inputs share a digest just when they share a row.
func requireClasses(t *testing.T, s *params.Spec, classes [][]string) {
	t.Helper()
	seen := map[[32]byte]string{}
	for _, class := range classes {
		digest := parse(t, s, class[0]).Digest
		require.NotContains(t, seen, digest, "%s is taken for %s", class[0], seen[digest])
		seen[digest] = class[0]
		for _, raw := range class[1:] {
			require.Equal(t, digest, parse(t, s, raw).Digest, "%s differs from %s", raw, class[0])
		}
	}
}

func TestArgumentsAreComparedByMeaning(t *testing.T) {
	t.Parallel()
	requireClasses(t, spec[everything](t, "", params.Fields{}), [][]string{
		{`{}`, ``, " \r\n", "\uFEFF{}\n", `null`, `{"int":0,"text":"","flag":false,"number":0.0,"float":-0}`,
			`{"int":null,"ptr":null,"lines":null,"env":null,"any":null,"raw":null,"nested":null,"id":null,"big":null}`,
			`{"money":"0.00","lines":[],"env":{},"bytes":"","pair":[0,0],"nested":{"by":""},"quoted":"0","twice":"\"\""}`,
			`{"at":"0001-01-01T00:00:00Z","id":"00000000-0000-0000-0000-000000000000","addr":""}`},
		{`{"int":249,"text":"a"}`, `{ "text": "\u0061", "int": 249.00 }`, `{"int":2.49e2,"text":"a"}`, `{"int":"249","text":"a"}`},
		{`{"int":9007199254740992}`}, {`{"int":9007199254740993}`},
		{`{"any":9007199254740992}`}, {`{"any":9007199254740993}`},
		{`{"ptr":0}`}, {`{"next":{}}`}, {`{"any":0}`}, {`{"any":"0"}`}, {`{"any":{}}`}, {`{"any":{"a":null}}`},
		{`{"text":"false"}`}, {`{"text":"1"}`}, {`{"text":"1.0"}`}, {`{"env":{"a":""}}`}, {`{"pair":[0,1]}`},
		{`{"lines":[{"sku":"a"},{"sku":"b"}]}`, `{"lines":[{"sku":"a","note":""},{"sku":"b"}]}`},
		{`{"lines":[{"sku":"b"},{"sku":"a"}]}`}, {`{"lines":[{"sku":""}]}`},
		{`{"at":"2026-03-01T09:30:00Z"}`, `{"at":"2026-03-01T11:30:00.000+02:00"}`, `{"at":"2026-03-01t09:30:00z"}`},
		{`{"float":0.1}`, `{"float":0.10000000000000001}`},
		{`{"number":10.5}`, `{"number":"10.50"}`},
		{`{"quoted":"7"}`, `{"quoted":7}`, `{"quoted":"7.0"}`},
		{`{"bytes":"QQ=="}`, `{"bytes":"QR==\n"}`},
		{`{"raw":{"a":1,"b":2}}`, `{"raw":{"b":2.0,"a":1}}`},
		{`{"id":"6ba7b810-9dad-11d1-80b4-00c04fd430c8"}`, `{"id":"6BA7B810-9DAD-11D1-80B4-00C04FD430C8"}`},
		{`{"big":100000000000000000000000}`, `{"big":1e23}`, `{"big":"1e23"}`},
		{`{"rat":"1/2"}`, `{"rat":"0.50"}`},
		{`{"money":10.5}`, `{"money":10.50}`, `{"money":"10.50"}`, `{"money":"10.5"}`},
		{`{"touchy":"a"}`}, {`{"touchy":"b"}`},
		{`{"env":{"http_proxy":"a","HTTP_PROXY":"b"}}`},
	})
}

func TestUntypedArgumentsKeepNullAndZeroApart(t *testing.T) {
	t.Parallel()
	classes := [][]string{{`{}`}, {`{"a":null}`}, {`{"a":0}`, `{"a":0.0}`}, {`{"a":"0"}`}, {`{"a":[]}`}}
	requireClasses(t, spec[json.RawMessage](t, "", params.Fields{}), classes)
	requireClasses(t, spec[map[string]any](t, "", params.Fields{}), classes)
}

type withDefault struct {
	Limit int `json:"limit,omitempty" jsonschema:"maximum=100"`
}

func (w *withDefault) UnmarshalJSON(data []byte) error {
	type plain withDefault
	w.Limit = 10
	if err := json.Unmarshal(data, (*plain)(w)); err != nil || w.Limit != 13 {
		return err
	}
	return errors.New("unlucky")
}

func TestStructWithDefaultsKeepsZeroApartFromMissing(t *testing.T) {
	t.Parallel()
	s := spec[withDefault](t, "", params.Fields{})
	requireClasses(t, s, [][]string{{`{}`}, {`{"limit":0}`}})
	require.Equal(t, "limit must be at most 100", refusal(t, s, `{"limit":101}`))
	require.Contains(t, refusal(t, s, `{"limit":13}`), "unlucky")
}

func TestAddingAnOptionalFieldChangesNoDigest(t *testing.T) {
	t.Parallel()
	type after struct {
		line
		Extra everything `json:"extra,omitzero"`
		Count int        `json:"count"`
	}
	fields := params.Fields{Key: []string{"sku"}}
	old := parse(t, spec[line](t, "", fields), `{"sku":"a"}`)
	data, err := params.Encode(after{line: line{SKU: "a"}})
	require.NoError(t, err)
	now := parse(t, spec[*after](t, "", fields), string(data))
	require.Equal(t, old.Digest, now.Digest)
	require.Equal(t, old.Key, now.Key)
}

func TestIgnoredFieldsRunButDoNotCount(t *testing.T) {
	t.Parallel()
	fields := params.Fields{Ignore: []string{"text", "lines.note", "env.trace.id"}}
	for _, s := range []*params.Spec{spec[everything](t, "", params.Fields{Ignore: fields.Ignore[:2]}), spec[json.RawMessage](t, "", fields)} {
		requireClasses(t, s, [][]string{
			{`{"lines":[{"sku":"a"}]}`, `{"text":"x","lines":[{"sku":"a","note":"y"}]}`},
			{`{"lines":[{"sku":"b"}]}`},
		})
		require.JSONEq(t, `{"text":"x"}`, string(parse(t, s, `{"text":"x"}`).JSON))
	}
}

func TestKeyStandsForTheKeyFieldsAlone(t *testing.T) {
	t.Parallel()
	s := spec[everything](t, "", params.Fields{Key: []string{"text", "nested.by"}})
	key := parse(t, s, `{"text":"ab","nested":{"by":"c"}}`).Key
	require.Equal(t, key, parse(t, s, `{"text":"ab","nested":{"by":"c"},"int":1}`).Key)
	require.NotEqual(t, key, parse(t, s, `{"text":"a","nested":{"by":"bc"}}`).Key)
	reordered := spec[everything](t, "", params.Fields{Key: []string{"nested.by", "text"}})
	require.Equal(t, key, parse(t, reordered, `{"text":"ab","nested":{"by":"c"}}`).Key)
	require.Zero(t, parse(t, spec[struct{}](t, "", params.Fields{}), `{}`).Key)

	for _, raw := range []string{`{}`, `{"text":null,"nested":null}`, `{"text":"","nested":{"by":""}}`} {
		require.Regexp(t, `^nested.by identifies the operation.*; text identifies`, refusal(t, s, raw))
	}
	parse(t, spec[everything](t, "", params.Fields{Key: []string{"int", "flag"}}), `{"int":0,"flag":false}`)
}

// Ledgers hold these digests. If this fails, stored intents would run again.
func TestDigestsArePinned(t *testing.T) {
	t.Parallel()
	args := parse(t, spec[everything](t, "", params.Fields{Key: []string{"int", "at"}, Ignore: []string{"by"}}),
		`{"text":"é\n\u001f<","int":"2.49e2","by":"x","at":"2026-03-01T11:30:00.50+02:00","flag":false,"ptr":0,"quoted":"7",
		"any":{"z":1e81,"a":[null,0.10]},"bytes":"QR==","lines":[{"sku":"a","note":""}],"id":"6BA7B810-9DAD-11D1-80B4-00C04FD430C8"}`)
	require.Equal(t, sha256.Sum256([]byte("execlayer/args/1\n"+
		`{"any":{"a":[null,0.1],"z":1e81},"at":"2026-03-01T09:30:00.5Z","bytes":"QQ==","id":"6ba7b810-9dad-11d1-80b4-00c04fd430c8",`+
		`"int":249,"lines":[{"sku":"a"}],"ptr":0,"quoted":7,"text":"é\n\u001f<"}`)), args.Digest)
	// printf 'execlayer/key/1\n{"at":"2026-03-01T09:30:00.5Z","int":249}' | sha256sum
	require.Equal(t, "b0443816cfe9520afd76c58cde91f3822ba7403efc601cf7d4d56e2e0b3d06cf", hex.EncodeToString(args.Key[:]))
}

func TestValuesThatRunWouldSeeDifferentlyAreFaults(t *testing.T) {
	t.Parallel()
	s := spec[everything](t, "", params.Fields{})
	for raw, want := range map[string]string{
		`{"int":1,"int":99999}`:       "int is given twice",
		`{"int":1,"INT":99999}`:       `INT is not a field; names are case-sensitive, so write "int"`,
		`{"lines":[{"ſKu":"a"}]}`:     `write "sku"`,
		`{"raw":{"a":1,"A":2}}`:       "raw.A differs from another member only in case",
		`{"extra":1}`:                 "extra is not a field",
		`{"\u001b[2J":1}`:             `"\x1b[2J" is not a field`,
		`{"int":1.5}`:                 "int must be an integer",
		`{"int":" 1"}`:                "int must be an integer, not a string",
		`{"int":9223372036854775808}`: "from -9223372036854775808 to 9223372036854775807",
		`{"small":256}`:               "small must be an integer from 0 to 255",
		`{"float":9007199254740993}`:  "64-bit float",
		`{"float":1e309}`:             "64-bit float",
		`{"float":1e-399}`:            "64-bit float",
		`{"single":16777217}`:         "32-bit float",
		`{"text":1}`:                  "text must be a string, not a number",
		`{"pair":[1,2,3]}`:            "pair must have exactly 2 items",
		`{"pair":[1,null]}`:           "pair[1] must be an integer, not null",
		`{"lines":[{"sku":null}]}`:    "lines[0].sku is required",
		`{"by_id":{"01":"a"}}`:        "by_id.01 is not a valid name",
		`{"at":"2026-03-01"}`:         "at must be an RFC 3339 time",
		`{"bytes":"!"}`:               "bytes must be standard base64",
		`{"rat":"1e999999"}`:          "rat is a number past the limit",
		`{"id":"nope"}`:               "id is not valid",
		`{"touchy":"panic"}`:          "touchy is not valid",
		`[]`:                          "the input must be an object, not an array",
	} {
		require.Contains(t, refusal(t, s, raw), want)
	}
}

func TestCaseTwinsAreFaultsWhateverInIs(t *testing.T) {
	t.Parallel()
	const twins = `{"cents":1,"CENTS":99999}`
	type refund struct {
		Cents int `json:"cents"`
	}
	for _, schema := range []string{"", `{"properties":{"cents":{"maximum":100}}}`} {
		for _, s := range []*params.Spec{
			spec[refund](t, schema, params.Fields{}), spec[json.RawMessage](t, schema, params.Fields{}),
			spec[map[string]int](t, schema, params.Fields{}), spec[any](t, schema, params.Fields{}),
		} {
			require.Contains(t, refusal(t, s, twins), "CENTS")
			if schema != "" {
				require.Contains(t, refusal(t, s, `{"CENTS":99999}`), `write "cents"`)
			}
		}
	}
	parse(t, spec[json.RawMessage](t, `{"properties":{"-i":{},"-I":{}}}`, params.Fields{}), `{"-i":true,"-I":true}`)
}

func TestMessagesNeverQuoteASecret(t *testing.T) {
	t.Parallel()
	require.Contains(t, refusal(t, spec[everything](t, "", params.Fields{}), `{"touchy":"hunter2"}`), "too short")
	fields := params.Fields{Secret: []string{"touchy", "env", "text"}}
	const schema = `{"properties":{"text":{"format":"email"},"env":{"propertyNames":{"maxLength":2}}}}`
	for _, s := range []*params.Spec{spec[everything](t, "", fields), spec[everything](t, schema, fields)} {
		for _, raw := range []string{
			`{"touchy":"hunter2","text":"hunter2"}`, `{"env":{"hunter2":1}}`, `{"env":{"hunter2":"","hunter2":""}}`, `{"text":hunter2}`,
		} {
			require.NotContains(t, refusal(t, s, raw), "hunter2")
		}
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	s := spec[everything](t, "", params.Fields{})
	parse(t, s, `{"text":"`+strings.Repeat("x", params.MaxArgs-len(`{"text":""}`))+`"}`)
	parse(t, s, strings.Repeat(`{"next":`, params.MaxDepth-1)+"{}"+strings.Repeat("}", params.MaxDepth-1))
	require.Contains(t, refusal(t, s, `{"int":1e999999999}`), "int is a number past the limit")
	require.Contains(t, refusal(t, s, `{"any":`+strings.Repeat("[", 100_000)), "limit of 64 levels")
	require.Contains(t, refusal(t, s, strings.Repeat(" ", 50<<20)), "the limit is 8388608")
	require.Contains(t, refusal(t, s, `{"any":[`+strings.Repeat("1e80,", 110_000)+"0]}"), "once written out")

	var many strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&many, `"%d%s":1,`, i, strings.Repeat("x", 200))
	}
	message := refusal(t, s, "{"+many.String()+`"int":1}`)
	require.Less(t, len(message), 10_000)
	require.Regexp(t, `and at least \d+ more$`, message)
}

// Whatever is accepted decodes, is stable, and means the same after a typed round trip.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"int":"2.49e2","small":1,"float":0.1,"single":1.5,"number":1.50,"ptr":0,"quoted":"7","twice":"\"a\"","flag":true}`,
		`{"at":"2026-03-01T11:30:00+02:00","bytes":"QQ==","lines":[{"sku":"a"}],"pair":[1,2],"by_id":{"1":"a"},"env":{"a":"b"}}`,
		`{"any":[1e30,{"a":null}],"raw":{"a":1.0},"addr":"::1","big":1e3,"next":{"nested":{"by":"x"}}}`,
	} {
		f.Add(seed)
	}
	inferred := spec[everything](f, "", params.Fields{})
	given := spec[json.RawMessage](f, string(inferred.Schema()), params.Fields{})
	f.Fuzz(func(t *testing.T, raw string) {
		if _, err := given.Parse([]byte(raw)); err == nil {
			parse(t, given, raw)
		}
		if _, err := inferred.Parse([]byte(raw)); err != nil || strings.Contains(raw, "touchy") {
			return
		}
		args := parse(t, inferred, raw)
		in, err := params.Decode[everything](args.JSON)
		require.NoError(t, err)
		data, err := params.Encode(in)
		require.NoError(t, err)
		require.Equal(t, args.Digest, parse(t, inferred, string(data)).Digest)
	})
}
