// Package frameworks holds a recipe for each of openai-go, anthropic-sdk-go and
// Eino, to be copied into an application. Its tests run them with the real SDKs
// against a scripted model.
//
// Wrap each write that has no business key with ConfirmRepeats. A recipe returns
// an error when the model's API fails, though a tool may have run by then, and the
// user's "try again" must not run it twice.
package frameworks

import (
	"encoding/json"
	"errors"

	"example.com/execlayer"
)

const maxTurns = 10

var errTurns = errors.New("the model was still calling tools after the last turn")

// cutShort reports whether a turn ended before the model had finished. Its last
// call may have lost its arguments, and none at all would run as {}.
func cutShort(finishReason string) bool {
	return finishReason == "length" || finishReason == "max_tokens" || finishReason == "content_filter"
}

// text is a reply as a model reads it.
func text(reply execlayer.Reply) string {
	b, err := json.Marshal(reply)
	if err != nil { // only a middleware can make an output that is not JSON
		return reply.Message
	}
	return string(b)
}
