package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProxyRefusesAMistakeBeforeItTouchesTheLedger(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), os.Args[0]
	file, ledger := filepath.Join(dir, "bad.yaml"), filepath.Join(dir, "mcp.db")
	require.NoError(t, os.WriteFile(file, []byte("tools:\n  edit:\n    keys: [path]\n"), 0o600))
	const url = "http://127.0.0.1/mcp"
	for want, args := range map[string][]string{
		"name one server":              {},
		"its command after --, or":     {"--url", url, "--", server},
		"cannot run the server":        {"--", filepath.Join(dir, "absent")},
		"starts with http://":          {"--url", "127.0.0.1/mcp"},
		"is not of the form":           {"--url", url, "--header", "Bearer x"},
		"let a write be sent twice":    {"--url", url, "--header", "Idempotency-Key: 1"},
		"--header goes with --url":     {"--header", "A: b", server},
		`name "a/b"`:                   {"--name", "a/b", server},
		`bad.yaml:3: unknown field "`:  {"--config", file, server},
		"--users goes with --listen":   {"--users", file, server},
		"remove --as":                  {"--users", file, "--listen", "0", "--as", "ada", server},
		"bad.yaml:1: unknown field on": {"--users", file, "--listen", "0", server},
		"--args goes with --try":       {"--args", "{}", server},
		"--try needs --config":         {"--try", "edit", "--args", "{}", server},
		"--ask is for stdio":           {"--ask", "--listen", "0", server},
		"go with --ask":                {"--ask-role", "manager", server},
		"must differ from --as":        {"--ask", "--ask-as", "agent", server},
		"PORT or HOST:PORT":            {"--listen", "localhost", server},
	} {
		var stdout, stderr strings.Builder
		a := &app{stdin: strings.NewReader(""), stdout: &stdout, stderr: &stderr}
		require.Equal(t, exitUsage, a.run(t.Context(), append([]string{"proxy", "--ledger", ledger}, args...)), want)
		require.Contains(t, stderr.String(), want)
		require.Empty(t, stdout.String())
		require.NoFileExists(t, ledger)
	}
}
