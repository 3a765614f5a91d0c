package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

var (
	seeds   = flag.Uint64("seeds", 300, "run this many seeds")
	from    = flag.Uint64("from", 1, "the first seed")
	oneSeed = flag.Uint64("seed", 0, "run only this seed, and print its trace")
)

func simulate(t *testing.T, seed uint64, traced bool) (w *world) {
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed, traced)
		w.run()
	})
	return w
}

func TestNoSeedBreaksAPromise(t *testing.T) {
	if *oneSeed != 0 {
		w := simulate(t, *oneSeed, true)
		t.Log("\n" + strings.Join(w.trace, "\n"))
		require.Empty(t, w.violations)
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	const maxBroken = 30 // seeds, after which more would only repeat the news
	var broken atomic.Int32
	var mu sync.Mutex
	seen := map[string]int{}
	t.Run("shard", func(t *testing.T) {
		shards := uint64(runtime.GOMAXPROCS(0))
		for shard := range shards {
			t.Run(fmt.Sprint(shard), func(t *testing.T) {
				t.Parallel()
				for seed := *from + shard; seed < *from+*seeds; seed += shards {
					w := simulate(t, seed, false)
					if len(w.violations) > 0 {
						t.Errorf("%s; replay with: go test ./internal/sim -v -seed %d", w.violations[0], seed)
						if broken.Add(1) >= maxBroken {
							return
						}
					}
					mu.Lock()
					for what, n := range w.seen {
						seen[what] += n
					}
					mu.Unlock()
				}
			})
		}
	})
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d %s", seen[what], what)
	}
	// A simulator that no longer reaches these would pass for nothing.
	for _, what := range []string{
		"effect", "undo", "crash", "fault: committed but failed", "fault: clock set back", "fault: landed late", "service: dropped a repeat",
		"told succeeded", "told failed", "told unknown", "told pending", "told held", "told conflict", "told limited", "told undone",
		"event lapsed", "event found", "event approved", "event rejected", "event marked_failed", "event marked_succeeded", "event committed",
		"event confirmed", "event accepted", "event marked_undone", "event partial", "event doubled", "event rechecked",
		"fault: turn died", "fault: delivered twice", "fault: landed after the lag", "fault: stopped halfway", "nested call",
		"webhook: early", "webhook: past round", "checked: second effect", "checked: call after a doubt", "checked: call after a rejection",
	} {
		require.Positive(t, seen[what], what)
	}
}

func TestASeedReplays(t *testing.T) {
	for seed := uint64(1); seed <= 20; seed++ {
		first, second := simulate(t, seed, true).trace, simulate(t, seed, true).trace
		// Lines of one instant may swap places.
		slices.Sort(first)
		slices.Sort(second)
		require.Equal(t, first, second, "seed %d", seed)
	}
}
