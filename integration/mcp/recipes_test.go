package mcp

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/integration/internal/mcpagent"
)

const shipped = "../../examples/mcp/servers"

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// store is the file of a real server, behind a proxy with one of the shipped files.
type store struct {
	t    *testing.T
	path string
	line []string
}

func newStore(t *testing.T, config, content string) store {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	path, server := filepath.Join(dir, "data"), "filesystem"
	if config == "memory.yaml" {
		server = "memory"
	}
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	// Only the wait for a proof of absence is shortened.
	quick := filepath.Join(t.TempDir(), config)
	require.NoError(t, os.WriteFile(quick, []byte(strings.ReplaceAll(read(t, filepath.Join(shipped, config)), "lag: 10s", "lag: 1s")), 0o600))
	return store{t, path, proxied(t, "--config", quick, "--", "env", "MEMORY_FILE_PATH="+path,
		"node", "--import", "./testdata/crash.mjs", "../node_modules/@modelcontextprotocol/server-"+server+"/dist/index.js", dir)}
}

func (s store) args(text string) json.RawMessage {
	return json.RawMessage(strings.ReplaceAll(text, "PATH", s.path))
}

// crash has the server die just before or just after a write, and returns the agent with a new proxy.
func (s store) crash(when, tool, args string) *mcpagent.Agent {
	sign := s.path + "." + when
	require.NoError(s.t, os.WriteFile(sign, nil, 0o600))
	first := mcpagent.Start(s.t, s.line...)
	require.False(s.t, first.Call(s.t.Context(), tool, s.args(args)).Done())
	require.NoFileExists(s.t, sign)
	first.Close()
	return mcpagent.Start(s.t, s.line...)
}

const (
	graph = `{"type":"entity","name":"Ada","entityType":"person","observations":["sings"]}
{"type":"relation","from":"Ada","to":"Ada","relationType":"knows"}`
	appendEntry = `{"path":"PATH","edits":[{"oldText":"END","newText":"entry\nEND"}]}`
)

func TestShippedFilesSettleAKilledServerWithNoPerson(t *testing.T) {
	t.Parallel()
	both := []string{"before", "after"}
	for _, c := range []struct {
		config, content, tool, args string
		when                        []string
		text                        string // to be in the file count times at the end
		count                       int
	}{
		{"filesystem.yaml", "old", "write_file", `{"path":"PATH","content":"new"}`, both[1:], "new", 1},
		{"filesystem.yaml", "a\r\nold\r\n", "edit_file", `{"path":"PATH","edits":[{"oldText":"a\nold","newText":"a\nnew"}]}`, both[1:], "new", 1},
		{"markdown.yaml", "entry\nEND\n", "edit_file", appendEntry, both[1:], "entry", 2},
		{"memory.yaml", graph, "create_entities", `{"entities":[{"name":"Ada","entityType":"person","observations":[]},{"name":"Bob","entityType":"person","observations":[]}]}`, both, "person", 2},
		{"memory.yaml", graph, "create_relations", `{"relations":[{"from":"Ada","to":"Ada","relationType":"likes"}]}`, both, "likes", 1},
		{"memory.yaml", graph, "add_observations", `{"observations":[{"entityName":"Ada","contents":["sings","rows"]}]}`, both, "rows", 1},
		{"memory.yaml", graph, "delete_entities", `{"entityNames":["Ada"]}`, both[:1], "Ada", 0},
		{"memory.yaml", graph, "delete_relations", `{"relations":[{"from":"Ada","to":"Ada","relationType":"knows"}]}`, both[:1], "knows", 0},
		{"memory.yaml", graph, "delete_observations", `{"deletions":[{"entityName":"Ada","observations":["sings"]}]}`, both[:1], "sings", 0},
	} {
		for _, when := range c.when {
			t.Run(fmt.Sprint(c.config, " ", c.tool, " ", when), func(t *testing.T) {
				s := newStore(t, c.config, c.content)
				s.crash(when, c.tool, c.args).Insist(c.tool, s.args(c.args))
				require.Equal(t, c.count, strings.Count(read(t, s.path), c.text))
			})
		}
	}
}

func TestUnmarkedAppendIsNotMistakenForAnEarlierOne(t *testing.T) {
	s := newStore(t, "filesystem.yaml", "entry\nEND\n")
	got := s.crash("before", "edit_file", appendEntry).Call(t.Context(), "edit_file", s.args(appendEntry))
	require.False(t, got.Done(), got.Text)
	require.Equal(t, "entry\nEND\n", read(t, s.path))
}

func TestLostWriteDoesNotWipeOutALaterEdit(t *testing.T) {
	const write = `{"path":"PATH","content":"END\n"}`
	s := newStore(t, "filesystem.yaml", "")
	first := s.crash("after", "write_file", write)
	require.False(t, first.Call(t.Context(), "edit_file", s.args(appendEntry)).IsError)
	first.Call(t.Context(), "write_file", s.args(write))
	require.Equal(t, "entry\nEND\n", read(t, s.path))
}

func TestSetEndsAsItsLastWrite(t *testing.T) {
	s := newStore(t, "filesystem.yaml", "")
	a := mcpagent.Start(t, s.line...)
	for _, content := range []string{"A", "B", "A"} {
		args := map[string]string{"path": s.path, "content": content}
		got := a.Call(t.Context(), "write_file", args)
		if got.Reply.Receipt != "" { // the second A may be a retry, which would wipe out B
			require.Equal(t, "B", read(t, s.path))
			args["execlayer_separate_from"] = got.Reply.Receipt
			got = a.Call(t.Context(), "write_file", args)
		}
		require.False(t, got.IsError, got.Text)
		require.Equal(t, content, read(t, s.path))
	}
	for range 2 {
		require.False(t, a.Call(t.Context(), "create_directory", s.args(`{"path":"PATH.d"}`)).IsError)
		require.NoError(t, os.Remove(s.path+".d"))
	}
}

func TestMistakenCallsNeedNoPerson(t *testing.T) {
	s := newStore(t, "memory.yaml", graph)
	a := mcpagent.Start(t, s.line...)
	for _, c := range []struct{ tool, args, want string }{
		{"create_entities", `{"entities":[{"name":"Bob"}]}`, "Input validation error"},
		{"create_relations", `{"relations":[{"from":"Bob"}]}`, "Input validation error"},
		{"add_observations", `{"observations":[{"entityName":"Bob","contents":["rows"]}]}`, "not found"},
	} {
		got := a.Call(t.Context(), c.tool, s.args(c.args))
		require.Contains(t, got.Text, c.want)
		require.False(t, got.Reply.Status.Open(), got.Text)
	}
	require.NotContains(t, read(t, s.path), "Bob")
}

func TestRecipesQuoteTheShippedFiles(t *testing.T) {
	paths, err := filepath.Glob(shipped + "/*.yaml")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/mcp-recipes.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.True(t, slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(read(t, path), block[1]) }), block[1])
	}
}
