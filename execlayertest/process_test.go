package execlayertest_test

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

const order = `{"order_id":48291,"cents":24900}`

// countingStore counts writes, and calls written, if set, after each.
type countingStore struct {
	ledger.Store
	writes  atomic.Int32
	written func()
}

func (s *countingStore) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	s.writes.Add(1)
	if s.written != nil {
		defer s.written()
	}
	return s.Store.Swap(ctx, changes...)
}

// start runs a process whose "refund" is the bank's, with any further declarations in tool.
func start(t *testing.T, bank *execlayertest.Service[Refund, int], cfg execlayer.Config, tool execlayer.Tool[Refund, int]) (*execlayertest.Process, *countingStore) {
	t.Helper()
	store := &countingStore{Store: memledger.New()}
	cfg.Clock, tool.Name, tool.RunWithKey, tool.KeyFields = bank.Clock, "refund", bank.RunWithKey, []string{"order_id"}
	app, err := execlayertest.Start(store, cfg, func(l *execlayer.Layer) { execlayer.MustWrap(l, tool) })
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, app.Close()) })
	return app, store
}

func TestCrashedLayerIsSilent(t *testing.T) {
	t.Parallel()
	bank := newBank()
	var logged bytes.Buffer
	var events atomic.Int32
	app, store := start(t, bank, execlayer.Config{
		Logger:  slog.New(slog.NewTextHandler(&logged, nil)),
		OnEvent: func(ledger.Event) { events.Add(1) },
	}, execlayer.Tool[Refund, int]{ServiceDedupes: time.Hour, Lookup: bank.Lookup})

	var before [2]int32
	var ended error
	bank.Script(func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
		app.Crash()
		before, ended = [2]int32{store.writes.Load(), events.Load()}, ctx.Err()
		return execlayertest.NotApplied(ctx, clock, apply)
	})
	for range 2 {
		require.Equal(t, execlayer.Unknown, app.Layer().Call(t.Context(), "refund", []byte(order)).Status)
	}
	bank.Clock.Advance(time.Hour)
	require.NoError(t, app.Close())

	require.Error(t, ended)
	after := [2]int32{store.writes.Load(), events.Load()}
	require.Equal(t, before, after)
	require.Len(t, bank.Requests(), 1)
	require.Zero(t, bank.Lookups())
	require.Empty(t, logged.String())
}

func TestCrashJustAfterTheClaimSendsNothing(t *testing.T) {
	t.Parallel()
	bank := newBank()
	app, store := start(t, bank, execlayer.Config{NoWorker: true}, execlayer.Tool[Refund, int]{})
	store.written = app.Crash
	app.Layer().Call(t.Context(), "refund", []byte(order))
	store.written = nil
	require.NoError(t, app.Restart())
	bank.Clock.Advance(time.Minute)
	require.Equal(t, execlayer.Unknown, app.Layer().Call(t.Context(), "refund", []byte(order)).Status)
	require.Empty(t, bank.Requests())
}

func TestCrashEndsAnAttemptThatWaitsOnItsContext(t *testing.T) {
	t.Parallel()
	bank := newBank()
	app, _ := start(t, bank, execlayer.Config{}, execlayer.Tool[Refund, int]{})
	bank.Script(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		go app.Crash()
		<-ctx.Done()
		return ctx.Err()
	})
	require.Equal(t, execlayer.Unknown, app.Layer().Call(t.Context(), "refund", []byte(order)).Status)
}

// The cost of a month is that of the work which falls due in it, not of its length.
func TestThirtyDaysAreLittleWork(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault      execlayertest.Fault
		mostWrites int32
	}{"settled": {nil, 5}, "never settled, and looked up": {execlayertest.DropRequest, 400}} { // about 100 lookups, each with a ticket taken and given up
		bank := newBank()
		app, store := start(t, bank, execlayer.Config{}, execlayer.Tool[Refund, int]{Lookup: bank.Lookup})
		bank.Script(c.fault)
		id := app.Layer().Call(t.Context(), "refund", []byte(order)).IntentID
		before := store.writes.Load()
		bank.Clock.Advance(30 * 24 * time.Hour)
		require.LessOrEqual(t, store.writes.Load()-before, c.mostWrites, name)
		require.Len(t, bank.Requests(), 1)

		record, err := app.Layer().Get(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "operator"}), id)
		require.NoError(t, err)
		require.Equal(t, c.fault == nil, record.Erased)
		require.Equal(t, c.fault != nil, bank.Lookups() > 20, "the worker ran")
	}
}

func TestStartNamesWhatItLacks(t *testing.T) {
	t.Parallel()
	_, err := execlayertest.Start(memledger.New(), execlayer.Config{}, func(*execlayer.Layer) {})
	require.ErrorContains(t, err, "Config.Clock")
}
