package sim

import (
	"encoding/json"
	"slices"

	"example.com/execlayer"
)

// checkCalls checks that every status was true.
func (w *world) checkCalls() {
	for _, c := range w.calls {
		if c.transaction {
			w.checkTransaction(c)
			continue
		}
		effects := w.service.effectsOf(c.Op, false)
		if c.kind.confirms || c.kind.insisted { // the operation's other effects are other wishes
			effects = slices.DeleteFunc(effects, func(e request) bool { return e.intent != c.reply.IntentID && e.Nonce != c.Nonce })
		}
		switch c.reply.Status {
		case execlayer.Succeeded, execlayer.AlreadyDone:
			w.checkDone(c, effects)
		case execlayer.Failed:
			w.checkFailed(c, effects)
		case execlayer.Undone:
			if !c.kind.transacted && !slices.ContainsFunc(effects, func(e request) bool { return e.bouncedBy(c.ended) }) {
				w.violate("%s was told undone, but nothing had been taken back", c.Nonce)
			}
		case execlayer.Denied, execlayer.Invalid, execlayer.Limited, execlayer.Unavailable, execlayer.Conflict, execlayer.Held:
			// A rejection can reach a caller who is still waiting, after attempts that did nothing.
			sent := w.service.requests
			if c.reply.Status == execlayer.Denied {
				sent = effects
			}
			if slices.ContainsFunc(sent, func(r request) bool { return r.Nonce == c.Nonce && !r.wild }) {
				w.violate("%s was told %s, but it was sent", c.Nonce, c.reply.Status)
			}
			if c.reply.Earlier.Done() && !slices.ContainsFunc(effects, func(e request) bool { return e.landed <= c.ended }) {
				w.violate("%s was told that an earlier call had succeeded, but none had", c.Nonce)
			}
		default:
		}
	}
}

func (w *world) checkDone(c *report, effects []request) {
	if !slices.ContainsFunc(effects, func(e request) bool {
		knownGone := e.job != nil && e.job.bounceKnown > 0 && e.job.bounceKnown < c.began
		return e.landed <= c.ended && e.Amount == c.Amount && e.Words == c.Words && !knownGone
	}) {
		w.violate("%s was told %s, but no such effect stood", c.Nonce, c.reply.Status)
	}
	var got receipt
	if c.reply.Status == execlayer.Succeeded && (json.Unmarshal(c.reply.Output, &got) != nil || got.Op != c.Op || got.Amount != c.Amount) {
		w.violate("%s was given another intent's output, %s", c.Nonce, c.reply.Output)
	}
}

// checkFailed allows no effect of the call or of one before it, nor part of one.
func (w *world) checkFailed(c *report, effects []request) {
	for _, e := range slices.Concat(effects, w.service.piecesOf(c.Op)) {
		earlier := e.began < c.began && e.Words == c.Words && !c.kind.idempotent && !e.bouncedBy(c.ended)
		if !e.wild && (e.Nonce == c.Nonce && !e.bouncedBy(c.ended) || earlier) {
			w.violate("%s was told failed, but %s had its effect", c.Nonce, e.Nonce)
		}
	}
}

func (w *world) checkTransaction(c *report) {
	var done, undone int
	for i := range legs {
		done += len(w.service.effectsOf(leg(c.Op, i), false))
		undone += len(w.service.effectsOf(leg(c.Op, i), true))
	}
	s := c.reply.Status
	if s == execlayer.Succeeded && (done != legs || undone > 0) || s == execlayer.Failed && done > 0 || s == execlayer.Undone && (done == 0 || undone != done) {
		w.violate("transaction %s was told %s, with %d effects and %d undone", c.Nonce, s, done, undone)
	}
}

// checkEffects checks what the service did, whatever anyone was told.
func (w *world) checkEffects() {
	var spent int64
	for _, e := range w.service.effects {
		standing := w.service.find(func(o request) bool {
			return o.Op == e.Op && o.undo == e.undo && o.landed <= e.landed && !o.wild && !o.bouncedBy(e.landed)
		})
		if wanted := w.wishes[e.Op].wantedBy(e.landed); len(standing) > wanted && !e.kind.idempotent && !e.kind.insisted {
			w.violate("%s happened %d times, and was wanted %d (undo: %t)", e.Op, len(standing), wanted, e.undo)
		}
		if e.undo && len(w.service.effectsOf(e.Op, false)) == 0 {
			w.violate("%s was undone, but never done", e.Op)
		}
		if e.kind.capped && !e.bouncedBy(w.now()) {
			spent += e.Amount
		}
	}
	if spent > spendingCap {
		w.violate("%d was spent under a cap of %d", spent, spendingCap)
	}
	for i, e := range w.service.parts {
		if slices.ContainsFunc(w.service.parts[:i], func(o request) bool { return o.Op == e.Op && o.item == e.item }) {
			w.violate("item %d of %s happened twice", e.item, e.Op)
		}
	}
	for _, r := range w.service.requests {
		at, approved := w.approved[r.Nonce]
		if (r.Amount > approvalOver || r.Review || r.kind.irreversible) && (!approved || r.ran < at || r.ran > at+expiry+lease+slack) {
			w.violate("%s was sent without a good approval", r.Nonce)
		}
		// No caller asks after the storm, and no one approves for long after it.
		if !r.undo && r.began > stormLasts+expiry+4*timeout {
			w.violate("%s was sent past its expiry", r.Nonce)
		}
	}
}
