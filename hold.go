package execlayer

import (
	"slices"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// hold stops a call that may be a retry of an intent whose outcome was never
// heard. An intent that begins while it looks is a parallel call, not an earlier one.
func (c *call) hold() *result {
	if c.unheld {
		return nil
	}
	c.unheld = true
	if name := c.tool.name; len(c.tool.identity.Key) > 0 && !slices.Contains(c.controls.Holding, name) {
		if !c.proposal.Holds {
			return nil
		}
		if err := c.l.db.EditControls(c.ctx, func(all *records.Controls) error {
			all.Holding = set(append(all.Holding, name))
			return nil
		}); err != nil {
			return ledgerDown(name, err)
		}
	}
	if c.intent != nil {
		return nil
	}
	ids, err := c.l.db.Holders(c.ctx, &c.proposal, c.l.flights.awaited)
	if err != nil {
		return ledgerDown(c.tool.name, err)
	}
	for _, id := range ids {
		if r := c.heldBy(id); r != nil {
			return r
		}
	}
	return nil
}

// heldBy returns the call's result if the intent id holds it. Where another
// process's caller seems to be waiting for that intent, it waits too.
func (c *call) heldBy(id string) *result {
	var pace poller
	for !c.l.flights.awaited(id) {
		c.l.backlog.save(c.ctx, id)
		local := c.l.flights.first(id) != nil
		stored, err := c.l.db.Load(c.ctx, id)
		if r := c.gone(); r != nil {
			return r
		}
		if err != nil {
			return ledgerDown(c.tool.name, err)
		}
		now := c.l.now()
		earlier, _, _ := machine.Step(stored, nil, machine.Session{}, now)
		switch machine.Holding(&earlier, &c.proposal, now) {
		case machine.Free:
			return nil
		case machine.Unsure:
			if c.again = true; !local && pace.wait(c.ctx, c.l) {
				continue
			}
		case machine.Held:
		}
		res := held(&earlier, now)
		if earlier.State == ledger.Succeeded {
			c.reveal(stored, res)
		}
		return res
	}
	return nil
}

// reveal gives a held call the earlier intent's output, as a replay would, which makes that heard.
func (c *call) reveal(earlier machine.Record, res *result) {
	if in, err := c.l.sealer.openInput(&earlier); err == nil && !earlier.Erased {
		if _, no := c.l.decide(c.ctx, c.tool, in.args, policy.Suggest); no == nil {
			res.Output, _ = c.l.sealer.open(earlier.ID, earlier.Output, earlier.SealedOutput)
		}
	}
	// If this is not stored, the next call is held again.
	_, _, _ = c.l.apply(c.ctx, earlier, machine.HeldUp{Actor: c.actor.ID, Request: c.request.ID}, machine.Session{})
}
