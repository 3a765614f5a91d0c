package frameworks

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"

	"example.com/execlayer"
)

// OpenAI answers one user message with Chat Completions. ctx carries the actor and the request.
func OpenAI(ctx context.Context, client openai.Client, model string, layer *execlayer.Layer, prompt string) (string, error) {
	params := openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)}}
	for _, tool := range layer.Tools() {
		// The SDK's own Parameters is a map, which would round the schema's numbers.
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(param.Override[openai.FunctionDefinitionParam](
			map[string]any{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema})))
	}
	for range maxTurns {
		completion, err := client.Chat.Completions.New(ctx, params)
		if err != nil {
			return "", err
		}
		if len(completion.Choices) == 0 {
			return "", errors.New("the model gave no answer")
		}
		message := completion.Choices[0].Message
		if len(message.ToolCalls) == 0 {
			return message.Content, nil
		}
		params.Messages = append(params.Messages, message.ToParam())
		for _, call := range message.ToolCalls {
			reply := layer.Call(ctx, call.Function.Name, json.RawMessage(call.Function.Arguments))
			params.Messages = append(params.Messages, openai.ToolMessage(text(reply), call.ID))
		}
	}
	return "", errTurns
}
