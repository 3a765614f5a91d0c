package scenarios

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// The layer's defaults.
const (
	lease     = 15 * time.Second
	timeout   = 30 * time.Second
	day       = 24 * time.Hour
	expiry    = day
	retention = 30 * day
)

// refund and receipt are the arguments and output of the usual tool.
type refund struct {
	Order  int64  `json:"order"`
	Cents  int64  `json:"cents"`
	Reason string `json:"reason,omitempty"`
}

type receipt struct {
	ID string `json:"id"`
}

type refundTool = execlayer.Tool[refund, receipt]

// world is what outlives a process: a ledger, the time, and a bank.
type world struct {
	t     *testing.T
	open  opener
	store ledger.Store
	clock *execlayertest.Clock
	bank  *execlayertest.Service[refund, receipt]
}

func newWorld(t *testing.T, open opener) *world {
	w := &world{t: t, open: open, store: open(t), clock: execlayertest.NewClock()}
	w.bank = newService[refund](w)
	return w
}

// run runs one case of a scenario as a parallel subtest, in a world of its own.
func (w *world) run(name string, scenario func(*testing.T, *world)) {
	w.t.Run(name, func(t *testing.T) {
		t.Parallel()
		scenario(t, newWorld(t, w.open))
	})
}

// newService returns a service whose receipts are r1, r2 and so on.
func newService[In any](w *world) *execlayertest.Service[In, receipt] {
	return &execlayertest.Service[In, receipt]{Clock: w.clock, Output: func(n int, _ In) receipt { return receipt{fmt.Sprint("r", n)} }}
}

// refunds declares "refund" on the bank: one for each order, with no guarantee.
func (w *world) refunds() refundTool {
	return refundTool{Name: "refund", RunWithKey: w.bank.RunWithKey, KeyFields: []string{"order"}, IgnoreFields: []string{"reason"}}
}

// dedupedRefunds is refunds, on a bank that honours keys for window.
func (w *world) dedupedRefunds(window time.Duration) refundTool {
	tool := w.refunds()
	w.bank.Dedupes, tool.ServiceDedupes = window, window
	return tool
}

// searchableRefunds is refunds with a lookup, which is declared to lag by up to lag.
func (w *world) searchableRefunds(lag time.Duration) refundTool {
	tool := w.refunds()
	tool.Lookup, tool.LookupLag = w.bank.Lookup, lag
	return tool
}

// effects requires that the bank has made n refunds.
func (w *world) effects(n int) {
	w.t.Helper()
	require.Len(w.t, w.bank.Effects(), n, "effects at the bank")
}

// requests requires that the bank has been sent n requests.
func (w *world) requests(n int) {
	w.t.Helper()
	require.Len(w.t, w.bank.Requests(), n, "requests to the bank")
}

// app is one process in a world.
type app struct {
	*execlayertest.Process
	t     *testing.T
	store *faultyStore // its own connection to the ledger
}

// wrapper wraps a tool at each start of an app.
type wrapper func(*execlayer.Layer) error

func wrap[In, Out any](tool execlayer.Tool[In, Out]) wrapper {
	return func(l *execlayer.Layer) error {
		_, err := execlayer.Wrap(l, tool)
		return err
	}
}

// start starts an app that does background work only in runDue.
func (w *world) start(tools ...wrapper) *app {
	w.t.Helper()
	return w.startWith(execlayer.Config{NoWorker: true}, tools...)
}

// startWith starts an app on the world's clock. It is closed when the test ends.
func (w *world) startWith(cfg execlayer.Config, tools ...wrapper) *app {
	w.t.Helper()
	a := &app{t: w.t, store: &faultyStore{Store: w.store}}
	cfg.Clock = w.clock
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	var err error
	a.Process, err = execlayertest.Start(a.store, cfg, func(l *execlayer.Layer) {
		for _, wrap := range tools {
			require.NoError(w.t, wrap(l))
		}
	})
	require.NoError(w.t, err)
	w.t.Cleanup(func() {
		a.store.heal()
		require.NoError(w.t, a.Close())
	})
	return a
}

// call makes a call as a model would.
func (a *app) call(ctx context.Context, tool, args string) execlayer.Reply {
	return a.Layer().Call(ctx, tool, []byte(args))
}

// expect makes a call and requires its status.
func (a *app) expect(ctx context.Context, want execlayer.Status, tool, args string) execlayer.Reply {
	a.t.Helper()
	reply := a.call(ctx, tool, args)
	require.Equal(a.t, want, reply.Status, reply.Message)
	return reply
}

// restart is kill -9 and a new start. No time passes.
func (a *app) restart() {
	a.t.Helper()
	require.NoError(a.t, a.Restart())
}

func (a *app) runDue() {
	a.t.Helper()
	require.NoError(a.t, a.Layer().RunDue(a.t.Context()))
}

// record returns an intent as an operator sees it.
func (a *app) record(id string) ledger.Record {
	a.t.Helper()
	r, err := a.Layer().Get(operator(), id)
	require.NoError(a.t, err)
	return r
}

// crashAfterCommit is a fault in which the service applies the request and a dies.
func (a *app) crashAfterCommit(_ context.Context, _ *execlayertest.Clock, apply func()) error {
	apply()
	a.Crash()
	return execlayertest.ErrNoReply
}

// crashBeforeSend is a fault in which a dies and the request never arrives.
func (a *app) crashBeforeSend(context.Context, *execlayertest.Clock, func()) error {
	a.Crash()
	return execlayertest.ErrNoReply
}

// as returns the context of one request by an actor with no tenant.
func as(actor, request string) context.Context {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: actor})
	return execlayer.WithRequest(ctx, execlayer.Request{ID: request})
}

// operator returns the context of a person who sees every tenant.
func operator() context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: "operator"})
}
