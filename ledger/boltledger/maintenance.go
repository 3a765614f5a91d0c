package boltledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

// Progress is told, often, how much of an operation is done: a fraction that never
// falls, and is 1 only on success. It may be nil.
type Progress func(done float64)

// report tells p that about n steps of total are done, and returns ctx's error, if any.
func (p Progress) report(ctx context.Context, n, total uint64) error {
	if p != nil {
		p(min(0.99, float64(n)/float64(max(total, 1))))
	}
	return ctx.Err()
}

// end tells p of a success, and passes on an error.
func (p Progress) end(err error) error {
	if p != nil && err == nil {
		p(1)
	}
	return err
}

// Verify reads the whole ledger from the file and checks every entry and page. It
// returns an error that matches [ledger.ErrDamaged] at the first fault. It works in
// short steps, so this process and others go on using the ledger.
func (s *Store) Verify(ctx context.Context, progress Progress) error {
	return progress.end(s.file.explain(s.verify(ctx, progress)))
}

func (s *Store) verify(ctx context.Context, progress Progress) error {
	var fresh view // has nothing cached, so all comes from the file
	err := s.exclusively(ctx, func(*view) error {
		snapshot, err := s.file.current()
		if err == nil {
			err = fresh.advance(snapshot)
		}
		if err == nil {
			err = snapshot.Audit()
		}
		return err
	})
	var checked uint64
	for rest, more := (ledger.Range{}), true; more && err == nil; {
		err = s.read(ctx, func(v *view) error {
			work := 0
			more = false
			return tree.Tree{Root: v.tree.Root, Chunks: v.tree.Chunks, Cache: fresh.tree.Cache}.Scan(rest, func(e ledger.Entry) bool {
				checked++
				if work += cost(e); work >= stepBytes {
					rest.From, more = e.Key+"\x00", true
				}
				return !more
			})
		})
		if err == nil {
			err = progress.report(ctx, checked, fresh.head.Tree.Entries)
		}
	}
	return err
}

// Backup writes a compact copy of the ledger, as of one instant during the call, to
// a new file with mode 0600. It checks all that it reads. The file appears at path
// only once it is complete and synced, and is a ledger like any other. If path
// exists, the error matches [fs.ErrExist].
//
// This process and others go on using the ledger, but for a short pause at the end.
func (s *Store) Backup(ctx context.Context, path string, progress Progress) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("ledger: a backup never replaces a file; choose a name other than %s: %w", path, fs.ErrExist)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*"+tempSuffix)
	if err != nil {
		return fmt.Errorf("ledger: cannot write a backup to %s: %w", path, err)
	}
	defer os.Remove(temp.Name())
	if err = temp.Close(); err == nil {
		err = s.mirrorTo(ctx, temp.Name(), progress, func() error { return nil })
	}
	if err != nil {
		return s.file.explain(err)
	}
	if err := publish(temp.Name(), path); err != nil {
		return fmt.Errorf("ledger: cannot write a backup to %s: %w", path, err)
	}
	return progress.end(nil)
}

// Compact rewrites the ledger into a new file, without its unused space or the values
// deleted before the call, and puts that in its place. Entries keep their versions. It
// checks all that it reads, and needs room on the disk for the new file beside the old.
// If it fails or is killed, the ledger holds what it would have held anyway.
//
// This process and others go on using the ledger, but for a short pause at the end.
// While another Compact is under way, the error matches [ledger.ErrUnavailable].
func (s *Store) Compact(ctx context.Context, progress Progress) error {
	return progress.end(s.file.explain(s.compact(ctx, progress)))
}

func (s *Store) compact(ctx context.Context, progress Progress) (err error) {
	only := flock.New(s.file.path + compactSuffix)
	if ok, err := only.TryLock(); err != nil {
		return err
	} else if !ok {
		return errors.New("the ledger is already being compacted")
	}
	s.file.giveSideFiles(compactSuffix)
	temp := s.file.path + tempSuffix
	defer func() {
		_ = os.Remove(temp) // already gone, on success
		err = errors.Join(err, only.Unlock())
	}()
	return s.mirrorTo(ctx, temp, progress, func() error { return s.file.replaceWith(temp) })
}

// replaceWith puts another file in f's place. The caller holds f.writing.
func (f *file) replaceWith(path string) error {
	if _, err := f.current(); err != nil {
		return err
	}
	info, err := f.fd.Stat()
	if err != nil {
		return err
	}
	if err := errors.Join(copyOwner(path, info), os.Chmod(path, info.Mode().Perm())); err != nil {
		return fmt.Errorf("the new file cannot be given the ledger's owner, group and mode; compact it as root: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err = f.close() // Windows cannot replace an open file
	if err == nil {
		err = os.Rename(path, f.path)
	}
	if err == nil {
		err = syncDirOf(f.path)
	}
	f.doubt = f.open()
	return errors.Join(err, f.doubt)
}
