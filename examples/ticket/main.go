// Ticket opens tickets in a tracker that has no idempotency keys, and whose
// search lags behind its writes.
//
// After a timeout, "search, and create it if it is not there" makes a duplicate.
// The layer believes "not found" only once the declared lag has passed.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"example.com/execlayer"
)

// TicketArgs is what the model asks for.
type TicketArgs struct {
	Title string `json:"title"`
}

// Ticket is what the tracker returns.
type Ticket struct {
	Number int `json:"number"`
}

func ticketTool(t *tracker) execlayer.Tool[TicketArgs, Ticket] {
	// There are no KeyFields: a ticket is identified by its request and its arguments.
	return execlayer.Tool[TicketArgs, Ticket]{
		Name: "create_ticket",

		// The key goes into the ticket, so that Lookup finds this one and no other.
		RunWithKey: func(_ context.Context, in TicketArgs, key string) (Ticket, error) {
			return t.create(in.Title, "ref:"+key)
		},
		Lookup: func(ctx context.Context, _ TicketArgs) (Ticket, bool, error) {
			ticket, found := t.search("ref:" + execlayer.AttemptFrom(ctx).IdempotencyKey)
			return ticket, found, nil
		},
		LookupLag: time.Second, // safely more than the tracker has ever taken
	}
}

func main() {
	if err := run(context.Background(), os.Stdout, &tracker{}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, t *tracker) error {
	dir, err := os.MkdirTemp("", "execlayer-ticket-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{})
	if err != nil {
		return err
	}
	defer layer.Close()
	if _, err := execlayer.Wrap(layer, ticketTool(t)); err != nil {
		return err
	}

	// ask does what a reply tells a model to do: repeat the same call until it is settled.
	ask := func(requestID, title string) {
		ctx := execlayer.WithRequest(ctx, execlayer.Request{ID: requestID})
		for range 10 {
			reply := layer.Call(ctx, "create_ticket", fmt.Appendf(nil, `{"title":%q}`, title))
			fmt.Fprintf(w, "  %s: %s\n", reply.Status, reply.Message)
			if !reply.Status.Open() {
				break
			}
			time.Sleep(time.Duration(max(1, reply.RetryAfterSeconds)) * time.Second)
		}
		fmt.Fprintf(w, "  Tickets titled %q in the tracker: %d\n", title, t.count(title))
	}

	fmt.Fprintln(w, "The tracker creates the ticket, the reply is lost, and search does not show it yet.")
	t.failNext(loseReply)
	ask("message-1", "Printer on fire")

	fmt.Fprintln(w, "\nThe request never arrives. It looks the same, so the layer waits out the lag before it sends again.")
	t.failNext(dropRequest)
	ask("message-2", "VPN is down")
	return nil
}
