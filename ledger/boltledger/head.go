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

func (h head) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, &h) // fails only for a type of no fixed size
	return binary.BigEndian.AppendUint64(b, tree.Sum(0, b))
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
	if _, err := binary.Decode(b[:end], binary.BigEndian, &h); err != nil {
		return h, pages.Damaged("the head is malformed")
	}
	if h.TxID != s.TxID {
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
