package main

import (
	"context"
	"encoding/json"
	"io"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// busyStore runs meanwhile just after its first entries arrive.
type busyStore struct {
	store
	meanwhile func()
}

func (s busyStore) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if len(changes) > 1 {
		defer s.meanwhile()
	}
	return s.store.Swap(ctx, changes...)
}

func openFile(t *testing.T, name string) store {
	s, err := boltledger.Open(filepath.Join(t.TempDir(), name))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func workerless(t *testing.T, s store) *execlayer.Layer {
	l, err := execlayer.New(s, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func TestAMoveFailsSafelyIfTheApplicationWritesDuringIt(t *testing.T) {
	t.Parallel()
	src, dst := openFile(t, "old.db"), openFile(t, "new.db")
	l := workerless(t, src)
	effects := 0
	tool := execlayer.Tool[json.RawMessage, struct{}]{Name: "refund", KeyFields: []string{"order"},
		Run: func(context.Context, json.RawMessage) (struct{}, error) { effects++; return struct{}{}, nil }}
	execlayer.MustWrap(l, tool)
	tool.Name, tool.Irreversible = "wire", true
	execlayer.MustWrap(l, tool)
	ctx, args := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ada"}), json.RawMessage(`{"order":1}`)

	m := &move{app: &app{stderr: io.Discard}, src: src, layer: l}
	err := m.copyPaused(ctx, busyStore{dst, sync.OnceFunc(func() {
		l.Call(ctx, "refund", args)
		require.Equal(t, execlayer.AwaitingApproval, l.Call(ctx, "wire", args).Status)
	})})
	require.ErrorContains(t, err, "changed during the copy")
	require.ErrorContains(t, err, "using the ledger: wire", "found as it happens, and not by reading everything again")
	require.Zero(t, effects, "nothing is sent during a copy")
	_, err = execlayer.New(dst, execlayer.Config{NoWorker: true})
	require.ErrorIs(t, err, ledger.ErrDamaged)

	l.Call(ctx, "refund", args)
	require.Equal(t, 1, effects, "the old ledger goes on")
}

// usedStore runs meanwhile before each read, as a busy application would.
type usedStore struct {
	store
	meanwhile func()
}

func (s usedStore) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	s.meanwhile()
	return s.store.Scan(ctx, r)
}

func TestABusyLedgerIsRefusedWithoutTurningAnyCallAway(t *testing.T) {
	t.Parallel()
	src, to := openFile(t, "old.db"), filepath.Join(t.TempDir(), "new.db")
	effects, calls := 0, 0
	refund := execlayer.MustWrap(workerless(t, src), execlayer.Tool[map[string]int, struct{}]{Name: "refund", KeyFields: []string{"order"},
		Run: func(context.Context, map[string]int) (struct{}, error) { effects++; return struct{}{}, nil }})
	busy := usedStore{src, func() {
		calls++
		_, _ = refund(t.Context(), map[string]int{"order": calls})
	}}

	m := &move{app: &app{stderr: io.Discard}, src: busy, layer: workerless(t, busy)}
	err := m.run(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ada"}), to, true)
	require.ErrorContains(t, err, "an application is using the ledger: refund")
	require.Equal(t, calls, effects)
	require.NoFileExists(t, to)
}
