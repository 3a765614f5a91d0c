package boltledger

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/execlayer/ledger/boltledger/internal/pages"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

// writer is bbolt, which is opened only to write.
type writer struct {
	db       *bbolt.DB
	panicked bool
	wedged   bool // a panic left bbolt's locks held, so Close would never return
}

// update is the content of one bbolt transaction.
type update struct {
	head     head
	bucket   string
	writes   []tree.Write // in order of key
	emptyLog bool
}

func openBolt(path string) (*writer, error) {
	opts := &bbolt.Options{
		PageSize:     pages.Size,
		Timeout:      time.Second,
		NoStatistics: true,
		OpenFile: func(name string, flag int, mode fs.FileMode) (*os.File, error) {
			return os.OpenFile(name, flag&^os.O_CREATE, mode)
		},
	}
	// A large map spares commits the remapping, but Windows would grow the file to its size.
	if runtime.GOOS != "windows" && bits.UintSize == 64 {
		opts.InitialMmapSize = 1 << 30
	}
	w := &writer{}
	err := w.guard(func() (err error) {
		w.db, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("another program has opened the file with bbolt directly; close that program")
	} else if err != nil {
		return nil, err
	}
	w.db.AllocSize = 64 << 10
	return w, nil
}

// guard turns bbolt's panics and memory faults into errors. Pages are inspected
// before bbolt reads them, so this is for damage done in between.
func (w *writer) guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			w.panicked = true
			err = pages.Damaged("bbolt cannot use the file: %v", p)
		}
	}()
	return do()
}

// inspect checks the pages that bbolt will read to apply u.
func (u update) inspect(s *pages.Snapshot) error {
	var puts, deletes []uint64
	for _, w := range u.writes {
		if w.Chunk == nil {
			deletes = append(deletes, w.Key)
		} else {
			puts = append(puts, w.Key)
		}
	}
	b, err := s.Bucket(u.bucket)
	if err == nil {
		err = b.Inspect(puts, deletes)
	}
	if err == nil && u.emptyLog {
		if b, err = s.Bucket(logBucket); err == nil {
			err = b.InspectAll()
		}
	}
	if err != nil {
		return err
	}
	return s.InspectFreelist()
}

func (w *writer) apply(u update, commit func(*bbolt.Tx) error) error {
	return w.guard(func() error {
		w.wedged = true
		tx, err := w.db.Begin(true)
		if err != nil {
			w.wedged = false
			return err
		}
		defer func() {
			_ = tx.Rollback() // does nothing after a commit
			w.wedged = false
		}()
		if uint64(tx.ID()) != u.head.TxID {
			return pages.Damaged("the file was overwritten while in use")
		}
		if u.emptyLog {
			if err := tx.DeleteBucket([]byte(logBucket)); err != nil {
				return err
			}
			if _, err := tx.CreateBucket([]byte(logBucket)); err != nil {
				return err
			}
		}
		err = errors.Join(put(tx, u.bucket, u.writes...), put(tx, headBucket, tree.Write{Chunk: u.head.encode()}))
		if err != nil {
			return err
		}
		return commit(tx)
	})
}

func put(tx *bbolt.Tx, bucket string, writes ...tree.Write) error {
	b := tx.Bucket([]byte(bucket))
	b.FillPercent = 1 // new keys come in order
	var key [8]byte
	for _, w := range writes {
		binary.BigEndian.PutUint64(key[:], w.Key)
		var err error
		if w.Chunk == nil {
			err = b.Delete(key[:])
		} else {
			err = b.Put(key[:], w.Chunk)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openWriter opens bbolt, unless it is open, once the freelist of s is known to be sound.
//
// bbolt makes that list as it commits, so no checksum in the same commit can cover
// it. A writer leaves one in a side file when its turn ends. Where that
// does not match, as after a crash, the list is checked against the pages in use.
func (f *file) openWriter(s *pages.Snapshot) error {
	if f.writer != nil {
		return nil
	}
	want, err := freelistSum(s)
	if err != nil {
		return err
	}
	got, _ := os.ReadFile(f.freelistSumPath)
	vouched := bytes.Equal(got, want)
	if !vouched {
		if err := s.Audit(); err != nil {
			return err
		}
	}
	w, err := openBolt(f.path)
	if err != nil {
		return err
	}
	if !vouched {
		// The last writer may have died before its last sync, and the pages that its commit freed are about to be reused.
		// Or it died between giving a new or compacted file its name and syncing that.
		if err := errors.Join(w.db.Sync(), syncDirOf(f.path)); err != nil {
			return errors.Join(err, w.db.Close())
		}
	}
	f.writer = w
	return nil
}

func (f *file) closeWriter() error {
	w := f.writer
	if f.writer = nil; w == nil || w.wedged {
		return nil
	}
	_ = f.leaveFreelistSum() // without it the next writer is slower, no more
	return w.db.Close()
}

func (f *file) leaveFreelistSum() error {
	s, err := f.current()
	if err != nil {
		return err
	}
	b, err := freelistSum(s)
	if err != nil {
		return err
	}
	side, err := os.OpenFile(f.freelistSumPath, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = side.Write(b)
	return errors.Join(err, side.Close())
}

func freelistSum(s *pages.Snapshot) ([]byte, error) {
	list, err := s.Freelist()
	return binary.BigEndian.AppendUint64(nil, tree.Sum(s.TxID, list)), err
}
