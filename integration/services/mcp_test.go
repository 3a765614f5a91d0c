//go:build linux

package services_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/integration/internal/mcpagent"
)

// desk is a repository of Gitea's behind a real MCP server, behind `execlayer proxy` with the shipped file.
type desk struct {
	t       *testing.T
	gitea   gitea
	repo    string
	network *proxy // between the MCP server and Gitea
	line    []string
	pidFile string // of the MCP server
}

type issueArgs struct {
	Owner        string `json:"owner"`
	Repo         string `json:"repo"`
	Index        int    `json:"index,omitempty"`
	Title        string `json:"title,omitempty"`
	Body         string `json:"body,omitempty"`
	SeparateFrom string `json:"execlayer_separate_from,omitempty"`
}

func newDesk(t *testing.T, g gitea, program string) desk {
	t.Parallel()
	const shipped = "../../examples/mcp/servers/"
	dir := t.TempDir()
	d := desk{t: t, gitea: g, repo: filepath.Base(t.Name()), network: newProxy(t, g.addr, "POST /"), pidFile: filepath.Join(dir, "pid")}
	require.NoError(t, g.call(t.Context(), http.MethodPost, "/user/repos", "", map[string]string{"name": d.repo}, new(struct{})))
	d.line = []string{program, "proxy", "--ledger", filepath.Join(dir, "mcp.db"), "--config", shipped + "gitea.yaml", "--",
		"sh", "-c", `echo $$ >"$0" && exec "$@"`, d.pidFile,
		"env", "API_HEADERS=Authorization:token " + g.token, "../node_modules/.bin/openapi-mcp-server", "--verbose", "false",
		"--api-base-url", "http://" + d.network.addr + "/api/v1", "--openapi-spec", shipped + "gitea.openapi.yaml", "--disable-abbreviation", "true"}
	return d
}

func (d desk) issue(title string) issueArgs {
	return issueArgs{Owner: "agent", Repo: d.repo, Title: title, Body: "Smoke, then flames."}
}

// count asks Gitea itself.
func (d desk) count(what string) int {
	var all []ticket
	require.NoError(d.t, d.gitea.call(d.t.Context(), http.MethodGet, "/repos/agent/"+d.repo+"/"+what+"?state=all&limit=1000", "", nil, &all))
	return len(all)
}

// interrupt creates an issue, calls kill while Gitea's answer is on its way, and returns the agent with a new proxy.
func (d desk) interrupt(kill func(proxy *os.Process) error) *mcpagent.Agent {
	first, answered, heard := mcpagent.Start(d.t, d.line...), d.network.stallNext(), make(chan mcpagent.Answer, 1)
	go func() { heard <- first.Call(d.t.Context(), "create-issue", d.issue("Printer on fire")) }()
	select {
	case <-answered:
	case got := <-heard:
		d.t.Fatal("the call never reached Gitea: ", got.Text)
	}
	require.NoError(d.t, kill(first.Process))
	require.False(d.t, (<-heard).Done())
	first.Close()
	return mcpagent.Start(d.t, d.line...)
}

func (d desk) killServer(*os.Process) error {
	text, err := os.ReadFile(d.pidFile)
	require.NoError(d.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(d.t, err)
	return syscall.Kill(pid, syscall.SIGKILL)
}

// requireOneIssue has the agent insist, and checks that it is told of the one issue that there is.
func (d desk) requireOneIssue(a *mcpagent.Agent, title string) {
	require.Contains(d.t, a.Insist("create-issue", d.issue(title)).Text, d.repo+"/issues/1")
	require.Equal(d.t, 1, d.count("issues"))
}

func TestGiteaBehindTheMCPProxy(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "execlayer")
	out, err := exec.Command("go", "build", "-C", "../..", "-o", program, "./cmd/execlayer").CombinedOutput()
	require.NoError(t, err, "%s", out)
	g := startGitea(t)

	t.Run("killed proxy", func(t *testing.T) {
		d := newDesk(t, g, program)
		d.requireOneIssue(d.interrupt((*os.Process).Kill), "Printer on fire")
	})
	t.Run("killed server", func(t *testing.T) {
		d := newDesk(t, g, program)
		d.requireOneIssue(d.interrupt(d.killServer), "Printer on fire")
	})
	t.Run("reworded retry", func(t *testing.T) {
		d := newDesk(t, g, program)
		d.requireOneIssue(d.interrupt(d.killServer), "The printer is burning")
	})
	t.Run("lost reply", func(t *testing.T) {
		d := newDesk(t, g, program)
		d.network.cutNext()
		a := mcpagent.Start(t, d.line...)
		d.requireOneIssue(a, "Printer on fire")

		d.network.cutNext()
		require.Contains(t, a.Insist("create-comment", issueArgs{Owner: "agent", Repo: d.repo, Index: 1, Body: "It is out."}).Text, "It is out.")
		require.Equal(t, 1, d.count("issues/1/comments"))
	})
	t.Run("lost reply with no proxy", func(t *testing.T) {
		d := newDesk(t, g, program)
		d.network.cutNext()
		mcpagent.Start(t, d.line[7:]...).Insist("create-issue", d.issue("Printer on fire"))
		require.Equal(t, 2, d.count("issues"))
	})
	t.Run("issues that were asked for", func(t *testing.T) {
		d := newDesk(t, g, program)
		a := mcpagent.Start(t, d.line...)
		// On a busy machine the first call is slow, and so holds the second until it is confirmed.
		create := func(in issueArgs) (held bool) {
			got := a.Call(t.Context(), "create-issue", in)
			if held = got.Reply.Status == execlayer.Held; held {
				in.SeparateFrom = got.Reply.Receipt
				got = a.Call(t.Context(), "create-issue", in)
			}
			require.False(t, got.IsError, got.Text)
			return held
		}
		start := time.Now()
		create(d.issue("Printer on fire"))
		quick := time.Since(start) < 5*time.Second
		require.False(t, create(d.issue("VPN is down")) && quick, "a different issue needs no receipt")
		require.Equal(t, 2, d.count("issues"))
		require.True(t, create(d.issue("VPN is down")), "an identical one does")
		require.Equal(t, 3, d.count("issues"))
	})
	t.Run("a full page proves nothing", func(t *testing.T) {
		d := newDesk(t, g, program)
		a := d.interrupt(func(proxy *os.Process) error {
			require.NoError(t, proxy.Kill())
			for n := range 60 {
				require.NoError(t, g.call(t.Context(), http.MethodPost, "/repos/agent/"+d.repo+"/issues", "", sampleTicket(n), new(ticket)))
			}
			return nil
		})
		got := a.Call(t.Context(), "create-issue", d.issue("Printer on fire"))
		require.False(t, got.Done(), got.Text)
		require.Eventually(t, func() bool {
			out, _ := exec.Command(program, "show", got.Reply.IntentID, "--ledger", d.line[3]).Output()
			return strings.Contains(string(out), "the page is full")
		}, 2*time.Minute, 500*time.Millisecond)
		require.Equal(t, 61, d.count("issues"))
	})
}
