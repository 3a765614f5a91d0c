package boltledger

import (
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/tree"
)

const (
	// stepBytes is about how much a long operation reads before it lets others use the file.
	stepBytes = 256 << 10
	// mirrorBatch is about how much a mirror writes in one commit.
	mirrorBatch = 4 << 20
	// mirrorPasses bounds the passes that try to catch up with a busy ledger.
	mirrorPasses = 8
)

// mirror is a new file that becomes a copy of a ledger in use.
//
// It is filled in passes over the keys. A pass takes many short steps, between which
// the ledger changes, and copies only the leaves whose checksums differ from the pass
// before. The last pass holds writers off, and has little left to do.
type mirror struct {
	*file
	previous []tree.Span // what the file held after the last whole pass, in order
	spans    []tree.Span // what this pass has covered
	pending  []ledger.Entry
	size     int    // of pending
	copied   uint64 // entries, in all passes
}

// mirrorTo writes a copy of the ledger over any file at temp, and closes it. Then
// it calls finish, before the ledger can change again.
func (s *Store) mirrorTo(ctx context.Context, temp string, progress Progress, finish func() error) error {
	var source head
	if err := s.read(ctx, func(v *view) error { source = v.head; return nil }); err != nil {
		return err
	}
	if err := initialize(temp, head{Ledger: source.Ledger}); err != nil {
		return err
	}
	m := &mirror{file: &file{path: temp, commitTx: s.file.commitTx}} // with no log, every commit is a checkpoint
	if err := m.open(); err != nil {
		return err
	}
	defer m.close() //nolint:errcheck // it is closed below, unless there is another error to report
	for range mirrorPasses {
		before := m.copied
		err := m.pass(func() error {
			if err := s.read(ctx, m.step); err != nil {
				return err
			}
			return progress.report(ctx, m.copied, source.Tree.Entries)
		})
		if err != nil {
			return err
		}
		if m.copied-before < 1000 {
			break
		}
	}
	return s.exclusively(ctx, func(v *view) error {
		if err := m.pass(func() error { return m.step(v) }); err != nil {
			return err
		}
		if err := errors.Join(m.commit(slices.Collect(v.log.Range(ledger.Range{})), v.head.Version), m.close()); err != nil {
			return err
		}
		return finish()
	})
}

// pass calls step until it has covered every key.
func (m *mirror) pass(step func() error) error {
	for last := false; !last; {
		if err := step(); err != nil {
			return err
		}
		if last = m.cursor() == ""; m.size >= mirrorBatch || last && m.size > 0 {
			if err := m.commit(m.pending, 0); err != nil {
				return err
			}
			m.pending, m.size = nil, 0
		}
	}
	m.previous, m.spans = m.spans, nil
	return nil
}

// cursor returns where the pass has got to. It is empty at both ends.
func (m *mirror) cursor() string {
	if len(m.spans) == 0 {
		return ""
	}
	return m.spans[len(m.spans)-1].To
}

// step covers the next few spans of v's tree.
func (m *mirror) step(v *view) error {
	var diffErr error
	work := 0
	err := v.tree.Spans(m.cursor(), func(s tree.Span) bool {
		m.spans = append(m.spans, s)
		work += 64
		i, found := slices.BinarySearchFunc(m.previous, s, func(a, b tree.Span) int { return strings.Compare(a.From, b.From) })
		if found && m.previous[i] == s {
			return work < stepBytes
		}
		var entries []ledger.Entry
		entries, diffErr = v.tree.Diff(m.view.tree, s)
		for _, e := range entries {
			work += cost(e)
			// A value that the log hides must leave no trace in the copy. Its key is not
			// missed: it stays in the log to the end, or a checkpoint changes this span.
			if _, hidden := v.log.Get(e.Key); !hidden || e.Version == ledger.Absent {
				m.pending, m.size, m.copied = append(m.pending, e), m.size+cost(e), m.copied+1
			}
		}
		work += 1024 // for reading the leaves
		return diffErr == nil && work < stepBytes
	})
	return errors.Join(err, diffErr)
}

// cost is about the memory that an entry takes.
func cost(e ledger.Entry) int { return len(e.Key) + len(e.Value) + 64 }
