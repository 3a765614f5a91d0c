package pages

import (
	"encoding/binary"
	"sort"
)

// The layout of bbolt's pages.
const (
	headerSize       = 16 // id, flags, count, overflow
	elementSize      = 16 // leaf: flags, position, key size, value size; branch: position, key size, child
	bucketHeaderSize = 16 // root page, sequence
	keySize          = 8

	branchFlag   = 0x01
	leafFlag     = 0x02
	freelistFlag = 0x10

	bucketFlag = 0x01 // of a leaf's element
)

// page is a branch or a leaf. Its other methods are safe once it is wellFormed.
type page []byte

func (p page) id() uint64       { return u64(p) }
func (p page) flags() uint16    { return u16(p[8:]) }
func (p page) count() int       { return int(u16(p[10:])) }
func (p page) overflow() uint64 { return uint64(u32(p[12:])) }
func (p page) leaf() bool       { return p.flags() == leafFlag }

// wellFormed reports whether p is laid out exactly as bbolt would have written
// page id, with these flags on each element of a leaf.
func (p page) wellFormed(id uint64, elementFlags uint32) bool {
	if len(p) < headerSize || p.id() != id || p.overflow() != 0 {
		return false
	}
	if !p.leaf() && (p.flags() != branchFlag || p.count() == 0) {
		return false
	}
	end := uint64(headerSize + p.count()*elementSize)
	if end > uint64(len(p)) {
		return false
	}
	var previous uint64
	for i := range p.count() {
		start, key, value := p.extent(i)
		if start != end || p.leaf() && u32(p[headerSize+i*elementSize:]) != elementFlags {
			return false
		}
		if end += key + value; end > uint64(len(p)) {
			return false
		}
		if elementFlags == bucketFlag {
			if value < bucketHeaderSize {
				return false
			}
			continue
		}
		if key != keySize || i > 0 && binary.BigEndian.Uint64(p[start:]) <= previous {
			return false
		}
		previous = binary.BigEndian.Uint64(p[start:])
	}
	return true
}

// extent returns where the key of element i starts, and the sizes of its key and value.
func (p page) extent(i int) (start, key, value uint64) {
	at := headerSize + i*elementSize
	e := p[at : at+elementSize]
	if p.leaf() {
		return uint64(at) + uint64(u32(e[4:])), uint64(u32(e[8:])), uint64(u32(e[12:]))
	}
	return uint64(at) + uint64(u32(e)), uint64(u32(e[4:])), 0
}

func (p page) element(i int) (key, value []byte) {
	start, k, v := p.extent(i)
	return p[start : start+k], p[start+k : start+k+v]
}

func (p page) key(i int) uint64 {
	start, _, _ := p.extent(i)
	return binary.BigEndian.Uint64(p[start:])
}

// floor returns the last element whose key is at most key, or else the first.
func (p page) floor(key uint64) int {
	return max(0, sort.Search(p.count(), func(i int) bool { return p.key(i) > key })-1)
}

// link is a pointer to a page, with what its parent says of it.
type link struct {
	id          uint64
	depth       int
	first, last uint64 // the page's first key, unless it is a root, and the highest that it may hold
}

// child returns the link in element i of the branch p, which l points to.
func (l link) child(p page, i int) link {
	c := link{id: u64(p[headerSize+i*elementSize+8:]), depth: l.depth + 1, first: p.key(i), last: l.last}
	if i+1 < p.count() {
		c.last = p.key(i+1) - 1
	}
	return c
}

// fits reports whether p holds the keys that l promised.
func (l link) fits(p page) bool {
	return l.depth == 0 || p.count() > 0 && p.key(0) == l.first && p.key(p.count()-1) <= l.last
}
