// Trip shows a transaction that is rolled back across a crash.
//
// It runs itself as an agent that books a flight, a hotel and a car. The card
// is declined, and the agent is killed after the first cancellation. Started
// again, it cancels the rest and books nothing. The code to copy is in agent.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"example.com/execlayer/ledger"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		err = run(ctx, os.Stdout)
	case len(args) == 2 && args[0] == "agent":
		err = agent(ctx, args[1], nil)
	case len(args) == 2 && args[0] == "doomed-agent":
		err = agent(ctx, args[1], dieAfterOneUndo)
	default:
		err = errors.New("run it with no arguments")
	}
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "trip:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dir, err := os.MkdirTemp("", "execlayer-trip-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	start := func(mode string) error {
		cmd := exec.CommandContext(ctx, self, mode, dir)
		cmd.Stdout, cmd.Stderr = w, os.Stderr
		return cmd.Run()
	}

	fmt.Fprintln(w, "An agent books a trip in one transaction.")
	if _, died := errors.AsType[*exec.ExitError](start("doomed-agent")); !died {
		return errors.New("the first agent was meant to be killed, and was not")
	}
	if err := (agency{dir}).report(w); err != nil {
		return err
	}
	fmt.Fprintln(w, "\nThe agent starts again, and repeats the transaction.")
	if err := start("agent"); err != nil {
		return err
	}
	return agency{dir}.report(w)
}

// dieAfterOneUndo ends the process as kill -9 does: nothing is closed or flushed.
func dieAfterOneUndo(e ledger.Event) {
	if e.Kind != ledger.EventUndone {
		return
	}
	fmt.Println("  the agent is killed")
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
		select {}
	}
	os.Exit(1)
}
