package console

import (
	"context"
	"errors"
	"slices"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// kin is a list of records that bear on another.
type kin struct {
	ID, Title string
	Rows      []row
	Note      string
	More      string // a search for the rest
}

// transactionOf lists the transaction that r is or belongs to: each step, and then its undo.
func (h *handler) transactionOf(ctx context.Context, r ledger.Record, related []ledger.Record) (kin, error) {
	k, txn, members := kin{ID: "steps", Title: "Steps"}, r, related
	if !display.IsTransaction(r) {
		if k.Title = "Its transaction"; r.Transaction == "" {
			return k, nil
		}
		var err error
		if txn, err = h.layer.Get(ctx, r.Transaction); errors.Is(err, execlayer.ErrNotFound) { // pruned
			return k, nil
		} else if err != nil {
			return k, err
		}
		if members, err = display.Related(ctx, h.layer, txn); err != nil {
			return k, err
		}
		members = slices.Insert(members, 0, txn)
	}
	steps := 0
	for _, m := range members {
		if m.Undoes == "" && !display.IsTransaction(m) {
			steps++
		}
		if m.ID != r.ID {
			k.Rows = append(k.Rows, h.dated(ctx, display.Latest(m)))
		}
	}
	if steps < len(txn.Steps) {
		k.Note = "Some of its steps have been pruned."
	}
	return k, nil
}

// roundsOf lists r's effects, if a round before the latest had one.
func (h *handler) roundsOf(ctx context.Context, r ledger.Record) kin {
	k := kin{ID: "rounds", Title: "Every round that had an effect"}
	if rounds := display.Rounds(r); len(rounds) > 1 {
		for _, round := range rounds {
			if round.Effect {
				v := h.dated(ctx, round)
				v.ID, v.Summary = "", display.Brief(round.Args, 4<<10) // this is its page
				v.Note = joined(v.Note, "key "+display.Line(round.IdempotencyKey))
				k.Rows = append(k.Rows, v)
			}
		}
	}
	if display.Forgetful(r) {
		k.Note = "Its history has lost some rounds, and the audit trail could not supply them here. Ask the service."
	}
	return k
}

// twinOf lists the intent from which r's caller confirmed it to be separate.
func (h *handler) twinOf(ctx context.Context, r ledger.Record) (kin, error) {
	k := kin{ID: "twin", Title: "Confirmed as separate from"}
	if r.SeparateFrom == "" || r.SeparateFrom == r.ID {
		return k, nil
	}
	twin, err := h.layer.Get(ctx, r.SeparateFrom)
	if errors.Is(err, execlayer.ErrNotFound) {
		k.Note = "That intent has been pruned."
		return k, nil
	}
	k.Rows = []row{h.dated(ctx, display.Latest(twin))}
	return k, err
}

// conversationOf lists r's neighbours in its conversation. No index holds
// those, so it reads outwards from r's beginning for as long as it may.
func (h *handler) conversationOf(ctx context.Context, r ledger.Record) (kin, error) {
	const eachWay = 10
	k := kin{ID: "conversation", Title: "In the same conversation"}
	if r.Conversation == "" {
		return k, nil
	}
	earlier, later := ledger.Query{UpdatedBefore: r.Created, NewestFirst: true}, ledger.Query{UpdatedAfter: r.Created.Add(-1)}
	for _, q := range []ledger.Query{earlier, later} {
		found := 0
		got, err := h.walk(ctx, q, cursor{}, h.aside, func(o ledger.Record) bool {
			if o.Conversation == r.Conversation && o.Actor.Tenant == r.Actor.Tenant && o.ID != r.ID && !oneTransaction(o, r) {
				k.Rows = append(k.Rows, h.dated(ctx, display.Latest(o)))
				found++
			}
			return found >= eachWay
		})
		if err != nil {
			return k, err
		}
		if got.Short {
			k.Note, k.More = "Only the intents nearest in time were read, so there may be more.", r.Conversation
		}
	}
	slices.SortStableFunc(k.Rows, func(a, b row) int { return a.When.Compare(b.When) })
	return k, nil
}

func oneTransaction(a, b ledger.Record) bool {
	return a.Transaction == b.ID || b.Transaction == a.ID || a.Transaction != "" && a.Transaction == b.Transaction
}
