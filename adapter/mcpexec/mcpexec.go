// Package mcpexec serves a layer's tools from a server of the official MCP SDK.
//
// Arguments and outputs travel as raw JSON, so integers past 2^53, which the
// SDK's typed handlers round, keep every digit.
package mcpexec

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/execlayer"
)

// Options adjusts [AddTools]. The zero value serves every tool.
type Options struct {
	// Serve reports whether to offer a tool. Nil offers all.
	Serve func(execlayer.ToolInfo) bool
	// Context is given a context with the default actor, and returns the call's:
	// with a tenant, say, or a request. What the host names in _meta is added
	// after it. An error denies the call, and its text is shown to the client.
	Context func(context.Context, *mcp.CallToolRequest) (context.Context, error)
	// Logger is told of trouble that no client hears. Nil means [slog.Default].
	Logger *slog.Logger
}

// AddTools adds the tools that are wrapped in l by now to s. If one cannot be
// served, it adds none.
//
// A call's actor is the verified bearer token's UserID, with its scopes as
// roles. With no token, as over stdio, it is the actor of the context that the
// server was run with. A host can name the request, the conversation and the
// intent in the call's _meta.
//
// A call whose effect did not happen, or is not known to have, is a result with
// isError and never a protocol error, so that the model reads why.
func AddTools(s *mcp.Server, l *execlayer.Layer, opts Options) error {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	var tools []*mcp.Tool
	for _, info := range l.Tools() {
		if opts.Serve != nil && !opts.Serve(info) {
			continue
		}
		var schema struct{ Type string }
		if json.Unmarshal(info.Schema, &schema) != nil || schema.Type != "object" {
			return fmt.Errorf(`mcpexec: MCP needs the schema of tool %q to have "type": "object"; change its In or its Schema, or leave it out with Options.Serve`, info.Name)
		}
		tools = append(tools, describe(info))
	}
	h := handler{l, opts}
	for _, t := range tools {
		s.AddTool(t, h.call)
	}
	return nil
}

func describe(info execlayer.ToolInfo) *mcp.Tool {
	hints := &mcp.ToolAnnotations{ReadOnlyHint: info.ReadOnly, IdempotentHint: info.Idempotent}
	if info.Irreversible { // no declaration says that a write only adds, so the hint is never false
		hints.DestructiveHint = new(true)
	}
	return &mcp.Tool{Name: info.Name, Description: info.Description, InputSchema: info.Schema, Annotations: hints}
}

type handler struct {
	layer *execlayer.Layer
	Options
}

func (h handler) call(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	scoped, refusal := h.scope(ctx, req)
	if refusal != nil {
		return result(req.Params.Name, *refusal), nil
	}
	reply := h.layer.Call(scoped, req.Params.Name, req.Params.Arguments)
	if ctx.Err() != nil && reply.IntentID != "" && !reply.Status.Open() && reply.Status != execlayer.Conflict {
		// The client has cancelled or gone, so it will not read this ending. A
		// conflict names another call's intent, whose ending may have been heard.
		if err := h.layer.MarkUnheard(scoped, reply.IntentID); err != nil && !errors.Is(err, execlayer.ErrForbidden) {
			h.Logger.Warn("mcpexec: cannot record that a reply was lost", "intent", reply.IntentID, "error", err)
		}
	}
	return result(req.Params.Name, reply), nil
}

// scope returns the context of a call, or the reply that refuses it.
func (h handler) scope(ctx context.Context, req *mcp.CallToolRequest) (context.Context, *execlayer.Reply) {
	refuse := func(status execlayer.Status, err error) (context.Context, *execlayer.Reply) {
		return nil, &execlayer.Reply{Status: status, Message: fmt.Sprintf("This call of %s was refused: %v. It sent nothing.", req.Params.Name, err)}
	}
	verified := req.Extra != nil && req.Extra.TokenInfo != nil
	if verified {
		ctx = execlayer.WithActor(ctx, execlayer.Actor{ID: req.Extra.TokenInfo.UserID, Roles: req.Extra.TokenInfo.Scopes})
	}
	var err error
	if h.Context != nil {
		if ctx, err = h.Context(ctx, req); err != nil {
			return refuse(execlayer.Denied, err)
		}
	}
	if verified && execlayer.ActorFrom(ctx).ID == "" { // all such callers would share their intents
		return refuse(execlayer.Denied, errors.New("its token names no user; the server's verifier must set TokenInfo.UserID"))
	}
	if ctx, err = withMeta(ctx, req.Params.Meta); err != nil {
		return refuse(execlayer.Invalid, err)
	}
	return ctx, nil
}

// result is a reply as MCP carries it. A plain success is its output alone;
// anything else needs its message too.
func result(tool string, reply execlayer.Reply) *mcp.CallToolResult {
	res := &mcp.CallToolResult{IsError: !reply.Status.Done(), Meta: replyMeta(reply)}
	say := func(text string) { res.Content = append(res.Content, &mcp.TextContent{Text: text}) }
	hasOutput := len(reply.Output) > 0
	if reply.Status != execlayer.Succeeded || !hasOutput {
		if say(reply.Message); hasOutput {
			say(string(reply.Output))
		}
		return res
	}
	if say(string(reply.Output)); reply.Replayed || reply.Message != tool+" succeeded." { // it may give a receipt, or tell of a doubling
		say(reply.Message)
	}
	if bytes.HasPrefix(reply.Output, []byte("{")) { // older clients throw on any other value
		res.StructuredContent = reply.Output
	}
	return res
}
