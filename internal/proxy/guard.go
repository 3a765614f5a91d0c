package proxy

import (
	"cmp"
	"encoding/json"
	"time"

	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

// Some clients time out without a word, so the proxy cannot know whether a reply
// was heard. Under the guard it does not rest on a guess: a repeat is held, and
// the agent says with a receipt whether it means another.

const (
	// confirmRepeats is a write's ConfirmRepeats under the guard.
	confirmRepeats = 10 * time.Minute
	// slowCall is how long a client is trusted to be still waiting.
	slowCall = 5 * time.Second
)

// repeatable reports whether to believe a server's hint that a repeat does no
// harm. It is not true of a marked write, whose text differs each time.
func (d declaration) repeatable(l listing) bool {
	return l.idempotent && !d.ownRepeats && d.RepeatAfter == 0 && d.mark == nil
}

// remote returns what the layer cannot see of the call's client.
func (c *call) remote(d declaration) scope.Remote {
	r := scope.Remote{Repeatable: d.repeatable(c.listed), Gist: gist}
	// A server's hint counts once another write may have changed what the first one set.
	// Otherwise a call that has waited for a person must be able to collect its result.
	r.NeverReplay = c.p.cfg.Guard && (r.Repeatable && c.followsAnother() || d.Idempotent && !c.p.cfg.File.waits) && !c.named && !d.Irreversible
	if c.confirms && !r.Repeatable {
		r.MayHaveLeft = c.mayHaveLeft
	}
	r.Hides = func(round ledger.Record) bool {
		stranger := c.isStranger(round)
		if stranger {
			c.hidden = append(c.hidden, round.ID)
		}
		return stranger
	}
	return r
}

// followsAnother reports whether the last write of this tool that was sent for the user was a different call.
func (c *call) followsAnother() bool {
	last, sent := c.p.recall.writes.get(c.twin.series())
	return sent && last != c.twin
}

// gist returns a stored result's text or, if it has none, all of it.
func gist(output []byte) string {
	if !json.Valid(output) {
		return string(output)
	}
	answer := stored(nil, output)
	if blocks := answer.Result.Get("content").Items(); len(blocks) > 0 && answer.Result.Get("_meta", metaFound) != nil {
		return blocks[0].Get("text").Text() // what the lookup found, without the proxy's note
	}
	return cmp.Or(errorText(answer), string(output))
}

// mayHaveLeft reports whether the client has had no answer for so long that it may have timed out.
func (c *call) mayHaveLeft() bool {
	since := c.waiting.Load()
	return since != nil && c.p.now().Sub(*since) > c.p.declared(c.name).slow
}

// cleanArguments takes out of a call what is the proxy's own: a receipt, which the
// server would refuse, and marks that the model has copied from earlier results.
func (c *call) cleanArguments() {
	args := c.request.Params.Get("arguments")
	clean := args
	if receipt := args.Get(params.ReceiptField); receipt != nil {
		c.separateFrom, clean = receipt.Text(), args.Without(params.ReceiptField)
	}
	if m := c.p.declared(c.request.Params.Get("name").Text()).mark; m != nil {
		clean = m.remove(clean)
	}
	if string(clean) != string(args) {
		c.request = c.request.With(clean, "params", "arguments")
	}
}

// receiptProperty is the schema of the argument that takes a receipt.
var receiptProperty = rpc.Value(params.WithReceiptField(json.RawMessage("{}"))).Get("properties", params.ReceiptField)

// offerReceipts returns a page of the tool list in which each write that can be
// held has the argument for a receipt. All else stays as the server wrote it.
func (s *session) offerReceipts(page *rpc.Message) *rpc.Message {
	tools, changed := page.Result.Get("tools").Items(), false
	for i, tool := range tools {
		name := tool.Get("name").Text()
		l, d := hintsOf(tool), s.p.declared(name)
		if d.ConfirmRepeats > 0 && !s.p.isRead(name, l) && !d.repeatable(l) && tool.Get("inputSchema").IsObject() {
			tools[i], changed = tool.With(receiptProperty, "inputSchema", "properties", params.ReceiptField), true
		}
	}
	if !changed {
		return page
	}
	return page.With(rpc.Encode(tools), "result", "tools")
}

// warnUnguarded comes when serving begins, since programs read a listener's address from the first line of the log.
func (p *Proxy) warnUnguarded() {
	if !p.cfg.Guard {
		p.cfg.Logger.Warn("without --guard, a retry takes effect twice if its client timed out without cancelling, or if the server reported a lost reply as an error")
	}
}
