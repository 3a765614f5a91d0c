package proxy

import (
	"cmp"
	"context"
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
)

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
	standIn := fmt.Sprintf("mcp:%.200s", cmp.Or(meta.Get(rpc.MetaPrefix+"clientInfo", "name").Text(), c.s.client))
	c.s.mu.Unlock()
	request.Conversation = cmp.Or(request.Conversation, standIn)

	d := c.p.cfg.File.tools[c.name]
	listed, _ := c.p.catalog.get(c.name)
	switch c.named = intent != nil; {
	case c.named:
		// An intent counts across its tenant, and one actor must not collect another's result.
		ctx = execlayer.WithIntent(ctx, "actor "+c.p.cfg.Actor.ID, intent...)
	case len(d.KeyFields) > 0:
	case request.ID == "" || listed.idempotent: // A, B, A must end as A, and the repeat does no harm
		request.ID = cmp.Or(request.ID, standIn)
		ctx = scope.WithStandIn(ctx, cmp.Or(d.RepeatAfter, time.Nanosecond))
	}
	return execlayer.WithRequest(ctx, request), nil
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
