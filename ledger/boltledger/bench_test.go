package boltledger_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger"
)

// intent has the keys that the layer writes for one call.
type intent struct{ id, stamp string }

func newIntent() intent {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return intent{string(id[:]), string(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano())))}
}

func (in intent) key() string { return "i" + in.id }

// index changes one key for each prefix. A negative size deletes them.
func (in intent) index(prefixes string, size int) (changes []ledger.Change) {
	for _, p := range prefixes {
		c := ledger.Change{Key: string(p) + in.stamp + in.id, Expect: ledger.AnyVersion}
		if size >= 0 {
			c.Value = make([]byte, size)
		}
		changes = append(changes, c)
	}
	return changes
}

// call does to a store what the layer does for one call.
func (in intent) call(ctx context.Context, s ledger.Store) error {
	if _, err := s.Get(ctx, in.key(), "fixed"); err != nil {
		return err
	}
	if _, err := s.Scan(ctx, ledger.Range{From: "h" + in.id, To: "h" + in.id + "\xff", Limit: 16}); err != nil {
		return err
	}
	v, err := s.Swap(ctx, append(in.index("dhs", 30), ledger.Change{Key: in.key(), Value: make([]byte, 450)})...)
	if err != nil {
		return err
	}
	changes := append(in.index("dhs", -1), in.index("ert", 30)...)
	_, err = s.Swap(ctx, append(changes, ledger.Change{Key: in.key(), Value: make([]byte, 700), Expect: v})...)
	return err
}

func inParallel(t testing.TB, callers, n int, do func(i int) error) {
	t.Helper()
	var next atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, callers)
	for c := range callers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n && errs[c] == nil; i = int(next.Add(1)) {
				errs[c] = do(i - 1)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
}

func fileSize(t testing.TB, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

func BenchmarkCall(b *testing.B) {
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprintf("callers=%d/ledger", callers), func(b *testing.B) {
			s := open(b, tempPath(b))
			b.ResetTimer()
			inParallel(b, callers, b.N, func(int) error { return newIntent().call(b.Context(), s) })
		})
		b.Run(fmt.Sprintf("callers=%d/plain", callers), func(b *testing.B) {
			db, err := bbolt.Open(tempPath(b), 0o600, nil)
			require.NoError(b, err)
			defer db.Close()
			put := func(key string, size int) error {
				return db.Update(func(tx *bbolt.Tx) error {
					bucket, err := tx.CreateBucketIfNotExists([]byte("intents"))
					if err != nil {
						return err
					}
					return bucket.Put([]byte(key), make([]byte, size))
				})
			}
			b.ResetTimer()
			inParallel(b, callers, b.N, func(int) error {
				key := newIntent().key()
				return errors.Join(put(key, 450), put(key, 700))
			})
		})
	}
}

// BenchmarkDisk reports the file's size for each intent: as written, and once retention and Compact have run.
func BenchmarkDisk(b *testing.B) {
	path := tempPath(b)
	s := open(b, path)
	intents := make([]intent, b.N)
	inParallel(b, 64, b.N, func(i int) error {
		intents[i] = newIntent()
		return intents[i].call(b.Context(), s)
	})
	b.ReportMetric(float64(fileSize(b, path))/float64(b.N), "B/intent")
	inParallel(b, 256, b.N, func(i int) error {
		shrunk := ledger.Change{Key: intents[i].key(), Value: make([]byte, 170), Expect: ledger.AnyVersion}
		_, err := s.Swap(b.Context(), append(intents[i].index("er", -1), shrunk)...)
		return err
	})
	require.NoError(b, s.Compact(b.Context(), nil))
	b.ReportMetric(float64(fileSize(b, path))/float64(b.N), "B/intent-compacted")
}

// BenchmarkShared gives 16 callers to each of some Stores that take turns at one file, as processes do.
func BenchmarkShared(b *testing.B) {
	for _, n := range []int{1, 4} {
		b.Run(fmt.Sprintf("stores=%d", n), func(b *testing.B) {
			path := tempPath(b)
			stores := make([]ledger.Store, n)
			for i := range stores {
				stores[i] = open(b, path)
			}
			var left atomic.Int64
			left.Store(int64(b.N))
			b.ResetTimer()
			inParallel(b, 16*n, 16*n, func(caller int) (err error) {
				for err == nil && left.Add(-1) >= 0 {
					err = newIntent().call(b.Context(), stores[caller%n])
				}
				return err
			})
		})
	}
}
