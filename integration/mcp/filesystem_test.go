package mcp

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/pgtest"
)

// journal is a file that each edit adds an entry to.
type journal struct {
	t      *testing.T
	path   string
	server []string // the command line of a filesystem server with a slow disk
}

func newJournal(t *testing.T) journal {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	j := journal{t, filepath.Join(dir, "journal.txt"), []string{
		"node", "--import", "./testdata/slow-disk.mjs", "../node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", dir,
	}}
	require.NoError(t, os.WriteFile(j.path, []byte("END\n"), 0o600))
	return j
}

func (j journal) entries() int {
	text, err := os.ReadFile(j.path)
	require.NoError(j.t, err)
	return strings.Count(string(text), "entry")
}

type result struct {
	IsError           bool
	Content           []struct{ Text string }
	StructuredContent struct{ Content string }
	Meta              struct {
		Reply struct {
			Status   string
			Replayed bool
			IntentID string `json:"intent_id"`
		} `json:"execlayer/reply"`
	} `json:"_meta"`
}

// retry has the TypeScript client time out and call again, and returns the second result.
func (j journal) retry(mode string, server ...string) (r result) {
	out := output(j.t, append([]string{"node", "testdata/retry.mjs", j.path, mode}, server...)...)
	require.NoError(j.t, json.Unmarshal([]byte(out), &r))
	return r
}

func TestRetryWithoutTheProxyEditsTwice(t *testing.T) {
	j := newJournal(t)
	require.False(t, j.retry("same", j.server...).IsError)
	require.Equal(t, 2, j.entries())
}

func TestRetryThroughTheProxyEditsOnce(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"stdio", "http"} {
		for _, mode := range []string{"same", "reconnect", "reworded"} {
			t.Run(transport+" "+mode, func(t *testing.T) {
				j := newJournal(t)
				server := proxied(t, append([]string{"--"}, j.server...)...)
				if transport == "http" {
					server = []string{daemon(t, slices.Insert(server, 2, "--listen", "0")...)}
				}
				got := j.retry(mode, server...)
				require.Equal(t, 1, j.entries())
				if mode == "reworded" {
					require.True(t, got.IsError)
					require.Equal(t, "held", got.Meta.Reply.Status)
					return
				}
				require.False(t, got.IsError)
				require.True(t, got.Meta.Reply.Replayed)
				require.Contains(t, got.StructuredContent.Content, "+entry")
			})
		}
	}
}

// session is a proxy process that has been sent one edit.
type session struct {
	*exec.Cmd
	stdin  io.WriteCloser
	stdout io.ReadCloser
	lines  *bufio.Scanner
}

func (j journal) edit(line []string) session {
	s := session{Cmd: exec.Command(line[0], line[1:]...)}
	s.stdin, _ = s.StdinPipe()
	s.stdout, _ = s.StdoutPipe()
	s.lines = bufio.NewScanner(s.stdout)
	require.NoError(j.t, s.Start())
	j.t.Cleanup(func() {
		s.stdin.Close()
		_ = s.Wait()
	})
	fmt.Fprintln(s.stdin, `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`)
	require.True(j.t, s.lines.Scan())
	fmt.Fprintln(s.stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	fmt.Fprintf(s.stdin, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"edit_file","arguments":{"path":%q,"edits":[{"oldText":"END","newText":"entry\nEND"}]}}}`+"\n", j.path)
	return s
}

func (s session) result(t *testing.T) result {
	var response struct{ Result result }
	require.True(t, s.lines.Scan())
	require.NoError(t, json.Unmarshal(s.lines.Bytes(), &response))
	return response.Result
}

// writing waits until the server is about to finish its write, and returns its process id.
func (j journal) writing() (pid int) {
	require.Eventually(j.t, func() bool {
		text, _ := os.ReadFile(j.path + ".waiting")
		pid, _ = strconv.Atoi(string(text))
		return pid > 0
	}, time.Minute, 10*time.Millisecond)
	return pid
}

func (j journal) release() { require.NoError(j.t, os.WriteFile(j.path+".go", nil, 0o600)) }

func TestReplyIsKeptAfterTheClientDiesOrStopsTheProxy(t *testing.T) {
	t.Parallel()
	for _, terminate := range []bool{false, true} {
		t.Run(fmt.Sprint("SIGTERM ", terminate), func(t *testing.T) {
			j := newJournal(t)
			line := proxied(t, j.server...)
			first := j.edit(line)
			j.writing()
			first.stdout.Close()
			if first.stdin.Close(); terminate {
				require.NoError(t, first.Process.Signal(syscall.SIGTERM))
			}
			j.release()
			require.NoError(t, first.Wait())

			require.True(t, j.edit(line).result(t).Meta.Reply.Replayed)
			require.Equal(t, 1, j.entries())
		})
	}
}

func TestAnotherProxyOnPostgreSQLGivesTheRetryItsReply(t *testing.T) {
	j := newJournal(t)
	line := append([]string{execlayer, "proxy", "--ledger", pgtest.New(t).Database(t)}, j.server...)
	first := j.edit(line)
	j.writing()
	first.stdout.Close()
	first.stdin.Close()
	second := j.edit(line)
	j.release()

	got := second.result(t)
	require.True(t, got.Meta.Reply.Replayed)
	require.Contains(t, got.StructuredContent.Content, "+entry")
	require.NoError(t, first.Wait())
	require.Equal(t, 1, j.entries())
}

func TestKilledProxyLeavesAnUnknownThatAPersonSettles(t *testing.T) {
	j := newJournal(t)
	line := proxied(t, j.server...)
	first := j.edit(line)
	j.writing()
	require.NoError(t, first.Process.Kill())
	j.release()

	reply := j.edit(line).result(t).Meta.Reply
	require.Equal(t, "unknown", reply.Status)
	output(t, execlayer, "resolve", reply.IntentID, "--ledger", line[3], "--happened", "--note", "it is in the file", "--yes")
	require.Equal(t, "already_done", j.edit(line).result(t).Meta.Reply.Status)
	require.Equal(t, 1, j.entries())
}

func TestKilledServerIsUnknownAndIsNotResent(t *testing.T) {
	j := newJournal(t)
	line := proxied(t, j.server...)
	first := j.edit(line)
	require.NoError(t, syscall.Kill(j.writing(), syscall.SIGKILL))
	require.Equal(t, "unknown", first.result(t).Meta.Reply.Status)
	require.Error(t, first.Wait(), "the proxy exits as its server did")

	j.release()
	require.Equal(t, "unknown", j.edit(line).result(t).Meta.Reply.Status)
	require.Zero(t, j.entries())
}

func TestDraftedFileServes(t *testing.T) {
	j := newJournal(t)
	draft := output(t, append([]string{execlayer, "proxy", "--draft", "--name", "notes"}, j.server...)...)
	require.Regexp(t, `read_text_file:\n.*\n    read_only: true`, draft)
	file := filepath.Join(t.TempDir(), "notes.yaml")
	require.NoError(t, os.WriteFile(file, []byte(draft), 0o600))

	got := j.retry("same", proxied(t, append([]string{"--config", file}, j.server...)...)...)
	require.Equal(t, 1, j.entries())
	// A draft turns the guard on. The retry joins the write or, if that has just ended, is held with its reply.
	require.True(t, got.Meta.Reply.Replayed || got.Meta.Reply.Status == "held", "%+v", got)
	require.Contains(t, fmt.Sprint(got.Content), "+entry")
}
