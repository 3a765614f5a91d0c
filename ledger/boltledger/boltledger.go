// Package boltledger is a [ledger.Store] in one bbolt file, which any number of
// processes on one machine can share.
//
// A swap is synced before it returns, and concurrent swaps share a commit. Every
// answer, absence included, is checked against checksums that lead back to the
// latest commit, so a damaged file gives [ledger.ErrDamaged] and never a wrong answer.
package boltledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"go.etcd.io/bbolt"

	"example.com/execlayer/internal/batch"
	"example.com/execlayer/internal/storecheck"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// A Scan stops at this many entries, or once it has this many bytes.
const (
	scanEntries = 4096
	scanBytes   = 4 << 20
)

// Store is a [ledger.Store] in a bbolt file.
type Store struct {
	file  file
	lock  lock
	users *flock.Flock
	swaps *batch.Queue[*swap]

	mu         sync.Mutex
	closed     chan struct{}
	turn       *turn // the one that operations join, if any
	last       *turn
	releaseErr error // of the last turn; read once that is done
}

// Option changes how [Open] behaves.
type Option func(*options)

type options struct {
	mustExist   bool
	lockTimeout time.Duration
	logLimit    uint64
	commitTx    func(*bbolt.Tx) error // tests make it fail or stall
}

// MustExist makes a missing file an error that matches [fs.ErrNotExist], so that
// a mistyped path does not become a new ledger that remembers nothing.
func MustExist() Option { return func(o *options) { o.mustExist = true } }

// LockTimeout sets how long an operation waits for another process to let go of
// the file before it fails with [ledger.ErrUnavailable]. Zero means 10 seconds.
func LockTimeout(d time.Duration) Option { return func(o *options) { o.lockTimeout = d } }

// Open opens the ledger at path, or creates it with mode 0600. The directory must
// exist, on a local disk; Open keeps a few small files there whose names start with the ledger's.
func Open(path string, opts ...Option) (*Store, error) {
	o := options{logLimit: logLimit, commitTx: (*bbolt.Tx).Commit}
	for _, opt := range opts {
		opt(&o)
	}
	o.lockTimeout = cmp.Or(o.lockTimeout, 10*time.Second)
	path, err := resolve(path, o.mustExist)
	if err != nil {
		return nil, fmt.Errorf("ledger: %w", err)
	}
	s := &Store{
		file:   file{path: path, freelistSumPath: path + freelistSumSuffix, logLimit: o.logLimit, commitTx: o.commitTx},
		lock:   lock{held: flock.New(path + lockSuffix), queue: flock.New(path + queueSuffix), timeout: o.lockTimeout},
		users:  flock.New(path + usersSuffix),
		closed: make(chan struct{}),
	}
	s.swaps = batch.New(batchLimit, (*swap).size, s.file.swapAll)
	defer s.file.giveSideFiles(lockSuffix, queueSuffix, usersSuffix, freelistSumSuffix, witnessSuffix) // a failure leaves some too
	if err := s.lock.acquire(nil); err != nil {
		return nil, s.file.explain(err)
	}
	if err := errors.Join(s.start(o.mustExist), s.lock.release()); err != nil {
		return nil, s.file.explain(errors.Join(err, s.users.Unlock(), s.file.witness.close()))
	}
	return s, nil
}

// start creates the file if need be, checks it, and counts s among its users. The lock is held.
func (s *Store) start(mustExist bool) (err error) {
	if err := s.lock.test(); err != nil {
		return err
	}
	if _, err := os.Stat(s.file.path); errors.Is(err, fs.ErrNotExist) && !mustExist {
		if alone, err := s.users.TryLock(); err != nil {
			return err
		} else if !alone {
			return pages.Damaged("the file was deleted or moved, and another process is still using it")
		}
		if err := errors.Join(create(s.file.path), s.users.Unlock()); err != nil {
			return err
		}
	}
	if _, err := s.users.TryRLock(); err != nil {
		return err
	}
	if s.file.witness, err = openWitness(s.file.path + witnessSuffix); err != nil {
		return err
	}
	if err := s.file.open(); err != nil {
		return err
	}
	_ = touch(s.file.freelistSumPath) // it usually exists, and only saves time
	return s.file.close()
}

// Close waits for the operations that have the file, and lets go of it. Others,
// and all later ones, fail with [ledger.ErrUnavailable]. Close may be called again.
func (s *Store) Close() error {
	s.mu.Lock()
	select {
	case <-s.closed:
	default:
		close(s.closed)
	}
	last := s.last
	s.mu.Unlock()
	if last != nil {
		s.end(last)
		<-last.done
	}
	return errors.Join(s.releaseErr, s.users.Unlock(), s.file.witness.close())
}

// Get implements [ledger.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]ledger.Entry, error) {
	if err := storecheck.Get(ctx, keys); err != nil {
		return nil, err
	}
	entries := make([]ledger.Entry, len(keys))
	err := s.read(ctx, func(v *view) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			entries[i], err = v.get(keys[i])
		}
		return err
	})
	if err != nil {
		return nil, s.file.explain(err)
	}
	return entries, nil
}

// Scan implements [ledger.Store].
func (s *Store) Scan(ctx context.Context, r ledger.Range) ([]ledger.Entry, error) {
	if err := storecheck.Context(ctx); err != nil {
		return nil, err
	}
	if r.Limit <= 0 || r.Limit > scanEntries {
		r.Limit = scanEntries
	}
	var entries []ledger.Entry
	err := s.read(ctx, func(v *view) error {
		size := 0
		return v.scan(r, func(e ledger.Entry) bool {
			entries, size = append(entries, e), size+len(e.Value)
			return len(entries) < r.Limit && size < scanBytes
		})
	})
	if err != nil {
		return nil, s.file.explain(err)
	}
	return entries, nil
}

// Swap implements [ledger.Store]. Once its commit has begun, it ignores the end of ctx.
func (s *Store) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	if err := storecheck.Swap(ctx, changes); err != nil {
		return 0, err
	}
	w := &swap{changes: changes}
	if err := s.use(ctx, func() error { return s.swaps.Do(ctx, w) }); err != nil {
		return 0, s.file.explain(err)
	}
	return w.version, w.err
}
