package proxy

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/retry"
)

// serverError begins the stored reason of a round that ended in the server's error.
const serverError = "the server answered with an error"

// outcome tells the layer what a write's response proves.
func (a *attempt) outcome(d declaration) (json.RawMessage, error) {
	switch r := a.response; {
	case a.err != nil && a.begun:
		return nil, a.err // whatever became of the continuation, the first request was taken
	case errors.Is(a.err, upstream.ErrNotSent):
		return nil, retry.NotApplied(a.err)
	case a.err != nil:
		return nil, a.err
	case needsInput(r):
		// The continuation starts the same round again, under the same key and approval.
		return nil, retry.NotApplied(scope.CallersMove{Err: errors.New("the server asked the client for input")})
	case isError(r):
		return nil, a.failure(d, r)
	case r.Result == nil:
		return nil, errors.New("the server's reply has no result")
	}
	return a.search.identified(a.response.Result), nil
}

// failure says what an error from the server proves.
func (a *attempt) failure(d declaration, r *rpc.Message) error {
	words := d.words(r)
	err := errors.New(serverError + ": " + words)
	switch {
	case turnedAway(r) && !a.begun:
		return retry.NotApplied(scope.CallersMove{Err: err})
	case a.doubts(d, r):
		return err
	case d.refusals.match(r):
		return retry.Refused(errors.New(words))
	}
	// Nothing is at stake on one effect, so the error ends the round, as the
	// agent would take it without a proxy.
	a.s.p.recall.keepError(a.intent, r)
	return retry.Refused(err)
}

// words returns an error's text as it may be stored, which is in the clear.
func (d declaration) words(r *rpc.Message) string {
	if slices.ContainsFunc(d.SecretOutput, func(field string) bool { return strings.HasPrefix(field, "content") }) {
		return "(withheld, since the tool's text is secret)"
	}
	return errorText(r)
}

// doubts reports whether an error from the server leaves the outcome unknown.
func (a *attempt) doubts(d declaration, r *rpc.Message) bool {
	switch {
	case turnedAway(r) && !a.begun:
		return false
	case d.doubts.match(r):
		return true
	case d.refusals.match(r):
		return false
	}
	// An operation that happens once must not lose its key to an error, and a batch may have stopped halfway.
	return a.once(d) || d.lookup != nil && d.lookup.each != nil || a.s.p.cfg.Guard && soundsLost(r)
}

// once reports whether the attempt's operation happens once, by its key or its name.
func (a *attempt) once(d declaration) bool {
	switch {
	case len(d.KeyFields) > 0 && !d.Idempotent:
		return true
	case a.call != nil:
		return a.call.named
	}
	// The record does not say whether its host named it. Only a stand-in request shows that it did not.
	return !d.Idempotent && !strings.HasPrefix(a.twin.scope, standInPrefix)
}

// turnedAway reports whether MCP itself says that an error's request was not
// processed, and is to be made again once the client has done what the error asks.
func turnedAway(r *rpc.Message) bool {
	return r.Unread || slices.Contains([]int{
		rpc.CodeHeaderMismatch, rpc.CodeMissingCapability, rpc.CodeUnsupportedVersion, rpc.CodeSignInRequired,
	}, r.Code())
}

func isError(r *rpc.Message) bool { return r.Error != nil || r.Result.Get("isError").True() }

// errorText returns the words of a JSON-RPC error, or of a result.
func errorText(r *rpc.Message) string {
	if r.Error != nil {
		return r.Error.Get("message").Text()
	}
	var texts []string
	for _, block := range r.Result.Get("content").Items() {
		if text := block.Get("text").Text(); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}
