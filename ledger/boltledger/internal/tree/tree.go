// Package tree is a B+tree in which every pointer carries the checksum of what
// it points to. Starting from a true [Root], a read returns the truth or an
// error, whatever the storage underneath gives back: a changed byte, a lost key
// or an intact but older copy. That holds for absence too, because the leaf
// where a key would be is checked whole.
package tree

import (
	"bytes"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// Root is all that must be kept to find and check a tree. The zero value is the empty tree.
type Root struct {
	Node    Ref
	Height  uint8  // 1 if Node is a leaf
	LastID  uint64 // the highest id that a blob has had
	Entries uint64
}

// Chunks is the storage under a tree.
type Chunks interface {
	// Read appends to dst the chunks of n consecutive keys.
	Read(dst []byte, first uint64, n int) ([]byte, error)
}

// Cache keeps some checked nodes. A hit must match by checksum, so it never goes stale.
type Cache [1 << cacheBits]atomic.Pointer[node]

// cacheBits makes a full cache about 16 MB.
const cacheBits = 14

// Tree reads one state of a tree. It is safe for concurrent use.
type Tree struct {
	Root   Root
	Chunks Chunks
	Cache  *Cache
}

// node is kept as it is stored, which leaves the garbage collector nothing to scan.
type node struct {
	ref    Ref
	data   []byte
	starts []uint16 // of each item in data
}

func (n *node) item(i int) item {
	d := decoder{rest: n.data[n.starts[i]:]}
	return item{key: d.field(), body: d.field()}
}

func (n *node) items() []item {
	items := make([]item, len(n.starts))
	for i := range items {
		items[i] = n.item(i)
	}
	return items
}

// floor returns the last item whose key is at most key, or else the first.
func (n *node) floor(key string) int {
	return max(0, sort.Search(len(n.starts), func(i int) bool {
		d := decoder{rest: n.data[n.starts[i]:]}
		return string(d.field()) > key
	})-1)
}

func (t Tree) blob(k kind, r Ref) ([]byte, error) {
	b, err := t.Chunks.Read(make([]byte, 0, r.Size), k.key(r.ID), r.chunks())
	if err == nil && (uint64(len(b)) != r.Size || Sum(0, b) != r.Sum) {
		return nil, pages.Damaged("the data under key %#x fails its checksum", k.key(r.ID))
	}
	return b, err
}

// slot goes by id, so that a node which is rewritten evicts its own old copy, and no other node.
func (t Tree) slot(r Ref) *atomic.Pointer[node] {
	return &t.Cache[r.ID*0x9e3779b97f4a7c15>>(64-cacheBits)] // Fibonacci hashing
}

func (t Tree) node(r Ref, height uint8) (*node, error) {
	if n := t.slot(r).Load(); n != nil && n.ref == r {
		return n, nil
	}
	b, err := t.blob(nodeKind(height), r)
	if err != nil {
		return nil, err
	}
	return t.keep(r, b)
}

// keep caches the node whose bytes, which match r, are b.
func (t Tree) keep(r Ref, b []byte) (*node, error) {
	starts, d := make([]uint16, 0, 128), decoder{rest: b, bad: len(b) > math.MaxUint16}
	for len(starts) == 0 || len(d.rest) > 0 {
		starts = append(starts, uint16(len(b)-len(d.rest)))
		_, _ = d.field(), d.field()
	}
	if d.bad {
		return nil, d.err()
	}
	n := &node{ref: r, data: b, starts: slices.Clone(starts)}
	t.slot(r).Store(n)
	return n, nil
}

// find returns the leaf item for key, if there is one.
func (t Tree) find(key string) (it item, found bool, err error) {
	r := t.Root.Node
	for height := t.Root.Height; height > 0 && err == nil; height-- {
		var n *node
		if n, err = t.node(r, height); err != nil {
			break
		}
		if it = n.item(n.floor(key)); height == 1 {
			return it, string(it.key) == key, nil
		}
		r, err = it.child()
	}
	return item{}, false, err
}

// Version returns a key's version without reading its value.
func (t Tree) Version(key string) (ledger.Version, error) {
	it, found, err := t.find(key)
	if !found {
		return ledger.Absent, err
	}
	v, _, _, err := it.value()
	return v, err
}

// Get returns a key's entry, which may be absent. The value is the caller's.
func (t Tree) Get(key string) (ledger.Entry, error) {
	it, found, err := t.find(key)
	if !found {
		return ledger.Entry{Key: key}, err
	}
	return t.entry(it)
}

func (t Tree) entry(it item) (ledger.Entry, error) {
	v, inline, r, err := it.value()
	e := ledger.Entry{Key: string(it.key), Version: v, Value: bytes.Clone(inline)}
	if err == nil && inline == nil {
		e.Value, err = t.blob(valueBlob, r)
	}
	return e, err
}

// Scan yields the entries of r in its order, whatever its Limit, until yield returns false.
func (t Tree) Scan(r ledger.Range, yield func(ledger.Entry) bool) error {
	return t.items(r, func(it item) (bool, error) {
		e, err := t.entry(it)
		return err == nil && yield(e), err
	})
}

func (t Tree) items(r ledger.Range, yield func(item) (more bool, err error)) error {
	if t.Root.Height == 0 {
		return nil
	}
	_, err := t.scan(t.Root.Node, t.Root.Height, r, yield)
	return err
}

func (t Tree) scan(ref Ref, height uint8, r ledger.Range, yield func(item) (bool, error)) (more bool, err error) {
	n, err := t.node(ref, height)
	if err != nil {
		return false, err
	}
	first, last := n.floor(r.From), len(n.starts)-1
	if r.To != "" {
		last = n.floor(r.To)
	}
	more = true
	for i := first; i <= last && more && err == nil; i++ {
		it := n.item(i)
		if r.Reverse {
			it = n.item(first + last - i)
		}
		if height > 1 {
			if ref, err = it.child(); err == nil {
				more, err = t.scan(ref, height-1, r, yield)
			}
		} else if string(it.key) >= r.From && (r.To == "" || string(it.key) < r.To) {
			more, err = yield(it)
		}
	}
	return more, err
}
