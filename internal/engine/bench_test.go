package engine_test

import (
	"context"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// BenchmarkCall shows the cost and the allocations of one call among 64. The
// comparisons with other systems are in the bench module.
func BenchmarkCall(b *testing.B) {
	type message struct {
		ID   int64  `json:"id"`
		Text string `json:"text"`
	}
	for name, distinct := range map[string]int64{"new": 1 << 62, "replay": 100} {
		b.Run(name, func(b *testing.B) {
			layer, err := execlayer.Open(filepath.Join(b.TempDir(), "ledger.db"), execlayer.Config{})
			require.NoError(b, err)
			defer layer.Close()
			var calls, effects atomic.Int64
			echo := execlayer.MustWrap(layer, execlayer.Tool[message, message]{Name: "echo", KeyFields: []string{"id"},
				Run: func(_ context.Context, m message) (message, error) {
					effects.Add(1)
					return m, nil
				}})
			text := strings.Repeat("x", 175)
			b.ReportAllocs()
			b.SetParallelism(32)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if _, err := echo(context.Background(), message{calls.Add(1) % distinct, text}); err != nil {
						b.Error(err)
					}
				}
			})
			require.Equal(b, min(calls.Load(), distinct), effects.Load())
		})
	}
}
