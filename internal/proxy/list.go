package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
)

// learn takes in tools from a server's list, which may be the whole of it.
func (s *session) learn(tools []rpc.Value, v vintage, whole bool) {
	p, catalog := s.p, &s.user.catalog
	var names []string
	for _, tool := range tools {
		catalog.put(tool, v)
		name := tool.Get("name").Text()
		names = append(names, name)
		// The worker runs an approved call only if its tool is wrapped.
		if l, _ := catalog.get(name); p.cfg.File.waits && !p.isRead(name, l) {
			if err := p.wrap(name, false, true); err != nil {
				p.cfg.Logger.Warn("cannot wrap a tool", "error", err)
			}
		}
	}
	_, edition := catalog.get("")
	whole = whole && edition == v.edition
	if p.ruled.see(names, whole); !whole || s.warned.Swap(true) {
		return
	}
	if why := p.ruled.mistake(); why != "" {
		p.cfg.Logger.Error("refusing every call but declared reads", "because", why)
	}
	for name, d := range p.cfg.File.tools {
		if l, _ := catalog.get(name); !l.listed {
			p.cfg.Logger.Warn("the file declares a tool that the server does not list", "tool", name, "at", d.pos)
		}
		if d.lookup == nil {
			continue
		}
		if l, _ := catalog.get(d.lookup.tool); !l.listed {
			p.cfg.Logger.Error("a lookup names a tool that the server does not list, so it can settle nothing", "tool", d.lookup.tool, "at", d.lookup.named.Pos())
		}
	}
}

const (
	// listWait bounds the proxy's own request for the tool list. Without the list,
	// a tool counts as a write, or under rules is not called.
	listWait = 5 * time.Second
	// listPause is how long it then goes without asking again.
	listPause = time.Minute
)

// describe returns the listing of a call's tool. It asks the server if need be,
// since a client need not list the tools before it calls one.
//
// It is an error if there are rules and the server has not answered: without the
// schema, a rule about true would let "true" through.
func (s *session) describe(c *call) (listing, error) {
	var err error
	if !s.knows(c) {
		select {
		case s.listing <- struct{}{}:
			err = s.relist(c)
			<-s.listing
		case <-c.ctx.Done():
		}
	}
	l, _ := s.user.catalog.get(c.name)
	if !l.freshAt(c.at) {
		l = l.doubted()
	}
	if l.schema != nil && !s.p.ruled.unchecked() {
		return l, nil
	}
	return l, err
}

// knows reports whether the catalog has all that a call needs.
func (s *session) knows(c *call) bool {
	l, _ := s.user.catalog.get(c.name)
	// Many servers give a ttlMs of 0. A write is not worth a list for each call if nothing rests on its listing.
	plain := l.ttl == 0 && !l.readOnly && !l.idempotent && s.p.cfg.File.rules == nil && len(s.p.declared(c.name).KeyFields) == 0
	return l.listed && (l.freshAt(c.at) || plain) && !s.p.ruled.unchecked()
}

// relist reads the whole list, unless the session's last reading will do.
func (s *session) relist(c *call) error {
	_, edition := s.user.catalog.get("")
	if s.knows(c) || s.listed.edition == edition && s.listed.freshAt(c.at) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, listWait)
	defer cancel()
	v := vintage{edition: edition, asked: s.p.now()}
	tools, ttl, err := listTools(ctx, s.conn, protocolMeta(c.request))
	v.ttl = ttl
	if s.learn(tools, v, err == nil); err != nil {
		v.ttl = listPause
	}
	if errors.Is(err, errNoAnswer) && s.p.cfg.File.rules != nil {
		return err
	}
	if c.ctx.Err() == nil {
		s.listed = v
	}
	return nil
}

const maxPages = 1000

var errNoAnswer = errors.New("cannot list the tools")

// listTools reads every page of a server's tool list, and how long it stays fresh.
func listTools(ctx context.Context, conn upstream.Conn, meta rpc.Value) (tools []rpc.Value, ttl time.Duration, _ error) {
	params, ttl := rpc.Value("{}"), forever
	for range maxPages {
		response, err := ask(ctx, conn, rpc.ListTools, params, meta)
		if err != nil {
			return tools, ttl, fmt.Errorf("%w: %w", errNoAnswer, err)
		}
		if response.Error != nil {
			return tools, ttl, fmt.Errorf("cannot list the tools: the server answered %q", errorText(response))
		}
		tools, ttl = append(tools, response.Result.Get("tools").Items()...), min(ttl, ttlOf(response))
		// From 2026-07-28 an empty cursor is a cursor. Older servers end their list
		// with one, and so does a server that hands back the one it was given.
		next := response.Result.Get("nextCursor")
		if !next.Given() || next.Text() == "" && (meta == nil || string(params.Get("cursor")) == string(next)) {
			return tools, ttl, nil
		}
		params = params.With(next, "cursor")
	}
	return tools, ttl, errors.New("the server's tool list does not end")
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

func ownCall(tool string, args, meta rpc.Value) *rpc.Message {
	return ownRequest(rpc.CallTool, rpc.Value(nil).With(rpc.Encode(tool), "name").With(args, "arguments"), meta)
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
