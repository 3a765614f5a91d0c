package boltledger_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/boltledger/internal/tree"
	"example.com/execlayer/ledger/ledgertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestKeepsTheStoreContract(t *testing.T) {
	t.Parallel()
	ledgertest.Run(t, func(t *testing.T) ledger.Store { return open(t, tempPath(t)) })
}

func TestKeepsTheStoreContractAcrossCheckpoints(t *testing.T) {
	t.Parallel()
	ledgertest.Run(t, func(t *testing.T) ledger.Store { return open(t, tempPath(t), boltledger.LogLimit(2000)) })
}

func TestALedgerGrowsAndShrinksThroughRestarts(t *testing.T) {
	t.Parallel()
	r, path, want := rand.New(rand.NewPCG(5, 6)), tempPath(t), contents{}
	for round := range 12 {
		s := open(t, path, boltledger.LogLimit(64<<10))
		for range 3 {
			changes := randomChanges(r, 1+r.IntN(1<<(4*r.IntN(4))), 5000)
			for i := range changes {
				if changes[i].Key[7] == '0' { // some keys are long, and alike but for their ends
					changes[i].Key = strings.Repeat("k", ledger.MaxKeySize-8) + changes[i].Key
				}
			}
			require.NoError(t, want.swap(t.Context(), s, changes...))
		}
		// Empty the start of the ledger, its end, or all of it.
		doomed := want.sorted()
		var deletes []ledger.Change
		for _, e := range [][]ledger.Entry{nil, doomed[:len(doomed)/2], nil, doomed[len(doomed)/2:], nil, doomed}[round%6] {
			deletes = append(deletes, ledger.Change{Key: e.Key, Expect: e.Version})
		}
		require.NoError(t, want.swap(t.Context(), s, deletes...))
		want.requireIn(t, s)
		require.NoError(t, s.Verify(t.Context(), nil))
		require.NoError(t, s.Close())
	}
}

func TestTheSpaceOfOldValuesIsReused(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	for range 80 {
		_, err := s.Swap(t.Context(), set("k", strings.Repeat("v", 200<<10)))
		require.NoError(t, err)
	}
	require.Less(t, fileSize(t, path), int64(4<<20))
}

func TestMustExistCreatesNothing(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	_, err := boltledger.Open(path, boltledger.MustExist())
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, path)
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Empty(t, files)

	require.NoError(t, open(t, path).Close())
	open(t, path, boltledger.MustExist())
}

func TestABadPathIsExplained(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{
		"":                                    "path is empty",
		t.TempDir():                           "is a directory",
		filepath.Join(t.TempDir(), "no", "a"): "make its directory",
		t.TempDir() + "/data/":                "make its directory",
	} {
		_, err := boltledger.Open(path)
		require.ErrorContains(t, err, want)
	}
}

func TestAFileThatIsNoLedgerIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	other := tempPath(t)
	db, err := bbolt.Open(other, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	for name, c := range map[string]struct{ content, want string }{
		"empty":        {"", "the file is empty"},
		"short text":   {"notes\n", "not a ledger"},
		"long text":    {strings.Repeat("notes\n", 9000), "not a ledger"},
		"other bbolt":  {string(readFile(t, other)), "not a ledger"},
		"zeroed pages": {string(make([]byte, 1<<16)), "not a ledger"},
	} {
		path := tempPath(t)
		writeFile(t, path, []byte(c.content))
		_, err := boltledger.Open(path)
		require.ErrorIs(t, err, ledger.ErrDamaged, name)
		require.ErrorContains(t, err, c.want, name)
		require.Equal(t, c.content, string(readFile(t, path)), name)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	require.NoError(t, open(t, path).Close())
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	head := append(binary.BigEndian.AppendUint32(nil, 2), "fields of the future"...)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("head")).Put(make([]byte, 8), binary.BigEndian.AppendUint64(head, tree.Sum(0, head)))
	}))
	require.NoError(t, db.Close())

	_, err = boltledger.Open(path)
	require.ErrorContains(t, err, "has format 2, and this program reads only up to format 1: upgrade")
	require.NotErrorIs(t, err, ledger.ErrDamaged)
}

func TestAClosedStoreIsUnavailable(t *testing.T) {
	t.Parallel()
	s := open(t, tempPath(t))
	require.NoError(t, s.Close())
	_, err := s.Swap(t.Context(), set("k", "v"))
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	_, err = s.Get(t.Context(), "k")
	require.ErrorContains(t, err, "closed")
}

func TestReadsGoOnDuringACommitAndWaitingSwapsShareTheNext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		gate, commits := make(chan struct{}), 0
		s := open(t, tempPath(t), boltledger.CommitWith(func(tx *bbolt.Tx) error {
			commits++
			err := tx.Commit()
			<-gate
			return err
		}))
		errs := make(chan error)
		for i := range 20 {
			go func() {
				_, err := s.Swap(t.Context(), set(keyOf(i), "v"))
				errs <- err
			}()
		}
		synctest.Wait()
		contents{}.requireIn(t, s)
		close(gate)
		for range 20 {
			require.NoError(t, <-errs)
		}
		require.Equal(t, 2, commits)
	})
}

func TestAFailedCommitIsUnavailableOnlyIfNothingWasApplied(t *testing.T) {
	t.Parallel()
	broken := errors.New("input/output error")
	for name, c := range map[string]struct {
		commit               func(*bbolt.Tx) error
		unavailable, applied bool
	}{
		"before the meta page": {func(*bbolt.Tx) error { return broken }, true, false},
		"in the last sync":     {func(tx *bbolt.Tx) error { return errors.Join(tx.Commit(), broken) }, false, true},
		"with a panic":         {func(*bbolt.Tx) error { panic("page 7 already freed") }, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var commits atomic.Int32
			s := open(t, tempPath(t), boltledger.CommitWith(func(tx *bbolt.Tx) error {
				if commits.Add(1) == 1 {
					return c.commit(tx)
				}
				return tx.Commit()
			}))
			_, err := s.Swap(t.Context(), set("k", "v"))
			require.Error(t, err)
			require.Equal(t, c.unavailable, errors.Is(err, ledger.ErrUnavailable))

			got, err := s.Get(t.Context(), "k")
			require.NoError(t, err)
			require.Equal(t, c.applied, got[0].Version != ledger.Absent)
			if c.applied {
				require.EqualValues(t, 2, commits.Load(), "the write was shown before a sync had succeeded")
			}
			_, err = s.Swap(t.Context(), ledger.Change{Key: "k", Value: []byte("w"), Expect: got[0].Version})
			require.NoError(t, err)
			require.NoError(t, s.Verify(t.Context(), nil))
		})
	}
}

func TestAScanOfLargeValuesStopsShort(t *testing.T) {
	t.Parallel()
	s := open(t, tempPath(t))
	value := strings.Repeat("v", 3<<20)
	_, err := s.Swap(t.Context(), set("a", value), set("b", value), set("c", value))
	require.NoError(t, err)
	got, err := s.Scan(t.Context(), ledger.Range{Limit: 100})
	require.NoError(t, err)
	require.True(t, slices.EqualFunc(got, []string{"a", "b"}, func(e ledger.Entry, key string) bool { return e.Key == key }))
}
