package tree

import "example.com/execlayer/ledger"

// Span is the range of keys that belong in one leaf, with that leaf's checksum.
// Equal spans hold the same entries, in any tree and at any time.
type Span struct {
	From, To string // as in a [ledger.Range]
	Sum      uint64
}

// Spans yields the spans that cover all keys from this one up, in order, until
// yield returns false. It reads no leaf.
func (t Tree) Spans(from string, yield func(Span) bool) error {
	_, err := t.spans(t.Root.Node, t.Root.Height, from, "", yield)
	return err
}

func (t Tree) spans(ref Ref, height uint8, from, to string, yield func(Span) bool) (more bool, err error) {
	if height <= 1 {
		return yield(Span{from, to, ref.Sum}), nil
	}
	n, err := t.node(ref, height)
	if err != nil {
		return false, err
	}
	more = true
	for i := n.floor(from); i < len(n.starts) && more && err == nil; i++ {
		next := to
		if i+1 < len(n.starts) {
			next = string(n.item(i + 1).key)
		}
		if ref, err = n.item(i).child(); err == nil {
			more, err = t.spans(ref, height-1, from, next, yield)
		}
		from = next
	}
	return more, err
}

// Diff returns the entries, absent ones too, that would make other the same as t within s.
func (t Tree) Diff(other Tree, s Span) (entries []ledger.Entry, err error) {
	r := ledger.Range{From: s.From, To: s.To}
	theirs := map[string]ledger.Version{}
	err = other.items(r, func(it item) (bool, error) {
		v, _, _, err := it.value()
		theirs[string(it.key)] = v
		return true, err
	})
	if err != nil {
		return nil, err
	}
	err = t.items(r, func(it item) (bool, error) {
		v, _, _, err := it.value()
		if err == nil && v != theirs[string(it.key)] {
			var e ledger.Entry
			e, err = t.entry(it)
			entries = append(entries, e)
		}
		delete(theirs, string(it.key))
		return true, err
	})
	for key := range theirs {
		entries = append(entries, ledger.Entry{Key: key})
	}
	return entries, err
}
