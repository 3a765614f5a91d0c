package frameworks

import (
	"context"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	"example.com/execlayer"
)

// Anthropic answers one user message with the Messages API. ctx carries the actor and the request.
func Anthropic(ctx context.Context, client anthropic.Client, model anthropic.Model, layer *execlayer.Layer, prompt string) (string, error) {
	offer, err := NewOffer(layer)
	if err != nil {
		return "", err
	}
	params := anthropic.MessageNewParams{Model: model, MaxTokens: 1024,
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))}}
	for _, tool := range offer.Tools {
		params.Tools = append(params.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name: tool.Name, Description: anthropic.String(tool.Description),
			InputSchema: param.Override[anthropic.ToolInputSchemaParam](tool.Schema),
		}})
	}
	for range maxTurns {
		message, err := client.Messages.New(ctx, params)
		if err != nil {
			return "", err
		}
		var said string
		var results []anthropic.ContentBlockParamUnion
		for _, block := range message.Content {
			said += block.Text
			// A call that MaxTokens cut short may have lost some of its arguments.
			if block.Type == "tool_use" && message.StopReason == anthropic.StopReasonToolUse {
				reply := offer.Call(ctx, block.Name, block.Input)
				failed := !reply.Status.Done() && !reply.Status.Open()
				results = append(results, anthropic.NewToolResultBlock(block.ID, text(reply), failed))
			}
		}
		if len(results) == 0 {
			return said, nil
		}
		params.Messages = append(params.Messages, message.ToParam(), anthropic.NewUserMessage(results...))
	}
	return "", errTurns
}
