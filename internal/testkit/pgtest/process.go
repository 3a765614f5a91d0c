package pgtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// process is a running daemon.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// start runs a daemon and waits until ready returns nil.
func start(dir, program string, args []string, ready func() error) (*process, error) {
	cmd := command(dir, program, args)
	log, err := os.CreateTemp(dir, filepath.Base(program)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("pgtest: %w", err)
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	for timeout := time.After(time.Minute); ; {
		if err = ready(); err == nil {
			return p, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-timeout:
			p.stop()
		case <-p.exited:
		}
		out, _ := io.ReadAll(io.NewSectionReader(log, 0, 64<<10))
		return nil, fmt.Errorf("pgtest: %s did not start: %w\n%s", program, err, out)
	}
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT)
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}
