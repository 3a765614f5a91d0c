package boltledger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"example.com/execlayer/internal/treap"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

const (
	// logLimit bounds the log's bytes, and so the work of opening a ledger and the pause of a checkpoint.
	logLimit = 2 << 20
	// logCommits empties the log sooner when commits are small, as a lone caller's are.
	// A checkpoint then costs them little each, and a short log saves each a page or two.
	logCommits = 256
	// batchLimit bounds the bytes of the swaps that share a commit.
	batchLimit = 16 << 20
)

var errMayHaveApplied = errors.New("the write may have been stored")

// swap is one caller's part of a commit.
type swap struct {
	changes []ledger.Change
	version ledger.Version
	err     error
}

func (s *swap) size() (n int) {
	for _, c := range s.changes {
		n += len(c.Key) + len(c.Value)
	}
	return n
}

// swapAll commits together those swaps whose expectations hold, each judged after those before it.
func (f *file) swapAll(swaps []*swap) {
	f.writing.Lock()
	defer f.writing.Unlock()
	changes := 0
	for _, s := range swaps {
		changes += len(s.changes)
	}
	entries, pending := make([]ledger.Entry, 0, changes), make(map[string]ledger.Version, changes)
	version := f.view.head.Version
	for _, s := range swaps {
		if s.err = f.judge(s.changes, pending); s.err != nil {
			continue
		}
		version++
		s.version = version
		for _, c := range s.changes {
			if c.Value == nil && c.Expect == ledger.Absent {
				continue // it only made sure that the key is absent
			}
			e := ledger.Entry{Key: c.Key, Value: c.Value}
			if c.Value != nil {
				e.Version = version
			}
			entries, pending[e.Key] = append(entries, e), e.Version
		}
	}
	var err error
	if version == f.view.head.Version {
		_, err = f.usable()
	} else {
		err = f.commit(entries, version)
	}
	if err == nil {
		return
	}
	for _, s := range swaps {
		// A conflict is withdrawn too: it may have been with a swap that has just failed.
		if s.err == nil && errors.Is(err, errMayHaveApplied) {
			s.version, s.err = 0, fmt.Errorf("%s: %w", f.path, err)
		} else {
			s.version, s.err = 0, f.explain(err)
		}
	}
}

func (f *file) judge(changes []ledger.Change, pending map[string]ledger.Version) error {
	for _, c := range changes {
		if c.Expect == ledger.AnyVersion {
			continue
		}
		v, ok := pending[c.Key]
		if !ok {
			var err error
			if v, err = f.view.version(c.Key); err != nil {
				return f.explain(err)
			}
		}
		if v != c.Expect {
			return ledger.ErrConflict
		}
	}
	return nil
}

// commit stores entries, of which the last for a key counts. Unless its error
// matches errMayHaveApplied, a failed commit has changed nothing.
func (f *file) commit(entries []ledger.Entry, version ledger.Version) error {
	s, err := f.current()
	if err != nil {
		return err
	}
	if err := f.openWriter(s); err != nil {
		return err
	}
	h := f.view.head
	h.Version = version
	size := 0
	for _, e := range entries {
		size += len(e.Key) + len(e.Value) + 8 // about what the lengths and the version take
	}
	if h.Log.Size+uint64(size) >= f.logLimit || h.Log.Commits >= logCommits {
		return f.checkpoint(s, h, entries)
	}
	record := make([]byte, 0, size)
	for _, e := range entries {
		record = tree.AppendEntry(record, e)
	}
	return f.appendLog(s, h, record)
}

func (f *file) appendLog(s *pages.Snapshot, h head, record []byte) error {
	writes := tree.AppendChunks(nil, h.Log.Chunks, record)
	h.TxID++
	h.Log.Commits++
	h.Log.Chunks += uint64(len(writes))
	h.Log.Size += uint64(len(record))
	h.Log.Sum = tree.Sum(h.Log.Sum, record)
	return f.write(s, update{head: h, bucket: logBucket, writes: writes}, func() error {
		f.view.head = h
		return tree.ReadEntries(record, f.view.log.Put)
	})
}

// checkpoint moves the log's entries and these into the tree.
func (f *file) checkpoint(s *pages.Snapshot, h head, entries []ledger.Entry) error {
	var newest treap.Map // not the log, which readers use and a failure must leave as it is
	for _, e := range entries {
		newest.Put(e)
	}
	entries = merge(slices.Collect(newest.Range(ledger.Range{})), &f.view.log)
	root, writes, err := f.view.tree.Apply(entries)
	if err != nil {
		return err
	}
	h.TxID++
	h.Epoch = rand.Uint64()
	h.Tree, h.Log = root, logExtent{}
	return f.write(s, update{head: h, bucket: treeBucket, writes: writes, emptyLog: true}, f.refresh)
}

// merge returns the entries of newer and of log in order of key, as each has them. Where both have a key, newer's counts.
func merge(newer []ledger.Entry, log *treap.Map) (all []ledger.Entry) {
	for e := range log.Range(ledger.Range{}) {
		for ; len(newer) > 0 && newer[0].Key < e.Key; newer = newer[1:] {
			all = append(all, newer[0])
		}
		if len(newer) == 0 || newer[0].Key != e.Key {
			all = append(all, e)
		}
	}
	return append(all, newer...)
}

// write makes u durable, and only then shows it to readers.
func (f *file) write(s *pages.Snapshot, u update, publish func() error) error {
	if err := u.inspect(s); err != nil {
		return err
	}
	err := f.writer.apply(u, f.commitTx)
	if err != nil && !f.writer.panicked {
		// A commit takes effect with its meta page, which a full disk never reaches.
		if _, changed := f.current(); changed == nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		err = publish()
	}
	if f.doubt = err; err != nil {
		return fmt.Errorf("%w: %w", errMayHaveApplied, err)
	}
	f.witness.note(u.head.position())
	return nil
}
