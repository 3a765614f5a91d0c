package soak_test

import (
	"flag"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/testkit/soak"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

var (
	kills = flag.Int("kills", 36, "kill this many processes")
	seed  = flag.Uint64("seed", 1, "the seed of the kills and the faults")
)

func TestMain(m *testing.M) {
	soak.Child(func(path string) (ledger.Store, error) { return boltledger.Open(path) })
	m.Run()
}

func run(t *testing.T, p soak.Plan) (soak.Figures, error) {
	t.Helper()
	p.Address, p.Seed = filepath.Join(t.TempDir(), "ledger.db"), *seed
	store, err := boltledger.Open(p.Address)
	require.NoError(t, err)
	defer store.Close()
	p.Store = store
	return soak.Run(t.Context(), p)
}

func TestKilledProcessesOnOneFileDoubleNoEffect(t *testing.T) {
	t.Parallel()
	figures, err := run(t, soak.Plan{Kills: *kills})
	t.Logf("%+v", figures)
	require.NoError(t, err)
	require.Positive(t, figures.Lapsed, "no kill interrupted an attempt")
	require.Positive(t, figures.Replies[execlayer.Succeeded])
	require.Positive(t, figures.Replies[execlayer.Held])
	require.Positive(t, figures.Jobs)
}

func TestTheSoakNoticesAServiceThatIgnoresItsKeys(t *testing.T) {
	t.Parallel()
	// A run can miss by chance: it needs a reply of that one tool to be lost.
	for range 10 {
		if figures, err := run(t, soak.Plan{Kills: 15, IgnoreKeys: true}); figures.Doubled > 0 {
			require.ErrorContains(t, err, "deduped: doubled")
			return
		}
	}
	require.Fail(t, "no effect was seen to be doubled")
}
