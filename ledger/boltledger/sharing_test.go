package boltledger_test

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// File locks belong to a descriptor, so in these tests each Store stands for a process.

func TestStoresOnOneFileSeeEachOthersWrites(t *testing.T) {
	t.Parallel()
	path, want := tempPath(t), contents{}
	stores := make([]*boltledger.Store, 4)
	inParallel(t, len(stores), len(stores), func(i int) (err error) {
		stores[i], err = boltledger.Open(path, boltledger.LogLimit(100))
		return err
	})
	for i := range 24 {
		require.NoError(t, want.swap(t.Context(), stores[i%4], set(keyOf(i%7), strconv.Itoa(i))))
		want.requireIn(t, stores[(i+1)%4])
	}
	for _, s := range stores {
		require.NoError(t, s.Close())
	}
}

func TestBusyStoresTakeFairTurns(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		slowDisk := boltledger.CommitWith(func(tx *bbolt.Tx) error {
			time.Sleep(3 * time.Millisecond)
			return tx.Commit()
		})
		swaps := make([]int, 4)
		stores := make([]ledger.Store, len(swaps))
		for i := range stores {
			stores[i] = open(t, path, slowDisk)
		}
		end, longest := time.Now().Add(2*time.Second), make([]time.Duration, len(swaps))
		inParallel(t, len(stores), len(stores), func(i int) (err error) {
			for ; err == nil && time.Now().Before(end); swaps[i]++ {
				start := time.Now()
				_, err = stores[i].Swap(t.Context(), set(keyOf(i), ""))
				longest[i] = max(longest[i], time.Since(start))
			}
			return err
		})
		t.Log(swaps, longest)
		for _, n := range swaps {
			require.Greater(t, n, 100, "%v of a possible 666", swaps)
		}
		require.Less(t, slices.Max(longest), 200*time.Millisecond, "a round of four turns takes about 60ms")
	})
}

func TestAnIdleStoreLetsGoOfTheFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	_, err := s.Swap(t.Context(), set("k", "v"))
	require.NoError(t, err)
	s.AwaitIdle()
	hold(t, path+".lock")
	hold(t, path)
}

// hold locks a file as another process would.
func hold(t *testing.T, path string) *flock.Flock {
	t.Helper()
	l := flock.New(path)
	ok, err := l.TryLock()
	require.NoError(t, err)
	require.True(t, ok)
	t.Cleanup(func() { require.NoError(t, l.Unlock()) })
	return l
}

func TestAStuckHolderMakesTheLedgerUnavailableUntilItLetsGo(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path, boltledger.LockTimeout(0))
		stuck := hold(t, path+".lock")

		start := time.Now()
		_, err := s.Swap(t.Context(), set("k", "v"))
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorContains(t, err, filepath.Base(path)+".lock for over 10s")
		require.Less(t, time.Since(start), 11*time.Second)

		_, err = boltledger.Open(path, boltledger.LockTimeout(time.Second))
		require.ErrorIs(t, err, ledger.ErrUnavailable)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = s.Swap(ctx, set("k", "v"))
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		require.NoError(t, stuck.Unlock())
		contents{}.requireIn(t, s)
	})
}

func TestCloseDoesNotWaitForAStuckHolder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path)
		hold(t, path+".lock")
		errs := make(chan error)
		go func() {
			_, err := s.Get(t.Context(), "k")
			errs <- err
		}()
		synctest.Wait()
		start := time.Now()
		require.NoError(t, s.Close())
		require.ErrorIs(t, <-errs, ledger.ErrUnavailable)
		require.Zero(t, time.Since(start))
	})
}

func TestAProcessSuspendedInTheQueueIsPassed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path)
		hold(t, path+".queue")
		_, err := s.Swap(t.Context(), set("k", "v"))
		require.NoError(t, err)
	})
}

func TestAProgramThatOpensTheFileWithBboltIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path)
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
		require.NoError(t, err)
		defer db.Close()
		_, err = s.Swap(t.Context(), set("k", "v"))
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorContains(t, err, "with bbolt directly")
	})
}
