//go:build !unix

package boltledger

import "io/fs"

// copyOwner does nothing: a new file inherits its access from its directory.
func copyOwner(string, fs.FileInfo) error { return nil }
