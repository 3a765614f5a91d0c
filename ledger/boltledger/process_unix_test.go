//go:build unix

package boltledger_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// childPath is set, to a ledger's path, in a process that a test starts.
const childPath = "BOLTLEDGER_TEST_CHILD"

// child returns a command that runs this test again in another process.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), childPath+"="+path)
	return cmd
}

// countForEver takes the next number, prints it once that is acknowledged, and now and then compacts.
func countForEver(t *testing.T, path string) {
	s := open(t, path, boltledger.LogLimit(4000))
	for {
		got, err := s.Get(t.Context(), "count")
		require.NoError(t, err)
		n, _ := strconv.Atoi(string(got[0].Value))
		_, err = s.Swap(t.Context(),
			ledger.Change{Key: "count", Value: []byte(strconv.Itoa(n + 1)), Expect: got[0].Version},
			set(keyOf(n), strings.Repeat("v", n%700)))
		if errors.Is(err, ledger.ErrConflict) {
			continue
		}
		require.NoError(t, err)
		fmt.Println(n)
		if n%20 == 0 {
			require.NoError(t, compactUnlessBusy(t, s))
		}
	}
}

// killAtRandom returns the lines that a child prints before it is killed, soon after its first.
func killAtRandom(cmd *exec.Cmd, delay time.Duration) (lines []string, err error) {
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		if lines = append(lines, scanner.Text()); len(lines) == 1 {
			defer time.AfterFunc(delay, func() { _ = cmd.Process.Kill() }).Stop()
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		return nil, fmt.Errorf("a child ended by itself: %w\n%s", err, strings.Join(lines, "\n"))
	}
	return lines, nil
}

func TestFourProcessesKilledAtRandomLoseNothingAndDoubleNothing(t *testing.T) {
	t.Parallel()
	if path := os.Getenv(childPath); path != "" {
		countForEver(t, path)
	}
	path := tempPath(t)
	var mu sync.Mutex
	var acknowledged []string
	inParallel(t, 4, 60, func(i int) error {
		lines, err := killAtRandom(child(t, path), time.Duration(rand.New(rand.NewPCG(1, uint64(i))).IntN(1000<<(i%7)))*time.Microsecond)
		mu.Lock()
		defer mu.Unlock()
		acknowledged = append(acknowledged, lines...)
		return err
	})

	s := open(t, path, boltledger.MustExist())
	require.NoError(t, s.Verify(t.Context(), nil))
	got, err := scanAll(t.Context(), s)
	require.NoError(t, err)
	count, taken := got[0], got[1:]
	require.Equal(t, strconv.Itoa(len(taken)), string(count.Value), "a swap was applied in part")
	seen := map[int]bool{}
	for _, line := range acknowledged {
		n, err := strconv.Atoi(line)
		require.NoError(t, err)
		require.False(t, seen[n], "%d was taken twice", n)
		require.Less(t, n, len(taken), "an acknowledged swap was lost")
		require.Equal(t, keyOf(n), taken[n].Key)
		require.Len(t, taken[n].Value, n%700)
		seen[n] = true
	}
	t.Logf("%d swaps stored, %d of them acknowledged", len(taken), len(seen))
}

// limitFiles fails every write of this process beyond size bytes into a file, as a full disk would.
func limitFiles(t *testing.T, size int64) (lift func()) {
	var old syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	limited := old
	assign(&limited.Cur, size)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limited))
	return func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }
}

// assign hides that the type of a limit differs between systems.
func assign[T int64 | uint64](to *T, n int64) { *to = T(n) }

// inChild reports whether this process is the child, and otherwise runs the test in one.
func inChild(t *testing.T) (path string, ok bool) {
	if path := os.Getenv(childPath); path != "" {
		return path, true
	}
	out, err := child(t, tempPath(t)).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return "", false
}

func TestADiskThatFillsDuringCreationLeavesNoLedger(t *testing.T) {
	t.Parallel()
	path, ok := inChild(t)
	if !ok {
		return
	}
	for size := int64(0); size <= 6*pageSize; size += pageSize / 2 {
		lift := limitFiles(t, size)
		_, err := boltledger.Open(path)
		lift()
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.NoFileExists(t, path)
		requireNoTempFiles(t, path)
	}
	contents{}.requireIn(t, open(t, path))
}

func TestAFullDiskLosesNothingAndWorkResumes(t *testing.T) {
	t.Parallel()
	path, ok := inChild(t)
	if !ok {
		return
	}
	s, want, r := open(t, path, boltledger.LogLimit(32<<10)), contents{}, rand.New(rand.NewPCG(1, 2))
	for round := range 8 {
		// A limit short of the file's end fails a commit between its pages, not as it grows the file.
		lift := limitFiles(t, fileSize(t, path)+int64(round%2*2-1)*5000)
		var err error
		for err == nil {
			err = want.swap(t.Context(), s, randomChanges(r, 30, 5000)...)
		}
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorContains(t, err, syscall.EFBIG.Error())
		want.requireIn(t, s)
		want.requireIn(t, open(t, path))
		lift()
		require.NoError(t, want.swap(t.Context(), s, randomChanges(r, 200, 5000)...))
		require.NoError(t, s.Verify(t.Context(), nil))
	}
	defer limitFiles(t, fileSize(t, path)/4)()
	require.ErrorIs(t, s.Compact(t.Context(), nil), ledger.ErrUnavailable)
	requireNoTempFiles(t, path)
	want.requireIn(t, open(t, path))
}

func requireMode(t *testing.T, want fs.FileMode, path string) {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, want, info.Mode(), path)
}

func TestFilesArePrivateAndCompactKeepsAChosenMode(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	require.NoError(t, s.Backup(t.Context(), path+".backup", nil))
	files, err := filepath.Glob(path + "*")
	require.NoError(t, err)
	require.Len(t, files, 7)
	for _, file := range files {
		requireMode(t, 0o600, file)
	}
	require.NoError(t, os.Chmod(path, 0o640))
	require.NoError(t, s.Compact(t.Context(), nil))
	requireMode(t, 0o640, path)
}

func TestASymbolicLinkSharesTheLocksOfItsTarget(t *testing.T) {
	t.Parallel()
	path, link := tempPath(t), tempPath(t)
	want, _ := fill(t, path)
	require.NoError(t, os.Symlink(path, link))
	s := open(t, link)
	require.NoError(t, s.Compact(t.Context(), nil))
	require.NoError(t, want.swap(t.Context(), s, set("k", "v")))
	require.NoFileExists(t, link+".lock")
	want.requireIn(t, open(t, path))
}
