package pages

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// maxDepth is far beyond any real tree. It ends a walk round a cycle.
const maxDepth = 16

// Bucket is a bucket of a snapshot. It is safe for concurrent use.
type Bucket struct {
	snapshot *Snapshot
	root     uint64
	inline   page   // the only leaf, if root is zero
	cache    *cache // may be nil
}

// cache holds branch pages, by id.
type cache [2048]atomic.Pointer[page]

// buffers spares every read and commit the allocation of the pages that it passes through.
var buffers = sync.Pool{New: func() any { return new([Size]byte) }}

// Cached returns b with a bounded cache of its branch pages.
func (b Bucket) Cached() Bucket {
	b.cache = new(cache)
	return b
}

// Read appends to dst the values of n consecutive keys, which must all exist.
// It vouches for their place in the file, not for their bytes.
func (b Bucket) Read(dst []byte, first uint64, n int) ([]byte, error) {
	kept := buffers.Get().(*[Size]byte)
	defer buffers.Put(kept)
	buf := page(kept[:])
	for key, end := first, first+uint64(n); key < end; {
		l := b.top()
		p, err := b.follow(l, buf)
		for err == nil && !p.leaf() {
			l = l.child(p, p.floor(key))
			p, err = b.follow(l, buf)
		}
		if err != nil {
			return nil, err
		}
		i := p.floor(key)
		if i == p.count() || p.key(i) != key {
			return nil, Damaged("page %d has lost key %#x", l.id, key)
		}
		for ; key < end && i < p.count() && p.key(i) == key; i, key = i+1, key+1 {
			_, value := p.element(i)
			dst = append(dst, value...)
		}
	}
	return dst, nil
}

func (b Bucket) top() link { return link{id: b.root, last: math.MaxUint64} }

// follow returns the page that l points to. It may read it into buf.
func (b Bucket) follow(l link, buf page) (page, error) {
	if l.depth == 0 && b.inline != nil {
		return b.inline, nil
	}
	if l.id >= b.snapshot.Pages || l.depth > maxDepth {
		return nil, Damaged("a pointer to page %d is corrupt", l.id)
	}
	p, err := b.load(l.id, buf)
	if err == nil && !l.fits(p) {
		return nil, Damaged("page %d does not hold the keys that its parent gives it", l.id)
	}
	return p, err
}

func (b Bucket) load(id uint64, buf page) (page, error) {
	var slot *atomic.Pointer[page]
	if b.cache != nil {
		slot = &b.cache[id%uint64(len(b.cache))]
		if p := slot.Load(); p != nil && p.id() == id {
			return *p, nil
		}
	}
	if err := b.snapshot.readInto(buf, id); err != nil {
		return nil, err
	}
	if !buf.wellFormed(id, 0) {
		return nil, Damaged("page %d is corrupt", id)
	}
	if slot != nil && !buf.leaf() {
		kept := slices.Clone(buf)
		slot.Store(&kept)
	}
	return buf, nil
}

// Inspect checks the pages that bbolt reads to put and delete these keys, each in
// ascending order: the path to every key and, since a delete can merge a page
// with its neighbour, the pages on either side of the path to a deleted one.
func (b Bucket) Inspect(puts, deletes []uint64) error {
	w := walk{Bucket: b}
	defer w.end()
	return w.inspect(b.top(), puts, deletes, false, false)
}

// InspectAll checks every page of the bucket.
func (b Bucket) InspectAll() error {
	return b.eachPage(true, func(uint64) error { return nil })
}

// eachPage is [walk.all] from the top.
func (b Bucket) eachPage(leaves bool, visit func(id uint64) error) error {
	w := walk{Bucket: b}
	defer w.end()
	return w.all(b.top(), leaves, visit)
}

// walk is a descent with one buffer for each level.
type walk struct {
	Bucket
	bufs [maxDepth + 2]page
}

func (w *walk) page(l link) (page, error) {
	if w.bufs[l.depth] == nil {
		w.bufs[l.depth] = buffers.Get().(*[Size]byte)[:]
	}
	return w.follow(l, w.bufs[l.depth])
}

func (w *walk) end() {
	for _, buf := range w.bufs {
		if buf != nil {
			buffers.Put((*[Size]byte)(buf))
		}
	}
}

// inspect also goes down the page's first or last edge, if asked.
func (w *walk) inspect(l link, puts, deletes []uint64, first, last bool) error {
	p, err := w.page(l)
	if err != nil || p.leaf() {
		return err
	}
	i := 0
	if len(puts) > 0 && len(deletes) == 0 && !first {
		i = p.floor(puts[0]) // an append goes straight to the last child
	}
	for ; i < p.count(); i++ {
		c := l.child(p, i)
		put, del := upTo(puts, c.last), upTo(deletes, c.last)
		final := i == p.count()-1
		beforeDelete := !final && upTo(deletes, l.child(p, i+1).last) > del || final && last
		if put > 0 || del > 0 || first || beforeDelete {
			if err := w.inspect(c, puts[:put], deletes[:del], first, beforeDelete); err != nil {
				return err
			}
		}
		puts, deletes, first = puts[put:], deletes[del:], del > 0
	}
	return nil
}

// upTo counts the keys that are at most limit.
func upTo(keys []uint64, limit uint64) int {
	n, found := slices.BinarySearch(keys, limit)
	if found {
		n++
	}
	return n
}

// all calls visit with the id of every page under l. Unless it is to read the
// leaves, it reads only the first under each branch.
func (w *walk) all(l link, leaves bool, visit func(id uint64) error) error {
	p, err := w.page(l)
	if err != nil || w.inline != nil {
		return err
	}
	if err := visit(l.id); err != nil || p.leaf() {
		return err
	}
	for i := range p.count() {
		if c := l.child(p, i); i > 0 && !leaves && w.bufs[c.depth].leaf() {
			err = visit(c.id)
		} else {
			err = w.all(c, leaves, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
