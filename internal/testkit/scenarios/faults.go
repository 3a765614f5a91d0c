package scenarios

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// faultyStore is one process's connection to a ledger, which a scenario can break.
type faultyStore struct {
	ledger.Store
	unreadable atomic.Bool
	reads      atomic.Int64
	onWrite    atomic.Pointer[writeFault]
}

// writeFault stands in for a Swap. Calling commit makes the real one.
type writeFault func(commit func() error) error

var errLedgerReplyLost = errors.New("the ledger's reply was lost")

// intercept passes every write through fault, until heal. The audit trail's
// writes are among them, and come at moments of their own.
func (s *faultyStore) intercept(fault writeFault) { s.onWrite.Store(&fault) }

// refuseWrites makes every write fail, certainly unapplied.
func (s *faultyStore) refuseWrites() {
	s.intercept(func(func() error) error { return ledger.ErrUnavailable })
}

// loseWriteReplies makes every write that commits report an error.
func (s *faultyStore) loseWriteReplies() {
	s.intercept(func(commit func() error) error {
		if err := commit(); err != nil {
			return err
		}
		return errLedgerReplyLost
	})
}

// disconnect makes every read and write fail.
func (s *faultyStore) disconnect() {
	s.refuseWrites()
	s.unreadable.Store(true)
}

func (s *faultyStore) heal() {
	s.onWrite.Store(nil)
	s.unreadable.Store(false)
}

func (s *faultyStore) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	s.reads.Add(1)
	if s.unreadable.Load() {
		return nil, ledger.ErrUnavailable
	}
	return s.Store.Get(ctx, keys...)
}

func (s *faultyStore) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if s.unreadable.Load() {
		return nil, ledger.ErrUnavailable
	}
	return s.Store.Scan(ctx, r)
}

func (s *faultyStore) Swap(ctx context.Context, changes ...ledger.Change) (version ledger.Version, err error) {
	commit := func() (err error) {
		version, err = s.Store.Swap(ctx, changes...)
		return err
	}
	if fault := s.onWrite.Load(); fault != nil {
		err = (*fault)(commit)
	} else {
		err = commit()
	}
	if err != nil {
		return 0, err
	}
	return version, nil
}

// patience bounds, in real time, a wait that only a bug would make long.
const patience = 30 * time.Second

// gate stops goroutines at a chosen point until the scenario opens it.
type gate struct {
	t       *testing.T
	arrived chan struct{}
	opened  chan struct{}
	open    func()
}

// gate returns a shut gate. Make it after the apps: it opens before they close.
func (w *world) gate() *gate {
	g := &gate{t: w.t, arrived: make(chan struct{}, 1024), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	w.t.Cleanup(g.open)
	return g
}

// pass blocks until the gate is open, whatever becomes of any context.
func (g *gate) pass() {
	g.arrived <- struct{}{}
	<-g.opened
}

// reached waits until one more goroutine has come to the gate.
func (g *gate) reached() {
	g.t.Helper()
	receive(g.t, g.arrived)
}

// before is a fault that stops a request at the gate, and then lets next, if any, deal with it.
func (g *gate) before(next execlayertest.Fault) execlayertest.Fault {
	return func(ctx context.Context, clock *execlayertest.Clock, apply func()) error {
		if g.pass(); next == nil {
			return nil
		}
		return next(ctx, clock, apply)
	}
}

// background runs f on a goroutine, and returns a function that waits for its result.
func background[T any](t *testing.T, f func() T) (wait func() T) {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return func() T {
		t.Helper()
		return receive(t, result)
	}
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, "still waiting after "+patience.String())
	}
	return v
}
