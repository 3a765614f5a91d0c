// Package mcpagent is an MCP client for tests of the proxy, made with the official Go SDK.
package mcpagent

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// Agent is connected to one process.
type Agent struct {
	Process *os.Process

	t       *testing.T
	session *mcp.ClientSession
}

// Start runs a server or a proxy until the test ends.
func Start(t *testing.T, line ...string) *Agent {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Stderr, cmd.WaitDelay = t.Output(), time.Second
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	require.NoError(t, err)
	a := &Agent{cmd.Process, t, session}
	t.Cleanup(a.Close)
	_, err = session.ListTools(t.Context(), nil)
	require.NoError(t, err)
	return a
}

// Close ends the process, unless it has died.
func (a *Agent) Close() { _ = a.session.Close() }

// Answer is a tool's result, or the client's error.
type Answer struct {
	IsError bool
	Text    string
	Reply   execlayer.Reply // zero if the proxy added none
}

// Done reports whether the answer says that the effect is there, by this call or by an earlier one.
func (a Answer) Done() bool { return !a.IsError || a.Reply.Status.Done() || a.Reply.Earlier.Done() }

// Call calls a tool. The arguments are anything that encodes as a JSON object.
func (a *Agent) Call(ctx context.Context, tool string, args any) Answer {
	result, err := a.session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return Answer{IsError: true, Text: err.Error()}
	}
	answer := Answer{IsError: result.IsError}
	for _, block := range result.Content {
		if text, ok := block.(*mcp.TextContent); ok {
			answer.Text += text.Text + "\n"
		}
	}
	reply, err := json.Marshal(result.Meta["execlayer/reply"])
	if err == nil {
		err = json.Unmarshal(reply, &answer.Reply)
	}
	if err != nil {
		a.t.Error(err)
	}
	return answer
}

// Insist repeats a call until it hears that the effect is there.
func (a *Agent) Insist(tool string, args any) Answer {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), 3*time.Minute)
	defer cancel()
	for last := ""; ; time.Sleep(500 * time.Millisecond) {
		answer := a.Call(ctx, tool, args)
		require.NoError(a.t, ctx.Err(), "the agent last heard: %s", last)
		if last = answer.Text; answer.Done() {
			a.t.Logf("the agent heard: %.700s", last)
			return answer
		}
	}
}
