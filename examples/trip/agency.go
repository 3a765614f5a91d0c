package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"example.com/execlayer/retry"
)

// agency stands in for a travel service. It writes down all that it does in a
// file, which outlives the agent, and it drops no repeats.
type agency struct{ dir string }

func (a agency) book(_ context.Context, in bookingArgs) (booking, error) {
	b := booking{Reference: in.Trip + "-" + in.What}
	return b, a.record("booked", b)
}

func (a agency) cancel(_ context.Context, _ bookingArgs, b booking) error {
	return a.record("cancelled", b)
}

func (agency) pay(context.Context, paymentArgs) (struct{}, error) {
	fmt.Println("  the card is declined")
	return struct{}{}, retry.Refused(errors.New("the card was declined"))
}

func (a agency) journal() string { return filepath.Join(a.dir, "agency.txt") }

func (a agency) record(verb string, b booking) error {
	f, err := os.OpenFile(a.journal(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return retry.NotApplied(err)
	}
	fmt.Println(" ", verb, b.Reference)
	_, err = fmt.Fprintln(f, verb, b.Reference)
	return errors.Join(err, f.Close())
}

func (a agency) report(w io.Writer) error {
	journal, err := os.ReadFile(a.journal())
	if err != nil {
		return err
	}
	booked, cancelled := strings.Count(string(journal), "booked "), strings.Count(string(journal), "cancelled ")
	_, err = fmt.Fprintf(w, "At the agency: %d booked, %d cancelled, %d standing\n", booked, cancelled, booked-cancelled)
	return err
}
