// Package ledgertest checks an implementation of [ledger.Store] against its contract.
package ledgertest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

// Run tests the stores that open returns, in parallel subtests. Each call of
// open must return a new, empty store, and register any cleanup with its t.
//
// Run cannot see whether a swap survives a crash, or what a store does when
// its disk or network fails: a backend tests those itself.
func Run(t *testing.T, open func(*testing.T) ledger.Store) {
	for _, c := range []struct {
		name string
		test func(subject)
	}{
		{"StartsEmpty", startsEmpty},
		{"GetAnswersInTheOrderAsked", getAnswersInOrder},
		{"SwapHonoursExpectations", swapHonoursExpectations},
		{"AConflictAppliesNothing", conflictAppliesNothing},
		{"DeletingAnAbsentKeyGuardsASwap", absenceGuardsASwap},
		{"AVersionIsNeverReused", versionIsNeverReused},
		{"AnEmptyValueIsStored", emptyValueIsStored},
		{"SlicesAreNotShared", slicesAreNotShared},
		{"KeysAreBytes", keysAreBytes},
		{"BadArgumentsApplyNothing", badArgumentsApplyNothing},
		{"AnEndedContextAppliesNothing", endedContextAppliesNothing},
		{"ScanHonoursBoundsAndDirection", scanHonoursBounds},
		{"ThousandsOfKeysInOneSwap", thousandsOfKeys},
		{"ValuesOfEverySize", valuesOfEverySize},
		{"AgreesWithAModel", agreesWithModel},
		{"OneRacerWins", oneRacerWins},
		{"ConcurrentSwapsFailAlone", concurrentSwapsFailAlone},
		{"OppositeKeyOrdersDoNotDeadlock", oppositeOrders},
		{"ReadersNeverSeeHalfASwap", readersSeeWholeSwaps},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.test(subject{t, open(t)})
		})
	}
}

// subject is a store under test. Its methods fail the test on an error, so
// only the test's own goroutine may call them.
type subject struct {
	*testing.T
	store ledger.Store
}

func (s subject) get(key string) ledger.Entry {
	s.Helper()
	entries, err := s.store.Get(s.Context(), key)
	require.NoError(s, err)
	require.Len(s, entries, 1)
	return entries[0]
}

func (s subject) swap(changes ...ledger.Change) ledger.Version {
	s.Helper()
	v, err := s.store.Swap(s.Context(), changes...)
	require.NoError(s, err)
	require.Positive(s, v)
	return v
}

func (s subject) conflict(changes ...ledger.Change) {
	s.Helper()
	_, err := s.store.Swap(s.Context(), changes...)
	require.ErrorIs(s, err, ledger.ErrConflict)
}

// scan returns all of r, in pages of at most r.Limit.
func (s subject) scan(r ledger.Range) []ledger.Entry {
	s.Helper()
	var all []ledger.Entry
	for {
		page, err := s.store.Scan(s.Context(), r)
		require.NoError(s, err)
		if len(page) == 0 {
			return all
		}
		if r.Limit > 0 {
			require.LessOrEqual(s, len(page), r.Limit)
		}
		for _, e := range page {
			require.True(s, contains(r, e.Key), "key %q is outside %+v", e.Key, r)
		}
		all = append(all, page...)
		if last := page[len(page)-1].Key; r.Reverse {
			r.To = last
		} else {
			r.From = last + "\x00"
		}
	}
}

func (s subject) keys(r ledger.Range) []string {
	s.Helper()
	var keys []string
	for _, e := range s.scan(r) {
		keys = append(keys, e.Key)
	}
	return keys
}

func contains(r ledger.Range, key string) bool {
	return key >= r.From && (r.To == "" || key < r.To)
}

func put(key, value string) ledger.Change { return putIf(key, value, ledger.AnyVersion) }

func putIf(key, value string, expect ledger.Version) ledger.Change {
	return ledger.Change{Key: key, Value: []byte(value), Expect: expect}
}

func remove(key string) ledger.Change { return removeIf(key, ledger.AnyVersion) }

func removeIf(key string, expect ledger.Version) ledger.Change {
	return ledger.Change{Key: key, Expect: expect}
}

func entry(key, value string, v ledger.Version) ledger.Entry {
	return ledger.Entry{Key: key, Value: []byte(value), Version: v}
}
