package ledgertest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

// model is what a store should hold, and the source of the operations tried on it.
type model struct {
	*rand.Rand
	entries map[string]ledger.Entry
	stale   map[string]ledger.Version // the version that each key had before
}

func agreesWithModel(s subject) {
	m := model{rand.New(rand.NewPCG(1, 2)), map[string]ledger.Entry{}, map[string]ledger.Version{}}
	for step := range 300 {
		if changes, ok := m.changes(); ok {
			m.apply(changes, s.swap(changes...))
		} else {
			s.conflict(changes...)
		}
		key := m.key()
		require.Equal(s, m.get(key), s.get(key), "step %d", step)

		r := ledger.Range{From: m.key(), To: m.key(), Limit: 10 * m.IntN(4), Reverse: m.IntN(2) == 0}
		require.Equal(s, m.scan(r), s.scan(r), "step %d: %+v", step, r)
	}
	require.Equal(s, m.scan(ledger.Range{}), s.scan(ledger.Range{}))
}

// key picks one of a few hundred keys, many of which are prefixes of others.
func (m model) key() string {
	const alphabet = "\x00ab\xff"
	key := make([]byte, 1+m.IntN(4))
	for i := range key {
		key[i] = alphabet[m.IntN(len(alphabet))]
	}
	return string(key)
}

// changes makes up a swap, and reports whether it should succeed.
func (m model) changes() (changes []ledger.Change, ok bool) {
	ok = true
	for range 1 + m.IntN(8) {
		c := remove(m.key())
		if slices.ContainsFunc(changes, func(o ledger.Change) bool { return o.Key == c.Key }) {
			continue
		}
		if m.IntN(3) > 0 {
			c = put(c.Key, strings.Repeat(m.key(), m.IntN(1<<m.IntN(12))))
		}
		now := m.entries[c.Key].Version
		switch n := m.IntN(20); {
		case n == 0:
			c.Expect = m.stale[c.Key]
			ok = ok && c.Expect == now
		case n < 10:
			c.Expect = now
		}
		changes = append(changes, c)
	}
	return changes, ok
}

func (m model) apply(changes []ledger.Change, v ledger.Version) {
	for _, c := range changes {
		m.stale[c.Key] = m.entries[c.Key].Version
		if c.Value == nil {
			delete(m.entries, c.Key)
		} else {
			m.entries[c.Key] = ledger.Entry{Key: c.Key, Value: c.Value, Version: v}
		}
	}
}

func (m model) get(key string) ledger.Entry {
	e := m.entries[key]
	e.Key = key
	return e
}

func (m model) scan(r ledger.Range) (entries []ledger.Entry) {
	for _, key := range slices.Sorted(maps.Keys(m.entries)) {
		if contains(r, key) {
			entries = append(entries, m.entries[key])
		}
	}
	if r.Reverse {
		slices.Reverse(entries)
	}
	return entries
}
