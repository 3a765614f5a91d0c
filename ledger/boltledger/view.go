package boltledger

import (
	"bytes"

	"example.com/execlayer/internal/treap"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

// view is what a ledger holds as of one commit: the log's entries, in memory,
// over the tree on disk. The zero value has seen nothing.
type view struct {
	head head
	log  treap.Map // an absent entry hides the tree's
	tree tree.Tree
}

// advance brings v up to s, reading only as much of the log as is new to it.
func (v *view) advance(s *pages.Snapshot) error {
	h, err := readHead(s)
	if err == nil {
		err = v.head.position().leadsTo(h.position())
	}
	if err != nil {
		return err
	}
	if h.Epoch == v.head.Epoch && h.Log.Chunks < v.head.Log.Chunks {
		return errReplaced
	}
	next := view{head: h, tree: tree.Tree{Root: h.Tree, Cache: v.tree.Cache}}
	var seen logExtent
	if h.Epoch == v.head.Epoch && h.Tree == v.head.Tree {
		seen, next.log = v.head.Log, v.log
	}
	news, err := readChunks(s, logBucket, seen.Chunks, h.Log.Chunks)
	if err != nil {
		return err
	}
	if seen.Size+uint64(len(news)) != h.Log.Size || tree.Sum(seen.Sum, news) != h.Log.Sum {
		return pages.Damaged("the log of recent writes fails its checksum")
	}
	chunks, err := s.Bucket(treeBucket)
	if err != nil {
		return err
	}
	next.tree.Chunks = chunks.Cached()
	if next.tree.Cache == nil {
		next.tree.Cache = new(tree.Cache)
	}
	if err := tree.ReadEntries(news, next.log.Put); err != nil {
		return err
	}
	*v = next
	return nil
}

func (v *view) version(key string) (ledger.Version, error) {
	if e, ok := v.log.Get(key); ok {
		return e.Version, nil
	}
	return v.tree.Version(key)
}

func (v *view) get(key string) (ledger.Entry, error) {
	if e, ok := v.log.Get(key); ok {
		e.Value = bytes.Clone(e.Value)
		return e, nil
	}
	return v.tree.Get(key)
}

// scan yields the entries of r until yield returns false, as it must by r.Limit if that is positive.
func (v *view) scan(r ledger.Range, yield func(ledger.Entry) bool) error {
	var recent []ledger.Entry
	for e := range v.log.Range(r) {
		if e.Version == ledger.Absent {
			continue
		}
		if recent = append(recent, e); len(recent) == r.Limit {
			break
		}
	}
	more := true
	next := func() {
		e := recent[0]
		e.Value = bytes.Clone(e.Value)
		more, recent = yield(e), recent[1:]
	}
	err := v.tree.Scan(r, func(e ledger.Entry) bool {
		for more && len(recent) > 0 && (recent[0].Key < e.Key) != r.Reverse {
			next()
		}
		if _, hidden := v.log.Get(e.Key); more && !hidden {
			more = yield(e)
		}
		return more
	})
	for err == nil && more && len(recent) > 0 {
		next()
	}
	return err
}
