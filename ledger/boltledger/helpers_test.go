package boltledger_test

import (
	"context"
	"fmt"
	"maps"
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

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "agent.db") }

func open(t testing.TB, path string, opts ...boltledger.Option) *boltledger.Store {
	t.Helper()
	s, err := boltledger.Open(path, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return b
}

// writeFile changes a file in place, as a fault or a careless copy does.
func writeFile(t testing.TB, path string, b []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(t, err)
	_, err = f.Write(b)
	require.NoError(t, err)
	require.NoError(t, f.Truncate(int64(len(b))))
	require.NoError(t, f.Close())
}

func set(key, value string) ledger.Change {
	return ledger.Change{Key: key, Value: []byte(value), Expect: ledger.AnyVersion}
}

// contents is what a ledger should hold.
type contents map[string]ledger.Entry

// swap applies changes to s and, if that succeeds, to c.
func (c contents) swap(ctx context.Context, s ledger.Store, changes ...ledger.Change) error {
	v, err := s.Swap(ctx, changes...)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if delete(c, change.Key); change.Value != nil {
			c[change.Key] = ledger.Entry{Key: change.Key, Value: change.Value, Version: v}
		}
	}
	return nil
}

func (c contents) sorted() []ledger.Entry {
	return slices.SortedFunc(maps.Values(c), func(a, b ledger.Entry) int { return strings.Compare(a.Key, b.Key) })
}

func (c contents) requireIn(t testing.TB, s ledger.Store) {
	t.Helper()
	got, err := scanAll(t.Context(), s)
	require.NoError(t, err)
	require.True(t, slices.EqualFunc(c.sorted(), got, sameEntry), "want %d entries, got %d or different ones", len(c), len(got))
}

func sameEntry(a, b ledger.Entry) bool {
	return a.Key == b.Key && a.Version == b.Version && string(a.Value) == string(b.Value)
}

func scanAll(ctx context.Context, s ledger.Store) (all []ledger.Entry, err error) {
	for from := ""; ; from = all[len(all)-1].Key + "\x00" {
		page, err := s.Scan(ctx, ledger.Range{From: from})
		if len(page) == 0 {
			return all, err
		}
		all = append(all, page...)
	}
}

func keyOf(i int) string { return fmt.Sprintf("key%05d", i) }

// randomChanges puts or deletes n of the first so many keys, with values that are inline, one chunk or several.
func randomChanges(r *rand.Rand, n, keys int) (changes []ledger.Change) {
	for _, i := range r.Perm(keys)[:n] {
		c := set(keyOf(i), strings.Repeat(fmt.Sprint(r.Uint32()), r.IntN(2<<r.IntN(8))))
		if r.IntN(4) == 0 {
			c.Value = nil
		}
		changes = append(changes, c)
	}
	return changes
}

// filledKeys is how many keys fill uses.
const filledKeys = 400

// fill leaves a closed ledger with entries in its tree and its log, and with freed
// pages that hold their older values. It returns the file as of each commit too.
func fill(t testing.TB, path string) (want contents, history [][]byte) {
	t.Helper()
	r := rand.New(rand.NewPCG(3, 4))
	s := open(t, path, boltledger.LogLimit(16<<10))
	want = contents{}
	for _, n := range []int{300, 100, 10, 100, 100, 10, 10, 5} {
		require.NoError(t, want.swap(t.Context(), s, randomChanges(r, n, filledKeys)...))
		history = append(history, readFile(t, path))
	}
	require.NoError(t, s.Close())
	return want, history
}
