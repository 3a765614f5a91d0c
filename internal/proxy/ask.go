package proxy

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

// question is an approval or an unknown that has been put to the person at the client.
type question struct {
	id     string // of the elicitation or, from 2026-07-28, its requestState
	twin   twin
	record ledger.Record // as the person is shown it
	answer chan rpc.Value
}

// ownPrefix tells the proxy's questions from the server's.
const ownPrefix = "execlayer-"

// The person's choices. None is a default, so that a form which is sent untouched decides nothing.
const (
	approve      = "approve"
	reject       = "reject"
	happened     = "it happened"
	didNotHappen = "it did not happen"
	undecided    = "decide later"
)

// maxShown bounds the arguments in a question. Larger ones are left to the
// console: nobody may approve what they were shown only a part of.
const maxShown = 16 << 10

// consult puts a reply that waits for a person to the one at the client, and
// returns the reply as it stands afterwards.
func (c *call) consult(ctx context.Context, reply execlayer.Reply) execlayer.Reply {
	if reply.Status != execlayer.AwaitingApproval && reply.Status != execlayer.Unknown || !c.canAsk() {
		return reply
	}
	q := &question{id: ownPrefix + rand.Text(), twin: c.twin, record: c.record(reply.IntentID), answer: make(chan rpc.Value, 1)}
	form := c.form(q.record)
	if form == nil {
		return reply
	}
	c.begin() // a person is slow, and the client's other calls need not wait
	c.s.questions.put(q.id, q)
	if c.request.Version() != "" {
		request := rpc.Value(`{"method":"elicitation/create"}`).With(form, "params")
		c.answer(rpc.Response(c.request.ID, "result", rpc.Value(`{"resultType":"input_required"}`).
			With(request, "inputRequests", "execlayer").With(rpc.Encode(q.id), "requestState")))
		return reply
	}
	defer c.s.questions.drop(q.id)
	if c.out(rpc.Request(rpc.Encode(q.id), "elicitation/create", form)) != nil {
		return reply
	}
	select {
	case answer := <-q.answer:
		return c.carryOut(ctx, q, answer)
	case <-c.s.conn.Context().Done():
	case <-ctx.Done():
	}
	_ = c.out(rpc.Request(nil, rpc.Cancelled, rpc.Value(nil).With(rpc.Encode(q.id), "requestId")))
	return reply
}

// canAsk reports whether there is a person to ask, at a client that shows forms.
func (c *call) canAsk() bool {
	select {
	case <-c.answered: // with a task's handle
		return false
	default:
	}
	c.s.mu.Lock()
	can := c.s.capabilities
	c.s.mu.Unlock()
	if c.request.Version() != "" {
		can = c.request.Params.Get("_meta", rpc.MetaPrefix+"clientCapabilities")
	}
	can = can.Get("elicitation")
	forms := can.IsObject() && (can.Get("form") != nil || can.Get("url") == nil)
	// The proxy's question would replace the server's, and lose the client's answer to it.
	continues := c.request.Params.Get("requestState") != nil || c.request.Params.Get("inputResponses") != nil
	return c.s.person != nil && forms && !continues && c.ctx.Err() == nil
}

// form returns the elicitation for a record, or nil if this person cannot settle it.
// It shows what is stored, which is what would run, and never the words of this call.
func (c *call) form(r ledger.Record) rpc.Value {
	args, person := display.JSON(r.Args), *c.s.person
	var message string
	var choices []string
	switch {
	case len(args) > maxShown || requester(r) != c.s.user.Actor.ID:
		return nil
	case r.State == ledger.AwaitingApproval && mayApprove(person, r.Approval):
		message = fmt.Sprintf("%s needs approval. Nothing has been sent. If you approve, it runs with exactly these arguments:\n%s", display.Line(r.Tool), args)
		if r.Reason != "" {
			message += "\nWhy it needs approval: " + display.Line(r.Reason)
		}
		choices = []string{undecided, approve, reject}
	case r.State == ledger.Unknown:
		message = fmt.Sprintf("%s was sent at %s, and nobody can tell whether it went through. Check the service, and say what you find. Its arguments:\n%s",
			display.Line(r.Tool), latest(r, ledger.EventSent).Time.Format(time.RFC3339), args)
		choices = []string{undecided, happened, didNotHappen}
	default:
		return nil
	}
	schema := rpc.Value(`{"type":"object","required":["decision"],"properties":{"decision":{"type":"string","title":"Decision"},`+
		`"note":{"type":"string","title":"Note"}}}`).With(rpc.Encode(choices), "properties", "decision", "enum")
	return rpc.Value(nil).With(rpc.Encode(message), "message").With(schema, "requestedSchema")
}

// mayApprove spares a person a question whose answer the layer would refuse.
func mayApprove(person execlayer.Actor, a *ledger.Approval) bool {
	qualified := len(a.Roles) == 0 || slices.ContainsFunc(person.Roles, func(role string) bool { return slices.Contains(a.Roles, role) })
	return qualified && !slices.ContainsFunc(a.Approvers, func(v ledger.Approver) bool { return v.Actor.ID == person.ID })
}

// carryOut stores the person's answer, and returns the call's reply.
func (c *call) carryOut(ctx context.Context, q *question, answer rpc.Value) execlayer.Reply {
	var decision string
	if answer.Get("action").Text() == "accept" {
		decision = answer.Get("content", "decision").Text()
	}
	layer, seen, note := c.p.writes, q.record.Ref(), answer.Get("content", "note").Text()
	person := execlayer.WithActor(context.WithoutCancel(ctx), *c.s.person)
	var err error
	switch approval := q.record.State == ledger.AwaitingApproval; {
	case approval && decision == approve:
		if err = layer.Approve(person, seen, note); err == nil {
			c.waiting.Store(new(c.p.now())) // the answer shows that the client was still there
			return c.send(ctx)
		}
	case approval && decision == reject:
		err = layer.Reject(person, seen, note)
	case !approval && decision == happened:
		err = layer.MarkSucceeded(person, seen, nil, note)
	case !approval && decision == didNotHappen:
		err = layer.MarkFailed(person, seen, note)
	}
	if err == nil && (decision == happened || decision == didNotHappen) {
		c.own.Store(nil) // the person's word replaces whatever the server said
	}
	// Not the call again: if its twin has heard the ending meanwhile, that would be a second effect.
	reply := layer.Outcome(ctx, q.record.ID)
	if err != nil {
		reply.Message += fmt.Sprintf(" The person answered %q, which was not recorded: %v.", decision, err)
	}
	return reply
}

// takeAnswer removes from a call the answer to a question of the proxy's, which
// the server must not see. It returns the question too, if that is still open.
func (c *call) takeAnswer() (*question, rpc.Value) {
	params := c.request.Params
	id := params.Get("requestState").Text()
	if !strings.HasPrefix(id, ownPrefix) {
		return nil, nil
	}
	c.request = c.request.With(params.Without("requestState", "inputResponses"), "params")
	q, _ := c.s.questions.get(id)
	c.s.questions.drop(id)
	return q, params.Get("inputResponses", "execlayer")
}

// takeAnswer reports whether a client's response is to a question of the proxy's, and delivers it.
func (s *session) takeAnswer(m *rpc.Message) bool {
	if q, open := s.questions.get(m.ID.Text()); open {
		select {
		case q.answer <- m.Result:
		default:
		}
	}
	return s.person != nil && strings.HasPrefix(m.ID.Text(), ownPrefix)
}
