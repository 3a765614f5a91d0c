package soak_test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/internal/testkit/soak"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/memledger"
)

func openFile(t *testing.T) *boltledger.Store {
	t.Helper()
	store, err := boltledger.Open(filepath.Join(t.TempDir(), "ledger.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

// verified checks a ledger, and returns its records and audit trail as JSON.
func verified(t *testing.T, store ledger.Store) (lines []string) {
	t.Helper()
	layer, err := execlayer.New(store, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	defer layer.Close()
	ctx := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "auditor"})
	require.NoError(t, layer.Verify(ctx, nil))
	add := func(v any, err error) {
		require.NoError(t, err)
		line, err := json.Marshal(v)
		require.NoError(t, err)
		lines = append(lines, string(line))
	}
	for r, err := range layer.List(ctx, ledger.Query{}) {
		add(r, err)
	}
	for e, err := range layer.Audit(ctx, ledger.AuditQuery{}) {
		add(e, err)
	}
	return lines
}

func TestALedgerThatWasInUseIsCopiedOutOfPostgreSQLAndBackIn(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	from, url := openDatabase(t, server)
	figures, err := soak.Run(t.Context(), soak.Plan{Store: from, Address: url, Kills: 5})
	require.NoError(t, err)
	want := verified(t, from)
	require.Positive(t, figures.Intents)
	require.GreaterOrEqual(t, len(want), figures.Intents)

	file, memory := openFile(t), memledger.New()
	require.NoError(t, ledger.Copy(t.Context(), file, from, nil))
	require.NoError(t, ledger.Copy(t.Context(), memory, from, nil))
	for _, src := range []ledger.Store{file, memory} {
		require.Equal(t, want, verified(t, src))
		dst, _ := openDatabase(t, server)
		ctx, interrupt := context.WithCancel(t.Context())
		require.Error(t, ledger.Copy(ctx, dst, src, func(int) { interrupt() }))
		_, err := execlayer.New(dst, execlayer.Config{NoWorker: true})
		require.ErrorContains(t, err, "a copy that did not finish")

		require.NoError(t, ledger.Copy(t.Context(), dst, src, nil))
		require.Equal(t, want, verified(t, dst))
	}
}
