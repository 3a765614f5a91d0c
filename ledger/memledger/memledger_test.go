package memledger_test

import (
	"testing"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/ledgertest"
	"example.com/execlayer/ledger/memledger"
)

func TestKeepsTheStoreContract(t *testing.T) {
	t.Parallel()
	ledgertest.Run(t, func(*testing.T) ledger.Store { return memledger.New() })
}
