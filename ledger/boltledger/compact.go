package boltledger

import (
	"context"
	"errors"
	"os"

	"example.com/execlayer/ledger"
)

// compactBatch is about how many bytes Compact moves in one commit.
const compactBatch = 4 << 20

// Compact rewrites the ledger into a new file with no unused space and no trace of
// deleted values, and puts that in its place. Entries keep their versions. It checks
// all that it reads, and needs room on the disk for the new file beside the old.
// If it fails or is killed, the ledger holds what it held before.
//
// Meanwhile this Store reads as usual. Its swaps wait, and so do other processes,
// which then carry on with the new file.
func (s *Store) Compact(ctx context.Context, progress Progress) error {
	return s.file.explain(s.chore(ctx, func() error { return s.file.compact(ctx, progress) }))
}

func (f *file) compact(ctx context.Context, progress Progress) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if _, err := f.current(); err != nil {
		return err
	}
	old := f.view.head
	next := &file{path: f.path + tempSuffix, commitTx: f.commitTx} // with no log, every commit is a checkpoint
	defer os.Remove(next.path)
	if err := initialize(next.path, head{Ledger: old.Ledger, Version: old.Version, Checkpoints: old.Checkpoints + 1}); err != nil {
		return err
	}
	if err := next.open(); err != nil {
		return err
	}
	if err := errors.Join(f.copyEntries(ctx, next, progress), next.close()); err != nil {
		return err
	}
	info, err := f.fd.Stat()
	if err != nil {
		return err
	}
	// An operator who compacts as root must not lock the application out.
	if err := errors.Join(copyOwner(next.path, info), os.Chmod(next.path, info.Mode().Perm())); err != nil {
		return err
	}
	return f.replaceWith(next.path)
}

func (f *file) copyEntries(ctx context.Context, to *file, progress Progress) error {
	var (
		entries  []ledger.Entry
		n, size  uint64
		writeErr error
	)
	flush := func(done, total uint64) error {
		err := to.commit(entries, f.view.head.Version)
		if entries, size = entries[:0], 0; err != nil {
			return err
		}
		return progress.report(ctx, done, total)
	}
	err := f.view.scan(ledger.Range{}, func(e ledger.Entry) bool {
		entries, n = append(entries, e), n+1
		if size += uint64(len(e.Key) + len(e.Value) + 64); size >= compactBatch {
			writeErr = flush(n, max(n, f.view.head.Tree.Entries))
		}
		return writeErr == nil
	})
	if err := errors.Join(err, writeErr); err != nil {
		return err
	}
	return flush(1, 1)
}

// replaceWith closes the file first, because Windows cannot replace an open one.
func (f *file) replaceWith(path string) error {
	f.pins.Wait()
	if _, err := f.current(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.close()
	if err == nil {
		err = os.Rename(path, f.path)
	}
	if err == nil {
		err = syncDirOf(f.path)
	}
	f.doubt = f.open()
	return errors.Join(err, f.doubt)
}
