package engine_test

import (
	"context"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

// BenchmarkSharedLimit compares 64 callers who all charge one counter with 64
// who charge none, on a ledger file with its syncs on.
func BenchmarkSharedLimit(b *testing.B) {
	b.Run("none", func(b *testing.B) { benchmarkLimits(b) })
	b.Run("shared", func(b *testing.B) {
		benchmarkLimits(b, policy.Limit{Name: "refunds", Amount: 100, Max: math.MaxInt64, Per: 24 * time.Hour})
	})
}

func benchmarkLimits(b *testing.B, limits ...policy.Limit) {
	layer, err := execlayer.Open(filepath.Join(b.TempDir(), "agent.db"), execlayer.Config{
		Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
			return policy.Decision{Level: policy.Execute, Limits: limits}, nil
		}),
	})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, layer.Close()) })

	type order struct {
		ID int64 `json:"id"`
	}
	var next, effects atomic.Int64
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, int64]{
		Name: "create_refund", KeyFields: []string{"id"},
		Run: func(context.Context, order) (int64, error) { return effects.Add(1), nil },
	})

	b.ResetTimer()
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			for id := next.Add(1); id <= int64(b.N); id = next.Add(1) {
				if _, err := refund(b.Context(), order{id}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	b.StopTimer()
	require.EqualValues(b, b.N, effects.Load())
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
}
