// Refund shows one refund surviving a lost reply and a killed process.
//
// It starts a payment service on loopback, and runs itself as an agent that
// refunds order 48291. The service pays and never answers; the agent is killed
// and started again. That happens twice: without execlayer, and with it.
// The code to copy is in agent.go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// The model's tool calls, before the crash and after it.
const (
	firstCall  = `{"order_id":48291,"cents":24900,"reason":"arrived damaged"}`
	secondCall = `{"order_id":48291,"cents":24900,"reason":"item was broken"}`
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		err = compare(ctx, os.Stdout)
	case len(args) == 3 && args[0] == "agent":
		err = plainAgent(ctx, client{args[1]}, json.RawMessage(args[2]))
	case len(args) == 4 && args[0] == "agent":
		err = protectedAgent(ctx, client{args[1]}, args[3], json.RawMessage(args[2]))
	default:
		err = errors.New("run it with no arguments")
	}
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "refund:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, w io.Writer) error {
	dir, err := os.MkdirTemp("", "execlayer-refund-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Fprintln(w, "An agent refunds order 48291 for 249.00. The reply is lost and the agent is killed.")
	fmt.Fprintln(w, "\nWithout execlayer")
	without, err := crashAndRetry(ctx, w)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "\nWith execlayer")
	with, err := crashAndRetry(ctx, w, filepath.Join(dir, "agent.db"))
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "\nRefunds counted at the payment service")
	fmt.Fprintf(w, "  without execlayer: %d, %s paid out\n", len(without), money(without...))
	fmt.Fprintf(w, "  with execlayer:    %d, %s paid out\n", len(with), money(with...))
	return nil
}

// crashAndRetry plays the story against a new service, and returns what that
// paid. The agent uses the layer if it is given a ledger's path.
func crashAndRetry(ctx context.Context, w io.Writer, ledgerPath ...string) ([]Refund, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	service := &payments{committed: make(chan Refund, 1)}
	server := &http.Server{Handler: service.handler()}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	agent := func(call string) *exec.Cmd {
		fmt.Fprintf(w, "  agent    calls create_refund %s\n", call)
		args := append([]string{"agent", "http://" + listener.Addr().String(), call}, ledgerPath...)
		cmd := exec.CommandContext(ctx, self, args...)
		cmd.Stderr = os.Stderr
		return cmd
	}

	first := agent(firstCall)
	if err := first.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = first.Wait() // it is about to be killed
		close(exited)
	}()
	select {
	case <-exited:
		return nil, fmt.Errorf("the agent ended before it reached the service (%v)", first.ProcessState)
	case refund := <-service.committed:
		fmt.Fprintf(w, "  service  pays %s as %s, and its reply is lost\n", money(refund), refund.ID)
	}
	if err := first.Process.Kill(); err != nil {
		return nil, err
	}
	<-exited
	fmt.Fprintf(w, "  agent    is killed (process %d) and restarted\n", first.Process.Pid)

	answer, err := agent(secondCall).Output()
	if err != nil {
		return nil, fmt.Errorf("the restarted agent: %w", err)
	}
	for _, refund := range service.paid()[1:] {
		fmt.Fprintf(w, "  service  pays %s again, as %s\n", money(refund), refund.ID)
	}
	fmt.Fprintf(w, "  agent    hears %s", answer)
	return service.paid(), nil
}

func money(refunds ...Refund) string {
	var cents int64
	for _, r := range refunds {
		cents += r.Cents
	}
	return fmt.Sprintf("%d.%02d", cents/100, cents%100)
}
