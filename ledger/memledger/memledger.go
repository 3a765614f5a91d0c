// Package memledger is a [ledger.Store] in memory, for tests and simulations.
// It forgets everything when the process ends, and so cannot stop an effect
// from being repeated after a restart.
package memledger

import (
	"bytes"
	"context"
	"sync"

	"example.com/execlayer/internal/storecheck"
	"example.com/execlayer/internal/treap"
	"example.com/execlayer/ledger"
)

// scanLimit bounds a Scan whose range has no Limit.
const scanLimit = 1024

// Store is a [ledger.Store] in memory. It needs no closing.
type Store struct {
	mu      sync.RWMutex
	entries treap.Map
	version ledger.Version // of the latest swap
}

// New returns an empty Store.
func New() *Store { return &Store{} }

// Get implements [ledger.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	if err := storecheck.Get(ctx, keys); err != nil {
		return nil, err
	}
	entries := make([]ledger.Entry, len(keys))
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, key := range keys {
		e, _ := s.entries.Get(key)
		entries[i] = clone(e)
	}
	return entries, nil
}

// Scan implements [ledger.Store].
func (s *Store) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if err := storecheck.Context(ctx); err != nil {
		return nil, err
	}
	if r.Limit <= 0 {
		r.Limit = scanLimit
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	var entries []ledger.Entry
	for e := range s.entries.Range(r) {
		if entries = append(entries, clone(e)); len(entries) == r.Limit {
			break
		}
	}
	return entries, nil
}

// Swap implements [ledger.Store].
func (s *Store) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if err := storecheck.Swap(ctx, changes); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range changes {
		if e, _ := s.entries.Get(c.Key); c.Expect != ledger.AnyVersion && c.Expect != e.Version {
			return 0, ledger.ErrConflict
		}
	}
	s.version++
	for _, c := range changes {
		if c.Value == nil {
			s.entries.Delete(c.Key)
		} else {
			s.entries.Put(clone(ledger.Entry{Key: c.Key, Value: c.Value, Version: s.version}))
		}
	}
	return s.version, nil
}

func clone(e ledger.Entry) ledger.Entry {
	e.Value = bytes.Clone(e.Value)
	return e
}
