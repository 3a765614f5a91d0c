package engine_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

// BenchmarkCrowdedConversation times a new call of a tool with no key fields, in a
// conversation that has many open intents. It is in memory, so that the cost is the search's.
func BenchmarkCrowdedConversation(b *testing.B) {
	for _, status := range []execlayer.Status{execlayer.AwaitingApproval, execlayer.Unknown} {
		for _, open := range []int{20, 20_000} {
			b.Run(fmt.Sprint(status, "/", open), func(b *testing.B) {
				level := map[execlayer.Status]policy.Level{execlayer.AwaitingApproval: policy.RequireApproval, execlayer.Unknown: policy.Execute}[status]
				layer, err := execlayer.New(memledger.New(), execlayer.Config{NoWorker: true,
					Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) { return policy.Decision{Level: level}, nil })})
				require.NoError(b, err)
				defer layer.Close()
				send := execlayer.MustWrap(layer, execlayer.Tool[map[string]int, int]{Name: "send",
					Run: func(context.Context, map[string]int) (int, error) { return 0, errors.New("timeout") }})
				ctx := execlayer.WithRequest(b.Context(), execlayer.Request{ID: "1", Conversation: "chat"})
				for n := range open {
					_, err := send(execlayer.WithIntent(ctx, fmt.Sprint(n)), map[string]int{"n": n})
					require.Equal(b, status, execlayer.StatusOf(err))
				}
				level = policy.Suggest // the timed calls search, and add nothing
				for b.Loop() {
					if _, err := send(ctx, map[string]int{"n": -1}); execlayer.StatusOf(err) != execlayer.Suggested && execlayer.StatusOf(err) != execlayer.Held {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
