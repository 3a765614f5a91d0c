//go:build unix

package upstream

import (
	"os/exec"
	"syscall"
)

// isolate gives the server a process group of its own. Under a launcher such as
// sh -c or npx the server is a grandchild, which only a signal to the group reaches.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}

// watchScript waits for its input to end, which it does when the proxy dies, and
// then stops its own process group at the pace of exitGrace.
const watchScript = `trap '' TERM HUP; read _; sleep 2; kill -TERM 0; sleep 2; kill -KILL 0`

// watch makes sure that a started server's group ends even if the proxy is killed.
// It returns the function that ends what is left of the group once cmd has exited.
func watch(cmd *exec.Cmd) (sweep func()) {
	group := cmd.Process.Pid
	watcher := exec.Command("/bin/sh", "-c", watchScript)
	watcher.SysProcAttr, watcher.Env = &syscall.SysProcAttr{Setpgid: true, Pgid: group}, []string{"PATH=/usr/bin:/bin"}
	// An image with no shell does without: it has no launchers either.
	if _, err := watcher.StdinPipe(); err == nil {
		_ = watcher.Start()
	}
	return func() {
		_ = syscall.Kill(-group, syscall.SIGKILL)
		_ = watcher.Wait()
	}
}
