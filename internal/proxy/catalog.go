package proxy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy/rpc"
)

// listing is what a server's tool list says of one tool.
type listing struct {
	listed, readOnly, idempotent bool
	writes                       bool                // the server says outright that it is not read-only
	mirrored                     map[string][]string // by header, the path of the argument that it mirrors
	schema, outputSchema         rpc.Value
	lenient                      func() params.Lenient // compiled when first needed
	vintage
}

// vintage says how long a list can be believed.
type vintage struct {
	edition int // of the catalog, when the list was asked for
	asked   time.Time
	ttl     time.Duration
}

// forever is the ttl of a list that gives none, as before 2026-07-28. It stands until the server announces a change.
const forever = 100 * 365 * 24 * time.Hour

// freshAt reports whether the list will do for a call that arrived at t. One asked
// for since then always does, or a ttlMs of 0 could never be met.
func (v vintage) freshAt(t time.Time) bool { return !t.After(v.asked.Add(v.ttl)) }

func ttlOf(page *rpc.Message) time.Duration {
	ms, err := strconv.ParseFloat(string(page.Result.Get("ttlMs")), 64)
	if err != nil {
		return forever
	}
	return time.Duration(min(max(ms, 0), float64(forever.Milliseconds()))) * time.Millisecond
}

// read returns args as the server will read them, given the tool's schema.
func (l listing) read(args json.RawMessage) json.RawMessage {
	if l.lenient == nil {
		return args
	}
	return l.lenient().Read(args)
}

// doubted returns the listing less its hints. A schema that may be old is still better than none.
func (l listing) doubted() listing {
	l.listed, l.readOnly, l.idempotent = false, false, false
	return l
}

// catalog remembers the tool lists that pass by.
type catalog struct {
	mu      sync.Mutex
	tools   map[string]listing
	edition int // how often the server has said that its list changed
}

// get returns a tool's listing. If the server has announced a change since that
// was asked for, it may be the old one, and vouches for nothing.
func (c *catalog) get(name string) (_ listing, edition int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.tools[name]
	if l.edition != c.edition {
		l = l.doubted()
	}
	return l, c.edition
}

func (c *catalog) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edition++
}

func hintsOf(tool rpc.Value) listing {
	readOnly := tool.Get("annotations", "readOnlyHint")
	return listing{listed: true, readOnly: readOnly.True(), writes: string(readOnly) == "false", idempotent: tool.Get("annotations", "idempotentHint").True()}
}

func (c *catalog) put(tool rpc.Value, v vintage) {
	name, schema := tool.Get("name").Text(), tool.Get("inputSchema")
	l := hintsOf(tool)
	l.mirrored, l.schema, l.outputSchema, l.vintage = map[string][]string{}, schema, tool.Get("outputSchema"), v
	l.lenient = sync.OnceValue(func() params.Lenient { return params.NewLenient(schema) })
	findMirrored(schema, nil, l.mirrored)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tools == nil {
		c.tools = map[string]listing{}
	}
	old, known := c.tools[name]
	if known && bytes.Equal(old.schema, schema) {
		l.lenient = old.lenient
	}
	if !known || !old.asked.After(v.asked) {
		c.tools[name] = l
	}
}

const maxMirrorDepth = 16

func findMirrored(schema rpc.Value, path []string, found map[string][]string) {
	if name := schema.Get("x-mcp-header").Text(); name != "" && len(path) > 0 {
		found[rpc.HeaderParam+name] = path
	}
	if properties := schema.Get("properties"); len(path) < maxMirrorDepth && strings.Contains(string(properties), "x-mcp-header") {
		for _, name := range properties.Names() {
			findMirrored(properties.Get(name), append(path[:len(path):len(path)], name), found)
		}
	}
}

// mirror returns a tools/call with the headers that its arguments call for, or m itself if its tool has none.
func (c *catalog) mirror(m *rpc.Message) *rpc.Message {
	l, _ := c.get(m.Params.Get("name").Text())
	if len(l.mirrored) == 0 || m.Version() == "" {
		return m
	}
	sent := *m
	sent.Header = l.header(m.Params.Get("arguments"))
	return &sent
}

// header returns the Mcp-Param headers that a call with args must carry over HTTP.
func (l listing) header(args rpc.Value) http.Header {
	h := http.Header{}
	for name, path := range l.mirrored {
		v := args.Get(path...)
		if number, ok := canon.Decimal(string(v)); ok {
			h.Set(name, number)
		} else if v.True() || string(v) == "false" {
			h.Set(name, string(v))
		} else if v.Given() {
			h.Set(name, rpc.EncodeHeader(v.Text()))
		}
	}
	return h
}
