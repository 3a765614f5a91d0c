package execlayer

import (
	"context"
	"errors"
	"math/rand/v2"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/seam"
	"example.com/execlayer/retry"
)

// read is the rest of the chain for a ReadOnly tool, which has no record.
func (c *call) read() *result {
	if c.validate(); c.objection != nil {
		return c.objection
	}
	if len(c.decision.Limits) > 0 {
		now := c.l.now()
		err := c.l.db.Charge(c.ctx, c.actor.Tenant, machine.Charges(c.decision.Limits, now))
		if e, ok := errors.AsType[*machine.LimitError](err); ok {
			return limited(c.tool.name, e, now)
		}
		if err != nil {
			return ledgerDown(c.tool.name, err)
		}
	}
	terms, first := c.tool.terms, c.l.now()
	pace := retry.Policy{Initial: terms.Initial, Max: terms.Max}
	for n := 1; ; n++ {
		ctx := context.WithValue(c.ctx, seam.AttemptKey{}, Attempt{Number: n, FirstSent: first})
		r := c.l.invoke(ctx, c.l.now().Add(terms.Timeout), c.tool.run, input{args: c.args.JSON}).wait()
		if r.err == nil {
			return c.wasRead(r.out)
		}
		wait := max(r.wait, pace.Backoff(n, rand.Uint64()))
		if n >= terms.Attempts || r.mark >= mark.Refused || r.wait > terms.Max || c.l.sleep(c.ctx, wait) != nil {
			res := &result{cause: r.err, Reply: Reply{Status: Failed,
				Message: c.tool.name + " failed" + sentence(c.l.quote(r.err, c.secrets, "it crashed"))}}
			if now := c.l.now(); r.wait > 0 {
				res.comeBack(now.Add(r.wait), now)
			}
			return res
		}
		if res := c.authorize(); res != nil {
			return res
		}
	}
}

func (c *call) wasRead(out *output) *result {
	if out.json == nil && c.typed == nil {
		return &result{Reply: Reply{Status: Failed, Message: c.tool.name + " returned a value that JSON cannot carry."}}
	}
	return &result{value: out.value, Reply: Reply{Status: Succeeded, Message: c.tool.name + " succeeded.", Output: out.json}}
}
