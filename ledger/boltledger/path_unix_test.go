//go:build unix

package boltledger_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

func TestARelativePathNamesOneLedgerHoweverTheDirectoryWasReached(t *testing.T) {
	path, ok := inChild(t) // it changes the working directory, and so is not parallel
	if !ok {
		return
	}
	root := filepath.Dir(path)
	release, current := filepath.Join(root, "releases", "42"), filepath.Join(root, "current")
	require.NoError(t, os.MkdirAll(release, 0o700))
	require.NoError(t, os.Symlink(release, current))
	want := contents{}
	t.Chdir(current)
	require.NoError(t, want.swap(t.Context(), open(t, "../agent.db"), set("k", "v")))
	t.Chdir(release)
	want.requireIn(t, open(t, "../agent.db"))
	want.requireIn(t, open(t, current+"/../agent.db"))
	require.NoFileExists(t, path)
}

func TestASymbolicLinkToNothingStartsNoLedger(t *testing.T) {
	t.Parallel()
	path, link := tempPath(t), tempPath(t)
	require.NoError(t, os.Symlink(path, link))
	_, err := boltledger.Open(link)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "symbolic link to nothing")
	require.NoFileExists(t, path)
}

// userDir returns a directory, and the ordinary user who owns it: this one, unless this is root.
func userDir(t *testing.T) (dir string, uid int) {
	dir, err := os.MkdirTemp("", "ledger") //nolint:usetesting // another user cannot enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	if uid = os.Geteuid(); uid == 0 {
		uid = 65534
	}
	require.NoError(t, os.Chown(dir, uid, -1))
	return dir, uid
}

// become makes this process, which must be a child, act as uid until the test ends.
func become(t *testing.T, uid int) {
	was := os.Geteuid()
	require.NoError(t, syscall.Seteuid(uid))
	t.Cleanup(func() { require.NoError(t, syscall.Seteuid(was)) })
}

// restore puts a ledger with no side files at path, for uid. If root does so, its group is not that user's.
func restore(t *testing.T, path string, uid int, content []byte) {
	writeFile(t, path, content)
	gid := -1
	if os.Geteuid() == 0 {
		gid = 65533
	}
	require.NoError(t, os.Chown(path, uid, gid))
}

func TestAnOwnerCanUseAndCompactALedgerThatRootLookedAtAndRestored(t *testing.T) {
	t.Parallel()
	source, ok := inChild(t)
	if !ok {
		return
	}
	want, _ := fill(t, source)
	dir, uid := userDir(t)
	path := filepath.Join(dir, "agent.db")
	restore(t, path, uid, []byte("damaged"))
	_, err := boltledger.Open(path)
	require.ErrorIs(t, err, ledger.ErrDamaged)
	restore(t, path, uid, readFile(t, source))

	become(t, uid)
	s := open(t, path)
	require.NoError(t, s.Compact(t.Context(), nil))
	require.NoError(t, want.swap(t.Context(), s, set("k", "v")))
	want.requireIn(t, s)
}

func TestAReadOnlyDirectoryWorksOnlyWithTheSideFilesAndSaysSo(t *testing.T) {
	t.Parallel()
	source, ok := inChild(t)
	if !ok {
		return
	}
	want, _ := fill(t, source)
	dir, uid := userDir(t)
	used, bare := filepath.Join(dir, "used.db"), filepath.Join(dir, "bare.db")
	restore(t, used, uid, readFile(t, source))
	restore(t, bare, uid, readFile(t, source))
	become(t, uid)
	require.NoError(t, open(t, used).Close())
	require.NoError(t, os.Chmod(dir, 0o100))
	t.Cleanup(func() { require.NoError(t, os.Chmod(dir, 0o700)) })

	_, err := boltledger.Open(bare)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "side files")
	s := open(t, used)
	require.NoError(t, want.swap(t.Context(), s, set("k", "v")))
	want.requireIn(t, s)
}
