package boltledger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// The side files of a ledger are named by adding these to its path.
const (
	lockSuffix        = ".lock"    // locked by the process that has the turn
	queueSuffix       = ".queue"   // locked by the process that is next
	usersSuffix       = ".users"   // locked, shared, by every open Store
	freelistSumSuffix = ".seal"    // the checksum of the freelist
	witnessSuffix     = ".witness" // how far the ledger has got
	compactSuffix     = ".compact" // locked by the process that is compacting
	tempSuffix        = ".tmp"     // a ledger being created or compacted
)

// giveSideFiles gives side files to the ledger's owner, whom an operator working as root would otherwise lock out.
func (f *file) giveSideFiles(suffixes ...string) {
	if info, err := os.Stat(f.path); err == nil && os.Geteuid() == 0 {
		for _, suffix := range suffixes {
			_ = copyOwner(f.path+suffix, info) // root can still use them
		}
	}
}

// queuePatience is how long a process that is next may leave a free lock untaken
// before others pass it. It may have been suspended.
const queuePatience = 250 * time.Millisecond

// lock is a fair lock between processes. A process takes the queue, then the
// lock, then frees the queue. So a holder can see that another is waiting, and
// cannot let go and take the lock again ahead of it. The system frees both when
// a process dies.
type lock struct {
	held, queue *flock.Flock
	timeout     time.Duration
}

// acquire polls, because a blocked flock cannot be given up. It stops if cancel is closed.
func (l *lock) acquire(cancel <-chan struct{}) error {
	defer func() { _ = l.queue.Unlock() }() // fails only for a bad descriptor
	start := time.Now()
	for queued := start; ; { // queued: when it was last not next
		waited := time.Since(start)
		next, err := l.queue.TryLock()
		held := false
		if err == nil && (next || waited > min(queuePatience, l.timeout/2)) {
			held, err = l.held.TryLock()
		}
		if err != nil {
			return fmt.Errorf("even to read it, this user must be able to open its side files, or to create them beside it: %w", err)
		} else if held {
			return nil
		}
		if waited > l.timeout {
			return fmt.Errorf("another process has held %s for over %v: "+
				"it is suspended or stuck on its disk; resume it or end it", l.held.Path(), l.timeout)
		}
		delay := pauseAtFront(time.Since(queued))
		if !next {
			delay = pauseInLine(waited)
			queued = time.Now().Add(delay)
		}
		select {
		case <-cancel:
			return errClosed
		case <-time.After(delay):
		}
	}
}

// pauseAtFront returns how long the process that is next, and has been for so long,
// waits between tries. The file lies unused for that long, so it is short unless the holder is stuck.
func pauseAtFront(waited time.Duration) time.Duration {
	return 100*time.Microsecond + rand.N(min(waited/32, tick)+1)
}

// pauseInLine is the same for the others. They race for the queue, so those that have
// waited longest try most often: the pause halves with every two turns that go by.
// Behind a stuck holder, all slow down.
func pauseInLine(waited time.Duration) time.Duration {
	d := max(2*tick>>(waited/(2*shortestTurn)), tick/32)
	if waited > 2*queuePatience {
		d = min(waited/512, tick)
	}
	return d + rand.N(d/4)
}

var errNoLocks = errors.New("file locks do nothing here, so two processes could both send one call; " +
	"keep the ledger on a local disk or a Docker volume, not in a shared or network folder")

// test checks that the lock, which is held, keeps another out. Some file systems
// grant every lock, such as the folders that a virtual machine shares with its host.
func (l *lock) test() error {
	rival := flock.New(l.held.Path())
	granted, err := rival.TryLock()
	if granted {
		return errors.Join(errNoLocks, rival.Unlock())
	}
	return err
}

func (l *lock) release() error { return l.held.Unlock() }

// wanted reports whether another process is waiting, or may be.
func (l *lock) wanted() bool {
	free, err := l.queue.TryLock()
	return errors.Join(err, l.queue.Unlock()) != nil || !free
}
