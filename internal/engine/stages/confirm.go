package stages

import (
	"cmp"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// maxHolders bounds the intents that one reply lists. The receipt for those gets
// the call past them, and the next reply lists any others.
const maxHolders = 5

// asks reports whether the caller can be asked if it means a repeat. Code that
// names an intent has said so already, and no model reads the reply to a nested
// call or a transaction's step.
func (c *Call) asks() bool {
	s := &c.scope
	return c.tool.ConfirmRepeats > 0 && s.Intent == nil && s.Outer == "" && s.Txn == nil
}

// readReceipt reads what the call's receipt stands for. One that names a twin in
// the same request gives the call an identity of its own, since it would otherwise
// replay that twin. Under a stand-in request it begins the twin's next round instead.
func (c *Call) readReceipt() (err error) {
	p, receipt := &c.proposal, cmp.Or(c.scope.Receipt, c.args.Receipt)
	if receipt == "" || !c.asks() {
		return nil
	}
	if c.cleared, err = c.run.Journal.DB.Receipts(p).Read(c.ctx, receipt); err != nil {
		return err
	}
	if twin, ok := c.cleared.InRequest(p); ok && p.Holds && c.scope.StandIn == 0 {
		p.ID, c.separate = machine.SeparateID(p.ID, twin.Key), twin.ID
	}
	return nil
}

// Confirm is [Hold] for a tool with ConfirmRepeats. It does not guess whether an
// earlier reply was heard. It shows the caller what has been done, with a receipt
// by which to say that this call is separate. It changes no record, so a reply
// that is lost uses nothing up.
func Confirm(c *Call) Verdict {
	if !c.asks() {
		return goOn
	}
	var twins []machine.Record
	if c.mayHaveTwins() {
		var err error
		if twins, err = c.readTwins(); err != nil {
			return answer(reply.LedgerDown(c.name, err))
		}
	}
	if c.proposal.Holds && c.stored.State == ledger.Succeeded {
		twins = append([]machine.Record{c.stored}, twins...) // the round that it would follow
	}
	var holders []reply.Holder
	separateFrom, p := c.separate, &c.proposal
	s := search{call: c, rule: machine.Questioning}
	for h := range s.holders(twins) {
		r, now := &h.present, c.run.Process.Now()
		switch twin := r.IsTwin(p); {
		case !machine.Confirmable(r, p, now):
			return c.question([]reply.Holder{{Record: r, Twin: twin}})
		case c.scope.Remote.Repeatable && r.State == ledger.Succeeded:
		case c.scope.StandIn > 0 && !twin && r.Conversation != p.Conversation:
			// All of a client's calls share its stand-in request, which makes none of them near another.
		case c.cleared.Clears(r, p, now):
			separateFrom = cmp.Or(separateFrom, r.ID)
		case len(holders) < maxHolders:
			holders = append(holders, reply.Holder{Record: r, Twin: twin})
		case !twin: // every twin has been seen, and none is in doubt
			return c.question(holders)
		}
	}
	if len(holders) > 0 && s.stop == goOn {
		return c.question(holders)
	}
	if v := s.end(); v != goOn || separateFrom == p.SeparateFrom {
		return v
	}
	p.SeparateFrom = separateFrom
	return Authorize(c) // the application decides whether a model may confirm at all
}

// question answers a call that is held.
func (c *Call) question(holders []reply.Holder) Verdict {
	now, cleared := c.run.Process.Now(), c.cleared
	for i := range holders {
		h := &holders[i]
		h.Gist = c.scope.Remote.Gist
		h.Readable, cleared = c.mayRead(h.Record), cleared.With(h.Record, c.scope.Request.ID, now)
	}
	var receipt string
	first := holders[0]
	if machine.Confirmable(first.Record, &c.proposal, now) {
		receipt = c.issue(cleared)
	}
	res := reply.Question(holders, receipt, now)
	if first.Readable && first.State == ledger.Succeeded {
		res.Output, _ = c.run.Keys.Open(first.ID, first.Output, first.SealedOutput)
	}
	return answer(res)
}

// offerOwn adds a receipt to a replay or a conflict, since the caller may want a
// second item like the first. Under a stand-in request it does not: there a call
// joins its twin only because it is taken to be that twin's retry.
func (c *Call) offerOwn(res *reply.Result, own *machine.Record) *reply.Result {
	caused := !res.Replayed && res.Status.Done()
	switch {
	case !c.asks() || c.scope.StandIn > 0 || own.Bound || caused:
	case own.SeparateFrom != "" && len(c.cleared) == 0:
		// When this turn first ran, this call was held, and its confirmation made own.
		// If the turn is being delivered again, the same confirmation must find own,
		// and not make a third. So this receipt changes no identity, and the next one does.
		elsewhere := *own
		elsewhere.RequestID = ""
		c.offer(res, &elsewhere)
	default:
		c.offer(res, own)
	}
	return res
}

// offer adds a receipt for the round that res reports, if one could get a twin past it.
func (c *Call) offer(res *reply.Result, round *machine.Record) {
	status := cmp.Or(res.Earlier, res.Status)
	if !c.proposal.Holds || status == reply.Unknown || !status.Done() && !status.Open() || c.ctx.Err() != nil {
		return
	}
	told := *round
	told.State = ledger.Succeeded // whatever doubt it was in when it was read is over
	if res.Key != "" {
		// While the caller waited, that round may have failed and been asked for again.
		told.IdempotencyKey, told.Place = res.Key, res.Place
	}
	res.Offer(c.issue(c.cleared.With(&told, c.scope.Request.ID, c.run.Process.Now())))
}

// issue returns the receipt for cleared. If that cannot be stored there is none,
// and the reply is still true. It lasts as long as a turn might be redelivered.
func (c *Call) issue(cleared machine.Clearance) string {
	life := max(c.tool.Terms.Retention, c.tool.Terms.Expiry, c.tool.ConfirmRepeats)
	receipt, err := c.run.Journal.DB.Receipts(&c.proposal).Issue(c.ctx, cleared, c.run.Process.Now(), life)
	if err != nil {
		c.run.Process.Complain("execlayer: cannot store a receipt", err)
		return ""
	}
	return receipt
}
