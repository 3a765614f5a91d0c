//go:build unix

package boltledger

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives the file at path the owner and group of another. An owner who is
// not in that group cannot give it, which matters only if it has rights of its own.
func copyOwner(path string, of fs.FileInfo) error {
	stat, ok := of.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	err := os.Lchown(path, int(stat.Uid), int(stat.Gid))
	if mode := of.Mode(); err != nil && mode>>3&0o7 == mode&0o7 {
		return os.Lchown(path, int(stat.Uid), -1)
	}
	return err
}
