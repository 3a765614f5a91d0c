package sim

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// checkCalls checks that every status was true.
func (w *world) checkCalls() {
	for _, c := range w.calls {
		if c.transaction {
			w.checkTransaction(c)
			continue
		}
		effects := w.service.effectsOf(c.Op, false)
		switch c.reply.Status {
		case execlayer.Succeeded, execlayer.AlreadyDone:
			if !slices.ContainsFunc(effects, func(e request) bool { return e.landed <= c.ended && e.Amount == c.Amount && e.Words == c.Words }) {
				w.violate("%s was told %s, but no such effect had happened", c.Nonce, c.reply.Status)
			}
			var got receipt
			if c.reply.Status == execlayer.Succeeded && (json.Unmarshal(c.reply.Output, &got) != nil || got != receipt{c.Op, c.Amount}) {
				w.violate("%s was given another intent's output, %s", c.Nonce, c.reply.Output)
			}
		case execlayer.Failed:
			for _, e := range effects {
				if e.Nonce == c.Nonce || e.began < c.began && e.Words == c.Words && !c.kind.idempotent {
					w.violate("%s was told failed, but %s had its effect", c.Nonce, e.Nonce)
				}
			}
		case execlayer.Denied, execlayer.Invalid, execlayer.Limited, execlayer.Unavailable, execlayer.Conflict, execlayer.Held:
			// A rejection can reach a caller who is still waiting, after attempts that did nothing.
			sent := w.service.requests
			if c.reply.Status == execlayer.Denied {
				sent = effects
			}
			if slices.ContainsFunc(sent, func(r request) bool { return r.Nonce == c.Nonce }) {
				w.violate("%s was told %s, but it was sent", c.Nonce, c.reply.Status)
			}
		default:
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
		if n := len(w.service.effectsOf(e.Op, e.undo)); n > 1 && !e.kind.idempotent {
			w.violate("%s happened %d times (undo: %t)", e.Op, n, e.undo)
		}
		if e.undo && len(w.service.effectsOf(e.Op, false)) == 0 {
			w.violate("%s was undone, but never done", e.Op)
		}
		if e.kind.capped {
			spent += e.Amount
		}
	}
	if spent > spendingCap {
		w.violate("%d was spent under a cap of %d", spent, spendingCap)
	}
	for _, r := range w.service.requests {
		at, approved := w.approved[r.Nonce]
		if (r.Amount > approvalOver || r.kind.irreversible) && (!approved || r.began < at || r.began > at+expiry+lease+slack) {
			w.violate("%s was sent without a good approval", r.Nonce)
		}
		// No caller asks after the storm, and no one approves for long after it.
		if !r.undo && r.began > stormLasts+expiry+4*timeout {
			w.violate("%s was sent past its expiry", r.Nonce)
		}
	}
}

// checkLedger checks that all has come to rest, and that the ledger agrees with the service.
func (w *world) checkLedger(operator *process) {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "operator"})
	if err := operator.layer.Verify(ctx, nil); err != nil {
		w.violate("the ledger is inconsistent: %v", err)
	}
	for r, err := range operator.layer.List(ctx, ledger.Query{}) {
		happened := len(w.service.find(func(e request) bool { return e.key == r.IdempotencyKey })) > 0
		switch {
		case err != nil:
			w.violate("the ledger cannot be listed: %v", err)
		case r.Tool == "@transaction":
			if r.State == ledger.Due {
				w.violate("transaction %s is stuck, %s", r.ID, r.State)
			}
		case r.Flag == ledger.FlagContradicted && r.Tool != "put":
			w.violate("%s was contradicted, though the service kept to its declarations", r.ID)
		case !r.State.Settled() && r.Flag == "":
			w.violate("%s is %s, and neither settled nor flagged", r.ID, r.State)
		case !r.State.Settled() && (r.Tool == "lookup" || r.Tool == "both"):
			w.violate("%s is %s, though its lookup could settle it", r.ID, r.State)
		case r.State.Settled() && happened != (r.State == ledger.Succeeded || r.State == ledger.Undone):
			w.violate("%s is %s, but happened is %t", r.ID, r.State, happened)
		}
	}
	w.mu.Lock()
	w.leap = 25 * time.Hour
	w.mu.Unlock()
	for r := range operator.layer.List(ctx, ledger.Query{States: []ledger.State{ledger.Due, ledger.Running, ledger.Unknown}}) {
		if r.Flag == "" {
			w.violate("%s is still %s a day later, and not flagged", r.ID, r.State)
		}
	}
	if err := w.hosts[0].layer.RunDue(ctx); err != nil {
		w.violate("the worker failed: %v", err)
	}
	for r := range operator.layer.List(ctx, ledger.Query{}) {
		if r.NotifyPending || r.NeedsPerson() && r.Notified.IsZero() && r.Tool != "@transaction" {
			w.violate("nobody was notified of %s", r.ID)
		}
	}
}
