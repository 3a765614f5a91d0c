package soak_test

import (
	"context"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/internal/testkit/soak"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

var (
	kills = flag.Int("kills", 36, "kill this many processes")
	seed  = flag.Uint64("seed", 1, "the seed of the kills and the faults")
)

func TestMain(m *testing.M) {
	soak.Child(func(url string) (ledger.Store, error) { return pgledger.Open(context.Background(), url) })
	m.Run()
}

func openDatabase(t *testing.T, server *pgtest.Server) (*pgledger.Store, string) {
	t.Helper()
	url := server.Database(t)
	store, err := pgledger.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store, url
}

func TestKilledProcessesOnOneDatabaseDoubleNoEffect(t *testing.T) {
	t.Parallel()
	store, url := openDatabase(t, pgtest.New(t))
	figures, err := soak.Run(t.Context(), soak.Plan{Store: store, Address: url, Kills: *kills, Seed: *seed})
	t.Logf("%+v", figures)
	require.NoError(t, err)
	require.Positive(t, figures.Lapsed, "no kill interrupted an attempt")
	require.Positive(t, figures.Replies[execlayer.Succeeded])
	require.Positive(t, figures.Replies[execlayer.Held])
	require.Positive(t, figures.Jobs)
}
