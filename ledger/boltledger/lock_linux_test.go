package boltledger_test

import (
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger/boltledger"
)

// grantEveryLock makes flock succeed and do nothing for this goroutine, as it does on some shared folders.
func grantEveryLock(t *testing.T) {
	const noNewPrivileges, filterMode, returnErrno, allow = 38, 2, 0x50000, 0x7fff0000
	runtime.LockOSThread() // never unlocked, so the thread ends with the test
	filter := []syscall.SockFilter{
		{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS}, // the number of the system call
		{Code: syscall.BPF_JMP | syscall.BPF_JEQ | syscall.BPF_K, K: syscall.SYS_FLOCK, Jf: 1},
		{Code: syscall.BPF_RET | syscall.BPF_K, K: returnErrno}, // an errno of zero is success
		{Code: syscall.BPF_RET | syscall.BPF_K, K: allow},
	}
	program := syscall.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, noNewPrivileges, 1, 0, 0, 0, 0)
	require.Zero(t, errno)
	_, _, errno = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_SECCOMP, filterMode, uintptr(unsafe.Pointer(&program)))
	require.Zero(t, errno)
}

func TestOpenRefusesWhereLocksDoNothing(t *testing.T) {
	t.Parallel()
	existing, ok := inChild(t)
	if !ok {
		return
	}
	require.NoError(t, open(t, existing).Close())
	fresh := tempPath(t)
	grantEveryLock(t)
	for _, path := range []string{existing, fresh} {
		_, err := boltledger.Open(path)
		require.ErrorContains(t, err, "file locks do nothing here")
	}
	require.NoFileExists(t, fresh)
}
