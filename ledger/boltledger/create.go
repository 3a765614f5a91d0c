package boltledger

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger/boltledger/internal/tree"
)

// create makes an empty ledger. It appears at path whole or not at all, so any
// other file found there is damage and not the remains of a crash.
func create(path string) error {
	var h head
	_, _ = rand.Read(h.Ledger[:]) // never fails
	temp := path + tempSuffix
	defer os.Remove(temp)
	if err := initialize(temp, h); err != nil {
		return err
	}
	return publish(temp, path)
}

// initialize writes a ledger with this head and no entries, in place of any file left at temp.
func initialize(temp string, h head) error {
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := touch(temp); err != nil {
		return err
	}
	w, err := openBolt(temp)
	if err != nil {
		return err
	}
	err = w.db.Update(func(tx *bbolt.Tx) error {
		for _, name := range []string{headBucket, logBucket, treeBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		h.Format, h.TxID = format, uint64(tx.ID())
		return put(tx, headBucket, tree.Write{Chunk: h.encode()})
	})
	return errors.Join(err, w.db.Close())
}

// touch makes an empty file, which must not exist.
func touch(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// publish gives a synced file its name, durably. Unlike a rename, a link never replaces a file.
func publish(temp, path string) error {
	if err := os.Link(temp, path); err != nil {
		return err
	}
	return syncDirOf(path)
}

func syncDirOf(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrPermission) { // a directory that cannot be listed cannot be synced
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
