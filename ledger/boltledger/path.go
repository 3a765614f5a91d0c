package boltledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// resolve returns the one name by which every process knows the file, and so its locks.
func resolve(path string, mustExist bool) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty: name a file, such as agent.db")
	}
	path, err := absolute(path)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if mustExist {
			return "", fmt.Errorf("there is no ledger at %s; check the path: %w", path, fs.ErrNotExist)
		}
		dir, name := filepath.Split(path)
		if dir, err = filepath.EvalSymlinks(dir); err != nil {
			return "", fmt.Errorf("cannot create %s; check the path, or make its directory: %w", path, err)
		}
		return filepath.Join(dir, name), nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s is a symbolic link to nothing; restore its target, or name that to start a new ledger: %w", path, fs.ErrNotExist)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is a directory or a device: name a file, such as agent.db", path)
	}
	return filepath.EvalSymlinks(path)
}

// absolute is [filepath.Abs], but leaves ".." for the system to follow. After a
// symbolic link, which the working directory's name may hold too, dropping the
// name before it would give two processes two ledgers for one path.
func absolute(path string) (string, error) {
	switch {
	case runtime.GOOS == "windows": // which itself drops that name
		return filepath.Abs(path)
	case filepath.IsAbs(path):
		return path, nil
	}
	dir, err := os.Getwd()
	return dir + string(filepath.Separator) + path, err
}
