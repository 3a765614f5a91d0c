// Campaign sends 200 mails under one approval. One mail's reply is lost, and the
// agent is killed in the middle of another. Each customer gets one mail.
//
// tools.go is the recipe: one tool for the bulk action, which calls one for each item.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

const customers = 200

func main() {
	var err error
	if len(os.Args) == 3 && os.Args[1] == "agent" {
		err = agent(context.Background(), os.Args[2])
	} else {
		err = run(context.Background(), os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dir, err := os.MkdirTemp("", "execlayer-campaign-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	server := &mailServer{filepath.Join(dir, "mail.log")}
	for _, story := range []string{"The agent starts.", "It starts again."} {
		fmt.Fprintln(w, story)
		cmd := exec.CommandContext(ctx, self, "agent", dir)
		cmd.Stdout, cmd.Stderr = w, os.Stderr
		if err := cmd.Run(); err != nil {
			fmt.Fprintf(w, "  It dies (%v).\n", err)
		}
		lines, err := server.delivered()
		if err != nil {
			return err
		}
		addresses := map[string]bool{}
		for _, line := range lines {
			addresses[strings.Fields(line)[0]] = true
		}
		fmt.Fprintf(w, "Mails delivered: %d, to %d customers.\n\n", len(lines), len(addresses))
	}
	return nil
}

// agent asks for the campaign until it is over.
func agent(ctx context.Context, dir string) error {
	// The short lease only spares this example the usual 15s wait after a crash.
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{Policy: policy.Func(rules), Lease: 2 * time.Second})
	if err != nil {
		return err
	}
	defer layer.Close()
	wrapTools(layer, &mailServer{filepath.Join(dir, "mail.log")})

	user := execlayer.WithActor(ctx, execlayer.Actor{ID: "user-7"})
	for range 10 {
		reply := layer.Call(user, "send_campaign", json.RawMessage(`{"name":"spring sale","text":"Mugs are half price."}`))
		fmt.Printf("  %s: %s %s\n", reply.Status, reply.Message, reply.Output)
		if !reply.Status.Open() {
			return nil
		}
		if reply.Status == execlayer.AwaitingApproval {
			fmt.Println("  A manager approves it.")
			manager := execlayer.WithActor(ctx, execlayer.Actor{ID: "manager-1"})
			record, err := layer.Get(manager, reply.IntentID)
			if err == nil {
				err = layer.Approve(manager, record.Ref(), "")
			}
			if err != nil {
				return err
			}
		}
		time.Sleep(time.Duration(reply.RetryAfterSeconds) * time.Second)
	}
	return errors.New("the campaign has not ended")
}
