package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
)

// BenchmarkPages serves pages from a bbolt ledger in which 20 intents need a
// person, as the settled ones grow. Making a million takes minutes.
func BenchmarkPages(b *testing.B) {
	layer, err := execlayer.Open(filepath.Join(b.TempDir(), "agent.db"), execlayer.Config{NoWorker: true})
	require.NoError(b, err)
	defer layer.Close()
	run := func(context.Context, refund) (receipt, error) { return receipt{"re_1"}, nil }
	settle := execlayer.MustWrap(layer, execlayer.Tool[refund, receipt]{Name: "settles", Run: run, KeyFields: []string{"order"}})
	execlayer.MustWrap(layer, execlayer.Tool[refund, receipt]{Name: "waits", Run: run, KeyFields: []string{"order"}, Irreversible: true})
	h, err := console.New(layer, console.Config{Identify: func(*http.Request) (execlayer.Actor, error) { return execlayer.Actor{ID: "maya"}, nil }})
	require.NoError(b, err)
	ctx := execlayer.WithRequest(b.Context(), execlayer.Request{Conversation: "chat"})
	var waiting execlayer.Reply
	for order := range 20 {
		waiting = layer.Call(ctx, "waits", fmt.Appendf(nil, `{"order":%d,"cents":1}`, order))
		require.Equal(b, execlayer.AwaitingApproval, waiting.Status)
	}

	var orders atomic.Int64
	for _, settled := range []int64{1_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(settled), func(b *testing.B) {
			var callers sync.WaitGroup
			for range 256 {
				callers.Go(func() {
					for orders.Load() < settled && !b.Failed() {
						if _, err := settle(b.Context(), refund{Order: orders.Add(1)}); err != nil {
							b.Error(err)
						}
					}
				})
			}
			callers.Wait()
			for _, page := range [][2]string{
				{"inbox", ""}, {"intent", "?intent=" + waiting.IntentID}, {"search", "?view=search&q=nowhere"}, {"outcomes", "?view=outcomes"},
			} {
				b.Run(page[0], func(b *testing.B) {
					for b.Loop() {
						w := httptest.NewRecorder()
						h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+page[1], nil))
						require.Equal(b, http.StatusOK, w.Code)
					}
				})
			}
		})
	}
}
