//go:build unix

package boltledger

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives the file at path the owner and group of another.
func copyOwner(path string, of fs.FileInfo) error {
	stat, ok := of.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	return os.Lchown(path, int(stat.Uid), int(stat.Gid))
}
