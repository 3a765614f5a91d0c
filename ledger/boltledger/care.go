package boltledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// Progress is told, now and then, how much of an operation is done, from 0 to 1.
// It may be nil. It must return quickly and must not use the Store.
type Progress func(done float64)

// report tells p that n steps of total are done, and returns ctx's error, if any.
func (p Progress) report(ctx context.Context, n, total uint64) error {
	if p != nil {
		p(min(1, float64(n)/float64(max(total, 1))))
	}
	return ctx.Err()
}

// half maps the whole of a step onto the half of p that starts at from.
func (p Progress) half(from float64) Progress {
	if p == nil {
		return nil
	}
	return func(done float64) { p(from + done/2) }
}

// Verify reads the whole ledger from the file and checks every entry and page.
// It returns an error that matches [ledger.ErrDamaged] at the first fault.
//
// Meanwhile this Store reads and writes as usual, and other processes wait.
func (s *Store) Verify(ctx context.Context, progress Progress) error {
	return s.file.explain(s.chore(ctx, func() error {
		return s.file.pinned(func(snap *pages.Snapshot, _ []byte) error { return verify(ctx, snap, progress) })
	}))
}

func verify(ctx context.Context, s *pages.Snapshot, progress Progress) error {
	var v view // with nothing cached
	if err := v.advance(s); err != nil {
		return err
	}
	if err := s.Audit(); err != nil {
		return err
	}
	var n uint64
	err := v.tree.Scan(ledger.Range{}, func(ledger.Entry) bool {
		n++
		return n%4096 != 0 || progress.report(ctx, n, v.head.Tree.Entries) == nil
	})
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return progress.report(ctx, 1, 1)
}

// Backup writes the ledger, as of one instant, to a new file with mode 0600. The
// file appears at path only once it is complete, verified and synced. It is a
// ledger like any other. If path exists, the error matches [fs.ErrExist].
//
// Meanwhile this Store reads and writes as usual. Other processes wait only
// while the bytes are copied.
func (s *Store) Backup(ctx context.Context, path string, progress Progress) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("ledger: a backup never replaces a file; choose a name other than %s: %w", path, fs.ErrExist)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*"+tempSuffix)
	if err != nil {
		return fmt.Errorf("ledger: cannot write a backup to %s: %w", path, err)
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(s.backup(ctx, temp, progress), temp.Close()); err != nil {
		return s.file.explain(err)
	}
	if err := publish(temp.Name(), path); err != nil {
		return fmt.Errorf("ledger: cannot write a backup to %s: %w", path, err)
	}
	return nil
}

func (s *Store) backup(ctx context.Context, to *os.File, progress Progress) error {
	var size int64
	err := s.chore(ctx, func() error {
		return s.file.pinned(func(snap *pages.Snapshot, metas []byte) error {
			size = int64(snap.Pages) * pages.Size
			if err := copyFile(ctx, to, s.file.fd, size, progress.half(0)); err != nil {
				return err
			}
			_, err := to.WriteAt(metas, 0)
			return err
		})
	})
	if err != nil {
		return err
	}
	snap, err := pages.Open(to, size)
	if err != nil {
		return err
	}
	if err := verify(ctx, snap, progress.half(0.5)); err != nil {
		return err
	}
	return to.Sync()
}

func copyFile(ctx context.Context, to io.Writer, from io.ReaderAt, size int64, progress Progress) error {
	const step = 8 << 20
	buf := make([]byte, min(size, 1<<20))
	for done := int64(0); done < size; done += step {
		if err := progress.report(ctx, uint64(done), uint64(size)); err != nil {
			return err
		}
		// Hiding the file's ReadFrom makes the copy use buf.
		if _, err := io.CopyBuffer(struct{ io.Writer }{to}, io.NewSectionReader(from, done, min(step, size-done)), buf); err != nil {
			return err
		}
	}
	return nil
}

// pinned calls do with the latest commit, whose pages are not reused until it
// returns, and with the two meta pages, which later commits do overwrite.
func (f *file) pinned(do func(s *pages.Snapshot, metas []byte) error) error {
	f.writing.Lock()
	unpin := f.writing.Unlock
	defer func() { unpin() }()
	s, err := f.current()
	if err != nil {
		return err
	}
	metas := make([]byte, 2*pages.Size)
	if _, err := f.fd.ReadAt(metas, 0); err != nil {
		return err
	}
	// A read transaction keeps the pages and lets writers go on. If bbolt cannot be
	// opened, as for a read-only file, there are no writers to hold up.
	if f.openWriter(s) == nil {
		tx, err := f.writer.db.Begin(false)
		if err != nil {
			return err
		}
		f.pins.Add(1)
		unpin = func() {
			_ = tx.Rollback() // fails only if repeated
			f.pins.Done()
		}
		f.writing.Unlock()
	}
	return do(s, metas)
}
