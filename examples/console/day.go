package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
)

// day plays the agents' last 24 hours on a fake clock.
type day struct {
	layer *execlayer.Layer
	clock *execlayertest.Clock
	end   time.Time
	dice  *rand.Rand
	order int64
}

func replayDay(ctx context.Context, path string, s *shop) error {
	d := day{clock: execlayertest.NewClock(), end: time.Now(), dice: rand.New(rand.NewPCG(1, 2)), order: 47_800}
	d.clock.Set(d.end.Add(-24 * time.Hour))
	var err error
	if d.layer, err = open(path, s, d.clock); err != nil {
		return err
	}
	defer d.layer.Close()

	d.routineUntil(ctx, 9*time.Hour)
	bounced := call(chat(ctx, 48201, "Please run this week's payouts."), d.layer, "pay_seller", payoutArgs{"Fjord Ceramics", 51, 412_50})
	call(chat(ctx, 48201, "Please run this week's payouts."), d.layer, "pay_seller", payoutArgs{"Alder & Oak", 51, 96_00})
	d.routineUntil(ctx, 7*time.Hour)
	if err := d.bounce(ctx, bounced.IntentID); err != nil {
		return err
	}
	d.creditTwice(ctx)
	d.routineUntil(ctx, 6*time.Hour)
	call(context.WithValue(chat(ctx, 48244, "The vase is chipped."), faultKey{}, fault(deliverTwice)), d.layer, "grant_credit", refundArgs{48244, 64_00, "chipped"})
	call(d.losingReply(chat(ctx, 48245, "Tell everyone who bought that heater.")), d.layer, "send_recall",
		recallArgs{"HEAT-09", []string{"a@example.com", "b@example.com", "c@example.com", "d@example.com"}})
	d.routineUntil(ctx, 5*time.Hour)
	d.abortExchange(ctx)
	d.routineUntil(ctx, 4*time.Hour)
	call(chat(ctx, 48266, "One of the chairs is scratched."), d.layer, "create_refund", refundArgs{48266, 40_00, "scratched"})
	d.routineUntil(ctx, 3*time.Hour)
	call(context.WithValue(chat(ctx, 48266, "The table is scratched too."), faultKey{}, refuse("more than is left of the charge")),
		d.layer, "create_refund", refundArgs{48266, 15_00, "scratched"})
	call(d.losingReply(chat(ctx, 48277, "My kettle never came. Can you send another?")), d.layer, "book_shipment", parcelArgs{48277, "KETTLE-17"})
	d.routineUntil(ctx, 95*time.Minute)
	call(chat(ctx, 48284, "The espresso machine leaks, and I have sent it back."), d.layer, "create_refund", refundArgs{48284, 899_00, "returned: leaks from the boiler"})
	d.routineUntil(ctx, 50*time.Minute)
	d.refundOnce(ctx)
	d.routineUntil(ctx, 20*time.Minute)
	call(chat(ctx, 48302, "I was charged for two sofas."), d.layer, "create_refund", refundArgs{48302, 1240_00, "charged twice"})
	d.clock.Advance(3 * time.Minute)
	call(d.losingReply(chat(ctx, 48305, "The lamp is the wrong colour.")), d.layer, "book_shipment", parcelArgs{48305, "LAMP-04-GREEN"})
	if err := d.layer.Pause(execlayer.WithActor(ctx, manager()), "reserve_stock", "the warehouse is counting stock"); err != nil {
		return err
	}
	return d.layer.Close()
}

// routineUntil makes ordinary refunds until about ago before the day's end.
func (d *day) routineUntil(ctx context.Context, ago time.Duration) {
	for d.clock.Now().Before(d.end.Add(-ago)) && ctx.Err() == nil {
		d.order++
		ctx := chat(ctx, d.order, "I would like my money back.")
		args := refundArgs{d.order, 100 * (5 + d.dice.Int64N(150)), []string{"arrived late", "wrong size", "damaged in transit"}[d.dice.IntN(3)]}
		switch roll := d.dice.IntN(100); {
		case roll < 5:
			call(context.WithValue(ctx, faultKey{}, refuse("the card has been closed")), d.layer, "create_refund", args)
		case roll < 10:
			call(d.losingReply(ctx), d.layer, "create_refund", args)
		case roll < 26:
			call(ctx, d.layer, "create_refund", args)
			d.clock.Advance(4 * time.Second)
			fallthrough
		default:
			call(ctx, d.layer, "create_refund", args)
		}
		lull := 1.5 + math.Cos(2*math.Pi*(d.end.Sub(d.clock.Now()).Hours()-19)/24) // trade follows the sun
		d.clock.Advance(time.Duration(lull * (0.5 + d.dice.Float64()) * float64(4*time.Minute)))
	}
}

// refundOnce loses a refund's reply, and has the agent try twice more.
func (d *day) refundOnce(ctx context.Context) {
	ctx = chat(ctx, 48291, "The headphones arrived broken. Please refund order 48291.")
	call(d.losingReply(ctx), d.layer, "create_refund", refundArgs{48291, 249_00, "arrived broken"})
	for _, reason := range []string{"item arrived broken", "customer reports damage"} {
		d.clock.Advance(7 * time.Second)
		call(ctx, d.layer, "create_refund", refundArgs{48291, 249_00, reason})
	}
	call(ctx, d.layer, "send_email", emailArgs{48291, "customer@example.com", "Your refund is on its way",
		"We are sorry about the headphones. We have refunded 249.00 to your card."})
}

// bounce plays the bank's webhooks for a payout that arrives, and an hour later comes back.
func (d *day) bounce(ctx context.Context, id string) error {
	bank := execlayer.WithActor(ctx, execlayer.Actor{ID: "bank-webhook"})
	r, err := d.layer.Get(bank, id)
	if err == nil {
		err = d.layer.MarkSucceeded(bank, r.Ref(), nil, "paid")
	}
	if err != nil {
		return err
	}
	d.routineUntil(ctx, d.end.Sub(d.clock.Now())-time.Hour)
	return d.layer.MarkUndone(bank, r.Ref(), "returned: the account is closed")
}

// creditTwice has a customer ask for the same credit again. The agent is held, and confirms that it is another.
func (d *day) creditTwice(ctx context.Context) {
	args := refundArgs{48230, 15_00, "broken mug"}
	ctx = chat(ctx, 48230, "The blue mug is broken.")
	call(ctx, d.layer, "grant_credit", args)
	d.clock.Advance(2 * time.Minute)
	next := execlayer.RequestFrom(ctx)
	next.ID, next.Text = next.ID+"-2", "The red one is broken too."
	ctx = execlayer.WithRequest(ctx, next)
	held := call(ctx, d.layer, "grant_credit", args)
	call(execlayer.WithReceipt(ctx, held.Receipt), d.layer, "grant_credit", args)
}

// abortExchange runs a transaction whose last step is refused. Its reservation can be undone, and its shipment cannot.
func (d *day) abortExchange(ctx context.Context) {
	ctx, parcel := chat(ctx, 48260, "Can I swap the boots for the cheaper pair?"), parcelArgs{48260, "BOOT-22-42"}
	_ = d.layer.Transact(ctx, "exchange-48260", func(ctx context.Context) error { // its failure is the point
		for _, tool := range []string{"reserve_stock", "book_shipment"} {
			call(ctx, d.layer, tool, parcel)
			d.clock.Advance(time.Second)
		}
		ctx = context.WithValue(ctx, faultKey{}, refuse("the card has been closed"))
		return errors.New(call(ctx, d.layer, "create_refund", refundArgs{48260, 35_00, "price difference"}).Message)
	})
}

// losingReply makes the service act on a call, and the gateway give up on its reply.
func (d *day) losingReply(ctx context.Context) context.Context {
	return context.WithValue(ctx, faultKey{}, fault(func(apply func()) error {
		apply()
		d.clock.Advance(10 * time.Second)
		return errors.New("504 Gateway Timeout")
	}))
}

// keepAsking brings a new approval to the inbox every so often.
func keepAsking(ctx context.Context, layer *execlayer.Layer) {
	ticker := time.NewTicker(45 * time.Second)
	defer ticker.Stop()
	for order := int64(48310); order < 48330; order++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			call(chat(ctx, order, "It stopped working after a week."), layer, "create_refund", refundArgs{order, 100 * (501 + rand.Int64N(400)), "faulty"})
		}
	}
}

// chat returns the context of a customer's message about an order.
func chat(ctx context.Context, order int64, text string) context.Context {
	return execlayer.WithRequest(execlayer.WithActor(ctx, execlayer.Actor{ID: "support-agent", Roles: []string{"agent"}}),
		execlayer.Request{ID: fmt.Sprint("msg-", order), Conversation: fmt.Sprint("chat-", order), Text: text, Model: "scripted"})
}

func call[In refundArgs | emailArgs | parcelArgs | payoutArgs | recallArgs](ctx context.Context, layer *execlayer.Layer, tool string, in In) execlayer.Reply {
	args, _ := json.Marshal(in) // these types always encode
	return layer.Call(ctx, tool, args)
}
