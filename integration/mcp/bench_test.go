package mcp

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkCall makes calls one at a time over stdio, with and without a proxy
// process between. The tool does no work, so the difference is what the proxy
// adds. Its ledger is a file, with every sync on.
func BenchmarkCall(b *testing.B) {
	asRead := filepath.Join(b.TempDir(), "read.yaml")
	require.NoError(b, os.WriteFile(asRead, []byte("server: bench\ntools: {test_simple_text: {read_only: true}}"), 0o600))
	b.Run("direct", func(b *testing.B) { measure(b, []string{everything}) })
	b.Run("read", func(b *testing.B) { measure(b, proxied(b, "--config", asRead, everything)) })
	b.Run("write", func(b *testing.B) { measure(b, proxied(b, everything)) })
}

func measure(b *testing.B, line []string) {
	cmd := exec.Command(line[0], line[1:]...)
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	require.NoError(b, cmd.Start())
	replies, n := bufio.NewScanner(stdout), 0
	call := func() {
		n++
		fmt.Fprintf(stdin, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"test_simple_text","arguments":{"n":%[1]d},`+
			`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`+"\n", n)
		if !replies.Scan() || !bytes.Contains(replies.Bytes(), []byte("simple text")) || bytes.Contains(replies.Bytes(), []byte("execlayer/reply")) {
			b.Fatalf("not the server's own result: %s", replies.Bytes())
		}
	}
	call() // the first lists and wraps
	for b.Loop() {
		call()
	}
	stdin.Close()
	require.NoError(b, cmd.Wait())
}
