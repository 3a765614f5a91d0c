package batch_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/batch"
)

func TestCallersWhoWaitShareCommitsInOrderUpToTheLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var batches [][]int
		gate := make(chan struct{})
		q := batch.New(10, func(n int) int { return n }, func(items []int) {
			<-gate
			batches = append(batches, items)
		})
		errs := make(chan error)
		items := []int{1, 2, 3, 5, 40, 6}
		for _, n := range items {
			go func() { errs <- q.Do(t.Context(), n) }()
			synctest.Wait()
		}
		close(gate)
		for range items {
			require.NoError(t, <-errs)
		}
		require.Equal(t, [][]int{{1}, {2, 3, 5}, {40}, {6}}, batches)
	})
}

func TestACancelledCallerLeavesOnlyIfItsCommitHasNotBegun(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var committed []int
		gate := make(chan struct{})
		q := batch.New(10, func(int) int { return 1 }, func(items []int) {
			<-gate
			committed = append(committed, items...)
		})
		ctx, cancel := context.WithCancel(t.Context())
		errs := make(chan error)
		do := func(n int) {
			go func() { errs <- q.Do(ctx, n) }()
			synctest.Wait()
		}
		do(1)
		do(2)
		do(3)
		gate <- struct{}{}
		require.NoError(t, <-errs)
		do(4)
		cancel()
		require.ErrorIs(t, <-errs, context.Canceled)
		close(gate)
		require.NoError(t, <-errs)
		require.NoError(t, <-errs)
		require.Equal(t, []int{1, 2, 3}, committed)
	})
}
