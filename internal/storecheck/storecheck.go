// Package storecheck holds the argument checks that every [ledger.Store] makes.
package storecheck

import (
	"context"
	"fmt"

	"example.com/execlayer/ledger"
)

// Context refuses to begin an operation whose context is over.
func Context(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", ledger.ErrUnavailable, err)
	}
	return nil
}

// Get checks the arguments of a Get.
func Get(ctx context.Context, keys []string) error {
	for _, k := range keys {
		if err := key(k); err != nil {
			return err
		}
	}
	return Context(ctx)
}

// Swap checks the arguments of a Swap.
func Swap(ctx context.Context, changes []ledger.Change) error {
	seen := make(map[string]struct{}, len(changes))
	for _, c := range changes {
		if err := key(c.Key); err != nil {
			return err
		}
		if len(c.Value) > ledger.MaxValueSize {
			return fmt.Errorf("ledger: the value of key %q has %d bytes; the limit is %d", c.Key, len(c.Value), ledger.MaxValueSize)
		}
		if _, twice := seen[c.Key]; twice {
			return fmt.Errorf("ledger: key %q appears twice in one swap", c.Key)
		}
		seen[c.Key] = struct{}{}
	}
	return Context(ctx)
}

func key(k string) error {
	if k == "" || len(k) > ledger.MaxKeySize {
		return fmt.Errorf("ledger: a key has %d bytes; it must have 1 to %d", len(k), ledger.MaxKeySize)
	}
	return nil
}
