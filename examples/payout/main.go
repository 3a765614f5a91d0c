// Payout sends money through a bank that answers "accepted", and says by webhook
// how each transfer ended. One that was paid can still come back days later.
//
// At each point the agent is told only what is true, and nothing is sent twice.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// PayoutArgs is what the model asks for.
type PayoutArgs struct {
	Invoice string `json:"invoice"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// Payout is a transfer that was paid.
type Payout struct {
	Transfer string `json:"transfer"`
}

// bank stands in for a service that queues transfers.
type bank struct {
	transfers []PayoutArgs
	paid      map[string]bool // by transfer
}

func (b *bank) transfer(_ context.Context, in PayoutArgs) (Payout, error) {
	b.transfers = append(b.transfers, in)
	return Payout{}, retry.Accepted(fmt.Sprint("tr_", len(b.transfers))) // 202 Accepted
}

func main() {
	if err := run(context.Background(), os.Stdout, &bank{paid: map[string]bool{}}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, b *bank) error {
	dir, err := os.MkdirTemp("", "execlayer-payout-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{})
	if err != nil {
		return err
	}
	defer layer.Close()
	d := &desk{layer: layer}
	if err := d.wrap(b); err != nil {
		return err
	}

	user := execlayer.WithActor(ctx, execlayer.Actor{ID: "user-7"})
	from := func(message string) context.Context {
		return execlayer.WithRequest(user, execlayer.Request{ID: message})
	}
	to := func(account string) json.RawMessage {
		return fmt.Appendf(nil, `{"invoice":"2026-114","account":%q,"cents":90000}`, account)
	}
	show := func(story string, reply execlayer.Reply) {
		fmt.Fprintf(w, "%s\n  %s: %s\n\n", story, reply.Status, reply.Message)
	}
	call := func(story, message, account string) { show(story, layer.Call(from(message), "payout", to(account))) }
	post := func(story string, n news) {
		body, _ := json.Marshal(n)
		answer := httptest.NewRecorder()
		webhook(layer)(answer, httptest.NewRequestWithContext(ctx, http.MethodPost, "/webhook", bytes.NewReader(body)))
		fmt.Fprintf(w, "%s\n  webhook %d %s\n\n", story, answer.Code, bytes.TrimSpace(answer.Body.Bytes()))
	}

	post("A webhook comes for a transfer that nobody knows of yet.", news{Transfer: "tr_1", Event: "paid"})
	call("The agent pays an invoice.", "message-1", "old account")
	call("It asks again.", "message-2", "old account")

	b.paid["tr_1"] = true
	post("The bank pays it.", news{Transfer: "tr_1", Event: "paid"})
	call("The agent asks again.", "message-3", "old account")

	delete(b.paid, "tr_1")
	bounce := news{Transfer: "tr_1", Event: "returned", Reason: "the account is closed"}
	post("Three days later the money comes back.", bounce)
	var status execlayer.Reply
	if err := json.Unmarshal(layer.Call(from("message-4"), "payout_status", []byte(`{"invoice":"2026-114"}`)).Output, &status); err != nil {
		return err
	}
	show("The user asks for news.", status)
	call("The user asks again, and the agent repeats the payout to find out.", "message-5", "old account")

	bounced, err := layer.Get(user, status.IntentID)
	if err != nil {
		return err
	}
	for _, story := range []string{`The user gives another account, and presses "Send it again".`, "That was a double click."} {
		reply, err := d.sendAgain(user, bounced.ID, bounced.Ref(), to("new account"))
		if err != nil {
			return err
		}
		show(story, reply)
	}

	post("The bank repeats its news of the first transfer, which must not touch the second.", bounce)
	b.paid["tr_2"] = true
	post("It pays the second.", news{Transfer: "tr_2", Event: "paid"})
	call("The agent asks again.", "message-6", "new account")

	fmt.Fprintf(w, "Transfers made: %d. Still paid: %d.\n", len(b.transfers), len(b.paid))
	return nil
}
