package tree

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// Sum extends a checksum, which starts at zero, with more data. It is CRC-32C
// beside CRC-32: 64 bits, and processors have instructions for both.
func Sum(sum uint64, data []byte) uint64 {
	high := crc32.Update(uint32(sum>>32), crc32.MakeTable(crc32.Castagnoli), data)
	return uint64(high)<<32 | uint64(crc32.Update(uint32(sum), crc32.IEEETable, data))
}

// A blob is a node or a long value. It is stored in chunks of [pages.MaxValue]
// bytes, under keys made of its kind, its id and the chunk's number. So blobs of
// one kind share pages, and new ones fill them in order.
type kind uint64

const (
	branchBlob kind = iota
	leafBlob
	valueBlob
)

func (k kind) key(id uint64) uint64 { return uint64(k)<<62 | id<<17 }

func nodeKind(height uint8) kind {
	if height == 1 {
		return leafBlob
	}
	return branchBlob
}

// Ref names a blob and vouches for its bytes.
type Ref struct{ ID, Size, Sum uint64 }

func (r Ref) chunks() int { return int((r.Size + pages.MaxValue - 1) / pages.MaxValue) }

func (r Ref) append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.AppendUvarint(binary.AppendUvarint(b, r.ID), r.Size), r.Sum)
}

// item is a part of a node. In a branch, key is the lowest that a child may hold
// and body is the child's Ref. In a leaf, body is twice the entry's version and
// then its value, or twice its version plus one and then its value's Ref.
type item struct{ key, body []byte }

func (it item) size() int { return fieldSize(it.key) + fieldSize(it.body) }

func fieldSize(b []byte) int { return (bits.Len(uint(len(b))|1)+6)/7 + len(b) }

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// decoder reads bytes that have passed their checksum. If they are malformed
// all the same, it returns zeros and then an error.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) uvarint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		*d = decoder{bad: true}
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) field() []byte {
	n := d.uvarint()
	if n > uint64(len(d.rest)) {
		*d = decoder{bad: true}
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

// ref reads a Ref, which is all that remains.
func (d *decoder) ref() (Ref, error) {
	r := Ref{ID: d.uvarint(), Size: d.uvarint()}
	if d.bad = len(d.rest) != 8 || r.Size > ledger.MaxValueSize; !d.bad {
		r.Sum = binary.BigEndian.Uint64(d.rest)
	}
	return r, d.err()
}

func (d *decoder) err() error {
	if d.bad {
		return pages.Damaged("stored entries are malformed")
	}
	return nil
}

func (it item) child() (Ref, error) { return (&decoder{rest: it.body}).ref() }

// value returns a leaf item's version, and either its value or that value's Ref.
func (it item) value() (v ledger.Version, inline []byte, r Ref, err error) {
	d := decoder{rest: it.body}
	tag := d.uvarint()
	if tag%2 == 0 {
		return ledger.Version(tag / 2), d.rest, r, d.err()
	}
	r, err = d.ref()
	return ledger.Version(tag / 2), nil, r, err
}

// AppendEntry encodes an entry, which may be absent, for the log.
func AppendEntry(b []byte, e ledger.Entry) []byte {
	return appendField(binary.AppendUvarint(appendField(b, e.Key), uint64(e.Version)), e.Value)
}

// ReadEntries decodes the log's entries. Their values are slices of b.
func ReadEntries(b []byte, each func(ledger.Entry)) error {
	for d := (decoder{rest: b}); len(d.rest) > 0; {
		e := ledger.Entry{Key: string(d.field()), Version: ledger.Version(d.uvarint()), Value: d.field()}
		if d.bad {
			return d.err()
		}
		if e.Version == ledger.Absent {
			e.Value = nil
		}
		each(e)
	}
	return nil
}
