// Chat makes partial refunds for a support agent. An order can have several, so no
// field says whether a call is a retry or another item. The layer asks the model.
//
// First a turn dies after its refund went through, and the user types "try again".
// Then the user really wants two refunds of the same amount.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"example.com/execlayer"
)

// RefundArgs is what the model asks for.
type RefundArgs struct {
	OrderID int64  `json:"order_id"`
	Cents   int64  `json:"cents"`
	Reason  string `json:"reason,omitempty"`
}

// Refund is the bank's answer.
type Refund struct {
	ID string `json:"id"`
}

// bank stands in for a payment service. It pays whatever it is sent.
type bank struct{ paid []RefundArgs }

func (b *bank) refund(_ context.Context, in RefundArgs) (Refund, error) {
	b.paid = append(b.paid, in)
	return Refund{fmt.Sprint("re_", len(b.paid))}, nil
}

func main() {
	if err := run(context.Background(), os.Stdout, &bank{}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, b *bank) error {
	dir, err := os.MkdirTemp("", "execlayer-chat-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{})
	if err != nil {
		return err
	}
	defer layer.Close()
	if _, err := execlayer.Wrap(layer, execlayer.Tool[RefundArgs, Refund]{
		Name:           "refund",
		Run:            b.refund,
		KeyFields:      []string{"order_id"},
		IgnoreFields:   []string{"reason"},
		PerRequest:     true,      // an order can be refunded again in another message,
		ConfirmRepeats: time.Hour, // but within an hour the model must say that it means to
	}); err != nil {
		return err
	}

	user := execlayer.WithActor(ctx, execlayer.Actor{ID: "user-7"})
	call := func(story, message, args string) execlayer.Reply {
		ctx := execlayer.WithRequest(user, execlayer.Request{ID: message, Conversation: "chat-1"})
		reply := layer.Call(ctx, "refund", json.RawMessage(args))
		fmt.Fprintf(w, "%s\n  %s: %s\n\n", story, reply.Status, reply.Message)
		return reply
	}

	const lamp = `{"order_id":1001,"cents":4000,"reason":"broken lamp"}`
	call(`"Refund my lamp." The refund is made, and then the model's API fails: the user sees only an error.`, "message-1", lamp)
	call(`"Try again."`, "message-2", lamp)

	call(`"Both mugs of order 1002 are cracked." The model refunds the blue one,`, "message-3", `{"order_id":1002,"cents":1500,"reason":"blue mug"}`)
	reply := call("and then the red one, which looks just like a retry.", "message-3", `{"order_id":1002,"cents":1500,"reason":"red mug"}`)
	call("The user did ask for both, so the model confirms.", "message-3",
		fmt.Sprintf(`{"order_id":1002,"cents":1500,"reason":"red mug","execlayer_separate_from":%q}`, reply.Receipt))

	fmt.Fprintln(w, "Refunds paid:", len(b.paid))
	for _, r := range b.paid {
		fmt.Fprintf(w, "  order %d, %d.%02d, %s\n", r.OrderID, r.Cents/100, r.Cents%100, r.Reason)
	}
	return nil
}
