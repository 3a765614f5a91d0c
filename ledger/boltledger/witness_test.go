package boltledger_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

func TestABackupMovedOverALedgerInUseRepeatsNoEffect(t *testing.T) {
	t.Parallel()
	type order struct {
		ID int `json:"id"`
	}
	path, backup, refunds := tempPath(t), tempPath(t), 0
	a := open(t, path)
	layer, err := execlayer.New(a, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, int]{Name: "refund", KeyFields: []string{"id"},
		Run: func(context.Context, order) (int, error) { refunds++; return refunds, nil }})
	require.NoError(t, a.Backup(t.Context(), backup, nil))
	_, err = refund(t.Context(), order{1})
	require.NoError(t, err)

	// A program that knows nothing of the ledger in use takes the backup further than that had got.
	overtaken := tempPath(t)
	writeFile(t, overtaken, readFile(t, backup))
	b := open(t, overtaken)
	for range 10 {
		require.NoError(t, contents{}.swap(t.Context(), b, set("k", "v")))
	}
	require.NoError(t, b.Close())

	a.AwaitIdle()
	for _, replacement := range []string{backup, overtaken} {
		require.NoError(t, os.Rename(replacement, path))
		_, err = refund(t.Context(), order{1})
		require.ErrorIs(t, err, ledger.ErrDamaged)
		require.Equal(t, 1, refunds)
	}
	require.ErrorIs(t, layer.Close(), ledger.ErrDamaged, "it has events to store")
}

func TestAnOlderCopyIsRefusedByAllUntilEveryProcessHasStopped(t *testing.T) {
	t.Parallel()
	path, backup := tempPath(t), tempPath(t)
	idle, writer := open(t, path), open(t, path)
	want := contents{}
	require.NoError(t, want.swap(t.Context(), writer, set("kept", "v")))
	require.NoError(t, writer.Backup(t.Context(), backup, nil))
	require.NoError(t, contents{}.swap(t.Context(), writer, set("lost", "v")))
	require.NoError(t, writer.Close())
	require.NoError(t, os.Rename(backup, path))

	_, err := boltledger.Open(path)
	require.ErrorIs(t, err, ledger.ErrDamaged)
	require.ErrorContains(t, err, "by an older copy; stop every program")
	_, err = idle.Get(t.Context(), "lost")
	require.ErrorIs(t, err, ledger.ErrDamaged, "though the backup is newer than anything that it has seen")

	require.NoError(t, idle.Close())
	want.requireIn(t, open(t, path))
	want.requireIn(t, open(t, path))
}
