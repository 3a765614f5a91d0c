package ledgertest

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
)

func startsEmpty(s subject) {
	require.Equal(s, ledger.Entry{Key: "a"}, s.get("a"))
	require.Empty(s, s.scan(ledger.Range{}))
	require.Empty(s, s.scan(ledger.Range{Reverse: true}))

	entries, err := s.store.Get(s.Context())
	require.NoError(s, err)
	require.Empty(s, entries)
	_, err = s.store.Swap(s.Context())
	require.NoError(s, err)
}

func getAnswersInOrder(s subject) {
	v := s.swap(put("a", "1"), put("c", "3"))
	entries, err := s.store.Get(s.Context(), "c", "b", "a", "c")
	require.NoError(s, err)
	require.Equal(s, []ledger.Entry{entry("c", "3", v), {Key: "b"}, entry("a", "1", v), entry("c", "3", v)}, entries)
}

func swapHonoursExpectations(s subject) {
	first := s.swap(putIf("k", "1", ledger.Absent))
	s.conflict(putIf("k", "x", ledger.Absent))
	s.conflict(removeIf("k", ledger.Absent))

	second := s.swap(putIf("k", "2", first))
	s.conflict(putIf("k", "x", first))
	s.conflict(removeIf("k", first))
	require.Equal(s, entry("k", "2", second), s.get("k"))

	s.swap(removeIf("k", second))
	s.conflict(putIf("k", "x", second))
	s.conflict(removeIf("k", second))
	s.swap(removeIf("k", ledger.Absent))
	s.swap(remove("k"))
	require.Equal(s, ledger.Entry{Key: "k"}, s.get("k"))
}

func conflictAppliesNothing(s subject) {
	v := s.swap(put("b", "old"), put("d", "old"), put("f", "old"))
	before := s.scan(ledger.Range{})
	good := []ledger.Change{putIf("a", "new", ledger.Absent), putIf("b", "new", v), remove("f"), put("g", "new")}
	for i := range len(good) + 1 {
		s.conflict(slices.Insert(slices.Clone(good), i, putIf("d", "new", ledger.Absent))...)
		s.conflict(slices.Insert(slices.Clone(good), i, removeIf("e", v))...)
		require.Equal(s, before, s.scan(ledger.Range{}))
	}
}

func absenceGuardsASwap(s subject) {
	guard := removeIf("paused", ledger.Absent)
	v := s.swap(put("a", "1"), guard)
	s.swap(guard)
	s.swap(put("paused", "yes"))
	s.conflict(put("a", "2"), guard)
	require.Equal(s, entry("a", "1", v), s.get("a"))
	require.Equal(s, []string{"a", "paused"}, s.keys(ledger.Range{}))
}

func versionIsNeverReused(s subject) {
	var seen []ledger.Version
	for i := range 12 {
		v := s.swap(put("k", "same"))
		require.NotContains(s, seen, v)
		seen = append(seen, v)
		if i%3 > 0 {
			s.swap(remove("k"))
		}
	}
}

func emptyValueIsStored(s subject) {
	v := s.swap(put("k", ""))
	want := ledger.Entry{Key: "k", Value: []byte{}, Version: v}
	require.Equal(s, want, s.get("k"))
	require.Equal(s, []ledger.Entry{want}, s.scan(ledger.Range{}))
	s.conflict(putIf("k", "x", ledger.Absent))
}

func slicesAreNotShared(s subject) {
	value := strings.Repeat("v", 1000)
	changes := []ledger.Change{put("b", value), put("a", "small")}
	v := s.swap(changes...)
	require.Equal(s, []ledger.Change{put("b", value), put("a", "small")}, changes)
	clear(changes[0].Value)
	clear(changes[1].Value)

	keys := []string{"b", "a", "b"}
	got, err := s.store.Get(s.Context(), keys...)
	require.NoError(s, err)
	require.Equal(s, []string{"b", "a", "b"}, keys)
	for _, e := range slices.Concat(got[:2], s.scan(ledger.Range{})) {
		clear(e.Value[:cap(e.Value)])
	}
	require.Equal(s, []ledger.Entry{entry("a", "small", v), entry("b", value, v)}, s.scan(ledger.Range{}))

	for range 4 {
		s.swap(put("b", strings.Repeat("w", 1000)))
	}
	require.Equal(s, entry("b", value, v), got[2])
}

func keysAreBytes(s subject) {
	keys := []string{
		"\x00", "\x00\x00", "\x00\x01", " ", "%", "'; --", "A", "B", `\`, `\x00`, "_", "a", "a\x00", "a\x00b", "a ", "b",
		"e\u0301", "\x7f", "\x80", "\u00e9", "\xff", strings.Repeat("\xff", ledger.MaxKeySize),
	}
	var changes []ledger.Change
	for _, k := range slices.Backward(keys) {
		changes = append(changes, putIf(k, k, ledger.Absent))
	}
	v := s.swap(changes...)
	require.Equal(s, keys, s.keys(ledger.Range{Limit: 1}))
	for _, k := range keys {
		require.Equal(s, entry(k, k, v), s.get(k))
	}
	slices.Reverse(keys)
	require.Equal(s, keys, s.keys(ledger.Range{Limit: 1, Reverse: true}))
}

func badArgumentsApplyNothing(s subject) {
	for name, bad := range map[string]ledger.Change{
		"empty key":       put("", "x"),
		"long key":        put(strings.Repeat("k", ledger.MaxKeySize+1), "x"),
		"key put twice":   put("a", "x"),
		"put and deleted": remove("a"),
		"long value":      {Key: "b", Value: make([]byte, ledger.MaxValueSize+1)},
	} {
		_, err := s.store.Swap(s.Context(), put("a", "1"), bad)
		require.Error(s, err, name)
		require.NotErrorIs(s, err, ledger.ErrConflict, name)
		require.Empty(s, s.keys(ledger.Range{}), name)
	}
}

func endedContextAppliesNothing(s subject) {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	_, err := s.store.Swap(ctx, put("k", "x"))
	require.ErrorIs(s, err, ledger.ErrUnavailable)
	require.ErrorIs(s, err, context.Canceled)
	_, err = s.store.Get(ctx, "k")
	require.ErrorIs(s, err, context.Canceled)
	_, err = s.store.Scan(ctx, ledger.Range{})
	require.ErrorIs(s, err, context.Canceled)
	require.Empty(s, s.scan(ledger.Range{}))
}

func scanHonoursBounds(s subject) {
	s.swap(put("b", ""), put("d", ""), put("f", ""))
	for _, c := range []struct{ from, to, want string }{
		{"", "", "bdf"}, {"a", "g", "bdf"}, {"b", "f", "bd"}, {"c", "", "df"}, {"", "e", "bd"}, {"d", "d\x00", "d"},
		{"d", "d", ""}, {"f", "b", ""}, {"", "b", ""}, {"g", "", ""}, {"b\x00", "d", ""},
	} {
		for _, limit := range []int{-1, 0, 1, 2, 1 << 30} {
			r := ledger.Range{From: c.from, To: c.to, Limit: limit}
			require.Equal(s, c.want, strings.Join(s.keys(r), ""), "%+v", r)
			r.Reverse = true
			keys := s.keys(r)
			slices.Reverse(keys)
			require.Equal(s, c.want, strings.Join(keys, ""), "%+v", r)
		}
	}
}

func thousandsOfKeys(s subject) {
	keys := make([]string, 3000)
	changes := make([]ledger.Change, len(keys))
	for i := range keys {
		keys[i] = fmt.Sprintf("key%05d", i)
		changes[i] = putIf(keys[i], keys[i], ledger.Absent)
	}
	v := s.swap(changes...)
	require.Equal(s, keys, s.keys(ledger.Range{}))
	entries, err := s.store.Get(s.Context(), keys...)
	require.NoError(s, err)
	require.Equal(s, s.scan(ledger.Range{Limit: 700}), entries)

	// Empty a long run of keys, and write into the gap in the same swap.
	changes = changes[:0]
	for _, k := range keys[1 : len(keys)-1] {
		changes = append(changes, removeIf(k, v))
	}
	s.swap(append(changes, put("key01500+", ""))...)
	require.Equal(s, []string{"key02999", "key01500+", "key00000"}, s.keys(ledger.Range{Reverse: true}))
}

func valuesOfEverySize(s subject) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	noise = bytes.Repeat(noise, ledger.MaxValueSize/len(noise))
	for _, size := range []int{1, 255, 256, 4096, 3, 1 << 20, 0, ledger.MaxValueSize, 200} {
		want := noise[len(noise)-size:]
		v := s.swap(ledger.Change{Key: "k", Value: want, Expect: ledger.AnyVersion})
		for _, got := range append(s.scan(ledger.Range{}), s.get("k")) {
			require.Equal(s, v, got.Version)
			require.True(s, bytes.Equal(want, got.Value), "a value of %d bytes came back changed", size)
		}
	}
}
