package boltledger_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

func ExampleStore_Backup() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	store, err := boltledger.Open(filepath.Join(dir, "agent.db"))
	if err != nil {
		panic(err)
	}
	defer store.Close()
	_, err = store.Swap(ctx, ledger.Change{Key: "order 48291", Value: []byte("refunded")})
	if err := errors.Join(err, store.Backup(ctx, filepath.Join(dir, "monday.db"), nil)); err != nil {
		panic(err)
	}

	// A backup is a ledger like any other.
	backup, err := boltledger.Open(filepath.Join(dir, "monday.db"), boltledger.MustExist())
	if err != nil {
		panic(err)
	}
	defer backup.Close()
	entries, err := backup.Get(ctx, "order 48291")
	if err != nil {
		panic(err)
	}
	fmt.Println(string(entries[0].Value), backup.Verify(ctx, nil))
	// Output: refunded <nil>
}
