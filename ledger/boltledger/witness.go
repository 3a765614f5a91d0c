package boltledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/gofrs/flock"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// errReplaced means that the file is sound, but is not the ledger that was in use.
var errReplaced = pages.Damaged("the file was replaced while in use")

// position is how far a ledger has got. The zero value is nowhere.
type position struct {
	ledger  [16]byte
	version ledger.Version
}

func (h head) position() position { return position{h.Ledger, h.Version} }

// leadsTo checks that a ledger which had got to p can be at next now.
func (p position) leadsTo(next position) error {
	switch {
	case p != position{} && next.ledger != p.ledger:
		return fmt.Errorf("%w, by another ledger", errReplaced)
	case next.version < p.version:
		return fmt.Errorf("%w, by an older copy", errReplaced)
	}
	return nil
}

// witness is a side file that holds the ledger's position. Say a backup is moved
// over a ledger in use. The processes that saw later commits can tell, but one
// that starts afterwards cannot, and would repeat the effects that were lost.
//
// A witness counts only while some process holds its shared lock, so a restore
// with every process stopped works. It is never synced, as no lock outlasts a
// power cut. A nil witness knows nothing.
type witness struct {
	lock *flock.Flock
	fd   *os.File
}

// witnessOffset leaves alone the first byte, which Windows bars while it is locked.
const witnessOffset = 8

// openWitness is called with the ledger's lock held. It returns nil where this
// user cannot write the file, as in a read-only directory.
func openWitness(path string) (*witness, error) {
	fd, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil //nolint:nilerr // the checks of each process remain
	}
	w := &witness{lock: flock.New(path), fd: fd}
	alone, err := w.lock.TryLock()
	if alone {
		err = errors.Join(fd.Truncate(0), w.lock.Unlock())
	}
	if err == nil {
		_, err = w.lock.TryRLock()
	}
	if err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

// check refuses a position behind the one noted, and notes one that is ahead.
func (w *witness) check(now position) error {
	if w == nil {
		return nil
	}
	var b [len(now.ledger) + 8]byte
	var noted position
	if n, _ := w.fd.ReadAt(b[:], witnessOffset); n == len(b) {
		noted = position{[16]byte(b[:16]), ledger.Version(binary.BigEndian.Uint64(b[16:]))}
	}
	err := noted.leadsTo(now)
	if err == nil && noted != now {
		w.note(now)
	}
	return err
}

// note records a durable position. If it cannot, an earlier one stands, which is true too.
func (w *witness) note(p position) {
	if w != nil {
		_, _ = w.fd.WriteAt(binary.BigEndian.AppendUint64(p.ledger[:], uint64(p.version)), witnessOffset)
	}
}

// close may be called again.
func (w *witness) close() error {
	if w == nil {
		return nil
	}
	_ = w.fd.Close() // nothing in it needs to last
	return w.lock.Unlock()
}
