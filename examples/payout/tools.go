package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// StatusArgs names a payout as a model in any chat can.
type StatusArgs struct {
	Invoice string `json:"invoice"`
}

// againPrefix begins the request of a button, which no message of a user has.
const againPrefix = "again:"

// desk has the tools, and decides who may begin a new try.
type desk struct {
	layer *execlayer.Layer
	sent  sync.Map // invoice to intent id; a real one keeps this in its database
}

func (d *desk) wrap(b *bank) error {
	_, payErr := execlayer.Wrap(d.layer, execlayer.Tool[PayoutArgs, Payout]{
		Name: "payout", KeyFields: []string{"invoice"},
		Run: func(ctx context.Context, in PayoutArgs) (Payout, error) {
			d.sent.Store(in.Invoice, execlayer.AttemptFrom(ctx).IntentID) // first, since a crash gives no reply
			return b.transfer(ctx, in)
		},
		// Replays skip this, so it sees only a call that would begin a try.
		Validate: func(ctx context.Context, in PayoutArgs) error {
			if _, sent := d.sent.Load(in.Invoice); sent && !strings.HasPrefix(execlayer.RequestFrom(ctx).ID, againPrefix) {
				return errors.New(`it was tried before; for a new try, the user must press "Send it again"`)
			}
			return nil
		},
	})
	_, statusErr := execlayer.Wrap(d.layer, execlayer.Tool[StatusArgs, execlayer.Reply]{
		Name: "payout_status", ReadOnly: true,
		Run: func(ctx context.Context, in StatusArgs) (execlayer.Reply, error) {
			saved, _ := d.sent.Load(in.Invoice)
			id, _ := saved.(string)
			return d.layer.Outcome(ctx, id), nil
		},
	})
	return errors.Join(payErr, statusErr)
}

// sendAgain answers a button that carries an intent's id, and its Ref when it had failed or bounced.
func (d *desk) sendAgain(ctx context.Context, id string, seen ledger.Ref, args json.RawMessage) (execlayer.Reply, error) {
	r, err := d.layer.Get(ctx, id)
	if err != nil {
		return execlayer.Reply{}, err
	} else if r.Ref() != seen {
		return d.layer.Outcome(ctx, id), nil // a second click, or an old button
	}
	from := func(kind string) context.Context { // Notify needs the conversation
		return execlayer.WithRequest(ctx, execlayer.Request{ID: kind + string(seen), Conversation: r.Conversation})
	}
	// The first repeat after a failure only hears of it. Validate keeps this one from doing more.
	d.layer.Call(from("news:"), "payout", args)
	return d.layer.Call(from(againPrefix), "payout", args), nil
}
