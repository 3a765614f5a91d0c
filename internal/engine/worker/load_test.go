package worker_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/memledger"
)

// inBubble runs a test on the real clock of a synctest bubble, where time passes
// only while everything waits. A wait is then exact, however busy the machine is.
func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, memledger.New())) })
}

// unknowns leaves n unknown intents of a tool, spread over tenants, whose next lookups are due after wait.
func (r *rig) unknowns(name string, n, tenants int, wait time.Duration) {
	l := r.start(execlayer.Config{NoWorker: true}, r.tool(name, wait))
	each(n, func(i int) {
		l.Call(as(fmt.Sprint("tenant", i%tenants), "agent"), name, fmt.Appendf(nil, `{"n":%d}`, i))
	})
	require.EqualValues(r.t, n, r.lookups.Swap(0))
}

var lastOrder atomic.Int64

// approved has a call asked for and approved in l, and returns how long it then took to be sent.
func (r *rig) approved(l *execlayer.Layer, name, tenant string) time.Duration {
	reply := l.Call(as(tenant, "agent"), name, fmt.Appendf(nil, `{"n":%d,"large":true}`, lastOrder.Add(-1)))
	rec, err := l.Get(as("", "manager"), reply.IntentID)
	require.NoError(r.t, err)
	require.NoError(r.t, l.Approve(as("", "manager"), rec.Ref(), ""))
	began := time.Now()
	<-r.sent
	return time.Since(began)
}

func TestHangingLookupsHoldUpNoApprovedCall(t *testing.T) {
	for name, tenants := range map[string]int{"of one tenant": 1, "of many": 100} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.unknowns("slow", 320, tenants, time.Minute)
				r.hanging.Store(true)
				tools := []tool{r.tool("slow", 0), r.tool("other", 0)}
				app, peer := r.start(execlayer.Config{}, tools...), r.start(execlayer.Config{NoWorker: true}, tools...)
				time.Sleep(70 * time.Second)
				require.InDelta(t, 52, r.lookups.Load(), 4, "lookups under way")
				for _, l := range []*execlayer.Layer{app, peer} {
					require.Less(t, r.approved(l, "other", "tenant0"), time.Second)
					require.Less(t, r.approved(l, "slow", "tenant0"), time.Second)
				}
			})
		})
	}
}

func TestCloseDropsWhatRunDueHasNotStarted(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.unknowns("slow", 320, 1, time.Minute)
		r.hanging.Store(true)
		time.Sleep(70 * time.Second)
		app := r.start(execlayer.Config{NoWorker: true}, r.tool("slow", 0))
		ended := make(chan error)
		go func() { ended <- app.RunDue(context.Background()) }()
		time.Sleep(time.Second)
		begun := r.lookups.Load()
		require.NoError(t, app.Close())
		require.ErrorIs(t, <-ended, execlayer.ErrClosed)
		require.Equal(t, begun, r.lookups.Load())
	})
}

func TestManyHangingToolsStayWithinTheWorkersBound(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		tools := []tool{r.tool("other", 0)}
		for i := range 12 {
			r.unknowns(fmt.Sprint("slow", i), 50, 1, time.Minute)
			tools = append(tools, r.tool(fmt.Sprint("slow", i), 0))
		}
		r.hanging.Store(true)
		app := r.start(execlayer.Config{}, tools...)
		time.Sleep(70 * time.Second)
		require.LessOrEqual(t, r.lookups.Load(), int64(512))
		require.Less(t, r.approved(app, "other", ""), time.Second)
	})
}

// ask leaves n large orders of a tenant awaiting approval, and returns them.
func (r *rig) ask(l *execlayer.Layer, name, tenant string, n int) (asked []ledger.Record) {
	each(n, func(i int) { l.Call(as(tenant, "agent"), name, fmt.Appendf(nil, `{"n":%d,"large":true}`, i)) })
	for rec, err := range l.List(as(tenant, "manager"), ledger.Query{NeedsPerson: true}) {
		require.NoError(r.t, err)
		asked = append(asked, rec)
	}
	require.Len(r.t, asked, n)
	return asked
}

func TestOneTenantsHangingSendsHoldUpNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		pay := r.tool("pay", 0)
		run := pay.Run
		pay.Run = func(ctx context.Context, o order) (string, error) {
			if execlayer.ActorFrom(ctx).Tenant == "hog" {
				return "", r.hang(ctx)
			}
			return run(ctx, o)
		}
		app := r.start(execlayer.Config{}, pay)
		for _, rec := range r.ask(app, "pay", "hog", 150) {
			require.NoError(t, app.Approve(as("", "manager"), rec.Ref(), ""))
		}
		time.Sleep(time.Second)
		require.Less(t, r.approved(app, "pay", "modest"), time.Second)
	})
}

func TestHangingNoticesHoldUpNoApprovedCall(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var told atomic.Int32
		app := r.start(execlayer.Config{Notify: func(ctx context.Context, rec ledger.Record) error {
			if rec.Actor.Tenant == "hog" {
				return r.hang(ctx)
			}
			told.Add(1)
			return nil
		}}, r.tool("pay", 0))
		asked := r.ask(app, "pay", "hog", 200)
		time.Sleep(time.Second)
		require.Less(t, r.approved(app, "pay", "modest"), time.Second)
		// Nor does a record's own notice, whether it is being delivered or still queued.
		for _, rec := range asked {
			require.NoError(t, app.Approve(as("", "manager"), rec.Ref(), ""))
		}
		time.Sleep(time.Second)
		require.Len(t, r.sent, 200)
		require.Positive(t, told.Load(), "another tenant's notices")
	})
}

// expiring leaves n successes with outputs of a size, which reach Retention in a minute.
func (r *rig) expiring(n, size int) {
	output := strings.Repeat("x", size)
	l := r.start(execlayer.Config{NoWorker: true}, tool{
		Name: "report", KeyFields: []string{"n"}, Retention: time.Minute,
		Run: func(context.Context, order) (string, error) { return output, nil },
	})
	each(n, func(i int) { l.Call(as("", "agent"), "report", fmt.Appendf(nil, `{"n":%d}`, i)) })
}

func (r *rig) erased(l *execlayer.Layer) (n int) {
	for rec, err := range l.List(as("", "manager"), ledger.Query{Tool: "report"}) {
		require.NoError(r.t, err)
		if rec.Erased {
			n++
		}
	}
	return n
}

func TestRetentionHoldsUpNoApprovedCall(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.expiring(1000, 10)
		app := r.start(execlayer.Config{}, r.tool("pay", 0))
		r.store.slow.Store(int64(200 * time.Millisecond))
		before := r.store.swaps.Load()
		time.Sleep(time.Minute + time.Millisecond)
		require.Less(t, r.approved(app, "pay", ""), time.Second)
		require.Less(t, r.store.swaps.Load()-before, int64(500), "it went before most of them")
		time.Sleep(10 * time.Second)
		require.Greater(t, r.store.swaps.Load()-before, int64(1000))
	})
}

func TestLargeRecordsAreReadAFewAtATime(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const n, size = 14, 4<<20 + 1
		r.expiring(n, size)
		app := r.start(execlayer.Config{}, r.tool("pay", 0))
		r.store.largestRead.Store(0)
		require.Zero(t, r.erased(app))
		_, err := app.Prune(as("elsewhere", "manager"), time.Now(), nil)
		require.NoError(t, err)
		require.Less(t, r.store.largestRead.Load(), int64(9<<20), "listing")

		r.store.slow.Store(int64(time.Second))
		r.store.read.Store(0)
		time.Sleep(time.Minute + time.Second/2)
		require.Less(t, r.store.read.Load(), int64(8*size), "read, and not yet erased")
		time.Sleep(time.Minute)
		r.store.read.Store(0)
		require.Equal(t, n, r.erased(app))
		require.Less(t, r.store.read.Load(), int64(size), "left in the ledger")
	})
}

func TestWorkerConcurrencyBoundsATool(t *testing.T) {
	for _, bound := range []int{1, 3} {
		t.Run(fmt.Sprint(bound), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.unknowns("pay", 30, 2, time.Minute)
				var running, most, found atomic.Int64
				pay := r.tool("pay", 0)
				pay.WorkerConcurrency = bound
				pay.Lookup = func(context.Context, order) (string, bool, error) {
					raise(&most, running.Add(1))
					defer running.Add(-1)
					time.Sleep(time.Second)
					found.Add(1)
					return "done", true, nil
				}
				r.start(execlayer.Config{}, pay)
				time.Sleep(2 * time.Minute)
				require.EqualValues(t, bound, most.Load())
				require.EqualValues(t, 30, found.Load())
			})
		})
	}
}

func TestReplicasShareTheLookups(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.unknowns("pay", 500, 1, time.Minute)
		var shares [8]atomic.Int64
		for i := range shares {
			pay := r.tool("pay", time.Hour)
			lookup := pay.Lookup
			pay.Lookup = func(ctx context.Context, o order) (string, bool, error) {
				shares[i].Add(1)
				time.Sleep(100 * time.Millisecond)
				return lookup(ctx, o)
			}
			r.start(execlayer.Config{}, pay)
		}
		time.Sleep(70 * time.Second)
		require.EqualValues(t, 500, r.lookups.Load())
		for i := range shares {
			require.Less(t, shares[i].Load(), int64(250))
		}
		tickets, err := r.store.Scan(t.Context(), ledger.Range{From: "w", To: "x"})
		require.NoError(t, err)
		require.Empty(t, tickets)
	})
}

func TestAFullDiskStopsTheWorkerUntilThereIsRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.unknowns("pay", 1000, 1, time.Minute)
		r.start(execlayer.Config{}, r.tool("pay", time.Hour))
		time.Sleep(59 * time.Second)
		r.store.full.Store(true)
		before := r.store.swaps.Load()
		time.Sleep(11 * time.Second)
		require.Zero(t, r.lookups.Load())
		require.Less(t, r.store.swaps.Load()-before, int64(100), "writes tried")
		require.InDelta(t, 5, r.log.Load(), 4, "lines logged")

		r.store.full.Store(false)
		time.Sleep(3 * time.Second)
		require.EqualValues(t, 1000, r.lookups.Load())
	})
}

func TestAPassDoesNotReadTheWholeBacklog(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.unknowns("gone", 1000, 1, time.Minute)
		app := r.start(execlayer.Config{}, r.tool("pay", 0))
		time.Sleep(70 * time.Second)
		before := r.store.scanned.Load()
		for range 20 {
			require.Less(t, r.approved(app, "pay", ""), time.Millisecond)
		}
		require.Less(t, r.store.scanned.Load()-before, int64(3000))
	})
}

// BenchmarkApprovedBehindABacklog reports the longest that an approved call waits
// behind 20,000 hanging lookups of its own tool and tenant, on a file. The approval
// comes from another layer, so the worker must find it by its poll.
func BenchmarkApprovedBehindABacklog(b *testing.B) {
	store, err := boltledger.Open(filepath.Join(b.TempDir(), "ledger.db"))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, store.Close()) })
	r := newRig(b, store)
	r.unknowns("pay", 20_000, 1, 0)
	r.hanging.Store(true)
	r.start(execlayer.Config{}, r.tool("pay", 0))
	peer := r.start(execlayer.Config{NoWorker: true}, r.tool("pay", 0))
	var longest time.Duration
	for b.Loop() {
		longest = max(longest, r.approved(peer, "pay", "tenant0"))
	}
	b.ReportMetric(longest.Seconds(), "longest-s")
}

// All of a transaction's steps change its one record, so parallel ones must not race for it.
func TestParallelStepsCostNoMoreWritesThanASequence(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const steps = 256
		var effects atomic.Int32
		app := r.start(execlayer.Config{NoWorker: true}, tool{Name: "pay", KeyFields: []string{"n"}, Run: func(context.Context, order) (string, error) {
			effects.Add(1)
			return "done", nil
		}})
		r.store.slow.Store(int64(time.Millisecond))
		require.NoError(t, app.Transact(as("", "agent"), "batch", func(ctx context.Context) error {
			var all sync.WaitGroup
			for i := range steps {
				all.Go(func() { app.Call(ctx, "pay", fmt.Appendf(nil, `{"n":%d}`, i)) })
			}
			all.Wait()
			return nil
		}))
		require.EqualValues(t, steps, effects.Load())
		t.Log(r.store.swaps.Load(), "writes")
		require.Less(t, r.store.swaps.Load(), int64(2*steps+20))
	})
}
