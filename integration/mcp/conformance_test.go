package mcp

import (
	"net"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var verdicts = regexp.MustCompile(`(?m)^.*: \d+ passed, \d+ failed.*$`)

// conformance returns the suite's verdict on each scenario, and then its total.
func conformance(t *testing.T, url string) []string {
	return verdicts.FindAllString(output(t, "../node_modules/.bin/conformance", "server", "--url", url), -1)
}

func TestConformanceIsTheSameThroughTheProxy(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, ln.Close())
	address := daemon(t, everything, "-http", ln.Addr().String(), "-stateless=false")
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond)

	direct := conformance(t, "http://"+address+"/mcp")
	require.Contains(t, direct, "Total: 40 passed, 0 failed")
	for name, server := range map[string][]string{
		"http":                  {"--url", "http://" + address + "/mcp"},
		"stdio":                 {"--", everything},
		"http, with the guard":  {"--guard", "--url", "http://" + address + "/mcp"},
		"stdio, with the guard": {"--guard", "--", everything},
	} {
		t.Run("to a server on "+name, func(t *testing.T) {
			require.Equal(t, direct, conformance(t, daemon(t, proxied(t, append([]string{"--listen", "0"}, server...)...)...)))
		})
	}
}
