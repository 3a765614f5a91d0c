package stages

import (
	"iter"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Hold stops a call that may be a retry of an intent whose outcome was never
// heard: after a timeout a model rewords its call, or a user says "try again",
// and either is a new intent. An intent that begins while Hold is looking is a
// parallel call, not an earlier one, and holds nothing.
//
// A call that can be asked whether it means a repeat is left to [Confirm].
func Hold(c *Call) Verdict {
	if err := c.noteHolding(); err != nil {
		return answer(reply.LedgerDown(c.name, err))
	}
	if c.asks() || !c.mayHaveTwins() {
		return goOn
	}
	twins, err := c.readTwins()
	if err != nil {
		return answer(reply.LedgerDown(c.name, err))
	}
	c.guard = ledger.AnyVersion // its twins that arrive with it are parallel calls, and all run
	if c.scope.Intent != nil {
		return goOn // the application has said that this is an operation of its own
	}
	s := search{call: c, rule: machine.HoldingAcrossChats}
	if c.scope.StandIn > 0 {
		s.rule = machine.Holding // a stand-in conversation never ends, so another one is another client
	}
	for earlier := range s.holders(twins) {
		now := c.run.Process.Now()
		res := reply.HeldBy(&earlier.present, now)
		if res.Blocked = earlier.present.Blocks(&c.proposal, now); earlier.present.State == ledger.Succeeded {
			// The reply tells how it ended, which makes that heard. If that is not
			// stored, the next call is held again, which is safe.
			res.Output = c.outputOf(&earlier.present)
			_, _, _ = c.run.Journal.Apply(c.ctx, earlier.stored, machine.HeldUp{Actor: c.scope.Actor.ID, Request: c.scope.Request.ID}, machine.Session{})
		}
		return answer(res)
	}
	return s.end()
}

// mayHaveTwins reports whether another intent could be this call's twin. With a
// business key none can, unless the application has named intents of the tool
// itself. That saves most tools the search.
func (c *Call) mayHaveTwins() bool {
	return c.proposal.Holds || slices.Contains(c.controls.Holding, c.tool.Name)
}

// noteHolding stores that a tool with key fields now has an intent which could hold a call.
func (c *Call) noteHolding() error {
	if !c.tool.Keyed() || !c.proposal.Holds || slices.Contains(c.controls.Holding, c.tool.Name) {
		return nil
	}
	return c.run.Journal.DB.EditControls(c.ctx, func(all *records.Controls) error {
		all.Holding = slices.Compact(slices.Sorted(slices.Values(append(all.Holding, c.tool.Name))))
		return nil
	})
}

// readTwins returns the call's twins, newest first. It gives the proposal what
// it inherits from them: a rejection, and a place after theirs.
func (c *Call) readTwins() ([]machine.Record, error) {
	p, now := &c.proposal, c.run.Process.Now()
	twins, err := c.run.Journal.DB.Twins(c.ctx, p, now)
	if p.Distrust, c.guard = twins.Rejection, twins.Guard; p.ConfirmRepeats > 0 {
		p.Place = machine.PlaceAfter(twins.Place, now)
	}
	others := slices.DeleteFunc(twins.Records, func(r machine.Record) bool { return r.ID == p.ID })
	slices.SortFunc(others, func(a, b machine.Record) int { return machine.NewestFirst(&a, &b) })
	return others, err
}

// present returns a stored record as time has made it by now.
func (c *Call) present(stored machine.Record) *machine.Record {
	r, _, _ := machine.Step(stored, nil, machine.Session{}, c.run.Process.Now())
	return &r
}

// mayRead reports whether the caller may see an earlier intent's arguments and output.
func (c *Call) mayRead(r *machine.Record) bool {
	if hides := c.scope.Remote.Hides; hides != nil && !r.Matches(c.proposal.Digest) && hides(r.Record) {
		return false
	}
	return !r.Erased && c.run.Authority.MayRead(c.ctx, c.tool, r) == nil
}

// outputOf returns an earlier success's output, if a replay of it would.
func (c *Call) outputOf(r *machine.Record) []byte {
	if !c.mayRead(r) {
		return nil
	}
	output, _ := c.run.Keys.Open(r.ID, r.Output, r.SealedOutput)
	return output
}

// search is one look for the intents that hold a call.
type search struct {
	call *Call
	rule func(r, p *machine.Record, now time.Time) machine.Hold

	waited bool    // for another process, so the call's own record may have changed
	stop   Verdict // why it could not go on
}

// holder is an intent that holds the call.
type holder struct{ stored, present machine.Record }

// holders yields those of twins that hold the call, and then the other intents that do.
func (s *search) holders(twins []machine.Record) iter.Seq[*holder] {
	return func(yield func(*holder) bool) {
		c := s.call
		goesOn := func(id string, stored *machine.Record) bool {
			h := s.judge(id, stored)
			return s.stop == goOn && (h == nil || yield(h))
		}
		for i := range twins {
			if !goesOn(twins[i].ID, &twins[i]) {
				return
			}
		}
		skip := func(id string) bool {
			return c.run.Driver.Awaited(id) || slices.ContainsFunc(twins, func(r machine.Record) bool { return r.ID == id })
		}
		for id, err := range c.run.Journal.DB.Neighbours(c.ctx, &c.proposal, c.run.Process.Now(), skip) {
			if err != nil {
				s.stop = answer(reply.LedgerDown(c.name, err))
			}
			if err != nil || !goesOn(id, nil) {
				return
			}
		}
	}
}

// judge returns the intent id if it holds the call. It starts from read, if that
// is set. Where another process's caller seems to be waiting for that intent, it
// waits too: if that caller hears the outcome, this call was a parallel one.
func (s *search) judge(id string, read *machine.Record) *holder {
	c, r := s.call, s.call.run
	for pace := (process.Poller{}); ; read = nil {
		// These are asked before the read, or a call that ends in between would look abandoned.
		awaited, local := r.Driver.Awaited(id), r.Driver.Driving(id)
		h := &holder{}
		if read != nil && read.Done() {
			h.stored = *read
		} else {
			r.Journal.Save(c.ctx, id)
			var err error
			if h.stored, err = r.Journal.DB.Load(c.ctx, id); err != nil {
				s.stop = answer(reply.LedgerDown(c.name, err))
			}
		}
		if left := c.left(); left != goOn {
			s.stop = left
		}
		if s.stop != goOn {
			return nil
		}
		h.present = *c.present(h.stored)
		now := r.Process.Now()
		switch s.rule(&h.present, &c.proposal, now) {
		case machine.Free:
			return nil
		case machine.Unsure:
			if (awaited || r.Driver.Awaited(id)) && !h.present.Blocks(&c.proposal, now) {
				return nil
			}
			if !local && pace.Wait(c.ctx, r.Process) {
				s.waited = true
				continue
			}
		case machine.Held:
		}
		return h
	}
}

// end is the verdict of a search that found no holder.
func (s *search) end() Verdict {
	if s.stop == goOn && s.waited {
		return Find(s.call)
	}
	return s.stop
}
