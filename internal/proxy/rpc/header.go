package rpc

import (
	"encoding/base64"
	"strings"
)

// The headers of the streamable HTTP transport.
const (
	HeaderSession = "Mcp-Session-Id"
	HeaderVersion = "Mcp-Protocol-Version"
	HeaderMethod  = "Mcp-Method"
	HeaderName    = "Mcp-Name"
	HeaderParam   = "Mcp-Param-"
)

const base64Open, base64Close = "=?base64?", "?="

// EncodeHeader returns text as the value of a header that mirrors it.
func EncodeHeader(text string) string {
	unsafe := func(r rune) bool { return r < ' ' || r > '~' }
	wrapped := strings.HasPrefix(text, base64Open) && strings.HasSuffix(text, base64Close)
	if wrapped || strings.ContainsFunc(text, unsafe) || strings.TrimSpace(text) != text {
		return base64Open + base64.StdEncoding.EncodeToString([]byte(text)) + base64Close
	}
	return text
}

// Mirrors reports whether a header's value stands for text.
func Mirrors(value, text string) bool {
	return value == text || value == base64Open+base64.StdEncoding.EncodeToString([]byte(text))+base64Close
}
