package tree

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// maxInline is the longest value kept in a leaf. Longer ones are blobs of their
// own, which keeps the part of the file that is written at random small.
const maxInline = 128

// Write is a change to a tree's storage.
type Write struct {
	Key   uint64
	Chunk []byte // nil deletes the key
}

// Apply returns the tree's root after storing entries, which are in order of key
// and delete their keys if absent, and the writes, in order of key, that make it
// so. It changes nothing but the cache. The writes may share the entries' values.
func (t Tree) Apply(entries []ledger.Entry) (Root, []Write, error) {
	e := &edit{Tree: t}
	height := max(t.Root.Height, 1)
	level, err := e.update(t.Root.Node, height, nil, entries)
	if err != nil {
		return Root{}, nil, err
	}
	for ; len(level) > 1; height++ {
		level = e.store(Ref{}, height+1, nil, level)
	}
	e.Root.Node, e.Root.Height = Ref{}, 0
	if len(level) == 1 {
		e.Root.Height = height
		e.Root.Node, err = level[0].child()
	}
	slices.SortFunc(e.writes, func(a, b Write) int { return cmp.Compare(a.Key, b.Key) })
	return e.Root, e.writes, err
}

type edit struct {
	Tree
	writes []Write
}

// update applies entries to a node whose keys start at low, and returns the
// items that take the node's place in its parent.
func (e *edit) update(r Ref, height uint8, low []byte, entries []ledger.Entry) ([]item, error) {
	old := &node{}
	var err error
	if r != (Ref{}) {
		if old, err = e.node(r, height); err != nil {
			return nil, err
		}
	}
	var items []item
	if height == 1 {
		items, err = e.updateLeaf(old.items(), entries)
	} else {
		items, err = e.updateBranch(old.items(), height, low, entries)
	}
	if err != nil {
		return nil, err
	}
	return e.store(r, height, low, items), nil
}

func (e *edit) updateBranch(old []item, height uint8, low []byte, entries []ledger.Entry) ([]item, error) {
	items := make([]item, 0, len(old)+1)
	for i, it := range old {
		if i == 0 {
			it.key = low // lower than stored, if the node before this one has gone
		}
		n := len(entries)
		if i+1 < len(old) {
			n = sort.Search(n, func(j int) bool { return entries[j].Key >= string(old[i+1].key) })
		}
		if n == 0 {
			items = append(items, it)
			continue
		}
		child, err := it.child()
		if err != nil {
			return nil, err
		}
		replacement, err := e.update(child, height-1, it.key, entries[:n])
		if err != nil {
			return nil, err
		}
		items, entries = append(items, replacement...), entries[n:]
	}
	return items, nil
}

func (e *edit) updateLeaf(old []item, entries []ledger.Entry) ([]item, error) {
	items := make([]item, 0, len(old)+len(entries))
	for _, entry := range entries {
		for len(old) > 0 && string(old[0].key) < entry.Key {
			items, old = append(items, old[0]), old[1:]
		}
		if len(old) > 0 && string(old[0].key) == entry.Key {
			_, _, r, err := old[0].value()
			if err != nil {
				return nil, err
			}
			e.trim(valueBlob, r, 0)
			e.Root.Entries--
			old = old[1:]
		}
		if entry.Version != ledger.Absent {
			e.Root.Entries++
			items = append(items, e.item(entry))
		}
	}
	return append(items, old...), nil
}

func (e *edit) item(entry ledger.Entry) item {
	tag := 2 * uint64(entry.Version)
	if len(entry.Value) <= maxInline {
		return item{[]byte(entry.Key), append(binary.AppendUvarint(nil, tag), entry.Value...)}
	}
	return item{[]byte(entry.Key), e.put(valueBlob, Ref{}, entry.Value).append(binary.AppendUvarint(nil, tag+1))}
}

// store writes items over the node old, split evenly into as many nodes as they
// need, and returns the items that point to those. Small nodes are not merged:
// each takes only the room that it uses.
func (e *edit) store(old Ref, height uint8, low []byte, items []item) (links []item) {
	if len(items) == 0 {
		e.trim(nodeKind(height), old, 0)
	}
	left := 0
	for _, it := range items {
		left += it.size()
	}
	for len(items) > 0 {
		share := left / ((left + pages.MaxValue - 1) / pages.MaxValue)
		b := make([]byte, 0, min(left, pages.MaxValue))
		n := 0
		// Two items at least, however long their keys, so that each level is smaller than the last.
		for ; n < len(items) && (n < 2 || len(b) < share && len(b)+items[n].size() <= pages.MaxValue); n++ {
			b = appendField(appendField(b, items[n].key), items[n].body)
		}
		ref := e.put(nodeKind(height), old, b)
		_, _ = e.keep(ref, b) // only saves the next calls from reading it back
		links = append(links, item{low, ref.append(nil)})
		if n < len(items) {
			if low = items[n].key; height == 1 {
				low = separator(items[n-1].key, low)
			}
		}
		old, items, left = Ref{}, items[n:], left-len(b)
	}
	return links
}

// separator returns the shortest prefix of high that is greater than low.
func separator(low, high []byte) []byte {
	n := 0
	for n < len(low) && low[n] == high[n] {
		n++
	}
	return high[:n+1]
}

// put writes a blob in place of old, or as a new one if old is zero.
func (e *edit) put(k kind, old Ref, b []byte) Ref {
	r := Ref{ID: old.ID, Size: uint64(len(b)), Sum: Sum(0, b)}
	if r == old {
		return r
	}
	if r.ID == 0 {
		e.Root.LastID++
		r.ID = e.Root.LastID
	}
	e.writes = AppendChunks(e.writes, k.key(r.ID), b)
	e.trim(k, old, r.chunks())
	return r
}

// trim deletes all but the first chunks of a blob.
func (e *edit) trim(k kind, r Ref, keep int) {
	for i := keep; i < r.chunks(); i++ {
		e.writes = append(e.writes, Write{Key: k.key(r.ID) + uint64(i)})
	}
}

// AppendChunks appends the writes that store b under consecutive keys.
func AppendChunks(writes []Write, key uint64, b []byte) []Write {
	for chunk := range slices.Chunk(b, pages.MaxValue) {
		writes = append(writes, Write{key, chunk})
		key++
	}
	return writes
}
