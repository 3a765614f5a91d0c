package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

// heldByError holds a call that may be the reworded retry of one whose error was
// never heard. The layer lets a failure hold nothing, but this kind may have done
// part of its work, so the client is shown it once.
func (c *call) heldByError(ctx context.Context) (execlayer.Reply, bool) {
	if c.named || c.confirms || len(c.p.declared(c.name).KeyFields) > 0 {
		return execlayer.Reply{}, false
	}
	for _, d := range c.owed(func(d debt) bool {
		return d.twin.user == c.twin.user && d.twin.tool == c.twin.tool && d.twin.scope == c.twin.scope && d.twin != c.twin
	}) {
		failure, failed := c.p.recall.errors.get(d.intent)
		if !failed {
			continue
		}
		if r := c.record(d.intent); r.State == ledger.Failed && !c.isStranger(r) && c.p.writes.Outcome(ctx, d.intent).Status == execlayer.Failed {
			return execlayer.Reply{Status: execlayer.Held, Earlier: execlayer.Failed, IntentID: d.intent, Output: json.RawMessage(asStored(failure))}, true
		}
	}
	return execlayer.Reply{}, false
}

// tracksRounds reports whether s must remember which rounds are its own, for [call.isStranger].
func (s *session) tracksRounds() bool { return s.anonymous && !s.shared }

// isStranger reports whether r's present round may be another person's. A listener with no
// users file takes everyone who runs one client application for one actor, and
// can be sure only of its own session, or of a conversation that the host names.
func (c *call) isStranger(r ledger.Record) bool {
	if !c.s.anonymous {
		return false
	}
	_, own := c.s.rounds.get(r.IdempotencyKey)
	named := c.request.Params.Get("_meta", metaConversation).Text()
	return !own && (named == "" || named != r.Conversation)
}

// held returns the reply to a call that an earlier one holds, and notes what that
// reply tells. A stranger is shown only the tool and the age. The layer takes a
// hold for the hearing of its result all the same, so the result stays owed to
// the call that missed it: see [call.identify].
func (c *call) held(reply execlayer.Reply) execlayer.Reply {
	r := c.record(reply.IntentID)
	owed, known := c.p.recall.debts.get(reply.IntentID)
	if !known {
		owed = debt{reply.IntentID, c.p.twinOf(c.s.user, c.name, r.RequestID, rpc.Value(r.Args)), c.p.now()}
	}
	c.about = owed.twin
	if !c.isStranger(r) {
		if r.State.Settled() {
			c.p.recall.debts.drop(reply.IntentID)
		}
		return reply
	}
	c.p.recall.debts.put(reply.IntentID, owed)
	standing, advice := "may have gone through", "If this call is a retry of that one, do not say that it failed or try another way: "+
		"repeat the earlier call exactly. If it is for something else, make it again later."
	if r.State == ledger.Succeeded {
		standing, advice = "succeeded, and whose reply was lost", "If this call is a retry of that one, it is done: "+
			"repeat the earlier call exactly for its result. If it is for something else, make it again and it will be sent."
	}
	c.withheld = true
	return execlayer.Reply{Status: execlayer.Held, Earlier: reply.Earlier, Message: fmt.Sprintf(
		"This call sent nothing, because it may be a retry of a call of %s made %v ago in another session, which %s. %s",
		c.name, c.p.now().Sub(latest(r, ledger.EventRequested).Time).Round(time.Second), standing, advice)}
}
