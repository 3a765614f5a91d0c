package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

// storedError is the member of an output that holds a JSON-RPC error. Ledgers
// hold such outputs from versions that stored a server's error as its result.
const storedError = "execlayer/error"

// asStored is the reverse of [stored].
func asStored(response *rpc.Message) rpc.Value {
	if response.Error != nil {
		return rpc.Value(nil).With(response.Error, storedError)
	}
	return response.Result
}

// stored returns a stored output as a response. One that a person gave by hand
// need not be a tool result, and is then shown as text.
func stored(id, output rpc.Value) *rpc.Message {
	if failure := output.Get(storedError); failure != nil {
		return rpc.Response(id, "error", failure)
	}
	if output.Get("content") == nil && output.Get("structuredContent") == nil {
		result := rpc.Value(nil).With(rpc.Encode([]rpc.Value{text(string(output))}), "content")
		if output.IsObject() {
			result = result.With(output, "structuredContent")
		}
		output = result
	}
	return rpc.Response(id, "result", output)
}

// replay returns what the server answered to an earlier call, or nil if the reply is no such answer.
func (c *call) replay(reply execlayer.Reply) *rpc.Message {
	if reply.Status != execlayer.Succeeded && reply.Status != execlayer.Failed || c.withheld {
		return nil
	}
	record, output := c.record(reply.IntentID), rpc.Value(reply.Output)
	if reply.Status == execlayer.Failed {
		words, theirs := strings.CutPrefix(record.Reason, serverError+": ")
		if !theirs {
			return nil
		}
		output = failedResult(text(words))
		if whole, kept := c.p.recall.errors.get(record.ID); kept {
			output = asStored(whole)
		}
	}
	m := stored(c.request.ID, c.fitted(output))
	if record.Flag == ledger.FlagDoubled {
		return m.With(rpc.Encode(append(m.Result.Get("content").Items(), text(reply.Message))), "result", "content")
	}
	if !reply.Replayed && reply.Status == execlayer.Succeeded {
		return m
	}
	collects := c.collects(record)
	if collects && (!c.listed.idempotent || !c.wroteSince(record)) {
		return m
	}
	// Without these words, a model would take the result for a fresh effect.
	note := "This is the result of the same call, made earlier. It was not done again."
	if made := latest(record, ledger.EventRequested).Time; !made.IsZero() {
		note = fmt.Sprintf("This is the result of the same call made at %s. It was not done again.", made.Format(time.RFC3339))
	}
	if collects {
		note += " Other writes have followed it. If you mean to do it again now, make the call once more."
	}
	if m.Error != nil {
		return m.With(rpc.Encode(errorText(m)+" ("+note+")"), "error", "message")
	}
	return m.With(rpc.Encode(append(m.Result.Get("content").Items(), text(note))), "result", "content")
}

// fitted returns a result that a lookup found in a form that the client will take.
// A client throws away a success that does not fit its tool's outputSchema, and a
// read's element need not. Only a result with isError is exempt, so that is set,
// and the text says that the call succeeded.
func (c *call) fitted(output rpc.Value) rpc.Value {
	if output.Get("_meta", metaFound) == nil || !c.listed.outputSchema.Given() {
		return output
	}
	if spec, err := params.New[json.RawMessage](json.RawMessage(c.listed.outputSchema), params.Fields{}); err == nil && output.Get("structuredContent") != nil {
		if fit, err := spec.Parse(output.Get("structuredContent")); err == nil {
			return output.With(rpc.Value(fit.JSON), "structuredContent")
		}
	}
	content := append(output.Get("content").Items(), text("This reply is flagged as an error only because it does not have the tool's usual form. Do not do it again."))
	return failedResult(content...).With(output.Get("_meta"), "_meta")
}

// prompt is how soon a retry must collect a result for that to pass as its own.
const prompt = time.Minute

// collects reports whether the call is the prompt retry of the client that missed
// a round's reply. It asked for one effect and is told of one, so there is nothing to add.
func (c *call) collects(r ledger.Record) bool {
	// A record notes what its caller was told only when that changes, so one that had been heard has no new entry.
	first := !latest(r, ledger.EventTold).Time.Before(c.at)
	return first && requester(r) == c.s.user.Actor.ID && r.Conversation == c.conversation && c.p.now().Sub(endedAt(r)) <= prompt
}

func endedAt(r ledger.Record) time.Time {
	return latest(r, ledger.EventSucceeded, ledger.EventFound, ledger.EventRefused).Time
}

// wroteSince reports whether the client has sent another write since r was sent. If r set
// a value, that may have changed it, and the same call could be a wish to restore it.
func (c *call) wroteSince(r ledger.Record) bool {
	sent := latest(r, ledger.EventSent).Time
	recent := ledger.Query{Conversation: r.Conversation, UpdatedAfter: endedAt(r).Add(-prompt)} // it ended at most a minute ago
	for o, err := range c.p.writes.List(c.s.user.acting(context.Background()), recent) {
		if err != nil || o.ID != r.ID && requester(o) == requester(r) && latest(o, ledger.EventSent).Time.After(sent) {
			return true
		}
	}
	return false
}

func failedResult(content ...rpc.Value) rpc.Value {
	return rpc.Value(`{"isError":true}`).With(rpc.Encode(content), "content")
}
