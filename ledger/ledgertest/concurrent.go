package ledgertest

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

// together runs f in n goroutines at once, and fails the test on any error.
func (s subject) together(n int, f func(i int) error) {
	s.Helper()
	errs := make([]error, n)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-start
			errs[i] = f(i)
		})
	}
	close(start)
	wg.Wait()
	require.NoError(s, errors.Join(errs...))
}

// try reports whether a swap was applied. A conflict is not an error.
func (s subject) try(changes ...ledger.Change) (bool, error) {
	_, err := s.store.Swap(s.Context(), changes...)
	if errors.Is(err, ledger.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}

// oneRacerWins races to create a key, then to replace it, then to delete it.
func oneRacerWins(s subject) {
	for round := range 15 {
		change := putIf("k", "v", s.get("k").Version)
		if round%3 == 2 {
			change.Value = nil
		}
		prefix := fmt.Sprintf("won/%02d/", round)
		var wins atomic.Int32
		s.together(16, func(i int) error {
			won, err := s.try(put(prefix+strconv.Itoa(i), ""), change)
			if won {
				wins.Add(1)
			}
			return err
		})
		require.EqualValues(s, 1, wins.Load(), "round %d", round)
		require.Len(s, s.keys(ledger.Range{From: prefix}), 1, "round %d", round)
	}
}

// concurrentSwapsFailAlone mixes good and doomed swaps, which a store may commit in one batch.
func concurrentSwapsFailAlone(s subject) {
	s.swap(put("taken", ""))
	want := make([]ledger.Entry, 64)
	s.together(len(want), func(i int) error {
		key := fmt.Sprintf("k%02d", i)
		if won, err := s.try(put(key, "doomed"), putIf("taken", "", ledger.Absent)); won || err != nil {
			return errors.Join(errors.New("a swap that expected a stored key to be absent did not conflict"), err)
		}
		v, err := s.store.Swap(s.Context(), putIf(key, "good", ledger.Absent))
		want[i] = entry(key, "good", v)
		return err
	})
	require.Equal(s, want, s.scan(ledger.Range{To: "taken"}))
}

func oppositeOrders(s subject) {
	const writers, swaps = 8, 10
	var versions sync.Map
	s.together(writers, func(i int) error {
		keys, value := [2]string{"a", "b"}, strconv.Itoa(i)
		for range swaps {
			v, err := s.store.Swap(s.Context(), put(keys[i%2], value), put(keys[1-i%2], value))
			if err != nil {
				return err
			}
			if _, reused := versions.LoadOrStore(v, true); reused {
				return fmt.Errorf("two swaps of the same keys both had version %d", v)
			}
		}
		return nil
	})
	require.Equal(s, s.get("a").Value, s.get("b").Value)
}

// readersSeeWholeSwaps counts up in two keys at once. No increment may be lost,
// and no read may find the keys apart or behind a swap that has returned.
func readersSeeWholeSwaps(s subject) {
	const writers, increments = 6, 10
	s.swap(put("a", "0"), put("z", "0"))
	var done atomic.Int64
	s.together(writers, func(i int) error {
		for n := 0; n < increments; {
			floor := done.Load()
			pair, err := s.readPair(i%2 == 0)
			if err != nil {
				return err
			}
			a, z := pair[0], pair[1]
			count, err := strconv.ParseInt(string(a.Value), 10, 64)
			if err != nil || count < floor || a.Version != z.Version || string(a.Value) != string(z.Value) {
				return fmt.Errorf("read %+v after %d increments", pair, floor)
			}
			next := strconv.FormatInt(count+1, 10)
			won, err := s.try(putIf("a", next, a.Version), put("z", next))
			if err != nil {
				return err
			}
			if won {
				n++
				done.Add(1)
			}
		}
		return nil
	})
	require.Equal(s, strconv.Itoa(writers*increments), string(s.get("z").Value))
}

func (s subject) readPair(byScan bool) ([]ledger.Entry, error) {
	if byScan {
		// A scan may stop short, which shows nothing.
		if pair, err := s.store.Scan(s.Context(), ledger.Range{}); err != nil || len(pair) == 2 {
			return pair, err
		}
	}
	return s.store.Get(s.Context(), "a", "z")
}
