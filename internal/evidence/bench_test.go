package evidence_test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// archive is a file ledger with a long trail.
type archive struct {
	store *boltledger.Store
	db    *records.DB
	key   *evidence.Signer
}

// newArchive stores the records and events of calls that have succeeded: four events for each.
func newArchive(b *testing.B, events int) (a archive) {
	var err error
	ctx := b.Context()
	a.store, err = boltledger.Open(filepath.Join(b.TempDir(), "ledger.db"))
	require.NoError(b, err)
	b.Cleanup(func() { _ = a.store.Close() })
	a.db, err = records.Open(ctx, a.store)
	require.NoError(b, err)
	a.key, err = evidence.ParseSigner(newKey(b, "audit").signing)
	require.NoError(b, err)

	trail, began := a.db.Trail(), time.Now().Add(-day).UTC()
	var updates []records.Update
	for i := range events / 4 {
		id, now := machine.IntentID("", "", "old", fmt.Sprint(i)), began.Add(time.Duration(i)*10*time.Millisecond)
		r := &machine.Record{Change: machine.Change{Dirty: true}, Record: ledger.Record{
			ID: id, IdempotencyKey: id, Tool: "old", Round: 1, State: ledger.Succeeded, Created: now, Updated: now,
			Args: fmt.Appendf(nil, `{"order":%d,"cents":500}`, i), Output: []byte(`{}`),
		}}
		for _, kind := range []ledger.EventKind{ledger.EventRequested, ledger.EventSent, ledger.EventSucceeded} {
			e := ledger.Event{Time: now, Kind: kind, Round: 1, State: ledger.Succeeded}
			r.History, e.IntentID, e.Tool = append(r.History, e), id, r.Tool
			trail.Add(e)
		}
		trail.Add(ledger.Event{Time: now, Kind: ledger.EventCalled, IntentID: id, Tool: r.Tool, Status: "succeeded"})
		if updates = append(updates, records.Update{Old: new(machine.Record), New: r}); len(updates) == 12500 {
			require.NoError(b, a.db.Commit(ctx, updates...))
			_, err = trail.Flush(ctx)
			require.NoError(b, err)
			updates = nil
		}
	}
	return a
}

func (a archive) checkpoint(ctx context.Context, progress func()) error {
	_, err := evidence.Checkpoint(ctx, a.db, evidence.Signing{Key: a.key, Now: time.Now, Progress: func(int) { progress() }})
	return err
}

func (a archive) verify(ctx context.Context, progress func()) error {
	_, err := evidence.Verify(ctx, a.db, evidence.Checking{Keys: a.key.Public(), Now: time.Now(), Progress: func(float64) { progress() }})
	return err
}

func liveBytes() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

// BenchmarkLongTrail reports the time that a trail takes to sign and to verify,
// and the most that either adds to the live heap between its steps.
func BenchmarkLongTrail(b *testing.B) {
	for _, events := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(events), func(b *testing.B) {
			a := newArchive(b, events)
			measure := func(name string, work func(context.Context, func()) error) {
				before, began := liveBytes(), time.Now()
				peak, steps := before, 0
				require.NoError(b, work(b.Context(), func() {
					if steps++; steps%4 == 0 {
						peak = max(peak, liveBytes())
					}
				}))
				b.ReportMetric(time.Since(began).Seconds(), name+"-s")
				b.ReportMetric(float64(peak-before)/1e6, name+"-MB")
				b.ReportMetric(float64(steps), name+"-reports")
			}
			measure("checkpoint", a.checkpoint)
			measure("verify", a.verify)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkCallsMeanwhile reports the rate of 16 callers beside a checkpoint and
// beside a verify, as a share of their rate alone just before and just after.
func BenchmarkCallsMeanwhile(b *testing.B) {
	const span = 3 * time.Second
	a := newArchive(b, 200_000)
	l, err := execlayer.New(a.store, execlayer.Config{NoWorker: true})
	require.NoError(b, err)
	defer l.Close()
	send := execlayer.MustWrap(l, execlayer.Tool[refund, receipt]{
		Name: "refund", KeyFields: []string{"order"}, Run: func(context.Context, refund) (receipt, error) { return receipt{}, nil },
	})
	var orders atomic.Int64
	rate := func(beside func(context.Context, func()) error) float64 {
		ctx, cancel := context.WithTimeout(b.Context(), span)
		defer cancel()
		var wg sync.WaitGroup
		first := orders.Load()
		for range 16 {
			wg.Go(func() {
				for ctx.Err() == nil {
					_, err := send(as("agent"), refund{Order: orders.Add(1)})
					assert.NoError(b, err)
				}
			})
		}
		if beside != nil {
			require.Error(b, beside(ctx, func() {}), "it must last as long as the calls")
			require.Error(b, ctx.Err())
		}
		wg.Wait()
		return float64(orders.Load()-first) / span.Seconds()
	}
	before, signing, between := rate(nil), rate(a.checkpoint), rate(nil)
	require.NoError(b, a.checkpoint(b.Context(), func() {}))
	again, verifying, after := rate(nil), rate(a.verify), rate(nil)
	b.ReportMetric(before, "calls/s")
	b.ReportMetric(2*signing/(before+between), "beside-checkpoint")
	b.ReportMetric(2*verifying/(again+after), "beside-verify")
	b.ReportMetric(0, "ns/op")
}
