package pgledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"example.com/execlayer/internal/storecheck"
	"example.com/execlayer/ledger"
)

const (
	maxWriteBatch = 4 << 20   // in bytes
	maxSwapSize   = 512 << 20 // PostgreSQL takes no message of 1 GiB

	// maxKeyLocks keeps a write within the default max_locks_per_transaction. A
	// write of more keys locks the whole ledger, which for so many is cheaper too.
	maxKeyLocks = 48
)

// swap is a call of Swap. It is settled once it has a version or an error.
type swap struct {
	changes   []ledger.Change
	summaries [][]byte
	bytes     int

	version ledger.Version
	err     error
}

func (w *swap) size() int { return w.bytes }

// Swap implements [ledger.Store]. Once the changes are on their way it waits for
// the outcome, within the [Timeout], even if ctx ends.
func (s *Store) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if err := storecheck.Swap(ctx, changes); err != nil {
		return 0, err
	}
	w, err := newSwap(changes)
	if err != nil {
		return 0, err
	}
	if err := s.enter(); err != nil {
		return 0, err
	}
	defer s.active.Done()
	if err := s.writes.Do(ctx, w); err != nil {
		return 0, unavailable(err)
	}
	return w.version, w.err
}

func newSwap(changes []ledger.Change) (*swap, error) {
	w := &swap{changes: changes, summaries: make([][]byte, len(changes))}
	for i, c := range changes {
		w.summaries[i] = summarize(c)
		w.bytes += 32 + len(c.Key) + len(c.Value) + len(w.summaries[i])
	}
	if w.bytes > maxSwapSize {
		return nil, fmt.Errorf("pgledger: a swap of %d bytes is over the limit of %d: split it", w.bytes, maxSwapSize)
	}
	return w, nil
}

// writeBatch settles swaps. Those that share no key go in one commit. The others
// wait their turn, unless what was just learnt of a key dooms them: so a crowd
// that races for one key costs one commit, not one each.
func (s *Store) writeBatch(swaps []*swap) {
	for len(swaps) > 0 {
		now, later := disjoint(swaps)
		version := ledger.Version(1 + rand.Int64N(math.MaxInt64)) // unlike a sequence, this cannot repeat after a failover
		mismatched, err := s.commit(version, now)
		if err != nil {
			fail(later, unavailable(err))
			if errors.As(err, new(interruption)) {
				s.unfenced.Store(int64(version))
				fail(now, fmt.Errorf("pgledger: the write may have been applied: read to find out: %w", err))
			} else {
				fail(now, unavailable(err))
			}
			return
		}
		for _, w := range now {
			if slices.ContainsFunc(w.changes, mismatched.refutes) {
				w.err = ledger.ErrConflict
			} else {
				w.version = version
			}
		}
		if len(later) == 0 {
			return
		}
		current := mismatched.after(now)
		swaps = nil
		for _, w := range later {
			if slices.ContainsFunc(w.changes, current.refutes) {
				w.err = ledger.ErrConflict
			} else {
				swaps = append(swaps, w)
			}
		}
	}
}

func fail(swaps []*swap, err error) {
	for _, w := range swaps {
		w.err = err
	}
}

// versions holds what some keys had at one instant.
type versions map[string]ledger.Version

func (v versions) refutes(c ledger.Change) bool {
	found, known := v[c.Key]
	return known && c.Expect != ledger.AnyVersion && c.Expect != found
}

// after adds what settled swaps wrote.
func (v versions) after(swaps []*swap) versions {
	for _, w := range swaps {
		for _, c := range w.changes {
			switch {
			case w.err != nil:
			case c.Value == nil:
				v[c.Key] = ledger.Absent
			default:
				v[c.Key] = w.version
			}
		}
	}
	return v
}

// disjoint picks swaps of which no two share a key, the first always among them.
func disjoint(swaps []*swap) (picked, rest []*swap) {
	if len(swaps) == 1 {
		return swaps, nil
	}
	taken := make(map[string]bool, 8*len(swaps))
	for _, w := range swaps {
		if slices.ContainsFunc(w.changes, func(c ledger.Change) bool { return taken[c.Key] }) {
			rest = append(rest, w)
			continue
		}
		picked = append(picked, w)
		for _, c := range w.changes {
			taken[c.Key] = true
		}
	}
	return picked, rest
}
