package mcp

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// requireEnds waits for a process to exit. One that nobody has reaped has exited.
func requireEnds(t *testing.T, pid string) {
	require.Eventually(t, func() bool {
		state, _ := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
		return len(state) == 0 || strings.HasPrefix(strings.TrimSpace(string(state)), "Z")
	}, time.Minute, 50*time.Millisecond)
}

func TestServerUnderALauncherEndsWithTheProxy(t *testing.T) {
	t.Parallel()
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("killed ", killed), func(t *testing.T) {
			t.Parallel()
			pidFile := filepath.Join(t.TempDir(), "pid")
			// The server ignores the end of its input and SIGTERM, and the shell does not hand over to it.
			const server = `process.on("SIGTERM", () => {}); require("fs").writeFileSync(process.argv[1], String(process.pid)); setTimeout(() => {}, 120000)`
			line := proxied(t, "sh", "-c", `node -e "$0" "$1"; true`, server, pidFile)
			proxy := exec.Command(line[0], line[1:]...)
			stdin, err := proxy.StdinPipe()
			require.NoError(t, err)
			require.NoError(t, proxy.Start())
			var pid []byte
			require.Eventually(t, func() bool {
				pid, _ = os.ReadFile(pidFile)
				return len(pid) > 0
			}, time.Minute, 10*time.Millisecond)
			if killed {
				require.NoError(t, proxy.Process.Kill())
			}
			stdin.Close()
			require.Equal(t, killed, proxy.Wait() != nil)
			requireEnds(t, string(pid))
		})
	}
}

func TestClientsCloseDuringASlowWriteLeavesAnUnknown(t *testing.T) {
	j := newJournal(t)
	line := proxied(t, j.server...)
	output(t, append([]string{"node", "testdata/close.mjs", j.path}, line...)...)
	requireEnds(t, strconv.Itoa(j.writing()))

	j.release()
	require.Equal(t, "unknown", j.edit(line).result(t).Meta.Reply.Status)
	require.Zero(t, j.entries())
}

func TestLedgerPathNeedsNoShell(t *testing.T) {
	j, home := newJournal(t), t.TempDir()
	j.release()
	line := append([]string{"env", "HOME=" + home, execlayer, "proxy", "--ledger", "~/mcp.db"}, j.server...)
	require.False(t, j.edit(line).result(t).IsError)
	require.Equal(t, 1, j.entries())
	require.FileExists(t, filepath.Join(home, "mcp.db"))
}

func TestEachUsersServerHasTheirOwnEnvironment(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	users, effects := filepath.Join(dir, "users.yaml"), filepath.Join(dir, "effects")
	require.NoError(t, os.WriteFile(users, []byte(`users:
  ada: {token: token-of-ada-0123456789, env: {SERVICE_TOKEN: ada's}}
  bob: {token: token-of-bob-0123456789, env: {SERVICE_TOKEN: bob's}}`), 0o600))
	const server = `require("readline").createInterface(process.stdin).on("line", (line) => {
		const { id, method } = JSON.parse(line), text = process.env.SERVICE_TOKEN;
		if (method === "tools/call") require("fs").appendFileSync(process.argv[1], text + "\n");
		console.log(JSON.stringify({ jsonrpc: "2.0", id, result: { content: [{ type: "text", text }] } }));
	})`
	url := daemon(t, proxied(t, "--listen", "0", "--users", users, "node", "-e", server, effects)...)
	for _, name := range []string{"ada", "bob", "eve", "ada"} {
		req, err := http.NewRequestWithContext(t.Context(), "POST", url, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"write"}}`))
		require.NoError(t, err)
		req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer token-of-" + name + "-0123456789"}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		var got struct{ Result result }
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&got))
		if resp.Body.Close(); name == "eve" {
			require.Equal(t, http.StatusUnauthorized, resp.StatusCode)
		} else {
			require.Equal(t, name+"'s", got.Result.Content[0].Text)
		}
	}
	written, err := os.ReadFile(effects)
	require.NoError(t, err)
	require.Equal(t, "ada's\nbob's\nada's\n", string(written))
}
