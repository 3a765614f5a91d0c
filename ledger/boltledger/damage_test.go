package boltledger_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

const pageSize = 4096

// image is the bytes of a bbolt file.
type image []byte

func (m image) page(id uint64) []byte { return m[id*pageSize:][:pageSize] }

func (m image) field(id uint64, offset int) uint64 {
	return binary.NativeEndian.Uint64(m.page(id)[offset:])
}

func (m image) newestMeta() uint64 { return max(m.field(0, 64), m.field(1, 64)) % 2 }
func (m image) freelist() uint64   { return m.field(m.newestMeta(), 48) }
func (m image) pages() uint64      { return m.field(m.newestMeta(), 56) }

// bucketRoot returns a bucket's top page, which is stored just after its name.
func (m image) bucketRoot(name string) uint64 {
	root := m.field(m.newestMeta(), 32)
	return m.field(root, bytes.Index(m.page(root), []byte(name))+len(name))
}

// requireTruthOrDamage reads all of s, writes to it, and reads again. Every answer
// must be the truth or ErrDamaged. It reports whether any was ErrDamaged.
func requireTruthOrDamage(t *testing.T, s *boltledger.Store, want contents, r *rand.Rand) (noticed bool) {
	t.Helper()
	answered := func(err error) bool {
		t.Helper()
		if err != nil {
			require.ErrorIs(t, err, ledger.ErrDamaged)
			noticed = true
		}
		return err == nil
	}
	scan := func() {
		if got, err := scanAll(t.Context(), s); answered(err) {
			require.True(t, slices.EqualFunc(want.sorted(), got, sameEntry), "a scan gave wrong entries")
		}
	}
	want = maps.Clone(want)
	verified := answered(s.Verify(t.Context(), nil))
	scan()
	// A scan that ends without an error has checked every entry. Otherwise try them singly.
	for i := 0; noticed && i < filledKeys; i += 1 + r.IntN(8) {
		key := keyOf(i)
		if got, err := s.Get(t.Context(), key); answered(err) {
			require.True(t, got[0].Version == want[key].Version && bytes.Equal(got[0].Value, want[key].Value), "wrong entry for %s", key)
		}
	}
	for _, e := range want.sorted()[r.IntN(100):][:3] {
		_, err := s.Swap(t.Context(), ledger.Change{Key: e.Key, Value: []byte("again"), Expect: ledger.Absent})
		require.Error(t, err, "%s was created twice", e.Key)
	}
	answered(want.swap(t.Context(), s, randomChanges(r, 1+r.IntN(40), filledKeys)...))
	scan()
	require.False(t, verified && noticed, "Verify passed a damaged ledger")
	return noticed
}

// tryDamaged puts a sound ledger at path and damages it, before it is opened or just after a commit.
func tryDamaged(t *testing.T, path string, sound image, damage func(image) image, want contents, inUse bool, r *rand.Rand) (noticed bool) {
	t.Helper()
	if !inUse {
		sound = damage(slices.Clone(sound))
	}
	writeFile(t, path, sound)
	s, err := boltledger.Open(path, boltledger.LogLimit(20<<10))
	if err != nil {
		require.ErrorIs(t, err, ledger.ErrDamaged)
		return true
	}
	defer func() { require.NoError(t, s.Close()) }()
	if inUse {
		_, err := s.Swap(t.Context())
		require.NoError(t, err)
		writeFile(t, path, damage(readFile(t, path)))
	}
	return requireTruthOrDamage(t, s, want, r)
}

func TestAThousandDamagedCopiesGiveTheTruthOrAnError(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	want, history := fill(t, path)
	sound, sum := image(readFile(t, path)), readFile(t, path+".seal")
	pick := func(r *rand.Rand) uint64 { return r.Uint64N(sound.pages()) }
	for name, damage := range map[string]func(m image, r *rand.Rand) image{
		"a flipped bit": func(m image, r *rand.Rand) image {
			m.page(pick(r))[r.IntN(pageSize)] ^= 1 << r.IntN(8)
			return m
		},
		"a flipped bit in the structure": func(m image, r *rand.Rand) image {
			ids := []uint64{m.newestMeta(), m.field(m.newestMeta(), 32), m.freelist(), m.bucketRoot("tree"), m.bucketRoot("log"), pick(r), pick(r)}
			m.page(ids[r.IntN(len(ids))])[r.IntN(16<<r.IntN(5))] ^= 1 << r.IntN(8)
			return m
		},
		"a zeroed page": func(m image, r *rand.Rand) image {
			clear(m.page(pick(r)))
			return m
		},
		"a cut": func(m image, r *rand.Rand) image { return m[:r.IntN(len(m))] },
		"a lost write": func(m image, r *rand.Rand) image {
			old := image(history[r.IntN(len(history)-1)])
			id := 2 + r.Uint64N(old.pages()-2)
			copy(m.page(id), old.page(id))
			return m
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path, r, noticed := tempPath(t), rand.New(rand.NewPCG(7, 8)), 0
			for i := range 200 {
				writeFile(t, path+".seal", sum)
				if tryDamaged(t, path, sound, func(m image) image { return damage(m, r) }, want, i%4 == 0, r) {
					noticed++
				}
			}
			t.Logf("%d of 200 gave an error; the rest did no harm", noticed)
			require.Greater(t, noticed, 20, "the damage seldom reached anything in use")
		})
	}
}

// Among the targets are the branch itself, which makes a cycle, and freed pages with older copies of the right leaf.
func TestAPointerToAnyOtherPageIsNoticed(t *testing.T) {
	t.Parallel()
	path, r := tempPath(t), rand.New(rand.NewPCG(9, 10))
	want, _ := fill(t, path)
	sound := image(readFile(t, path))
	branch := sound.bucketRoot("tree")
	const firstChild = 24
	for target := range sound.pages() + 2 {
		repoint := func(m image) image {
			binary.NativeEndian.PutUint64(m.page(branch)[firstChild:], target)
			return m
		}
		require.Equal(t, target != sound.field(branch, firstChild), tryDamaged(t, path, sound, repoint, want, false, r), "page %d", target)
	}
}

func TestAWriteDoesNotFollowACycleThatNoReadHasMet(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	fill(t, path)
	s := open(t, path)
	m := image(readFile(t, path))
	branch := m.bucketRoot("log")
	for i := range int(binary.NativeEndian.Uint16(m.page(branch)[10:])) {
		binary.NativeEndian.PutUint64(m.page(branch)[24+16*i:], branch)
	}
	writeFile(t, path, m)
	_, err := s.Swap(t.Context(), set("k", "v"))
	require.ErrorIs(t, err, ledger.ErrDamaged)
}

func TestDamageToTheNewestMetaPageDoesNotDropTheLastCommit(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	fill(t, path)
	sound := image(readFile(t, path))
	for offset := 16; offset < 80; offset++ {
		damaged := slices.Clone(sound)
		damaged.page(sound.newestMeta())[offset] ^= 0xff
		writeFile(t, path, damaged)
		_, err := boltledger.Open(path)
		require.ErrorIs(t, err, ledger.ErrDamaged, "offset %d", offset)
	}
}

func TestAPageInUseThatIsListedAsFreeIsNotOverwrittenAndCompactRepairsIt(t *testing.T) {
	t.Parallel()
	for _, vouched := range []bool{true, false} {
		path := tempPath(t)
		want, _ := fill(t, path)
		m := image(readFile(t, path))
		copy(m.page(m.freelist())[16:24], m.page(m.bucketRoot("tree"))[24:])
		writeFile(t, path, m)
		if !vouched {
			require.NoError(t, os.Remove(path+".seal"))
		}
		s := open(t, path)
		require.ErrorIs(t, want.swap(t.Context(), s, set("k", "v")), ledger.ErrDamaged)
		require.Equal(t, []byte(m), readFile(t, path))

		require.NoError(t, s.Compact(t.Context(), nil))
		require.NoError(t, want.swap(t.Context(), s, set("k", "v")))
		want.requireIn(t, s)
	}
}

// bbolt's memory map turns a cut into SIGBUS.
func TestAFileCutInTheMiddleOfACommitIsAnError(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	fill(t, path)
	s := open(t, path, boltledger.CommitWith(func(tx *bbolt.Tx) error {
		return errors.Join(os.Truncate(path, 2*pageSize), tx.Commit())
	}))
	_, err := s.Swap(t.Context(), set("k", "v"))
	require.ErrorIs(t, err, ledger.ErrDamaged)
	_, err = s.Get(t.Context(), "k")
	require.ErrorIs(t, err, ledger.ErrDamaged)
}

func TestAFileThatIsDeletedOrReplacedInUseIsAnError(t *testing.T) {
	t.Parallel()
	other := tempPath(t)
	fill(t, other)
	for name, interfere := range map[string]func(t *testing.T, path string, older []byte){
		"deleted": func(t *testing.T, path string, _ []byte) { require.NoError(t, os.Remove(path)) },
		"replaced by another ledger": func(t *testing.T, path string, _ []byte) {
			writeFile(t, path+".new", readFile(t, other))
			require.NoError(t, os.Rename(path+".new", path))
		},
		"overwritten by an older copy": func(t *testing.T, path string, older []byte) { writeFile(t, path, older) },
		"emptied":                      func(t *testing.T, path string, _ []byte) { writeFile(t, path, nil) },
	} {
		for _, idle := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/idle=%v", name, idle), func(t *testing.T) {
				t.Parallel()
				path := tempPath(t)
				s := open(t, path)
				older := readFile(t, path)
				_, err := s.Swap(t.Context(), set("k", "v"))
				require.NoError(t, err)
				if idle {
					s.AwaitIdle()
				}
				interfere(t, path, older)

				_, err = s.Swap(t.Context(), set("k", "again"))
				require.ErrorIs(t, err, ledger.ErrDamaged)
				s.AwaitIdle()
				_, err = s.Get(t.Context(), "k")
				require.ErrorIs(t, err, ledger.ErrDamaged)
			})
		}
	}
}

func TestNoFreshLedgerReplacesADeletedOneThatIsStillInUse(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	require.NoError(t, os.Remove(path))
	_, err := boltledger.Open(path)
	require.ErrorIs(t, err, ledger.ErrDamaged)
	require.NoFileExists(t, path)

	require.NoError(t, s.Close())
	contents{}.requireIn(t, open(t, path))
}
