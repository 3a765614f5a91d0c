package engine_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/scenarios"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/memledger"
)

func TestScenariosInMemory(t *testing.T) {
	t.Parallel()
	scenarios.Run(t, func(*testing.T) ledger.Store { return memledger.New() })
}

func TestScenariosOnBolt(t *testing.T) {
	t.Parallel()
	scenarios.Run(t, func(t *testing.T) ledger.Store {
		store, err := boltledger.Open(filepath.Join(t.TempDir(), "ledger.db"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		return store
	})
}
