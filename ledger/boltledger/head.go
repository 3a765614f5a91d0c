package boltledger

import (
	"encoding/binary"
	"errors"
	"fmt"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

// format is the version of the file format that this package reads and writes.
const format = 1

// The buckets of a ledger. A commit appends its entries to the log, which costs
// the same few pages whatever their keys. When the log is full, a checkpoint
// moves its entries into the tree and empties it.
const (
	headBucket = "head"
	logBucket  = "log"
	treeBucket = "tree"
)

var errNewerFormat = errors.New("upgrade execlayer to open it")

// head vouches for the rest of the file. Every commit rewrites it.
//
// In every format it is stored under key zero, starts with Format and ends with
// its own checksum, so that a newer file can be told from a damaged one.
type head struct {
	Format  uint32
	Ledger  [16]byte       // random; tells this ledger from one put in its place
	TxID    uint64         // bbolt's number for the commit; tells this head from an older one
	Version ledger.Version // of the latest swap
	Epoch   uint64         // random, and new whenever the log is emptied
	Tree    tree.Root
	Log     logExtent
}

type logExtent struct{ Commits, Chunks, Size, Sum uint64 }

// headSize is that of a head's fields, which are stored big-endian, in order.
const headSize = 4 + 16 + 6*8 + 1 + 6*8

// encode and decodeHead spell the fields out: encoding/binary would reflect on them at every commit.
func (h head) encode() []byte {
	b := append(binary.BigEndian.AppendUint32(make([]byte, 0, headSize+8), h.Format), h.Ledger[:]...)
	for _, n := range [...]uint64{h.TxID, uint64(h.Version), h.Epoch, h.Tree.Node.ID, h.Tree.Node.Size, h.Tree.Node.Sum} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(b, h.Tree.Height)
	for _, n := range [...]uint64{h.Tree.LastID, h.Tree.Entries, h.Log.Commits, h.Log.Chunks, h.Log.Size, h.Log.Sum} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return binary.BigEndian.AppendUint64(b, tree.Sum(0, b))
}

func decodeHead(b []byte) (h head) {
	take := func(n int) (field []byte) {
		field, b = b[:n], b[n:]
		return field
	}
	next := func() uint64 { return binary.BigEndian.Uint64(take(8)) }
	h.Format, h.Ledger = binary.BigEndian.Uint32(take(4)), [16]byte(take(16))
	h.TxID, h.Version, h.Epoch = next(), ledger.Version(next()), next()
	h.Tree = tree.Root{Node: tree.Ref{ID: next(), Size: next(), Sum: next()}, Height: take(1)[0], LastID: next(), Entries: next()}
	h.Log = logExtent{Commits: next(), Chunks: next(), Size: next(), Sum: next()}
	return h
}

func readHead(s *pages.Snapshot) (h head, err error) {
	b, err := readChunks(s, headBucket, 0, 1)
	if err != nil {
		return h, err
	}
	end := len(b) - 8
	if end < 4 || binary.BigEndian.Uint64(b[end:]) != tree.Sum(0, b[:end]) {
		return h, pages.Damaged("the head fails its checksum")
	}
	if f := binary.BigEndian.Uint32(b); f > format {
		return h, fmt.Errorf("the ledger has format %d, and this program reads only up to format %d: %w", f, format, errNewerFormat)
	}
	if end < headSize {
		return h, pages.Damaged("the head is malformed")
	}
	if h = decodeHead(b); h.TxID != s.TxID {
		return h, pages.Damaged("the head is of commit %d, not %d: a write was lost, or another program has changed the file", h.TxID, s.TxID)
	}
	return h, nil
}

func readChunks(s *pages.Snapshot, bucket string, from, to uint64) ([]byte, error) {
	b, err := s.Bucket(bucket)
	if err != nil {
		return nil, err
	}
	return b.Read(nil, from, int(to-from))
}
