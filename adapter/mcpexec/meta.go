package mcpexec

import (
	"cmp"
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/execlayer"
)

// Names in _meta, which a host writes and a model cannot.
const (
	metaRequest      = "execlayer/request"
	metaConversation = "execlayer/conversation"
	metaIntent       = "execlayer/intent"
	metaReply        = "execlayer/reply"
)

// withMeta adds to ctx the request and the intent that a host has named. Only
// strings will do: the SDK has rounded any number by now.
func withMeta(ctx context.Context, meta mcp.Meta) (context.Context, error) {
	request := execlayer.RequestFrom(ctx)
	if err := cmp.Or(fill(&request.ID, meta, metaRequest), fill(&request.Conversation, meta, metaConversation)); err != nil {
		return nil, err
	}
	ctx = execlayer.WithRequest(ctx, request)
	if meta[metaIntent] == nil {
		return ctx, nil
	}
	values, _ := meta[metaIntent].([]any)
	if len(values) == 0 {
		values = []any{meta[metaIntent]}
	}
	// An intent counts across its tenant. One that a client names counts only for
	// that client's actor, or it could collect the result of another's.
	parts := []string{"actor " + execlayer.ActorFrom(ctx).ID}
	for _, v := range values {
		part, _ := v.(string)
		if part == "" {
			return nil, fmt.Errorf("the host must give %s in _meta as a string or an array of strings, none empty", metaIntent)
		}
		parts = append(parts, part)
	}
	return execlayer.WithIntent(ctx, "mcp", parts...), nil
}

// fill sets field to a string in meta, if that is there.
func fill(field *string, meta mcp.Meta, name string) error {
	switch value := meta[name].(type) {
	case nil:
	case string:
		*field = value
	default:
		return fmt.Errorf("the host must give %s in _meta as a string", name)
	}
	return nil
}

func replyMeta(r execlayer.Reply) mcp.Meta {
	return mcp.Meta{metaReply: struct {
		Status            execlayer.Status `json:"status"`
		IntentID          string           `json:"intent_id,omitempty"`
		Replayed          bool             `json:"replayed,omitempty"`
		RetryAfterSeconds int              `json:"retry_after_seconds,omitempty"`
		Receipt           string           `json:"receipt,omitempty"`
		Earlier           execlayer.Status `json:"earlier,omitempty"`
	}{r.Status, r.IntentID, r.Replayed, r.RetryAfterSeconds, r.Receipt, r.Earlier}}
}
