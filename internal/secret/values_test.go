package secret_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger/memledger"
)

func TestASecretIsMaskedUnderAnyTwoEscapings(t *testing.T) {
	t.Parallel()
	inside := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	escapes := []func(string) string{
		func(s string) string { return s }, url.QueryEscape, url.PathEscape,
		func(s string) string { return (&url.URL{Path: s}).EscapedPath() },
		func(s string) string { return inside(strconv.Quote(s)) },
		func(s string) string {
			quoted, _ := json.Marshal(s)
			return inside(string(quoted))
		},
	}
	pieces := []string{"a", "Zq9", "hunter2", "-._~", " ", "/", "+", "%", `"`, `\`, "<", "&", "\n", "\x01", "\x7f", "é", "\u2028", "😀", "*"}
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var s string
		for range 1 + r.IntN(5) {
			s += pieces[r.IntN(len(pieces))]
		}
		for _, first := range escapes {
			for _, second := range escapes {
				form := second(first(s))
				require.Equal(t, secret.Masked, secret.Values{"unrelated", s}.Scrub(form), "%q as %q", s, form)
				require.Equal(t, "(["+secret.Masked+"])", secret.Values{s}.Scrub("(["+form+"])"), "%q as %q", s, form)
			}
		}
	}
}

func TestTheLongestSecretIsMaskedAndAMaskIsLeftAlone(t *testing.T) {
	t.Parallel()
	require.Equal(t, "[secret] [secret] [secret] abc", secret.Values{"abcd", "abcdef", "e", ""}.Scrub("abcdef abcd [secret] abc"))
}

// BenchmarkCall times whole calls with large arguments, plain and secret, whose output does or does not repeat them.
func BenchmarkCall(b *testing.B) {
	type in struct{ Values []string }
	r := rand.New(rand.NewPCG(1, 2))
	random := func(n int) string {
		const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
		var s strings.Builder
		for range n {
			s.WriteByte(alphabet[r.IntN(len(alphabet))])
		}
		return s.String()
	}
	many := make([]string, 100_000)
	for i := range many {
		many[i] = random(24)
	}
	for size, values := range map[string][]string{"7MB": {random(7 << 20)}, "100000": many} {
		for _, mode := range []string{"plain", "secret", "plain-echoed", "secret-echoed"} {
			b.Run(size+"/"+mode, func(b *testing.B) {
				l, err := execlayer.New(memledger.New(), execlayer.Config{SealKeys: [][]byte{make([]byte, 32)}, NoWorker: true})
				require.NoError(b, err)
				defer l.Close()
				tool := execlayer.Tool[in, []string]{Name: "store", Run: func(_ context.Context, in in) ([]string, error) {
					if strings.HasSuffix(mode, "echoed") {
						return in.Values, nil
					}
					return []string{"stored under the reference 12345678"}, nil
				}}
				if strings.HasPrefix(mode, "secret") {
					tool.SecretFields = []string{"Values"}
				}
				call, n := execlayer.MustWrap(l, tool), 0
				b.ReportAllocs()
				for b.Loop() {
					n++
					ctx := execlayer.WithRequest(b.Context(), execlayer.Request{ID: fmt.Sprint(n), Text: "Please store these for me, as before."})
					_, err := call(ctx, in{values})
					require.NoError(b, err)
				}
			})
		}
	}
}
