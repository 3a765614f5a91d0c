package stages

import (
	"slices"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Hold stops a call that may be a retry of an intent whose outcome was never
// heard: after a timeout a model rewords its call, or a user says "try again",
// and either is a new intent. One that begins while Hold looks is a parallel
// call, not an earlier one.
func Hold(c *Call) Verdict {
	db := c.run.Journal.DB
	if c.tool.Keyed() && !slices.Contains(c.controls.Holding, c.name) {
		// No intent of this tool could hold a call so far, which saves most tools the search.
		if !c.proposal.Holds {
			return goOn
		}
		if err := db.EditControls(c.ctx, func(all *records.Controls) error {
			all.Holding = slices.Compact(slices.Sorted(slices.Values(append(all.Holding, c.name))))
			return nil
		}); err != nil {
			return answer(reply.LedgerDown(c.name, err))
		}
	}
	if c.scope.Intent != nil {
		return goOn // the application has said that this is an operation of its own
	}
	ids, err := db.Holders(c.ctx, &c.proposal, c.run.Driver.Awaited)
	if err != nil {
		return answer(reply.LedgerDown(c.name, err))
	}
	var pace process.Poller
	for _, id := range ids {
		if v := c.heldBy(id, &pace); v != goOn {
			return v
		}
	}
	if pace.Waited() {
		return c.reread()
	}
	return goOn
}

// heldBy answers the call if the intent id holds it. Where another process's
// caller seems to be waiting for that intent, it waits too: if that caller hears
// the outcome, this call was a parallel one and may run.
func (c *Call) heldBy(id string, pace *process.Poller) Verdict {
	for r := c.run; !r.Driver.Awaited(id); {
		r.Journal.Save(c.ctx, id)
		local := r.Driver.Driving(id)
		stored, err := r.Journal.DB.Load(c.ctx, id)
		if v := c.left(); v != goOn {
			return v
		}
		if err != nil {
			return answer(reply.LedgerDown(c.name, err))
		}
		now := r.Process.Now()
		earlier, _, _ := machine.Step(stored, nil, machine.Session{}, now)
		switch machine.Holding(&earlier, &c.proposal, now) {
		case machine.Free:
			return goOn
		case machine.Unsure:
			if !local && pace.Wait(c.ctx, r.Process) {
				continue
			}
		case machine.Held:
		}
		res := reply.HeldBy(&earlier, now)
		if earlier.State == ledger.Succeeded {
			c.reveal(stored, res)
		}
		return answer(res)
	}
	return goOn
}

// reveal gives a held call the earlier intent's output, as a replay would, which makes that heard.
func (c *Call) reveal(earlier machine.Record, res *reply.Result) {
	if !earlier.Erased && c.run.Authority.MayRead(c.ctx, c.tool, &earlier) == nil {
		res.Output, _ = c.run.Keys.Open(earlier.ID, earlier.Output, earlier.SealedOutput)
	}
	// If this is not stored, the next call is held again, which is safe.
	_, _, _ = c.run.Journal.Apply(c.ctx, earlier, machine.HeldUp{Actor: c.scope.Actor.ID, Request: c.scope.Request.ID}, machine.Session{})
}
