//go:build !linux

package pgtest

import (
	"os"
	"os/exec"
)

func command(dir, program string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	return cmd
}

func tempDir() (string, error) { return os.MkdirTemp("", "pgtest-") }
