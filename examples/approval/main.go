// Approval shows every permission level on one refund tool, with a restart
// between a request and its approval. The code to copy is in support.go.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "approval:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dir, err := os.MkdirTemp("", "execlayer-approval-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path, bank := filepath.Join(dir, "agent.db"), &bank{}

	if err := ask(ctx, w, path, bank); err != nil {
		return err
	}
	fmt.Fprintf(w, "Refunds at the bank: %d\n\nThe application restarts. No model is running.\n", len(bank.statement()))
	if err := review(ctx, w, path, bank); err != nil {
		return err
	}
	fmt.Fprintf(w, "Refunds at the bank: %d\n", len(bank.statement()))
	for _, line := range bank.statement() {
		fmt.Fprintln(w, " ", line)
	}
	return nil
}

// ask has agents of each level call the tool.
func ask(ctx context.Context, w io.Writer, path string, b *bank) error {
	layer, err := open(path, b)
	if err != nil {
		return err
	}
	defer layer.Close()

	fmt.Fprintln(w, "Each agent calls create_refund.")
	for i, c := range []struct {
		level, agent string
		cents        int64
	}{
		{"deny", "stranger", 20_00},
		{"read", "analyst", 20_00},
		{"suggest", "trainee", 20_00},
		{"draft", "junior", 80_00},
		{"require_approval", "senior", 249_00},
		{"execute", "senior", 20_00},
	} {
		ctx := execlayer.WithActor(ctx, execlayer.Actor{ID: c.agent})
		reply := layer.Call(ctx, "create_refund", fmt.Appendf(nil, `{"order_id":%d,"cents":%d}`, i+1, c.cents))
		fmt.Fprintf(w, "  %-16s  %-8s  order %d  %6s  %s\n", c.level, c.agent, i+1, money(c.cents), reply.Status)
	}
	return layer.Close()
}

// review has a manager go through all that waits for a person.
func review(ctx context.Context, w io.Writer, path string, b *bank) error {
	layer, err := open(path, b)
	if err != nil {
		return err
	}
	defer layer.Close()

	ctx = execlayer.WithActor(ctx, execlayer.Actor{ID: "manager", Roles: []string{"manager"}})
	for rec, err := range layer.List(ctx, ledger.Query{NeedsPerson: true}) {
		if err != nil {
			return err
		}
		if rec.State == ledger.Draft {
			fmt.Fprintf(w, "  The manager sees %s's draft %s, and submits it for 60.00.\n", rec.Actor.ID, rec.Args)
			err = layer.Submit(ctx, rec.Ref(), []byte(`{"order_id":4,"cents":6000}`))
		} else {
			fmt.Fprintf(w, "  The manager sees %s's request %s, and approves it.\n", rec.Actor.ID, rec.Args)
			err = layer.Approve(ctx, rec.Ref(), "the photo shows the damage")
		}
		if err != nil {
			return err
		}
	}
	// The worker would do this by itself; a short program has to wait for it.
	if err := layer.RunDue(ctx); err != nil {
		return err
	}
	return layer.Close()
}
