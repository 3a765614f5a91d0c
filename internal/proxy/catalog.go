package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
)

// listing is what a server's tool list says of one tool.
type listing struct {
	listed, readOnly, idempotent bool
	mirrored                     map[string][]string // by header, the path of the argument that it mirrors
}

// catalog remembers the tool lists that pass by.
type catalog struct {
	mu      sync.Mutex
	tools   map[string]listing
	edition int // how often the server has said that its list changed
}

func (c *catalog) get(name string) (_ listing, edition int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tools[name], c.edition
}

func (c *catalog) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tools, c.edition = nil, c.edition+1
}

// put notes a tool from a list that was asked for at edition. If the server has
// announced a change since, the list may be the old one, and vouches for nothing.
func (c *catalog) put(tool rpc.Value, edition int) {
	l := listing{
		listed: true, mirrored: map[string][]string{},
		readOnly: tool.Get("annotations", "readOnlyHint").True(), idempotent: tool.Get("annotations", "idempotentHint").True(),
	}
	findMirrored(tool.Get("inputSchema"), nil, l.mirrored)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tools == nil {
		c.tools = map[string]listing{}
	}
	if edition != c.edition {
		l = listing{mirrored: l.mirrored}
	}
	c.tools[tool.Get("name").Text()] = l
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

// learn takes in tools from a server's list, which may be the whole of it.
func (p *Proxy) learn(tools []rpc.Value, edition int, whole bool) {
	for _, tool := range tools {
		p.catalog.put(tool, edition)
		// The worker runs an approved call only if its tool is wrapped.
		if name := tool.Get("name").Text(); p.cfg.File.waits && !p.isRead(name) {
			if err := p.wrap(name, false); err != nil {
				p.cfg.Logger.Warn("cannot wrap a tool", "error", err)
			}
		}
	}
	for name, d := range p.cfg.File.tools {
		if l, latest := p.catalog.get(name); whole && latest == edition && !l.listed {
			p.cfg.Logger.Warn("the file declares a tool that the server does not list", "tool", name, "at", d.pos)
		}
	}
}

// listWait bounds the proxy's own request for the tool list. Without the list,
// a tool counts as a write.
const listWait = 5 * time.Second

// describe makes sure that the server has been asked about a call's tool, since
// a client need not list the tools before it calls one.
func (s *session) describe(c *call) {
	if l, _ := s.p.catalog.get(c.name); l.listed {
		return
	}
	select {
	case s.listing <- struct{}{}:
		defer func() { <-s.listing }()
	case <-c.ctx.Done():
		return
	}
	if l, edition := s.p.catalog.get(c.name); !l.listed && s.listed <= edition {
		ctx, cancel := context.WithTimeout(c.ctx, listWait)
		defer cancel()
		tools, err := listTools(ctx, s.conn, protocolMeta(c.request))
		if s.p.learn(tools, edition, err == nil); c.ctx.Err() == nil {
			s.listed = edition + 1
		}
	}
}

const maxPages = 1000

// listTools reads every page of a server's tool list.
func listTools(ctx context.Context, conn upstream.Conn, meta rpc.Value) (tools []rpc.Value, _ error) {
	params := rpc.Value("{}")
	for range maxPages {
		response, err := ask(ctx, conn, rpc.ListTools, params, meta)
		if err == nil && response.Error != nil {
			err = fmt.Errorf("the server answered %q", errorText(response))
		}
		if err != nil {
			return tools, fmt.Errorf("cannot list the tools: %w", err)
		}
		tools = append(tools, response.Result.Get("tools").Items()...)
		next := response.Result.Get("nextCursor")
		if next.Text() == "" {
			return tools, nil
		}
		params = params.With(next, "cursor")
	}
	return tools, errors.New("the server's tool list does not end")
}

// ask makes a request of the proxy's own.
func ask(ctx context.Context, conn upstream.Conn, method string, params, meta rpc.Value) (*rpc.Message, error) {
	return conn.Start(ctx, ownRequest(method, params, meta), nil)()
}

func ownRequest(method string, params, meta rpc.Value) *rpc.Message {
	if meta != nil {
		params = params.With(meta, "_meta")
	}
	return rpc.Request(rpc.NewID(), method, params)
}

// protocolMeta returns the part of a request's _meta that every request needs
// from 2026-07-28, and nil before that.
func protocolMeta(request *rpc.Message) (meta rpc.Value) {
	given := request.Params.Get("_meta")
	for _, name := range []string{"protocolVersion", "clientInfo", "clientCapabilities"} {
		if v := given.Get(rpc.MetaPrefix + name); v != nil {
			meta = meta.With(v, rpc.MetaPrefix+name)
		}
	}
	return meta
}
