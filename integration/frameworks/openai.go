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
	return openAI(ctx, client, model, layer, prompt, false)
}

// OpenAIStrict is [OpenAI] in strict mode, for each tool whose schema that mode can express.
func OpenAIStrict(ctx context.Context, client openai.Client, model string, layer *execlayer.Layer, prompt string) (string, error) {
	return openAI(ctx, client, model, layer, prompt, true)
}

func openAI(ctx context.Context, client openai.Client, model string, layer *execlayer.Layer, prompt string, strict bool) (string, error) {
	offer, err := NewOffer(layer)
	if err != nil {
		return "", err
	}
	params := openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)}}
	for _, tool := range offer.Tools {
		// The SDK's own Parameters is a map, which would round the schema's numbers.
		function := map[string]any{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema, "strict": false}
		if schema, ok := strictSchema(tool.Schema); strict && ok {
			function["parameters"], function["strict"] = schema, true
		}
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(param.Override[openai.FunctionDefinitionParam](function)))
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
		if len(message.ToolCalls) == 0 || cutShort(completion.Choices[0].FinishReason) {
			return message.Content, nil
		}
		params.Messages = append(params.Messages, message.ToParam())
		for _, call := range message.ToolCalls {
			reply := offer.Call(ctx, call.Function.Name, json.RawMessage(call.Function.Arguments))
			params.Messages = append(params.Messages, openai.ToolMessage(text(reply), call.ID))
		}
	}
	return "", errTurns
}
