package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/integration/internal/mcpagent"
)

type editArgs struct {
	Path  string `json:"path"`
	Edits []edit `json:"edits"`
}

type edit struct {
	OldText string `json:"oldText"`
	NewText string `json:"newText"`
}

func (j journal) adding(line string) *editArgs {
	return &editArgs{j.path, []edit{{"END", line + "\nEND"}}}
}

// script lets the test play a client's model, or its user.
type script struct {
	heard chan string    // the result or error of the client's last call; first, nothing of note
	edits chan *editArgs // nil ends the client
}

func (s script) next(ctx context.Context, heard string) *editArgs {
	select {
	case s.heard <- heard:
	case <-ctx.Done():
	}
	select {
	case e := <-s.edits:
		return e
	case <-ctx.Done():
		return nil
	}
}

// serve returns the URL of the script, which answers at /next and as a model with OpenAI's Chat Completions API.
func (s script) serve(t *testing.T) string {
	mux, calls := http.NewServeMux(), 0
	mux.HandleFunc("POST /next", func(w http.ResponseWriter, r *http.Request) {
		heard, _ := io.ReadAll(r.Body)
		_ = json.NewEncoder(w).Encode(s.next(t.Context(), string(heard)))
	})
	mux.HandleFunc("POST /chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var chat struct {
			Messages []struct{ Content json.RawMessage }
		}
		if err := json.NewDecoder(r.Body).Decode(&chat); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		choice := `"finish_reason":"stop","message":{"role":"assistant","content":"Done."}`
		if e := s.next(t.Context(), string(chat.Messages[len(chat.Messages)-1].Content)); e != nil {
			args, _ := json.Marshal(e)
			calls++
			choice = fmt.Sprintf(`"finish_reason":"tool_calls","message":{"role":"assistant","tool_calls":[
				{"id":"call_%d","type":"function","function":{"name":"edit_file","arguments":%q}}]}`, calls, args)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id":"chat_%d","object":"chat.completion","model":"script","choices":[{"index":0,%s}]}`, calls, choice)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// client starts a real MCP client, which follows a script with a timeout of two
// seconds on each call. It returns the function that waits for the client's end.
type client func(t *testing.T, s script, server []string) (wait func() error)

func program(line ...string) client {
	return func(t *testing.T, s script, server []string) func() error {
		cmd := exec.CommandContext(t.Context(), line[0], slices.Concat(line[1:], []string{s.serve(t)}, server)...)
		cmd.WaitDelay = 30 * time.Second
		return func() error {
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			return nil
		}
	}
}

func goClient(t *testing.T, s script, server []string) func() error {
	a := mcpagent.Start(t, server...)
	return func() error {
		for e := s.next(t.Context(), ""); e != nil; {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			heard := a.Call(ctx, "edit_file", e).Text
			cancel()
			e = s.next(t.Context(), heard)
		}
		a.Close()
		return nil
	}
}

// The last is all that OpenAI's SDK tells its model of a timeout.
var timedOut = regexp.MustCompile(`(?i)timed out|due to timeout|deadline exceeded|was aborted|An error occurred while running the tool`)

// The table in docs/mcp-recipes.md is this one.
func TestClientsThroughATimeoutAndARetry(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		client  client
		cancels bool // when it times out
	}{
		{"TypeScript SDK", program("node", "testdata/clients.mjs", "typescript"), true},
		{"Go SDK", goClient, true},
		{"Python SDK", program("mcp-python", "testdata/client.py"), false},
		{"Vercel AI SDK", program("node", "testdata/clients.mjs", "vercel"), false},
		{"OpenAI Agents SDK", program("node", "testdata/clients.mjs", "openai"), true},
	} {
		t.Run(c.name+"/no proxy", func(t *testing.T) {
			j := newJournal(t)
			j.timeOutAndRetry(c.client, j.server, "entry")
			require.Equal(t, 2, j.entries())
		})
		t.Run(c.name+"/no guard", func(t *testing.T) {
			j := newJournal(t)
			j.timeOutAndRetry(c.client, proxied(t, j.server...), "entry")
			require.Equal(t, map[bool]int{true: 1, false: 2}[c.cancels], j.entries())
		})
		for _, retry := range []string{"entry", "entry, reworded"} {
			t.Run(c.name+"/guard/"+retry, func(t *testing.T) {
				j := newJournal(t)
				heard := j.timeOutAndRetry(c.client, proxied(t, append([]string{"--guard"}, j.server...)...), retry)
				require.Equal(t, 1, j.entries())
				require.Contains(t, heard, "+entry", "the agent is shown the first call's result")
			})
		}
	}
}

// timeOutAndRetry has a client add an entry and time out. Once that write has ended,
// the client adds retry. It returns what the client heard then.
func (j journal) timeOutAndRetry(start client, server []string, retry string) string {
	t, s, ended := j.t, script{make(chan string), make(chan *editArgs, 1)}, make(chan error, 1)
	wait := start(t, s, server)
	go func() { ended <- wait() }()
	t.Cleanup(j.release)
	hear := func() (heard string) {
		select {
		case heard = <-s.heard:
		case err := <-ended:
			t.Fatal("the client ended early: ", err)
		case <-time.After(3 * time.Minute):
			t.Fatal("the client is stuck")
		}
		return heard
	}

	hear()
	s.edits <- j.adding("entry")
	j.writing()
	slow := time.After(5500 * time.Millisecond)
	require.Regexp(t, timedOut, hear())
	if retry != "entry" {
		<-slow // after a quicker call, the guard takes a client that said nothing to have heard the reply
	}
	j.release()
	require.Eventually(t, func() bool {
		if server[0] != execlayer {
			return j.entries() == 1
		}
		// A retry that came sooner would join the first call, which is the easy case.
		out, _ := exec.Command(execlayer, "list", "--ledger", server[3], "--state", "succeeded").Output()
		return strings.Contains(string(out), "edit_file")
	}, time.Minute, 100*time.Millisecond)

	s.edits <- j.adding(retry)
	heard := hear()
	for timedOut.MatchString(heard) && slices.Contains(server, "--guard") {
		s.edits <- j.adding(retry) // on a busy machine, this call can time out too
		heard = hear()
	}
	s.edits <- nil
	require.NoError(t, <-ended)
	return heard
}
