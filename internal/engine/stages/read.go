package stages

import (
	"errors"
	"math/rand/v2"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/engine/tool"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/retry"
)

// Charge counts a read against its limits. A write is charged by [Record].
func Charge(c *Call) Verdict {
	if len(c.decision.Limits) == 0 {
		return goOn
	}
	now := c.run.Process.Now()
	err := c.run.Journal.DB.Charge(c.ctx, c.scope.Actor.Tenant, machine.Charges(c.decision.Limits, now))
	if e, ok := errors.AsType[*machine.LimitError](err); ok {
		return answer(reply.OverLimit(c.name, e, now))
	}
	if err != nil {
		return answer(reply.LedgerDown(c.name, err))
	}
	return goOn
}

// Read runs a read-only tool. A second read does no harm, so it needs no record
// and is retried on any error but a refusal.
func Read(c *Call) Verdict {
	p, terms := c.run.Process, &c.tool.Terms
	first, pace := p.Now(), retry.Policy{Initial: terms.Initial, Max: terms.Max}
	for n := 1; ; n++ {
		ctx := scope.WithAttempt(c.ctx, scope.Attempt{Number: n, FirstSent: first})
		r := tool.Invoke(ctx, p, p.Now().Add(terms.Timeout), c.tool.Run, secret.Input{Args: c.args.JSON}).Wait()
		if r.Err == nil {
			return answer(c.wasRead(r.Out))
		}
		wait := max(r.Wait, pace.Backoff(n, rand.Uint64()))
		if n >= terms.Attempts || r.Mark.Refusal() || r.Wait > terms.Max || p.Sleep(c.ctx, wait) != nil {
			res := &reply.Result{Cause: r.Err, Reply: reply.Reply{Status: reply.Failed,
				Message: c.name + " failed" + reply.Sentence(tool.Quote(p.Log, r.Err, c.secrets, "it crashed"))}}
			if now := p.Now(); r.Wait > 0 {
				res.ComeBack(now.Add(r.Wait), now)
			}
			return answer(res)
		}
		if v := Authorize(c); v != goOn { // access may have been withdrawn during the wait
			return v
		}
	}
}

func (c *Call) wasRead(out *tool.Output) *reply.Result {
	if out.JSON == nil && c.scope.Typed == nil {
		return &reply.Result{Reply: reply.Reply{Status: reply.Failed, Message: c.name + " returned a value that JSON cannot carry."}}
	}
	return &reply.Result{Value: out.Value, Reply: reply.Reply{Status: reply.Succeeded, Message: c.name + " succeeded.", Output: out.JSON}}
}
