package console_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
)

var mostSettled = flag.Int64("settled", 10_000, "settled intents in the larger ledger of BenchmarkPages; a million takes minutes")

// BenchmarkPages serves pages, and runs the built command's list, on a bbolt
// ledger in which 20 intents need a person: beside 1,000 settled ones, and
// again once they have grown to -settled.
func BenchmarkPages(b *testing.B) {
	dir := b.TempDir()
	out, err := exec.CommandContext(b.Context(), "go", "build", "-o", dir, "../cmd/execlayer").CombinedOutput()
	require.NoError(b, err, "%s", out)
	path := filepath.Join(dir, "agent.db")
	layer, err := execlayer.Open(path, execlayer.Config{NoWorker: true})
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
	for _, settled := range []int64{1_000, *mostSettled} {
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
			b.Run("list", func(b *testing.B) {
				for b.Loop() {
					out, err := exec.CommandContext(b.Context(), filepath.Join(dir, "execlayer"), "list", "--ledger", path).CombinedOutput()
					require.NoError(b, err, "%s", out)
					require.Equal(b, 20, bytes.Count(out, []byte(" waits ")), "%s", out)
				}
			})
		})
	}
}
