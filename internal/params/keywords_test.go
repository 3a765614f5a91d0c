package params_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/params"
)

func TestECMAScriptPatternsAreEnforced(t *testing.T) {
	t.Parallel()
	for pattern, c := range map[string]struct{ good, bad []string }{
		`^(?!\.)(?!.*\.\.)[\w.\'+\-]+@[a-z.]+$`: {[]string{"o'neil.x@example.com"}, []string{".a@b.c", "a..b@c.d", "a@b.c\n", "é@b.c"}},
		`^(['"]).*\1$`:                          {[]string{`"a"`}, []string{`"a'`}},
		`(?<!-)\d$`:                             {[]string{"a1"}, []string{"-1", "a١"}},
		`^[\u0041-\u005a]+$`:                    {[]string{"AZ"}, []string{"az"}},
		`^(?=\p{Lu})\u{1F600}?.$`:               {[]string{"É"}, []string{"é"}},
		`^[a-z]{1,2000}$`:                       {[]string{"abc"}, []string{"ABC"}},
	} {
		quoted, _ := json.Marshal(pattern)
		s := spec[json.RawMessage](t, `{"properties":{"v":{"pattern":`+string(quoted)+`}}}`, params.Fields{})
		call := func(v string) string {
			raw, _ := json.Marshal(map[string]string{"v": v})
			return string(raw)
		}
		for _, v := range c.good {
			parse(t, s, call(v))
		}
		for _, v := range c.bad {
			require.Equal(t, "v must match the pattern "+pattern, refusal(t, s, call(v)))
		}
	}
	s := spec[struct {
		Name string `json:"name" jsonschema:"pattern=^(?!admin)"`
	}](t, "", params.Fields{})
	parse(t, s, `{"name":"ada"}`)
	require.Contains(t, refusal(t, s, `{"name":"admin"}`), "must match")
}

func TestAPatternThatBacktracksForEverRefusesOnlyThatCall(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, `{"properties":{"v":{"items":{"not":{"pattern":"^(?=a)(a|aa)+\\1b$"}}}}}`, params.Fields{})
	var others sync.WaitGroup
	for range 4 {
		others.Go(func() {
			_, err := s.Parse([]byte(`{"v":["a"]}`))
			assert.NoError(t, err)
		})
	}
	slow := `"` + strings.Repeat("a", 80) + `cb",`
	require.Contains(t, refusal(t, s, `{"v":[`+strings.Repeat(slow, 1000)+`""]}`), "takes too long to match")
	others.Wait()
	parse(t, s, `{"v":["a"]}`)
}

// vectors returns n different vectors of ±1, which differ only in their signs.
func vectors(n int) string {
	all := make([]string, n)
	for i := range all {
		all[i] = "[" + strings.NewReplacer("0", "-1,", "1", "1,").Replace(fmt.Sprintf("%016b", i)) + "1]"
	}
	return `{"items":[` + strings.Join(all, ",") + "]}"
}

func numberEnum(n int) string {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	listed, _ := json.Marshal(values)
	return `{"properties":{"items":{"items":{"enum":` + string(listed) + `}}}}`
}

const unique = `{"properties":{"items":{"uniqueItems":true}}}`

func TestUniqueItemsAndEnumsCompareByMeaning(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, unique, params.Fields{})
	parse(t, s, vectors(4000))
	parse(t, s, `{"items":[1,"1",[[1],2],[[1,2]],{"a":1},{"a":"1"},null,"null",[],{}]}`)
	require.Equal(t, "items must not hold the same item twice", refusal(t, s, `{"items":[{"a":1,"b":[2]},{"b":[2.0],"a":1}]}`))

	s = spec[json.RawMessage](t, numberEnum(250), params.Fields{})
	parse(t, s, `{"items":[`+strings.Repeat("249,", 900)+`2.0,"7"]}`)
	require.Contains(t, refusal(t, s, `{"items":[1,250]}`), "items[1] must be one of [0,1,2,")
}

func BenchmarkKeywords(b *testing.B) {
	for _, n := range []int{4000, 16_000} {
		for name, c := range map[string][2]string{
			"uniqueItems": {unique, vectors(n)},
			"enum":        {numberEnum(250), `{"items":[` + strings.Repeat("249,", n-1) + "0]}"},
		} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				s := spec[json.RawMessage](b, c[0], params.Fields{})
				for b.Loop() {
					_, err := s.Parse([]byte(c[1]))
					require.NoError(b, err)
				}
			})
		}
	}
}
