package pages_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger/internal/pages"
)

// keys is enough for a tree of three levels.
const keys = 900

func value(key uint64) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint32(nil, 0xfe<<24|uint32(key)<<8|0xff), pages.MaxValue/4)
}

// written returns a file in which bbolt has stored the longest value under each key.
func written(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: pages.Size, NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket([]byte("b"))
		require.NoError(t, err)
		b.FillPercent = 1
		for key := uint64(0); key < keys && err == nil; key++ {
			err = b.Put(binary.BigEndian.AppendUint64(nil, key), value(key))
		}
		return err
	}))
	require.NoError(t, db.Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	return file
}

func bucket(t *testing.T, file []byte) (*pages.Snapshot, pages.Bucket) {
	s, err := pages.Open(bytes.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	b, err := s.Bucket("b")
	require.NoError(t, err)
	return s, b
}

func TestReadsWhatBboltWrote(t *testing.T) {
	t.Parallel()
	s, b := bucket(t, written(t))
	require.NoError(t, s.Audit())
	require.NoError(t, b.InspectAll())
	for _, b := range []pages.Bucket{b, b.Cached()} {
		got, err := b.Read(nil, 0, keys)
		require.NoError(t, err)
		for key := range uint64(keys) {
			require.Equal(t, value(key), got[key*pages.MaxValue:][:pages.MaxValue])
		}
		_, err = b.Read(nil, keys-1, 2)
		require.ErrorIs(t, err, ledger.ErrDamaged)
	}
}

// A delete can make bbolt merge a leaf with the next one on either side, even under another branch.
func TestInspectCoversTheNeighboursOfADeletedKey(t *testing.T) {
	t.Parallel()
	file := written(t)
	_, b := bucket(t, file)
	const perLeaf = 4
	for key := uint64(3 * perLeaf); key < keys-3*perLeaf; key += perLeaf {
		flags := &file[bytes.Index(file, value(key))/pages.Size*pages.Size+8]
		*flags ^= 0x40
		for _, near := range []uint64{key - 1, key + perLeaf} {
			require.ErrorIs(t, b.Inspect(nil, []uint64{near}), ledger.ErrDamaged, "deleting %d", near)
			require.NoError(t, b.Inspect([]uint64{near}, nil), "putting %d", near)
		}
		require.ErrorIs(t, b.Inspect([]uint64{0, key}, nil), ledger.ErrDamaged)
		*flags ^= 0x40
	}
}
