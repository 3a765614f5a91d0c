package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/proxy/rpc"
)

// The names in _meta by which a host and the proxy speak.
const (
	metaRequest      = "execlayer/request"
	metaConversation = "execlayer/conversation"
	metaIntent       = "execlayer/intent"
	metaReply        = "execlayer/reply"
	metaRemoteID     = "execlayer/remote_id" // in a stored result
	metaFound        = "execlayer/found"     // in a stored result that a lookup gave
)

// standInPrefix begins the request and the conversation of a call whose host names none.
const standInPrefix = "mcp:"

// identify returns ctx with what tells a repeat of the call from a new one.
//
// MCP has nothing that survives a retry, so unless the host names a request, all
// of a client's calls count as one request, which outlives sessions and restarts,
// and in which a call is new as soon as its twin has been heard.
func (c *call) identify(ctx context.Context) (context.Context, error) {
	meta := c.request.Params.Get("_meta")
	request, err := readRequest(meta)
	if err != nil {
		return nil, err
	}
	intent, err := readIntent(meta.Get(metaIntent))
	if err != nil {
		return nil, err
	}
	c.s.mu.Lock()
	standIn := fmt.Sprintf("%s%.200s", standInPrefix, cmp.Or(meta.Get(rpc.MetaPrefix+"clientInfo", "name").Text(), c.s.client))
	c.s.mu.Unlock()
	request.Conversation = cmp.Or(request.Conversation, standIn)
	c.conversation = request.Conversation

	d, args := c.p.declared(c.name), c.request.Params.Get("arguments")
	var repeatAfter time.Duration
	switch c.named = intent != nil; {
	case c.named:
		// An intent counts across its tenant, and one actor must not collect another's result.
		ctx = execlayer.WithIntent(ctx, "actor "+c.s.user.Actor.ID, intent...)
	case len(d.KeyFields) > 0:
	case request.ID == "" || c.listed.idempotent || d.ConfirmRepeats > 0: // A, B, A must not replay A
		request.ID, repeatAfter = cmp.Or(request.ID, standIn), cmp.Or(d.RepeatAfter, time.Nanosecond)
	}
	if c.p.isRead(c.name, c.listed) {
		return execlayer.WithRequest(ctx, request), nil
	}
	if c.twin = c.p.twinOf(c.s.user, c.name, request.ID, args); c.named {
		c.twin.scope = fmt.Sprintf("%q", intent)
	}
	c.confirms = d.ConfirmRepeats > 0 && !c.named
	ctx = scope.WithRemote(execlayer.WithReceipt(ctx, c.separateFrom), c.remote(d))
	if repeatAfter > 0 {
		// A stranger's call that it held has made the layer take the reply for heard.
		if !c.confirms && c.s.anonymous && len(c.owed(func(owed debt) bool { return owed.twin == c.twin })) > 0 {
			repeatAfter = max(repeatAfter, c.p.expiry(d))
		}
		ctx = scope.WithStandIn(ctx, repeatAfter)
	}
	return execlayer.WithRequest(ctx, request), nil
}

// twin is equal for two writes of one user if the layer would take one for a repeat
// of the other. The layer names a call's intent only once the call is over, and
// the proxy must know sooner which attempt a retry is waiting for.
type twin struct {
	user        *user
	tool, scope string
	digest      [sha256.Size]byte
}

// series names all of one user's calls of the tool.
func (t twin) series() string { return fmt.Sprintf("%p %s", t.user, t.tool) }

func (p *Proxy) twinOf(u *user, tool, request string, args rpc.Value) twin {
	t, d := twin{user: u, tool: tool, scope: request}, p.declared(tool)
	if len(d.KeyFields) > 0 {
		l, _ := u.catalog.get(tool)
		if args = rpc.Value(l.read(json.RawMessage(args))); !d.PerRequest {
			t.scope = ""
		}
	}
	if parsed, err := d.spec.Parse(args); err == nil {
		t.digest = parsed.Digest
	} else {
		t.digest = sha256.Sum256(args)
	}
	return t
}

func readRequest(meta rpc.Value) (execlayer.Request, error) {
	for _, name := range []string{metaRequest, metaConversation} {
		if v := meta.Get(name); v.Given() && v[0] != '"' {
			return execlayer.Request{}, fmt.Errorf("the host must give %s in _meta as a string", name)
		}
	}
	return execlayer.Request{ID: meta.Get(metaRequest).Text(), Conversation: meta.Get(metaConversation).Text()}, nil
}

func readIntent(v rpc.Value) (parts []string, _ error) {
	if part := v.Text(); part != "" {
		return []string{part}, nil
	}
	if v.Given() && (json.Unmarshal(v, &parts) != nil || len(parts) == 0 || slices.Contains(parts, "")) {
		return nil, fmt.Errorf("the host must give %s in _meta as a string or an array of strings, none empty", metaIntent)
	}
	return parts, nil
}
