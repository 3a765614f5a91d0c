package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

// entries is more than Copy takes in one page.
const entries = 4500

func source(t *testing.T) ledger.Store {
	t.Helper()
	changes := []ledger.Change{{Key: "empty", Value: []byte{}}, {Key: "\xff\x00", Value: []byte{0}}}
	for i := len(changes); i < entries; i++ {
		changes = append(changes, ledger.Change{Key: fmt.Sprint("key", i), Value: fmt.Append(nil, i)})
	}
	s := memledger.New()
	_, err := s.Swap(t.Context(), changes...)
	require.NoError(t, err)
	return s
}

func set(t *testing.T, s ledger.Store, key string, value []byte) {
	t.Helper()
	_, err := s.Swap(t.Context(), ledger.Change{Key: key, Value: value, Expect: ledger.AnyVersion})
	require.NoError(t, err)
}

func contents(t *testing.T, s ledger.Store) map[string]string {
	t.Helper()
	all := map[string]string{}
	for r := (ledger.Range{}); ; {
		page, err := s.Scan(t.Context(), r)
		require.NoError(t, err)
		if len(page) == 0 {
			return all
		}
		for _, e := range page {
			all[e.Key], r.From = string(e.Value), e.Key+"\x00"
		}
	}
}

func requireNeverOpens(t *testing.T, s ledger.Store) {
	t.Helper()
	_, err := execlayer.New(s, execlayer.Config{NoWorker: true})
	require.ErrorIs(t, err, ledger.ErrDamaged)
	require.ErrorContains(t, err, "a copy that did not finish")
}

var errCut = errors.New("the connection was cut")

// failing fails once the stores that share left have done that many scans and swaps.
type failing struct {
	ledger.Store
	left *int
}

func (f failing) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if *f.left--; *f.left < 0 {
		return nil, errCut
	}
	return f.Store.Scan(ctx, r)
}

func (f failing) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if *f.left--; *f.left < 0 {
		return 0, errCut
	}
	return f.Store.Swap(ctx, changes...)
}

func TestCopyKeepsEveryKeyAndValue(t *testing.T) {
	t.Parallel()
	src, dst := source(t), memledger.New()
	var progress []int
	require.NoError(t, ledger.Copy(t.Context(), dst, src, func(n int) { progress = append(progress, n) }))
	require.Equal(t, contents(t, src), contents(t, dst))
	require.Greater(t, len(progress), 1)
	require.IsIncreasing(t, progress)
	require.Equal(t, entries, progress[len(progress)-1])
}

func TestACopyInterruptedAtAnyStepNeverOpensAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	src, other := source(t), memledger.New()
	set(t, other, "only here", []byte("x"))
	for steps := 2; ; steps++ { // the first two find the destination empty, and mark it
		dst, left := memledger.New(), steps
		err := ledger.Copy(t.Context(), failing{dst, &left}, failing{src, &left}, nil)
		if left >= 0 {
			require.NoError(t, err)
			require.Greater(t, steps, 8)
			return
		}
		require.ErrorIs(t, err, errCut)
		requireNeverOpens(t, dst)

		require.NoError(t, ledger.Copy(t.Context(), dst, other, nil))
		require.Equal(t, contents(t, other), contents(t, dst), "nothing is left of the first try")
	}
}

func TestCopyFailsIfTheSourceChangesBehindIt(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]ledger.Entry{
		"added":     {Key: "a new key", Value: []byte("x")},
		"rewritten": {Key: "empty", Value: []byte("x")},
		"deleted":   {Key: "empty"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			src, dst := source(t), memledger.New()
			err := ledger.Copy(t.Context(), dst, src, func(int) { set(t, src, change.Key, change.Value) })
			require.ErrorContains(t, err, "the source changed during the copy")
			requireNeverOpens(t, dst)
		})
	}
}

func TestCopyLeavesADestinationThatHoldsALedgerAlone(t *testing.T) {
	t.Parallel()
	src, dst := source(t), memledger.New()
	set(t, dst, "v", []byte("1"))
	require.ErrorContains(t, ledger.Copy(t.Context(), dst, src, nil), "already holds a ledger")
	require.Equal(t, map[string]string{"v": "1"}, contents(t, dst))

	require.ErrorContains(t, ledger.Copy(t.Context(), src, src, nil), "already holds a ledger")
	require.Len(t, contents(t, src), entries)
}

func TestAnUnfinishedCopyCannotBeMadeWholeByCopyingIt(t *testing.T) {
	t.Parallel()
	unfinished, dst, left := memledger.New(), memledger.New(), 3
	require.ErrorIs(t, ledger.Copy(t.Context(), failing{unfinished, &left}, source(t), nil), errCut)
	require.ErrorContains(t, ledger.Copy(t.Context(), dst, unfinished, nil), "itself an unfinished copy")
	requireNeverOpens(t, dst)
}
