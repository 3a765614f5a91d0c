package pgtest

import (
	"os"
	"os/exec"
	"syscall"
)

// nobody is the user and group that stand in for root, whom PostgreSQL refuses.
const nobody = 65534

func command(dir, program string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		cmd.Env = append(os.Environ(), "HOME="+dir)
	}
	return cmd
}

func tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "pgtest-")
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	return dir, err
}
