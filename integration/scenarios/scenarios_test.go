// Package scenarios_test runs the layer's scenarios on PostgreSQL.
package scenarios_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/internal/testkit/scenarios"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
)

func TestScenariosOnPostgreSQL(t *testing.T) {
	db := pgtest.New(t, "max_connections=500").Database(t)
	var ledgers atomic.Int32
	scenarios.Run(t, func(t *testing.T) ledger.Store {
		store, err := pgledger.Open(t.Context(), db, pgledger.Schema(fmt.Sprint("ledger", ledgers.Add(1))))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		return store
	})
}
