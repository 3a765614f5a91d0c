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

func TestAMoveFailsSafelyIfTheApplicationWritesDuringIt(t *testing.T) {
	t.Parallel()
	open := func(name string) store {
		s, err := boltledger.Open(filepath.Join(t.TempDir(), name))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	}
	src, dst := open("old.db"), open("new.db")
	l, err := execlayer.New(src, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	effects := 0
	tool := execlayer.Tool[json.RawMessage, struct{}]{Name: "refund", KeyFields: []string{"order"},
		Run: func(context.Context, json.RawMessage) (struct{}, error) { effects++; return struct{}{}, nil }}
	execlayer.MustWrap(l, tool)
	tool.Name, tool.Irreversible = "wire", true
	execlayer.MustWrap(l, tool)
	ctx, args := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ada"}), json.RawMessage(`{"order":1}`)

	m := &move{app: &app{stderr: io.Discard}, src: src, layer: l}
	err = m.copyPaused(ctx, busyStore{dst, sync.OnceFunc(func() {
		l.Call(ctx, "refund", args)
		require.Equal(t, execlayer.AwaitingApproval, l.Call(ctx, "wire", args).Status)
	})})
	require.ErrorContains(t, err, "changed during the copy")
	require.Zero(t, effects, "nothing is sent during a copy")
	_, err = execlayer.New(dst, execlayer.Config{NoWorker: true})
	require.ErrorIs(t, err, ledger.ErrDamaged)

	l.Call(ctx, "refund", args)
	require.Equal(t, 1, effects, "the old ledger goes on")
}
