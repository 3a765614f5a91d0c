// Package treap is an ordered map of ledger entries in memory.
package treap

import (
	"iter"
	"math/rand/v2"
	"strings"

	"example.com/execlayer/ledger"
)

// Map holds entries by key. The zero value is empty. It neither locks nor copies values.
type Map struct{ root *node }

// node is a search tree by key and a heap by random priority, which keeps it balanced.
type node struct {
	ledger.Entry
	priority    uint64
	left, right *node
}

// Get returns the entry with this key, or an absent entry and false.
func (m *Map) Get(key string) (ledger.Entry, bool) {
	for n := m.root; n != nil; {
		switch order := strings.Compare(key, n.Key); {
		case order < 0:
			n = n.left
		case order > 0:
			n = n.right
		default:
			return n.Entry, true
		}
	}
	return ledger.Entry{Key: key}, false
}

// Put adds or replaces an entry.
func (m *Map) Put(e ledger.Entry) { m.root = m.root.put(e) }

// Delete removes the entry with this key, if any.
func (m *Map) Delete(key string) { m.root = m.root.remove(key) }

// Range yields the entries of r in its order, whatever its Limit.
func (m *Map) Range(r ledger.Range) iter.Seq[ledger.Entry] {
	return func(yield func(ledger.Entry) bool) { m.root.walk(&r, yield) }
}

func (n *node) put(e ledger.Entry) *node {
	if n == nil {
		return &node{Entry: e, priority: rand.Uint64()}
	}
	switch order := strings.Compare(e.Key, n.Key); {
	case order < 0:
		n.left = n.left.put(e)
		if top := n.left; top.priority > n.priority {
			n.left, top.right = top.right, n
			return top
		}
	case order > 0:
		n.right = n.right.put(e)
		if top := n.right; top.priority > n.priority {
			n.right, top.left = top.left, n
			return top
		}
	default:
		n.Entry = e
	}
	return n
}

func (n *node) remove(key string) *node {
	switch {
	case n == nil:
	case key < n.Key:
		n.left = n.left.remove(key)
	case key > n.Key:
		n.right = n.right.remove(key)
	default:
		return join(n.left, n.right)
	}
	return n
}

// join merges two trees, where every key of low is less than every key of high.
func join(low, high *node) *node {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.priority > high.priority:
		low.right = join(low.right, high)
		return low
	default:
		high.left = join(low, high.left)
		return high
	}
}

func (n *node) walk(r *ledger.Range, yield func(ledger.Entry) bool) bool {
	switch {
	case n == nil:
		return true
	case n.Key < r.From:
		return n.right.walk(r, yield)
	case r.To != "" && n.Key >= r.To:
		return n.left.walk(r, yield)
	case r.Reverse:
		return n.right.walk(r, yield) && yield(n.Entry) && n.left.walk(r, yield)
	default:
		return n.left.walk(r, yield) && yield(n.Entry) && n.right.walk(r, yield)
	}
}
