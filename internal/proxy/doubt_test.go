package proxy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each error is given bare, and as a server on the Python SDK wraps it.
func TestGuardKnowsWhatRealClientsPrintOfALostReply(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	corpus, err := os.ReadFile("testdata/errors.txt")
	require.NoError(t, err)
	calls := 0
	for line := range strings.Lines(string(corpus)) {
		if line[0] == '#' {
			continue
		}
		fields := strings.Split(line, "\t")
		var words string
		require.NoError(t, json.Unmarshal([]byte(fields[2]), &words))
		want := 1
		if fields[1][0] == '4' {
			want = 2
		}
		for _, text := range []string{words, "Error executing tool edit: " + words} {
			before, meta := len(r.effects), fmt.Sprintf(`"_meta":{"execlayer/conversation":"%d"}`, calls)
			args := fmt.Sprintf(`{"path":"%d"}`, calls)
			calls++
			if first := c.do("edit", args, complains(text), meta); replyOf(first) == nil {
				c.do("edit", args, says("done"), meta)
			} else {
				c.try("edit", args, meta)
			}
			if got := len(r.effects) - before; got != want {
				t.Errorf("%s: %q was sent %d times, want %d", fields[0], text, got, want)
			}
		}
	}
	require.Greater(t, calls, 100)
}

func TestGuardTakesNoBareNumberOrWordForADoubt(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	refusals := []string{
		"Order 503 does not exist", "cents must be at most 500", `"timeout" must be a positive number`, "Unknown argument: timeout",
		"the request timeout must be under 60", "No such connection", "Ticket 500 is closed", "connect ECONNREFUSED 127.0.0.1:8000",
	}
	for _, words := range refusals {
		requireBytes(t, complains(words), c.do("edit", a, complains(words)).Result)
	}
	const quoting = `{"path":"timed out"}`
	c.do("edit", quoting, complains("timed out"))
	c.try("edit", quoting)
	require.Len(t, r.effects, len(refusals)+1, "an argument cancels no match")
}
