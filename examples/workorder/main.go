// Workorder raises a maintenance work order for a machine's alarm.
//
// No user asks for it and no argument identifies it: the operation is the
// business event, named by machine, cycle and time window. The power fails in
// the middle of the call on Friday, and the order is found again on Monday.
// The clock, the maintenance system and the power cut come from execlayertest.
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
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/boltledger"
)

// Order is what the model asks for.
type Order struct {
	Machine string `json:"machine"`
	Summary string `json:"summary"`
}

type alarm struct {
	machine string
	cycle   int
	raised  time.Time
}

// identify names the alarm's operation. The window comes from when the alarm
// was raised, never from now, so a late repeat falls in the same one.
func (a alarm) identify(ctx context.Context) context.Context {
	window := a.raised.UTC().Truncate(time.Hour).Format(time.RFC3339)
	return execlayer.WithIntent(ctx, a.machine, fmt.Sprint(a.cycle), window)
}

type maintenance = execlayertest.Service[Order, string]

func newMaintenance() *maintenance {
	clock := execlayertest.NewClock()
	clock.Set(time.Date(2026, time.January, 9, 17, 55, 0, 0, time.UTC))
	return &maintenance{Clock: clock, Output: func(n int, _ Order) string { return fmt.Sprint("WO-", n) }}
}

func main() {
	if err := run(context.Background(), os.Stdout, newMaintenance()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, system *maintenance) error {
	dir, err := os.MkdirTemp("", "execlayer-workorder-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := boltledger.Open(filepath.Join(dir, "agent.db"))
	if err != nil {
		return err
	}
	defer store.Close()

	clock := system.Clock
	var createOrder func(context.Context, Order) (string, error)
	agent, err := execlayertest.Start(store, execlayer.Config{Clock: clock}, func(layer *execlayer.Layer) {
		createOrder = execlayer.MustWrap(layer, execlayer.Tool[Order, string]{
			Name:         "create_work_order",
			Run:          system.Run,
			IgnoreFields: []string{"summary"}, // the model words it afresh each time
			Lookup:       system.Lookup,
			LookupLag:    time.Minute,
		})
	})
	if err != nil {
		return err
	}
	defer agent.Close()

	say := func(format string, args ...any) {
		fmt.Fprintln(w, clock.Now().Format("Mon 15:04 "), fmt.Sprintf(format, args...))
	}
	handle := func(a alarm, summary string) {
		say("alarm from %s, cycle %d, raised %s: %q", a.machine, a.cycle, a.raised.Format("Mon 15:04"), summary)
		if id, err := createOrder(a.identify(ctx), Order{Machine: a.machine, Summary: summary}); err != nil {
			say("  %s", execlayer.StatusOf(err))
		} else {
			say("  work order %s", id)
		}
	}

	friday := alarm{machine: "press-4", cycle: 1182, raised: clock.Now()}
	system.Script(func(_ context.Context, _ *execlayertest.Clock, apply func()) error {
		apply()
		say("  the order is created, and the power fails before the reply")
		agent.Crash()
		return nil
	})
	handle(friday, "Bearing vibration is high")

	clock.Advance(61 * time.Hour)
	say("the power is back, and the alarm is delivered again")
	if err := agent.Restart(); err != nil {
		return err
	}
	handle(friday, "Check the main bearing")
	handle(alarm{machine: "press-4", cycle: 1183, raised: clock.Now()}, "Check the main bearing")

	fmt.Fprintf(w, "\nWork orders in the maintenance system, for 2 alarms: %d\n", len(system.Effects()))
	return nil
}
