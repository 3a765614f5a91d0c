package stages

import (
	"encoding/json"
	"errors"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// Record stores the new round before anything is sent, so that a crash cannot
// leave an effect that the ledger does not know of. Its one write holds the
// draft or the approval request or else the claim, with the charges to its limits.
func Record(c *Call) Verdict {
	if c.decision.Level == policy.Suggest {
		return answer(reply.Suggestion(c.name, c.shownArgs()))
	}
	if txn := c.scope.Txn; txn != nil {
		// Every step's write changes the transaction's record. Parallel steps would all
		// race for it, and all but one would lose and start again, time after time.
		txn.Lock()
		defer txn.Unlock()
	}
	if v := c.left(); v != goOn {
		return v
	}
	drive := c.newDrive()
	round := drive.Start(&c.stored, &c.proposal, c.decision)
	paused := authority.Paused(c.controls.Pauses, c.tool, c.scope.Actor.Tenant)
	if round.State == ledger.Running && paused {
		return answer(reply.Refusal(reply.Unavailable, c.name, "an operator has paused it", nil))
	}
	if round.State == ledger.AwaitingApproval && len(c.decision.Limits) > 0 && !paused {
		// Nobody is asked to approve what no amount of waiting would make room for.
		// A pause promises that requests go on, and its limits are judged once it is lifted.
		now := c.run.Process.Now()
		err := c.run.Journal.DB.Room(c.ctx, c.scope.Actor.Tenant, machine.Charges(c.decision.Limits, now))
		if e, ok := errors.AsType[*machine.LimitError](err); ok && e.Until.IsZero() {
			return c.unlessRepeat(reply.OverLimit(c.name, e, now))
		}
	}
	updates := []records.Update{{Old: &c.stored, New: round, Guard: c.guard}}
	if c.scope.Txn != nil {
		enlisted, refused := c.enlist(round)
		if refused != nil {
			return c.unlessRepeat(refused)
		}
		updates = append(updates, enlisted)
	}
	if c.asks() {
		c.begun = new(*round) // the drive goes on changing its own
	}
	if err := drive.Commit(updates...); err != nil {
		return c.notRecorded(err)
	}
	c.drive = drive
	return goOn
}

// Attempt runs the tool, retries where that is safe, and stores the outcome
// before the caller hears it. For a round that waits for a person it only answers.
func Attempt(c *Call) Verdict {
	res := c.drive.Await()
	replaced := c.stored.WaitsForPerson() && c.present(c.stored).WaitsForPerson()
	if replaced {
		var args json.RawMessage
		if c.mayRead(&c.stored) {
			args = c.stored.Args
		}
		res.Replaced(args)
	}
	// The next item like this one needs a receipt of its own, and so does asking
	// again for the request that was dropped.
	if c.asks() && (c.proposal.SeparateFrom != "" || replaced) {
		c.offer(res, c.begun)
	}
	return answer(res)
}

// notRecorded is the verdict on a call whose first write failed.
func (c *Call) notRecorded(err error) Verdict {
	if e, ok := errors.AsType[*machine.LimitError](err); ok {
		return c.unlessRepeat(reply.OverLimit(c.name, e, c.run.Process.Now()))
	}
	c.perhapsStored = c.perhapsStored || errors.Is(err, records.ErrUncertain)
	if errors.Is(err, ledger.ErrConflict) {
		return startAgain
	}
	c.run.Process.Complain("execlayer: cannot write the ledger", err)
	return answer(reply.LedgerDown(c.name, err))
}

// enlist returns the update that makes step part of the call's transaction. It
// goes in the step's own write, so a rollback can never miss a step that began.
func (c *Call) enlist(step *machine.Record) (records.Update, *reply.Result) {
	txn, err := c.run.Journal.Reload(c.ctx, c.scope.Txn.ID())
	if errors.Is(err, journal.ErrNotFound) {
		return records.Update{}, reply.Refusal(reply.Invalid, c.name, "its transaction is in another ledger", nil)
	} else if err != nil {
		return records.Update{}, reply.LedgerDown(c.name, err)
	}
	next, _, err := machine.Step(txn, machine.Enlist{Step: step}, machine.Session{}, c.run.Process.Now())
	if err != nil {
		return records.Update{}, c.refuse(reply.Invalid, err)
	}
	return records.Update{Old: &txn, New: &next}, nil
}
