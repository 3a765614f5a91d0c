package frameworks

import (
	"context"
	"encoding/json"

	"github.com/cloudwego/eino/components/model"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/flow/agent/react"
	"github.com/cloudwego/eino/schema"
	"github.com/eino-contrib/jsonschema"

	"example.com/execlayer"
)

// Eino answers one user message with a ReAct agent. ctx carries the actor and the request.
func Eino(ctx context.Context, chat model.ToolCallingChatModel, layer *execlayer.Layer, prompt string) (string, error) {
	offer, err := NewOffer(layer)
	if err != nil {
		return "", err
	}
	// Without this handler, a tool name that the model invents aborts the run.
	tools := compose.ToolsNodeConfig{UnknownToolsHandler: func(ctx context.Context, name, arguments string) (string, error) {
		return text(offer.Call(ctx, name, json.RawMessage(arguments))), nil
	}}
	for _, info := range offer.Tools {
		tools.Tools = append(tools.Tools, einoTool{offer, info})
	}
	agent, err := react.NewAgent(ctx, &react.AgentConfig{
		ToolCallingModel: chat, ToolsConfig: tools, MaxStep: 2 * maxTurns, StreamToolCallChecker: hasWholeCalls,
	})
	if err != nil {
		return "", err
	}
	message, err := agent.Generate(ctx, []*schema.Message{schema.UserMessage(prompt)})
	if err != nil {
		return "", err
	}
	return message.Content, nil
}

// hasWholeCalls reports whether the model's turn has tool calls, and was not cut short.
func hasWholeCalls(_ context.Context, turn *schema.StreamReader[*schema.Message]) (bool, error) {
	message, err := schema.ConcatMessageStream(turn)
	if err != nil {
		return false, err
	}
	return len(message.ToolCalls) > 0 && (message.ResponseMeta == nil || !cutShort(message.ResponseMeta.FinishReason)), nil
}

type einoTool struct {
	offer Offer
	info  execlayer.ToolInfo
}

func (t einoTool) Info(context.Context) (*schema.ToolInfo, error) {
	var s jsonschema.Schema
	if err := json.Unmarshal(t.info.Schema, &s); err != nil {
		return nil, err
	}
	return &schema.ToolInfo{Name: t.info.Name, Desc: t.info.Description, ParamsOneOf: schema.NewParamsOneOfByJSONSchema(&s)}, nil
}

// InvokableRun never returns an error: that would abort the run, and the model would not hear why.
func (t einoTool) InvokableRun(ctx context.Context, arguments string, _ ...tool.Option) (string, error) {
	return text(t.offer.Call(ctx, t.info.Name, json.RawMessage(arguments))), nil
}
