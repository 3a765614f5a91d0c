package display

import (
	"bytes"
	"strings"

	"example.com/execlayer/ledger"
)

// proxied reports whether a tool's name has the form that the MCP proxy gives: server/tool.
func proxied(tool string) bool { return strings.Contains(tool, "/") }

// serverError reports whether r's stored "success" is an MCP server's error. Some
// proxies that may share the ledger store every answer as a success, and "it
// happened" must not be said of "Access denied".
func serverError(r ledger.Record) bool {
	const result, protocol = "isError", "execlayer/error"
	if r.State != ledger.Succeeded || !proxied(r.Tool) || !bytes.Contains(r.Output, []byte(result)) && !bytes.Contains(r.Output, []byte(protocol)) {
		return false
	}
	v, err := parse(r.Output)
	if err != nil {
		return false
	}
	flag := v.Member(result)
	return v.Member(protocol) != nil || flag != nil && string(flag.Append(nil)) == "true"
}

// outcomeOf returns the state under which r is listed and counted.
func outcomeOf(r ledger.Record) ledger.State {
	if serverError(r) {
		return ledger.Failed
	}
	return r.State
}
