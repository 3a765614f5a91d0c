package wire_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/wire"
)

type (
	state  string
	labels map[string]string
)

type event struct {
	At      time.Time `wire:"1"`
	Kind    state     `wire:"2"`
	Attempt int       `wire:"3"`
	Key     string    `wire:"4"`
}

type actor struct {
	Name  string   `wire:"1"`
	Roles []string `wire:"2"`
}

type record struct {
	Late     uint16 `wire:"30"` // out of order, and past an empty group
	actor    `wire:"1"`
	ID       string          `wire:"2"`
	Done     bool            `wire:"3"`
	Small    int8            `wire:"4"`
	Cents    int64           `wire:"5"`
	Token    uint64          `wire:"6"`
	Timeout  time.Duration   `wire:"7"`
	Created  time.Time       `wire:"8"`
	Args     json.RawMessage `wire:"9"`
	Digest   [4]byte         `wire:"10"`
	Approver *actor          `wire:"11"`
	History  []event         `wire:"12"`
	Versions labels          `wire:"13"`
	Buckets  []int64         `wire:"14"`
	Times    []time.Time     `wire:"15"`
	Scratch  string
}

const id = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

func sample() record {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	return record{
		actor: actor{Name: "ann", Roles: []string{"c0ffee", ""}},
		ID:    id, Done: true, Small: -1, Cents: 24900, Token: 300, Timeout: 30 * time.Second,
		Created: at, Args: json.RawMessage(`{}`), Digest: [4]byte{1, 2, 3, 4}, Approver: &actor{},
		History: []event{
			{At: at, Kind: "sent", Attempt: 1, Key: id},
			{At: at.Add(5 * time.Millisecond), Kind: "sent"},
		},
		Versions: labels{"z": "ann", "y": "v1"},
		Buckets:  []int64{0, -2},
		Times:    []time.Time{{}},
		Late:     7,
	}
}

func roundTrip[T any](t *testing.T, v T) T {
	t.Helper()
	var got T
	require.NoError(t, wire.Unmarshal(wire.Marshal(&v), &got))
	return got
}

// Ledgers hold these bytes: a change here needs a migration.
func TestFormatIsPinned(t *testing.T) {
	t.Parallel()
	golden, err := hex.DecodeString(strings.Join([]string{
		"ff",                                     // fields 1-7, and more
		"03", "0c616e6e", "02", "0fc0ffee", "00", // actor
		"02", "6ba7b8109dad11d180b400c04fd430c8", // ID
		"01", "888503", "ac02", "f301", // Small, Cents, Token, Timeout
		"ff",                                     // fields 8-14, and more
		"abdae6d534", "027b7d", "01020304", "00", // Created, Args, Digest, Approver
		"02", "0f", "03", "1073656e74", "02", "0d", "03", "2a", "11", // History
		"02", "0479", "087631", "047a", "01", // Versions
		"020003",                       // Buckets
		"81", "01", "00ffdb8ff9ce0300", // Times
		"80", "02", "07", // Late
	}, ""))
	require.NoError(t, err)

	want := sample()
	require.Equal(t, hex.EncodeToString(golden), hex.EncodeToString(wire.Marshal(&want)))
	var got record
	require.NoError(t, wire.Unmarshal(golden, &got))
	require.Equal(t, want, got)
}

func TestZeroValuesAndUntaggedFieldsTakeNoSpace(t *testing.T) {
	t.Parallel()
	v := record{Scratch: "x", actor: actor{Roles: []string{}}, Versions: labels{}, Created: time.Time{}.Local()}
	require.Equal(t, []byte{0}, wire.Marshal(&v))

	got := sample()
	require.NoError(t, wire.Unmarshal([]byte{0}, &got))
	require.Zero(t, got)
}

func TestAppendKeepsWhatIsThere(t *testing.T) {
	t.Parallel()
	v := sample()
	require.Equal(t, append([]byte("head"), wire.Marshal(&v)...), wire.Append([]byte("head"), &v))
}

func TestStringsComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	all := []string{"", id, strings.ToUpper(id), id[:35] + "g", id[:35] + "-", strings.Repeat("-", 36), "00", "0", "aB", "\xff\x00"}
	for i := range 100 { // more than a repeat can refer to
		all = append(all, fmt.Sprint(i))
	}
	v := actor{Roles: append(all, all...)}
	require.Equal(t, v, roundTrip(t, v))
}

func TestNumbersAndTimesAreExactAtAnySize(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	edges := []int64{0, 1, -1, math.MaxInt64, math.MinInt64, 2e18, 2e18 - 1, -2e18, 1 - 2e18, 2e9, 2e9 - 1, -2e9, 1 - 2e9}
	number := func() int64 {
		if r.IntN(3) == 0 {
			return edges[r.IntN(len(edges))]
		}
		return int64(r.Uint64()) >> r.IntN(64) * []int64{1, 1e3, 1e6, 1e9}[r.IntN(4)]
	}
	for range 5000 {
		v := record{Cents: number(), Token: uint64(number()), Timeout: time.Duration(number())}
		for range 4 {
			v.Times = append(v.Times, time.Unix(number(), number()%1e9).UTC())
		}
		require.Equal(t, v, roundTrip(t, v))
	}
}

func TestTimesLoseOnlyTheirZoneAndMonotonicReading(t *testing.T) {
	t.Parallel()
	now := time.Now()
	got := roundTrip(t, record{Times: []time.Time{now, now.In(time.FixedZone("east", 3600))}})
	require.Equal(t, []time.Time{now.UTC(), now.UTC()}, got.Times)
}

func TestOldDataIsReadAndNewerDataRefused(t *testing.T) {
	t.Parallel()
	type grown struct {
		Name  string   `wire:"1"`
		Roles []string `wire:"2"`
		Admin bool     `wire:"9"`
	}
	type newer struct {
		Approver grown `wire:"11"`
	}
	var n newer
	require.NoError(t, wire.Unmarshal(wire.Marshal(&record{Approver: &actor{Name: "bo"}}), &n))
	require.Equal(t, grown{Name: "bo"}, n.Approver)

	var old record
	require.NoError(t, wire.Unmarshal(wire.Marshal(&n), &old), "a new field that is not in use")
	n.Approver.Admin = true
	require.ErrorIs(t, wire.Unmarshal(wire.Marshal(&n), &old), wire.ErrNewer)
	require.Zero(t, old)
}

func TestDamagedDataIsRefused(t *testing.T) {
	t.Parallel()
	v := sample()
	data := wire.Marshal(&v)
	for n := range data {
		require.ErrorIs(t, wire.Unmarshal(data[:n], &v), wire.ErrCorrupt, "cut to %d bytes", n)
	}
	for name, bad := range map[string]string{
		"trailing byte":     "0000",
		"int8 of 128":       "088002",
		"uint16 of 65536":   "8080808002808004",
		"repeat of nothing": "0201",
		"endless history":   "8010ffffffffffffffff7f",
		"endless bytes":     "8002ffffffffffffffffff01",
		"overflowing span":  "40ffffffffffffffff7f",
	} {
		data, err := hex.DecodeString(bad)
		require.NoError(t, err)
		require.ErrorIs(t, wire.Unmarshal(data, &v), wire.ErrCorrupt, name)
	}
}

func TestResultSharesNoMemoryWithTheData(t *testing.T) {
	t.Parallel()
	v := sample()
	data := wire.Marshal(&v)
	require.NoError(t, wire.Unmarshal(data, &v))
	clear(data)
	require.Equal(t, sample(), v)
}

func requireUnstorable[T any](t *testing.T, why string) {
	t.Helper()
	require.ErrorContains(t, wire.Unmarshal([]byte{0}, new(T)), why)
	require.Panics(t, func() { wire.Marshal(new(T)) })
}

func TestTypesThatCannotBeStoredAreRefusedEvenWhenZero(t *testing.T) {
	t.Parallel()
	type loop struct {
		Next []loop `wire:"1"`
	}
	requireUnstorable[loop](t, "contains itself")
	requireUnstorable[int](t, "not a struct")
	requireUnstorable[struct {
		F float64 `wire:"1"`
	}](t, "float64 cannot be stored")
	requireUnstorable[struct {
		A, B int `wire:"1"`
	}](t, "number 1 is taken")
	requireUnstorable[struct {
		A int `wire:"0"`
	}](t, "not a number from 1")
	requireUnstorable[struct {
		a int `wire:"1"`
	}](t, "not exported")
	requireUnstorable[struct {
		A struct{ B int } `wire:"1"`
	}](t, "would be lost")
}

func FuzzUnmarshal(f *testing.F) {
	v := sample()
	f.Add(wire.Marshal(&v))
	f.Add([]byte{0})
	f.Fuzz(func(t *testing.T, data []byte) {
		var v record
		if wire.Unmarshal(data, &v) != nil {
			require.Zero(t, v)
			return
		}
		require.Equal(t, v, roundTrip(t, v))
	})
}

func BenchmarkMarshal(b *testing.B) {
	v := sample()
	b.ReportAllocs()
	for b.Loop() {
		wire.Marshal(&v)
	}
}

func BenchmarkUnmarshal(b *testing.B) {
	v := sample()
	data := wire.Marshal(&v)
	b.ReportAllocs()
	for b.Loop() {
		if err := wire.Unmarshal(data, &v); err != nil {
			b.Fatal(err)
		}
	}
}
