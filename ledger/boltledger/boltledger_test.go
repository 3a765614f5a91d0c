package boltledger_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/ledgertest"
)

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "agent.db") }

func open(t testing.TB, path string, opts ...boltledger.Option) *boltledger.Store {
	t.Helper()
	s, err := boltledger.Open(path, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestKeepsTheStoreContract(t *testing.T) {
	t.Parallel()
	ledgertest.Run(t, func(t *testing.T) ledger.Store { return open(t, tempPath(t)) })
}

func TestKeepsTheStoreContractAcrossCheckpoints(t *testing.T) {
	t.Parallel()
	ledgertest.Run(t, func(t *testing.T) ledger.Store { return open(t, tempPath(t), boltledger.LogLimit(2000)) })
}
