package sim

import (
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// records returns what the ledger holds now.
func (w *world) records() (all []ledger.Record) {
	for r, err := range w.operator.layer.List(asOperator(), ledger.Query{}) {
		if err != nil {
			w.violate("the ledger cannot be listed: %v", err)
			break
		}
		all = append(all, r)
	}
	return all
}

// checkLedger checks that all has come to rest, and that the ledger agrees with the service.
func (w *world) checkLedger() {
	if err := w.operator.layer.Verify(asOperator(), nil); err != nil {
		w.violate("the ledger is inconsistent: %v", err)
	}
	for _, r := range w.records() {
		w.checkRecord(r)
	}
	w.mu.Lock()
	w.leap = 25 * time.Hour
	w.mu.Unlock()
	open := ledger.Query{States: []ledger.State{ledger.Due, ledger.Running, ledger.Unknown, ledger.Accepted}}
	for r := range w.operator.layer.List(asOperator(), open) {
		if r.Flag == "" {
			w.violate("%s is still %s a day later, and not flagged", r.ID, r.State)
		}
	}
	if err := w.hosts[0].layer.RunDue(asOperator()); err != nil {
		w.violate("the worker failed: %v", err)
	}
	for _, r := range w.records() {
		if r.NotifyPending || r.NeedsPerson() && r.Notified.IsZero() && r.Tool != "@transaction" {
			w.violate("nobody was notified of %s", r.ID)
		}
		if w.kindOf(r.Tool).wild() {
			w.checkRechecks(r)
		}
	}
}

func (w *world) checkRecord(r ledger.Record) {
	k := w.kindOf(r.Tool)
	effects := w.service.find(func(e request) bool { return e.key == r.IdempotencyKey })
	strays := w.service.find(func(e request) bool { return e.intent == r.ID && e.wild })
	happened, stood := len(effects) > 0, r.State == ledger.Succeeded || r.State == ledger.Undone
	var pieces []request
	if sent := w.service.filter(&w.service.requests, func(e request) bool { return e.intent == r.ID }); len(sent) > 0 {
		pieces = w.service.piecesOf(sent[0].Op)
	}
	// Where a deploy withdrew the lag, lookups go on for minutes before a person is called.
	patient := w.faults.redeclare && k.lookup && r.State == ledger.Unknown && !happened
	j := w.service.jobUnder(r.IdempotencyKey)
	switch {
	case r.Tool == "@transaction":
		if r.State == ledger.Due {
			w.violate("transaction %s is stuck, %s", r.ID, r.State)
		}
	case (r.Flag == ledger.FlagContradicted && !w.service.failedUnknown(r.ID) || r.Flag == ledger.FlagDoubled) && !k.idempotent && len(strays) == 0:
		w.violate("%s is flagged %s, though the service kept to its declarations", r.ID, r.Flag)
	case !r.State.Settled() && r.Flag == "" && !patient:
		w.violate("%s is %s, and neither settled nor flagged", r.ID, r.State)
	case !r.State.Settled() && k.lookup && !k.irreversible && !k.nests && !patient && (len(pieces) == 0 || happened):
		w.violate("%s is %s, though its lookup could settle it", r.ID, r.State)
	case !r.State.Settled():
	case stood && !happened, !stood && slices.ContainsFunc(effects, func(e request) bool { return !e.wild }):
		w.violate("%s is %s, but happened is %t", r.ID, r.State, happened)
	case !stood && len(pieces) > 0:
		w.violate("%s is %s, but part of it stands", r.ID, r.State)
	case j != nil && (j.bounceKnown > 0 && r.State != ledger.Undone || j.bounces == 0 && r.State == ledger.Undone):
		w.violate("%s is %s, but its job bounced at %v", r.ID, r.State, j.bounces)
	}
}

// checkRechecks checks that a person is told of every effect too many that a
// recheck could see. A round cannot end before its last request is sent, so its
// last recheck sees whatever is visible Recheck after that.
func (w *world) checkRechecks(r ledger.Record) {
	lastSent := map[string]time.Duration{}
	for _, sent := range w.service.requests {
		lastSent[sent.key] = max(lastSent[sent.key], sent.began)
	}
	seen := w.service.find(func(e request) bool { return e.intent == r.ID && e.visibleAt() < lastSent[e.key]+recheck-slack })
	if len(seen) > 0 && r.State != ledger.Succeeded && r.Flag == "" {
		w.violate("%s is %s and not flagged, though a recheck could see its effect", r.ID, r.State)
	}
	if len(seen) > 1 {
		if w.note("checked: second effect"); r.Flag != ledger.FlagDoubled && r.Flag != ledger.FlagContradicted {
			w.violate("%s had %d effects that a recheck could see, and its flag is %q", r.ID, len(seen), r.Flag)
		}
	}
	for _, e := range seen {
		denied := func(c *report) bool {
			return c.reply.IntentID == r.ID && c.reply.Status == execlayer.Failed && c.began <= e.began && c.Nonce == e.Nonce
		}
		if slices.ContainsFunc(w.calls, denied) && r.Flag == "" {
			w.violate("%s was told failed and had its effect, and nobody is called", e.Nonce)
		}
		doubled := slices.ContainsFunc(seen, func(o request) bool { return o.key == e.key && o.id != e.id })
		// RemoteIDs are those of the round last found doubled. History names any other's.
		named := slices.Contains(r.RemoteIDs, e.id) || slices.ContainsFunc(r.History, func(h ledger.Event) bool {
			return h.Kind == ledger.EventDoubled && strings.Contains(h.Detail, e.id) && !strings.Contains(h.Detail, r.RemoteIDs[0])
		})
		if doubled && (r.Flag != ledger.FlagDoubled || !named) {
			w.violate("%s is flagged %q and lists %v, without the doubled effect %s", r.ID, r.Flag, r.RemoteIDs, e.id)
		}
	}
}
