package execlayertest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/memledger"
)

type Refund struct {
	OrderID int `json:"order_id"`
	Cents   int `json:"cents"`
}

// The bank commits a refund and its reply is lost. The layer sends it again
// under the same key, and the bank has one refund.
func Example() {
	clock := execlayertest.NewClock()
	bank := &execlayertest.Service[Refund, string]{Clock: clock, Dedupes: 24 * time.Hour}
	layer, _ := execlayer.New(memledger.New(), execlayer.Config{Clock: clock})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[Refund, string]{
		Name: "refund", RunWithKey: bank.RunWithKey, KeyFields: []string{"order_id"}, ServiceDedupes: 24 * time.Hour,
	})

	bank.Script(execlayertest.LoseReply)
	_, err := refund(context.Background(), Refund{OrderID: 48291, Cents: 24900})

	fmt.Println(execlayer.StatusOf(err), "requests:", len(bank.Requests()), "refunds:", len(bank.Effects()))
	// Output: succeeded requests: 2 refunds: 1
}

// The process dies just after the bank commits. After the restart, the worker
// finds the refund instead of sending it again.
func ExampleProcess() {
	clock := execlayertest.NewClock()
	bank := &execlayertest.Service[Refund, string]{Clock: clock}
	app, err := execlayertest.Start(memledger.New(), execlayer.Config{Clock: clock}, func(l *execlayer.Layer) {
		execlayer.MustWrap(l, execlayer.Tool[Refund, string]{
			Name: "refund", Run: bank.Run, KeyFields: []string{"order_id"}, Lookup: bank.Lookup,
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	defer app.Close()
	ctx, args := context.Background(), []byte(`{"order_id": 48291, "cents": 24900}`)

	bank.Script(func(_ context.Context, _ *execlayertest.Clock, apply func()) error {
		apply()
		app.Crash()
		return nil
	})
	app.Layer().Call(ctx, "refund", args)
	if err := app.Restart(); err != nil {
		log.Fatal(err)
	}
	clock.Advance(time.Minute)

	reply := app.Layer().Call(ctx, "refund", args)
	fmt.Println(reply.Status, "requests:", len(bank.Requests()), "refunds:", len(bank.Effects()))
	// Output: succeeded requests: 1 refunds: 1
}

func ExampleClock() {
	clock := execlayertest.NewClock()
	clock.AfterFunc(48*time.Hour, func() { fmt.Println("due on", clock.Now().Weekday()) })
	clock.Advance(30 * 24 * time.Hour)
	fmt.Println(clock.Now().Format(time.DateOnly))
	// Output:
	// due on Wednesday
	// 2026-02-04
}

// A Lookup must find the effect of its own round, and no other.
func ExampleWithAttempt() {
	bank := &execlayertest.Service[Refund, string]{Clock: execlayertest.NewClock()}
	first := execlayertest.WithAttempt(context.Background(), execlayer.Attempt{IdempotencyKey: "key-1"})
	second := execlayertest.WithAttempt(context.Background(), execlayer.Attempt{IdempotencyKey: "key-2"})
	refund := Refund{OrderID: 48291, Cents: 24900}

	if _, err := bank.Run(first, refund); err != nil {
		log.Fatal(err)
	}
	_, found, _ := bank.Lookup(first, refund)
	fmt.Println(found)
	_, found, _ = bank.Lookup(second, refund)
	fmt.Println(found)
	// Output:
	// true
	// false
}
