package execlayer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/retry"
)

type RefundArgs struct {
	OrderID int    `json:"order_id"`
	Cents   int    `json:"cents" jsonschema:"minimum=1"`
	Reason  string `json:"reason,omitempty"`
}

// newExample returns a layer in memory and a fake bank, both on a fake clock.
func newExample(cfg execlayer.Config) (*execlayer.Layer, *execlayertest.Service[RefundArgs, string]) {
	bank := &execlayertest.Service[RefundArgs, string]{
		Clock:  execlayertest.NewClock(),
		Output: func(n int, _ RefundArgs) string { return fmt.Sprint("re_", n) },
	}
	cfg.Clock = bank.Clock
	layer, err := execlayer.New(memledger.New(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	return layer, bank
}

// A repeat gets the first call's result. The same order with another amount is refused.
func ExampleWrap() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()

	refund, err := execlayer.Wrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund",
		Run: func(_ context.Context, in RefundArgs) (string, error) {
			fmt.Println("paying", in.Cents)
			return "re_1", nil
		},
		KeyFields:    []string{"order_id"}, // one refund per order
		IgnoreFields: []string{"reason"},   // the model may reword this
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	fmt.Println(refund(ctx, RefundArgs{OrderID: 48291, Cents: 24900, Reason: "damaged"}))
	fmt.Println(refund(ctx, RefundArgs{OrderID: 48291, Cents: 24900, Reason: "it arrived broken"}))
	_, err = refund(ctx, RefundArgs{OrderID: 48291, Cents: 99900})
	fmt.Println(execlayer.StatusOf(err))
	// Output:
	// paying 24900
	// re_1 <nil>
	// re_1 <nil>
	// conflict
}

// Call takes a model's arguments as they come, and compares them by meaning.
func ExampleLayer_Call() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})

	for _, args := range []string{
		`{"order_id": 48291, "cents": -5}`,
		`{"order_id": 48291, "cents": 24900}`,
		`{"cents": 2.49e4, "order_id": "48291"}`,
	} {
		reply := layer.Call(context.Background(), "create_refund", json.RawMessage(args))
		fmt.Printf("%s output=%s replayed=%t\n", reply.Status, reply.Output, reply.Replayed)
	}
	fmt.Println("refunds:", len(bank.Effects()))
	// Output:
	// invalid output= replayed=false
	// succeeded output="re_1" replayed=false
	// succeeded output="re_1" replayed=true
	// refunds: 1
}

// Tools gives a model's SDK the name, description and schema of each tool.
func ExampleLayer_Tools() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", Description: "Refund an order.", Run: bank.Run, KeyFields: []string{"order_id"},
	})

	for _, tool := range layer.Tools() {
		var schema struct{ Required []string }
		if err := json.Unmarshal(tool.Schema, &schema); err != nil {
			log.Fatal(err)
		}
		fmt.Println(tool.Name, "-", tool.Description, "Requires", schema.Required)
	}
	// Output: create_refund - Refund an order. Requires [order_id cents]
}

// Two deliberate refunds of one order, each named by the click that asked for it.
func ExampleWithIntent() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})

	for _, click := range []string{"click-1", "click-2", "click-1"} {
		fmt.Println(refund(execlayer.WithIntent(context.Background(), click), RefundArgs{OrderID: 7, Cents: 1000}))
	}
	// Output:
	// re_1 <nil>
	// re_2 <nil>
	// re_1 <nil>
}

// Without KeyFields, the same arguments are one operation within one user message.
func ExampleWithRequest() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run})

	for _, message := range []string{"message-1", "message-1", "message-2"} {
		ctx := execlayer.WithRequest(context.Background(), execlayer.Request{ID: message})
		fmt.Println(refund(ctx, RefundArgs{OrderID: 7, Cents: 1000}))
	}
	// Output:
	// re_1 <nil>
	// re_1 <nil>
	// re_2 <nil>
}

// While an outcome is unknown, a call that may be a retry in disguise is held.
func ExampleWithRequest_hold() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run})
	ask := func(message, reason string) execlayer.Status {
		ctx := execlayer.WithRequest(context.Background(), execlayer.Request{ID: message, Conversation: "chat-1"})
		_, err := refund(ctx, RefundArgs{OrderID: 7, Cents: 1000, Reason: reason})
		return execlayer.StatusOf(err)
	}

	bank.Script(execlayertest.LoseReply)
	fmt.Println("the reply is lost:", ask("message-1", "late"))
	fmt.Println("the model rewords it:", ask("message-1", "delayed"))
	fmt.Println("the user says to try again:", ask("message-2", "late"))
	fmt.Println("refunds:", len(bank.Effects()))
	// Output:
	// the reply is lost: unknown
	// the model rewords it: held
	// the user says to try again: held
	// refunds: 1
}

// A service that drops repeats of a key can safely be sent the request again.
func ExampleTool_serviceDedupes() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	bank.Dedupes = 24 * time.Hour
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", KeyFields: []string{"order_id"},
		RunWithKey:     bank.RunWithKey,
		ServiceDedupes: 24 * time.Hour,
	})

	bank.Script(execlayertest.LoseReply)
	fmt.Println(refund(context.Background(), RefundArgs{OrderID: 48291, Cents: 24900}))
	fmt.Println("requests:", len(bank.Requests()), "refunds:", len(bank.Effects()))
	// Output:
	// re_1 <nil>
	// requests: 2 refunds: 1
}

// A service that can be searched is asked. "Not found" counts only after LookupLag.
func ExampleTool_lookup() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	bank.Lag = 30 * time.Second
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"},
		Lookup:    bank.Lookup,
		LookupLag: time.Minute,
	})
	ctx, args := context.Background(), RefundArgs{OrderID: 48291, Cents: 24900}

	bank.Script(execlayertest.LoseReply)
	_, err := refund(ctx, args)
	fmt.Println(execlayer.StatusOf(err))

	bank.Clock.Advance(time.Minute)
	fmt.Println(refund(ctx, args))
	fmt.Println("requests:", len(bank.Requests()))
	// Output:
	// unknown
	// re_1 <nil>
	// requests: 1
}

// Setting a value is safe to send again, and is never replayed: open, closed,
// open leaves the ticket open.
func ExampleTool_idempotent() {
	type Change struct {
		Ticket int    `json:"ticket"`
		Status string `json:"status"`
	}
	layer, _ := newExample(execlayer.Config{})
	defer layer.Close()
	tickets := map[int]string{}
	setStatus := execlayer.MustWrap(layer, execlayer.Tool[Change, struct{}]{
		Name: "set_status",
		Run: func(_ context.Context, c Change) (struct{}, error) {
			tickets[c.Ticket] = c.Status
			return struct{}{}, nil
		},
		KeyFields:  []string{"ticket"},
		Idempotent: true,
	})

	for _, status := range []string{"open", "closed", "open"} {
		_, err := setStatus(context.Background(), Change{Ticket: 12, Status: status})
		fmt.Println(execlayer.StatusOf(err), tickets[12])
	}
	// Output:
	// succeeded open
	// succeeded closed
	// succeeded open
}

// At most one goodwill refund per order in any week.
func ExampleTool_repeatAfter() {
	const day = 24 * time.Hour
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "goodwill_refund", Run: bank.Run, KeyFields: []string{"order_id"},
		RepeatAfter: 7 * day,
	})

	for _, wait := range []time.Duration{0, 6 * day, 2 * day} {
		bank.Clock.Advance(wait)
		fmt.Println(refund(context.Background(), RefundArgs{OrderID: 7, Cents: 500}))
	}
	// Output:
	// re_1 <nil>
	// re_1 <nil>
	// re_2 <nil>
}

// An error proves nothing unless it carries a mark from package retry.
func ExampleTool_retryMarks() {
	layer, _ := newExample(execlayer.Config{})
	defer layer.Close()
	errs := []error{
		retry.NotApplied(errors.New("429 too many requests")), // nothing happened: try again
		retry.Refused(errors.New("the order is not paid")),    // nothing happened: give up
		errors.New("504 gateway timeout"),                     // it may have happened
	}
	var attempts int
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", KeyFields: []string{"order_id"},
		Run: func(ctx context.Context, in RefundArgs) (string, error) {
			if attempts = execlayer.AttemptFrom(ctx).Number; attempts == 1 {
				return "", errs[in.OrderID]
			}
			return "re_1", nil
		},
	})

	for order, first := range errs {
		_, err := refund(context.Background(), RefundArgs{OrderID: order, Cents: 1000})
		fmt.Printf("%v: %s, attempts: %d\n", first, execlayer.StatusOf(err), attempts)
	}
	// Output:
	// 429 too many requests: succeeded, attempts: 2
	// the order is not paid: failed, attempts: 1
	// 504 gateway timeout: unknown, attempts: 1
}

// A person, or a webhook, settles what no machine could.
func ExampleLayer_MarkSucceeded() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})
	ctx, args := context.Background(), json.RawMessage(`{"order_id": 48291, "cents": 24900}`)

	bank.Script(execlayertest.LoseReply)
	reply := layer.Call(ctx, "create_refund", args)
	fmt.Println(reply.Status)

	operator := execlayer.WithActor(ctx, execlayer.Actor{ID: "operator-1"})
	record, err := layer.Get(operator, reply.IntentID)
	if err != nil {
		log.Fatal(err)
	}
	if err := layer.MarkSucceeded(operator, record.Ref(), json.RawMessage(`"re_1"`), "it is on the bank's statement"); err != nil {
		log.Fatal(err)
	}

	reply = layer.Call(ctx, "create_refund", args)
	fmt.Printf("%s %s\n", reply.Status, reply.Output)
	// Output:
	// unknown
	// succeeded "re_1"
}

// Outcome answers "did it go through?" by intent id, and sends nothing.
func ExampleLayer_Outcome() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	bank.Lag = 10 * time.Second
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{
		Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}, Lookup: bank.Lookup,
	})
	ctx := context.Background()

	bank.Script(execlayertest.LoseReply)
	id := layer.Call(ctx, "create_refund", json.RawMessage(`{"order_id": 48291, "cents": 24900}`)).IntentID
	fmt.Println(layer.Outcome(ctx, id).Status)

	bank.Clock.Advance(time.Minute) // the worker finds it meanwhile
	fmt.Println(layer.Outcome(ctx, id).Status)
	// Output:
	// unknown
	// succeeded
}

// Middleware sees each call once, however many attempts it takes.
func ExampleMiddleware() {
	logCalls := func(next execlayer.Handler) execlayer.Handler {
		return func(ctx context.Context, call execlayer.Call) execlayer.Reply {
			reply := next(ctx, call)
			fmt.Println(call.Tool, reply.Status)
			return reply
		}
	}
	layer, bank := newExample(execlayer.Config{Middleware: []execlayer.Middleware{logCalls}})
	defer layer.Close()
	execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})

	bank.Script(execlayertest.NotApplied, execlayertest.NotApplied)
	layer.Call(context.Background(), "create_refund", json.RawMessage(`{"order_id": 48291, "cents": 24900}`))
	fmt.Println("requests:", len(bank.Requests()))
	// Output:
	// create_refund succeeded
	// requests: 3
}

// A typed caller can tell a replay from the call that had the effect.
func ExampleOnReply() {
	layer, bank := newExample(execlayer.Config{})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})

	ctx := execlayer.OnReply(context.Background(), func(r execlayer.Reply) { fmt.Println(r.Replayed, r.Message) })
	for range 2 {
		if _, err := refund(ctx, RefundArgs{OrderID: 48291, Cents: 24900}); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// false create_refund succeeded.
	// true create_refund had already succeeded, and this is its result. It was not done again.
}

// Where no goroutine may outlive a request, a scheduled job does the worker's part.
func ExampleLayer_RunDue() {
	layer, bank := newExample(execlayer.Config{NoWorker: true})
	defer layer.Close()
	refund := execlayer.MustWrap(layer, execlayer.Tool[RefundArgs, string]{Name: "create_refund", Run: bank.Run, KeyFields: []string{"order_id"}})
	ctx := context.Background()

	bank.Script(execlayertest.Fail(retry.After(retry.NotApplied(errors.New("down for maintenance")), time.Hour)))
	_, err := refund(ctx, RefundArgs{OrderID: 48291, Cents: 24900})
	fmt.Println(execlayer.StatusOf(err), "refunds:", len(bank.Effects()))

	bank.Clock.Advance(time.Hour)
	if err := layer.RunDue(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("refunds:", len(bank.Effects()))
	// Output:
	// pending refunds: 0
	// refunds: 1
}
