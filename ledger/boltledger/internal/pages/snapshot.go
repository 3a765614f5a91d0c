// Package pages reads a bbolt file without trusting it.
//
// bbolt follows whatever its memory map holds: a cut file kills the process with
// SIGBUS, and a page that points to itself overflows the stack, which nothing can
// recover. This package uses plain reads and checks every offset. It serves all of
// the ledger's reads, and inspects the pages of a write before bbolt sees them.
//
// It knows only the files that boltledger writes: pages of [Size] bytes, top-level
// buckets, keys that are big-endian uint64s, and values of at most [MaxValue] bytes.
package pages

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"example.com/execlayer/ledger"
)

const (
	// Size is the size of a page, on every system.
	Size = 4096
	// MaxValue lets four entries fit a page. bbolt splits a page of five or more
	// when it is full, so no leaf ever runs over into a second page.
	MaxValue = (Size-headerSize)/4 - elementSize - keySize

	metaSize  = 64
	metaMagic = 0xED0CDAED
)

// Damaged returns an error that matches [ledger.ErrDamaged].
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ledger.ErrDamaged, fmt.Sprintf(format, args...))
}

// Snapshot is the file as of one commit. Its buckets can be read until a later
// commit reuses their pages.
type Snapshot struct {
	meta
	r       io.ReaderAt
	buckets map[string]Bucket
}

type meta struct {
	TxID     uint64 // counts the commits
	Pages    uint64 // how many pages are in use or free; the file may be longer
	root     uint64
	freelist uint64
}

// Open reads the latest commit of a file of the given size.
//
// bbolt passes over a bad meta page and uses the other, which silently drops the
// last commit. Here a bad one is damage. A crash cannot tear one, because its
// contents lie within one disk sector.
func Open(r io.ReaderAt, size int64) (*Snapshot, error) {
	if size == 0 {
		return nil, Damaged("the file is empty")
	}
	s := &Snapshot{r: r}
	older, err := s.readMeta(0)
	if err != nil {
		return nil, err
	}
	if s.meta, err = s.readMeta(1); err != nil {
		return nil, err
	}
	if older.TxID > s.TxID {
		older, s.meta = s.meta, older
	}
	if s.TxID != older.TxID+1 {
		return nil, Damaged("the meta pages are of commits %d and %d, which do not follow each other", older.TxID, s.TxID)
	}
	if s.Pages > uint64(size)/Size {
		return nil, Damaged("the file is cut short: it has %d bytes of %d", size, s.Pages*Size)
	}
	return s, s.readBuckets()
}

func (s *Snapshot) readMeta(id uint64) (meta, error) {
	b, err := s.read(id, headerSize+metaSize)
	if err != nil {
		return meta{}, err
	}
	b = b[headerSize:]
	sum := fnv.New64a()
	_, _ = sum.Write(b[:metaSize-8])
	if u32(b) != metaMagic || u32(b[8:]) != Size || u64(b[metaSize-8:]) != sum.Sum64() {
		return meta{}, Damaged("meta page %d is corrupt, or this file is not a ledger", id)
	}
	return meta{root: u64(b[16:]), freelist: u64(b[32:]), Pages: u64(b[40:]), TxID: u64(b[48:])}, nil
}

// readBuckets reads the root page, which lists the buckets and holds the small ones.
func (s *Snapshot) readBuckets() error {
	buf := buffers.Get().(*[Size]byte)
	defer buffers.Put(buf)
	root := page(buf[:])
	if err := s.readInto(root, s.root); err != nil {
		return err
	}
	if !root.wellFormed(s.root, bucketFlag) || !root.leaf() {
		return Damaged("the root page is corrupt, or this file is not a ledger")
	}
	s.buckets = make(map[string]Bucket, root.count())
	for i := range root.count() {
		name, value := root.element(i)
		bucket := Bucket{snapshot: s, root: u64(value)}
		if inline := page(value[bucketHeaderSize:]); bucket.root == 0 && inline.wellFormed(0, 0) && inline.leaf() {
			bucket.inline = slices.Clone(inline)
		} else if bucket.root == 0 || len(inline) > 0 {
			return Damaged("bucket %q is corrupt, or this file is not a ledger", name)
		}
		s.buckets[string(name)] = bucket
	}
	return nil
}

// Bucket returns a bucket that must exist.
func (s *Snapshot) Bucket(name string) (Bucket, error) {
	b, ok := s.buckets[name]
	if !ok {
		return b, Damaged("bucket %q is missing, or this file is not a ledger", name)
	}
	return b, nil
}

// read returns n bytes from the start of a page.
func (s *Snapshot) read(id uint64, n int) ([]byte, error) {
	b := make([]byte, n)
	return b, s.readInto(b, id)
}

func (s *Snapshot) readInto(b []byte, id uint64) error {
	_, err := s.r.ReadAt(b, int64(id)*Size)
	if errors.Is(err, io.EOF) {
		return Damaged("the file ends before page %d does: it is cut short, or is not a ledger", id)
	}
	return err
}

// bbolt writes its own numbers in the byte order of the machine.
func u16(b []byte) uint16 { return binary.NativeEndian.Uint16(b) }
func u32(b []byte) uint32 { return binary.NativeEndian.Uint32(b) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }
