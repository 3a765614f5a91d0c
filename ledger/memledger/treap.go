package memledger

import (
	"math/rand/v2"

	"example.com/execlayer/ledger"
)

// node is a treap: a search tree by key and a heap by random priority, which
// keeps it balanced. A nil node is the empty tree.
type node struct {
	ledger.Entry
	priority    uint64
	left, right *node
}

func (n *node) find(key string) ledger.Entry {
	for n != nil {
		switch {
		case key < n.Key:
			n = n.left
		case key > n.Key:
			n = n.right
		default:
			return n.Entry
		}
	}
	return ledger.Entry{Key: key}
}

// put stores e and returns the new root.
func (n *node) put(e ledger.Entry) *node {
	switch {
	case n == nil:
		return &node{Entry: e, priority: rand.Uint64()}
	case e.Key < n.Key:
		n.left = n.left.put(e)
		if top := n.left; top.priority > n.priority {
			n.left, top.right = top.right, n
			return top
		}
	case e.Key > n.Key:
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

// remove deletes key and returns the new root.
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

// scan appends copies of the entries in r to out, until it holds r.Limit.
func (n *node) scan(r ledger.Range, out []ledger.Entry) []ledger.Entry {
	switch {
	case n == nil || len(out) == r.Limit:
		return out
	case n.Key < r.From:
		return n.right.scan(r, out)
	case r.To != "" && n.Key >= r.To:
		return n.left.scan(r, out)
	}
	first, second := n.left, n.right
	if r.Reverse {
		first, second = second, first
	}
	if out = first.scan(r, out); len(out) < r.Limit {
		out = append(out, clone(n.Entry))
	}
	return second.scan(r, out)
}
