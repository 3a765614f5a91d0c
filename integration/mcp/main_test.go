package mcp

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The programs that TestMain builds.
var execlayer, everything string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "execlayer-mcp")
	if err == nil {
		build := exec.Command("go", "build", "-o", dir, "./cmd/execlayer", "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
		build.Dir, build.Stderr = "../..", os.Stderr
		err = build.Run()
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build the programs:", err)
	} else {
		execlayer, everything = filepath.Join(dir, "execlayer"), filepath.Join(dir, "everything-server")
		code = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// proxied returns the command line of a proxy with a new ledger.
func proxied(t testing.TB, args ...string) []string {
	return append([]string{execlayer, "proxy", "--ledger", filepath.Join(t.TempDir(), "ledger.db")}, args...)
}

// output runs a command line, which must succeed.
func output(t *testing.T, line ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", out, &stderr)
	return string(out)
}

// daemon runs a command line until the test ends, and returns the last word of the first line of its log.
func daemon(t *testing.T, line ...string) string {
	cmd := exec.Command(line[0], line[1:]...)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		if err := cmd.Wait(); line[0] == execlayer {
			require.NoError(t, err)
		}
	})
	first, err := bufio.NewReader(stderr).ReadString('\n')
	require.NoError(t, err)
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	words := strings.Fields(first)
	return words[len(words)-1]
}
