package canon_test

import (
	"bytes"
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/canon"
)

func parse(s string) (canon.Value, error) {
	return canon.Parse([]byte(s), canon.Limits{Bytes: 1 << 20, Depth: 8, Values: 1000})
}

func TestCanonicalFormDependsOnlyOnMeaning(t *testing.T) {
	t.Parallel()
	for want, spellings := range map[string][]string{
		`249`:                       {`249.00`, `2.49e2`, `24900E-2`, `0.249e+3`, "\uFEFF 249\r\n"},
		`0`:                         {`-0`, `0.000`, `0e99`},
		`-0.05`:                     {`-5e-2`, `-0.0500`},
		`9007199254740993`:          {`9.007199254740993e15`},
		`1e81`:                      {"1" + strings.Repeat("0", 81)},
		`1.5e-100`:                  {`15e-101`},
		`"é/<😀\n\u0001"`:            {`"\u00e9\/\u003c\ud83d\ude00\u000A\u0001"`},
		`{"a":[2,1],"b":{"":null}}`: {`{ "b": {"": null}, "\u0061": [2.0, 1] }`},
	} {
		for _, s := range append(spellings, want) {
			v, err := parse(s)
			require.NoError(t, err, s)
			v.Normalize()
			require.Equal(t, want, string(v.Append(nil)), s)
		}
	}
}

func TestAmbiguousOrOversizedInputIsRefused(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		`{"a":1,"\u0061":2}`:                   `the member "a" is given twice`,
		`"\ud800"`:                             "surrogates in pairs",
		`"\ud800\u0041"`:                       "surrogates in pairs",
		"\"\xff\"":                             "not valid UTF-8",
		"\"a\nb\"":                             "control character",
		`1e999999999`:                          "past the limit",
		`1e401`:                                "past the limit",
		strings.Repeat("1", 401):               "past the limit",
		strings.Repeat("[", 100_000):           "deeper than the limit of 8",
		"[" + strings.Repeat("0,", 1000) + "]": "limit of 1000 values",
		strings.Repeat(" ", 1<<20+1):           "the limit is 1048576",
		`{"a":1,}`:                             "at byte 8",
		`{} {}`:                                "nothing after the value",
		`{"a":`:                                "cut short",
		`01`:                                   "malformed",
		`NaN`:                                  "malformed",
	} {
		_, err := parse(input)
		require.ErrorContains(t, err, want)
	}
}

func TestDecimalKeepsTheExactValue(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		digits := strconv.FormatUint(r.Uint64()>>r.IntN(64)|1, 10)
		exponent, zeros := r.IntN(700)-350, r.IntN(120)
		a := digits + "e" + strconv.Itoa(exponent)
		b := "0." + strings.Repeat("0", zeros) + digits + "00E" + strconv.Itoa(exponent+zeros+len(digits))
		c := digits + strings.Repeat("0", zeros)
		requireOneForm(t, a, b)
		requireOneForm(t, c, c+".0")
	}
}

func requireOneForm(t *testing.T, a, b string) {
	t.Helper()
	got, ok := canon.Decimal(a)
	require.True(t, ok, a)
	for _, s := range []string{b, got} {
		other, _ := canon.Decimal(s)
		require.Equal(t, got, other, s)
	}
	want, _ := new(big.Rat).SetString(a)
	have, _ := new(big.Rat).SetString(got)
	require.Zero(t, want.Cmp(have), a)
}

// Whatever Parse accepts, encoding/json reads in the same way; and it refuses
// valid JSON only for a stated reason.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"b":[1.50,-2e3,null],"a":"\ud83d\ude00\n"}`, `{"a":1,"a":2}`, `[true,false,{}]`, `0.00001e-80`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		v, err := parse(input)
		data := []byte(strings.TrimPrefix(input, "\uFEFF"))
		if err != nil {
			if json.Valid(data) {
				require.Regexp(t, "twice|limit|UTF-8|surrogates", err.Error())
			}
			return
		}
		require.True(t, json.Valid(data))
		require.Equal(t, decode(t, data), decode(t, v.Append(nil)))
		if v.Kind == canon.Number {
			requireOneForm(t, v.Text, v.Text)
		}

		v.Normalize()
		again, err := parse(string(v.Append(nil)))
		require.NoError(t, err)
		again.Normalize()
		require.Equal(t, v.Append(nil), again.Append(nil))
	})
}

func decode(t *testing.T, data []byte) (v any) {
	t.Helper()
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	require.NoError(t, dec.Decode(&v))
	return v
}
