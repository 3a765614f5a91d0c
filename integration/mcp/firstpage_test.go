package mcp

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
)

// The server and the file of the page for people who do not write Go do what it says.
func TestThePageForOtherLanguages(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/without-go.md")
	require.NoError(t, err)
	modules, err := filepath.Abs("../node_modules")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	for language, name := range map[string]string{"js": "desk.mjs", "yaml": "desk.yaml"} {
		block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), block[1], 0o600))
	}

	line := proxied(t, "--config", "desk.yaml", "--name", "desk", "--", "node", "desk.mjs")
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir = dir
	client, err := sdk.NewClient(&sdk.Implementation{Name: "agent", Version: "1"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	require.NoError(t, err)
	defer client.Close()
	for _, held := range []bool{false, true} {
		res, err := client.CallTool(t.Context(), &sdk.CallToolParams{Name: "create_ticket", Arguments: json.RawMessage(`{"subject":"lose the reply","body":"Help"}`)})
		require.NoError(t, err)
		require.Equal(t, held, res.IsError)
	}
	tickets, err := os.ReadFile(filepath.Join(dir, "tickets.jsonl"))
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(tickets), "\n"))
}
