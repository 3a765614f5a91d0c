package execlayertest_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"example.com/execlayer/execlayertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAdvanceFiresCallbacksInOrderAtTheirTimes(t *testing.T) {
	t.Parallel()
	clock := execlayertest.NewClock()
	began := clock.Now()
	var fired []string
	note := func(name string) func() {
		return func() { fired = append(fired, name+"@"+clock.Now().Sub(began).String()) }
	}
	clock.AfterFunc(3*time.Second, note("c"))
	clock.AfterFunc(time.Second, func() { clock.AfterFunc(time.Second, note("b")) })
	clock.AfterFunc(3*time.Second, note("d"))
	clock.AfterFunc(-time.Second, note("a"))
	clock.AfterFunc(math.MaxInt64, note("never"))
	require.Empty(t, fired)
	clock.Advance(5 * time.Second)
	require.Equal(t, []string{"a@0s", "b@2s", "c@3s", "d@3s"}, fired)
	require.Equal(t, 5*time.Second, clock.Now().Sub(began))
}

func TestStopSaysWhetherItPreventedTheCall(t *testing.T) {
	t.Parallel()
	clock := execlayertest.NewClock()
	var fired int
	early, late := clock.AfterFunc(time.Second, func() { fired++ }), clock.AfterFunc(time.Second, func() { fired++ })
	require.True(t, early())
	require.False(t, early())
	clock.Advance(time.Second)
	require.False(t, late())
	require.Equal(t, 1, fired)
}

func TestSleepStopsWhereItsContextEnds(t *testing.T) {
	t.Parallel()
	clock := execlayertest.NewClock()
	began := clock.Now()
	ctx, cancel := context.WithCancel(t.Context())
	clock.AfterFunc(time.Minute, cancel)
	require.NoError(t, clock.Sleep(ctx, time.Second))
	require.ErrorIs(t, clock.Sleep(ctx, math.MaxInt64), context.Canceled)
	require.ErrorIs(t, clock.Sleep(ctx, time.Hour), context.Canceled)
	require.Equal(t, time.Minute, clock.Now().Sub(began))
}

func TestCallbackMayWaitForAGoroutineThatSleeps(t *testing.T) {
	t.Parallel()
	clock := execlayertest.NewClock()
	began := clock.Now()
	var fired bool
	clock.AfterFunc(time.Minute, func() { fired = true })
	clock.AfterFunc(time.Second, func() {
		var tool sync.WaitGroup
		tool.Go(func() { clock.Advance(time.Hour) })
		tool.Wait()
	})
	clock.Advance(2 * time.Second)
	require.True(t, fired)
	require.Equal(t, time.Hour+time.Second, clock.Now().Sub(began), "the outer Advance does not take the clock back")
}

func TestSetLeavesTimersTheirTime(t *testing.T) {
	t.Parallel()
	for _, jump := range []time.Duration{-time.Hour, time.Hour} {
		clock := execlayertest.NewClock()
		var fired time.Time
		clock.AfterFunc(time.Minute, func() { fired = clock.Now() })
		set := clock.Now().Add(jump)
		clock.Set(set)
		clock.Advance(time.Minute)
		require.Equal(t, set.Add(time.Minute), fired)
	}
}

func TestConcurrentAdvancesFireEachCallbackOnce(t *testing.T) {
	t.Parallel()
	clock := execlayertest.NewClock()
	var fired atomic.Int32
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for i := range time.Duration(100) {
				clock.AfterFunc(i, func() { fired.Add(1) })
				clock.Advance(i)
			}
		})
	}
	all.Wait()
	require.EqualValues(t, 800, fired.Load())
}
