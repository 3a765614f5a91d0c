// Email sends mail through a service that guarantees nothing: it has no
// idempotency keys and cannot be searched.
//
// After a timeout no machine can tell whether the mail went. The layer says so,
// stops the model from trying again in other words, and waits for a person.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// Email is what the model asks for.
type Email struct {
	To   string `json:"to" jsonschema:"format=email"`
	Body string `json:"body"`
}

// mailer stands in for a mail server that delivers, and then times out.
type mailer struct{ delivered []Email }

func (m *mailer) send(_ context.Context, e Email) (struct{}, error) {
	m.delivered = append(m.delivered, e)
	return struct{}{}, errors.New("smtp: timed out waiting for the reply to DATA")
}

func main() {
	if err := run(context.Background(), os.Stdout, &mailer{}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, m *mailer) error {
	dir, err := os.MkdirTemp("", "execlayer-email-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{})
	if err != nil {
		return err
	}
	defer layer.Close()
	if _, err := execlayer.Wrap(layer, execlayer.Tool[Email, struct{}]{Name: "send_email", Run: m.send}); err != nil {
		return err
	}

	// The application says who is asking, and in which message. The model gives only the arguments.
	user := execlayer.WithActor(ctx, execlayer.Actor{ID: "user-7"})
	call := func(story, requestID, args string) {
		ctx := execlayer.WithRequest(user, execlayer.Request{ID: requestID, Conversation: "chat-1"})
		reply := layer.Call(ctx, "send_email", json.RawMessage(args))
		fmt.Fprintf(w, "%s\n  %s: %s\n\n", story, reply.Status, reply.Message)
	}
	const original = `{"to":"customer@example.com","body":"Your order has shipped."}`
	const reworded = `{"to":"customer@example.com","body":"Good news: it is on its way!"}`

	call("The mail is delivered, and the server times out.", "message-1", original)
	call("The model tries again in other words.", "message-1", reworded)
	call(`The user says "try again".`, "message-2", original)

	if err := resolve(execlayer.WithActor(ctx, execlayer.Actor{ID: "operator-1"}), w, layer); err != nil {
		return err
	}
	call("The model repeats its first call.", "message-1", original)
	fmt.Fprintln(w, "Mails delivered:", len(m.delivered))
	return nil
}

// resolve is what a person does in the console, or with the execlayer command.
func resolve(ctx context.Context, w io.Writer, layer *execlayer.Layer) error {
	for record, err := range layer.List(ctx, ledger.Query{NeedsPerson: true}) {
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "An operator is shown %s %s,\n  finds it in the mail server's log, and marks it succeeded.\n\n", record.Tool, record.Args)
		if err := layer.MarkSucceeded(ctx, record.Ref(), nil, "it is in the mail server's log"); err != nil {
			return err
		}
	}
	return nil
}
