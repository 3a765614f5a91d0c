package proxy

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// From 2026-07-28 a server may answer a call with a question, and the client then
// repeats the call with the answer. A question that carries requestState may come
// from a server that has done half the work, and would do it again for a client
// that started afresh. So the attempt stays open: the same call gets the same
// question from the proxy, and only the continuation reaches the server.

// inputWait is how long an attempt waits for its continuation.
const inputWait = 15 * time.Minute

func needsInput(r *rpc.Message) bool { return r.Result.Get("resultType").Text() == "input_required" }

// staysOpen reports whether the attempt must wait for the continuation of a
// question. A client that has read one, of a tool that may run twice, is free to start afresh.
func (a *attempt) staysOpen(d declaration, question *rpc.Message) bool {
	unheard := a.call != nil && a.call.ctx.Err() != nil
	harmless := d.Idempotent || d.ServiceDedupes > 0
	return a.begun || question.Result.Get("requestState").Given() && !harmless && (a.once(d) || unheard)
}

// awaitInput puts a question to the calls that wait for the attempt, and sends the continuation.
func (a *attempt) awaitInput(question *rpc.Message) (*rpc.Message, error) {
	p, continued := a.s.p, make(chan *call, 1)
	a.begun = true
	p.mu.Lock()
	a.question, a.continued = question, continued
	p.mu.Unlock()
	for _, c := range a.audience() {
		c.pose(question)
	}
	select {
	case a.call = <-continued:
		return a.send(context.Background())
	case <-a.s.gone:
	case <-a.s.conn.Context().Done():
	case <-time.After(inputWait):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a.question = nil
	return nil, errors.New("the server asked for input, perhaps with part of the work done, and the client never gave it")
}

// pose answers a call with a question. Its client waits for no more, so the call leaves the layer.
func (c *call) pose(question *rpc.Message) {
	c.answer(question.With(c.request.ID, "id"))
	c.cancel(nil)
}

// continueAttempt hands the call to the attempt whose question it answers. If its
// attempt has a question that it does not answer, it returns that.
func (c *call) continueAttempt() (unanswered *rpc.Message) {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	for a := range c.p.attempts {
		if a.question == nil || a.twin != c.twin {
			continue
		}
		state := c.request.Params.Get("requestState")
		if state.Text() != a.question.Result.Get("requestState").Text() || !state.Given() && !c.request.Params.Get("inputResponses").Given() {
			return a.question
		}
		a.question = nil
		a.continued <- c
	}
	return nil
}
