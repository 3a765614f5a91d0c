package rpc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// MaxMessage is the most bytes that one message may have.
const MaxMessage = 64 << 20

// The error codes of JSON-RPC and of MCP.
const (
	CodeParse              = -32700
	CodeInvalidRequest     = -32600
	CodeMethodNotFound     = -32601
	CodeInvalidParams      = -32602
	CodeInternal           = -32603
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
	CodeSignInRequired     = -32042 // the person must first visit a URL
)

// The methods that the proxy looks at.
const (
	Initialize  = "initialize"
	Initialized = "notifications/initialized"
	Cancelled   = "notifications/cancelled"
	Progress    = "notifications/progress"
	CallTool    = "tools/call"
	ListTools   = "tools/list"
)

// MetaPrefix begins the names that MCP reserves in _meta.
const MetaPrefix = "io.modelcontextprotocol/"

// Message is a request, a notification or a response. Its Values are parts of Raw.
type Message struct {
	Raw                       Value // on one line
	Method                    string
	ID, Params, Result, Error Value

	Header http.Header // of a request that came over HTTP: its Mcp-Param headers
	Status int         // of a response that came over HTTP with a status other than 2xx
	Unread bool        // of an error: the server turned the request away without reading its id
}

// Fault is a message that cannot be relayed.
type Fault struct {
	Code       int
	Reason     string
	ID         Value // if it could be made out
	IsResponse bool  // it has an ID and no method
	Batch      Value // the whole of it, if it is an array
}

func (f *Fault) Error() string { return f.Reason }

// Response returns the error to send to the message's author.
func (f *Fault) Response() *Message {
	if f.IsResponse {
		return Failure(nil, f.Code, f.Reason)
	}
	return Failure(f.ID, f.Code, f.Reason)
}

// fault describes a bad message, given as much of it as is valid JSON.
func fault(code int, reason string, outline Value) *Fault {
	f := &Fault{Code: code, Reason: reason}
	if id := outline.Get("id"); isID(id) {
		f.ID, f.IsResponse = id, outline.Get("method") == nil && (outline.Get("result") != nil || outline.Get("error") != nil)
	}
	return f
}

func isID(v Value) bool {
	return len(v) > 0 && (v[0] == '"' || v[0] == '-' || '0' <= v[0] && v[0] <= '9')
}

// Parse reads one message, and keeps data.
func Parse(data []byte) (*Message, *Fault) {
	data = bytes.Trim(bytes.TrimPrefix(data, []byte("\ufeff")), " \t\r\n")
	if !json.Valid(data) {
		var o outliner
		o.write(data)
		return nil, fault(CodeParse, "the message is not valid JSON", o.outline())
	}
	if bytes.ContainsAny(data, "\r\n") { // in valid JSON they are only spacing
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\n"), []byte(" ")), []byte("\r"), []byte(" "))
	}
	m := view(data)
	var reason string
	switch {
	case data[0] == '[':
		return nil, &Fault{Code: CodeInvalidRequest, Reason: "this batch cannot be taken; send each message by itself", Batch: data}
	case m.Method == "" && (m.Result == nil && m.Error == nil || m.Raw.Get("method") != nil):
		reason = `a message is an object with a "method", a "result" or an "error"`
	case m.Method != "" && m.ID != nil && !isID(m.ID):
		reason = `a request's "id" is a string or a number`
	default:
		reason = Ambiguity(m.Raw, "id", "method", "params")
	}
	if reason != "" {
		return nil, fault(CodeInvalidRequest, reason, m.Raw)
	}
	return m, nil
}

// Ambiguity says why two readers could disagree on one of the named members of
// v, or returns "". The server must not see a call that the proxy did not.
func Ambiguity(v Value, names ...string) string {
	seen := make([]bool, len(names))
	for _, name := range v.Names() {
		i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
		if i < 0 {
			continue
		}
		if seen[i] || name != names[i] {
			return fmt.Sprintf("give %q once, in exactly that spelling", names[i])
		}
		seen[i] = true
	}
	return ""
}

func view(raw Value) *Message {
	m := &Message{Raw: raw}
	for _, at := range raw.members() {
		switch v := raw[at.start:at.end:at.end]; at.name {
		case "id":
			m.ID = v
		case "method":
			m.Method = v.Text()
		case "params":
			m.Params = v
		case "result":
			m.Result = v
		case "error":
			if v.Given() {
				m.Error = v
			}
		}
	}
	return m
}

// IsRequest reports whether m asks for a response.
func (m *Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// IsResponse reports whether m is a result or an error.
func (m *Message) IsResponse() bool { return m.Method == "" }

// With returns a copy of m with value at path.
func (m *Message) With(value Value, path ...string) *Message {
	c := view(m.Raw.With(value, path...))
	c.Header, c.Status, c.Unread = m.Header, m.Status, m.Unread
	return c
}

// Code returns an error's code, or zero.
func (m *Message) Code() int {
	code, _ := strconv.Atoi(string(m.Error.Get("code")))
	return code
}

// Version returns the protocol version that a request carries, as each does
// from 2026-07-28. It is "" in the revisions that begin with initialize.
func (m *Message) Version() string { return m.Params.Get("_meta", MetaPrefix+"protocolVersion").Text() }

// Subject returns what the Mcp-Name header of a request mirrors, or "".
func (m *Message) Subject() string {
	switch m.Method {
	case CallTool, "prompts/get":
		return m.Params.Get("name").Text()
	case "resources/read":
		return m.Params.Get("uri").Text()
	case "tasks/get", "tasks/update", "tasks/cancel":
		return m.Params.Get("taskId").Text()
	}
	return ""
}

// NewID returns an id for a request of the proxy's own. Some servers answer only
// ids that fit a signed 32-bit integer; this one is far above where clients count.
func NewID() Value { return Encode(1<<30 + rand.N(1<<30)) }

const envelope = `{"jsonrpc":"2.0"}`

// Request returns a request or, if id is nil, a notification.
func Request(id Value, method string, params Value) *Message {
	raw := Value(envelope)
	if id != nil {
		raw = raw.With(id, "id")
	}
	return view(raw.With(Encode(method), "method").With(params, "params"))
}

// Response returns a response whose member is "result" or "error". A nil id is null.
func Response(id Value, member string, body Value) *Message {
	if id == nil {
		id = Value("null")
	}
	return view(Value(envelope).With(id, "id").With(body, member))
}

// Failure returns an error of the proxy's own.
func Failure(id Value, code int, reason string) *Message {
	return Response(id, "error", Encode(code).at("code").With(Encode("execlayer proxy: "+reason), "message"))
}

// at returns an object that holds only v.
func (v Value) at(name string) Value { return Value(nil).With(v, name) }
