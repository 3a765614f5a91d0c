package boltledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// file is a ledger file. It is open only while this process has the turn, and
// keeps its view in between, so that the next turn reads only what has changed.
type file struct {
	path            string
	freelistSumPath string // where the freelist's checksum is kept; empty: nowhere
	witness         *witness
	logLimit        uint64
	commitTx        func(*bbolt.Tx) error

	// writing is held for a whole commit. Its holder may read all that mu guards.
	writing sync.Mutex
	writer  *writer // nil until a turn's first write

	// mu is held by readers, and by a writer only to publish a commit that is
	// already durable. So reads wait for no sync, and have ended before the
	// commit after that one reuses the pages that they were reading.
	mu   sync.RWMutex
	fd   *os.File
	info fs.FileInfo
	view view
	// doubt is set when a commit fails in a way that leaves the file's state
	// unknown. Nothing is read or written until the file has been opened again.
	doubt error
	// replaced is set for good once another file is found at the path. Its later
	// commits may overtake those that were lost, and bring none of them back.
	replaced error
}

func (f *file) open() error {
	if f.replaced != nil {
		return f.replaced
	}
	fd, err := os.Open(f.path)
	if err != nil {
		return missing(err)
	}
	doubt := f.doubt
	f.fd, f.doubt = fd, nil
	if f.info, err = fd.Stat(); err == nil {
		err = f.refresh()
	}
	if err == nil {
		err = f.witness.check(f.view.head.position())
	}
	if errors.Is(err, errReplaced) {
		f.replaced = err
	}
	if err == nil && doubt != nil {
		// The failed commit may be visible and yet not on the disk. One that
		// succeeds on top of it makes whatever is visible durable.
		err = f.commit(nil, f.view.head.Version)
	}
	if err != nil {
		f.doubt = doubt
		return errors.Join(err, f.close())
	}
	return nil
}

func (f *file) close() error {
	if f.fd == nil {
		return nil
	}
	err := errors.Join(f.closeWriter(), f.fd.Close())
	f.fd = nil
	return err
}

func (f *file) refresh() error {
	s, err := f.snapshot()
	if err != nil {
		return err
	}
	return f.view.advance(s)
}

// usable checks that the open file is still the one at its path, and returns its size.
func (f *file) usable() (int64, error) {
	if f.doubt != nil {
		return 0, fmt.Errorf("recovering from a failed write: %w", f.doubt)
	}
	info, err := os.Stat(f.path)
	if err != nil {
		return 0, missing(err)
	}
	if !os.SameFile(info, f.info) {
		return 0, errReplaced
	}
	return info.Size(), nil
}

func (f *file) snapshot() (*pages.Snapshot, error) {
	size, err := f.usable()
	if err != nil {
		return nil, err
	}
	return pages.Open(f.fd, size)
}

// current returns a snapshot, and checks that it is the commit in view.
func (f *file) current() (*pages.Snapshot, error) {
	s, err := f.snapshot()
	if err != nil {
		return nil, err
	}
	h, err := readHead(s)
	if err == nil && h != f.view.head {
		err = pages.Damaged("the file was overwritten while in use")
	}
	return s, err
}

func (f *file) read(do func(*view) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if _, err := f.usable(); err != nil {
		return err
	}
	return do(&f.view)
}

func (f *file) inDoubt() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.doubt != nil
}

func missing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return pages.Damaged("the file was deleted or moved while in use")
	}
	return err
}

// explain gives the error of an operation that changed nothing its class, the
// ledger's path and, for damage, the remedy.
func (f *file) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errReplaced):
		return fmt.Errorf("%s: %w; stop every program that has it open, and then put the right file there", f.path, err)
	case errors.Is(err, ledger.ErrDamaged):
		return fmt.Errorf("%s: %w; stop the programs that use it, and restore it from a backup", f.path, err)
	case errors.Is(err, errNewerFormat), errors.Is(err, errNoLocks):
		return fmt.Errorf("%s: %w", f.path, err)
	default:
		return fmt.Errorf("%s: %w: %w", f.path, ledger.ErrUnavailable, err)
	}
}
