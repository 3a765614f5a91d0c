package boltledger_test

import (
	"bytes"
	"context"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

func requireNoTempFiles(t *testing.T, path string) {
	t.Helper()
	left, err := filepath.Glob(path + "*.tmp")
	require.NoError(t, err)
	require.Empty(t, left)
}

func compactUnlessBusy(t *testing.T, s *boltledger.Store) error {
	if err := s.Compact(t.Context(), nil); err != nil && !strings.Contains(err.Error(), "already being compacted") {
		return err
	}
	return nil
}

// Another process writes between every two steps, ahead of the copy and behind it.
func TestCareKeepsUpWithWritesThatGoOnMeanwhile(t *testing.T) {
	t.Parallel()
	const keys = 6000
	path, backup, want := tempPath(t), tempPath(t), contents{}
	s, other, r := open(t, path, boltledger.LogLimit(1<<20)), open(t, path, boltledger.LogLimit(64<<10)), rand.New(rand.NewPCG(1, 1))
	require.NoError(t, want.swap(t.Context(), s, randomChanges(r, keys, keys)...))
	meanwhile := func(care func(context.Context, boltledger.Progress) error) {
		var reports []float64
		require.NoError(t, care(t.Context(), func(done float64) {
			if reports = append(reports, done); done == 1 {
				return
			}
			changes := randomChanges(r, 1+r.IntN(200), keys)
			if len(reports)%4 == 0 { // empty whole leaves
				changes = nil
				for _, e := range want.sorted()[r.IntN(len(want)-100):][:100] {
					changes = append(changes, ledger.Change{Key: e.Key, Expect: e.Version})
				}
			}
			require.NoError(t, want.swap(t.Context(), other, changes...))
		}))
		require.Greater(t, len(reports), 4)
		require.True(t, slices.IsSorted(reports))
		require.Equal(t, len(reports)-1, slices.Index(reports, 1))
	}
	meanwhile(s.Compact)
	want.requireIn(t, other)
	meanwhile(s.Verify)
	meanwhile(func(ctx context.Context, p boltledger.Progress) error { return s.Backup(ctx, backup, p) })
	requireNoTempFiles(t, backup)

	restored := open(t, backup, boltledger.MustExist())
	want.requireIn(t, restored)
	require.NoError(t, want.swap(t.Context(), restored, set("k", "v")))
	require.NoError(t, restored.Verify(t.Context(), nil))
}

func TestABackupReplacesNoFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	want, _ := fill(t, path)
	s := open(t, path)
	require.ErrorIs(t, s.Backup(t.Context(), path, nil), fs.ErrExist)
	want.requireIn(t, s)
}

func TestADamagedLedgerIsNeitherBackedUpNorCompacted(t *testing.T) {
	t.Parallel()
	path, backup := tempPath(t), tempPath(t)
	s := open(t, path, boltledger.LogLimit(0))
	_, err := s.Swap(t.Context(), set("k", strings.Repeat("refund", 100)))
	require.NoError(t, err)
	s.AwaitIdle()
	damaged := bytes.Replace(readFile(t, path), []byte("refund"), []byte("Refund"), 1)
	writeFile(t, path, damaged)

	require.ErrorIs(t, s.Verify(t.Context(), nil), ledger.ErrDamaged)
	require.ErrorIs(t, s.Backup(t.Context(), backup, nil), ledger.ErrDamaged)
	require.ErrorIs(t, s.Compact(t.Context(), nil), ledger.ErrDamaged)
	require.NoFileExists(t, backup)
	requireNoTempFiles(t, backup)
	requireNoTempFiles(t, path)
	require.Equal(t, damaged, readFile(t, path))
}

func TestCompactShrinksTheFileUnderItsOtherUsers(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	want, _ := fill(t, path)
	s, other := open(t, path), open(t, path)
	require.NoError(t, want.swap(t.Context(), s, set("big", strings.Repeat("keep", 5<<18)), set("card", strings.Repeat("secret", 1<<20))))
	deleted := want["card"].Version
	require.NoError(t, want.swap(t.Context(), other, ledger.Change{Key: "card", Expect: deleted}))

	require.NoError(t, s.Compact(t.Context(), func(done float64) {
		if done < 1 {
			require.ErrorIs(t, other.Compact(t.Context(), nil), ledger.ErrUnavailable)
		}
	}))
	require.Less(t, fileSize(t, path), int64(6<<20))
	require.False(t, bytes.Contains(readFile(t, path), []byte("secret")))

	require.NoError(t, want.swap(t.Context(), other, set("card", "new")))
	require.Greater(t, want["card"].Version, deleted)
	want.requireIn(t, s)
	want.requireIn(t, other)
	require.NoError(t, s.Verify(t.Context(), nil))
}

func TestCancelledCareLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	path, backup := tempPath(t), tempPath(t)
	want, _ := fill(t, path)
	s := open(t, path)
	before := readFile(t, path)
	for _, care := range []func(context.Context, boltledger.Progress) error{
		s.Verify, s.Compact, func(ctx context.Context, p boltledger.Progress) error { return s.Backup(ctx, backup, p) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, care(ctx, func(float64) { cancel() }), context.Canceled)
	}
	files, err := os.ReadDir(filepath.Dir(backup))
	require.NoError(t, err)
	require.Empty(t, files)
	requireNoTempFiles(t, path)
	require.Equal(t, before, readFile(t, path))
	want.requireIn(t, s)
}

func TestReadsWritesAndCareRunAtOnce(t *testing.T) {
	t.Parallel()
	path, dir := tempPath(t), t.TempDir()
	stores := []*boltledger.Store{open(t, path, boltledger.LogLimit(4000)), open(t, path, boltledger.LogLimit(4000))}
	const jobs, care = 400, 40
	inParallel(t, 12, jobs, func(i int) error {
		s := stores[i%2]
		switch i % care {
		case 0, 11:
			return compactUnlessBusy(t, s)
		case 2:
			return s.Verify(t.Context(), nil)
		case 13:
			return s.Backup(t.Context(), filepath.Join(dir, keyOf(i)), nil)
		}
		if _, err := scanAll(t.Context(), s); err != nil {
			return err
		}
		_, err := s.Swap(t.Context(), set(keyOf(i), strings.Repeat("v", i)))
		return err
	})
	got, err := scanAll(t.Context(), stores[0])
	require.NoError(t, err)
	require.Len(t, got, jobs-4*jobs/care)
}
