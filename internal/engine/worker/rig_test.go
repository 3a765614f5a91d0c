package worker_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

var errDown = errors.New("the service is down")

type order struct {
	N     int  `json:"n"`
	Large bool `json:"large,omitempty"` // it needs approval
}

type tool = execlayer.Tool[order, string]

// rig is a ledger, and a service that loses the reply to every small order.
type rig struct {
	t     testing.TB
	store *watchedStore
	log   lineCounter

	sent    chan order // the large ones
	lookups atomic.Int64
	hanging atomic.Bool // lookups do
}

func newRig(t testing.TB, store ledger.Store) *rig {
	return &rig{t: t, store: &watchedStore{Store: store}, sent: make(chan order, 1<<10)}
}

// hang blocks until ctx or the test ends.
func (r *rig) hang(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-r.t.Context().Done():
	}
	return errDown
}

// tool declares a write whose lookups fail, and ask for a wait of so long.
func (r *rig) tool(name string, wait time.Duration) tool {
	return tool{
		Name: name, KeyFields: []string{"n"},
		Run: func(_ context.Context, o order) (string, error) {
			if !o.Large {
				return "", errDown
			}
			r.sent <- o
			return "done", nil
		},
		Lookup: func(ctx context.Context, _ order) (string, bool, error) {
			if r.lookups.Add(1); r.hanging.Load() {
				return "", false, r.hang(ctx)
			}
			return "", false, retry.After(errDown, wait)
		},
	}
}

// start starts a process, which is closed when the test ends.
func (r *rig) start(cfg execlayer.Config, tools ...tool) *execlayer.Layer {
	cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	cfg.Policy = policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		if bytes.Contains(c.Args, []byte("large")) {
			return policy.Decision{Level: policy.RequireApproval}, nil
		}
		return policy.Decision{Level: policy.Execute}, nil
	})
	l, err := execlayer.New(r.store, cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, l.Close()) })
	for _, t := range tools {
		execlayer.MustWrap(l, t)
	}
	return l
}

func as(tenant, id string) context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: id, Tenant: tenant})
}

// each calls f with 0 to n-1, from many goroutines.
func each(n int, f func(int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range 64 {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	all.Wait()
}

// watchedStore counts what is asked of a ledger, and can fill its disk.
type watchedStore struct {
	ledger.Store
	full              atomic.Bool
	slow              atomic.Int64 // how long a write takes
	swaps, scanned    atomic.Int64
	read, largestRead atomic.Int64 // bytes
}

func (s *watchedStore) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	got, err := s.Store.Get(ctx, keys...)
	var n int64
	for _, e := range got {
		n += int64(len(e.Value))
	}
	s.read.Add(n)
	raise(&s.largestRead, n)
	return got, err
}

func (s *watchedStore) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	got, err := s.Store.Scan(ctx, r)
	s.scanned.Add(int64(len(got)))
	return got, err
}

func (s *watchedStore) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if s.swaps.Add(1); s.full.Load() {
		return 0, ledger.ErrUnavailable
	}
	time.Sleep(time.Duration(s.slow.Load()))
	return s.Store.Swap(ctx, changes...)
}

func raise(most *atomic.Int64, n int64) {
	for old := most.Load(); n > old && !most.CompareAndSwap(old, n); {
		old = most.Load()
	}
}

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(1)
	return len(p), nil
}
