package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// Command is a server that runs as a child process, one for each connection.
type Command struct {
	Args   []string // the program and its arguments
	Stderr io.Writer
	Env    []string // nil: the proxy's own
}

// Name stands for the command line and the working directory.
func (c Command) Name() string {
	dir, _ := os.Getwd()
	return digestName(filepath.Base(c.Args[0]), append([]string{dir}, c.Args...))
}

// WithEnv returns the command with one more variable in its environment. No error quotes it.
func (c Command) WithEnv(name, value string) (Server, error) {
	if strings.ContainsAny(name, "= \t\x00") || strings.Contains(value, "\x00") {
		return nil, errors.New(`write a variable as "NAME: value"`)
	}
	if c.Env == nil {
		c.Env = os.Environ()
	}
	c.Env = append(slices.Clip(c.Env), name+"="+value) // of two with one name, the last counts
	return c, nil
}

var oddInName = regexp.MustCompile(`[^\w.-]`)

func digestName(label string, parts []string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%.40s-%x", oddInName.ReplaceAllString(label, "_"), sum[:5])
}

// exitGrace is how long a server gets to exit after each request to do so.
const exitGrace = 2 * time.Second

// Connect starts the server.
func (c Command) Connect(opts Options) (Conn, error) {
	ctx, terminate := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	isolate(cmd)
	// Through a pipe of our own, Wait passes on the last of the output, and gives
	// up on a grandchild that keeps it open.
	out, outEnd := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.Env, cmd.WaitDelay = outEnd, c.Stderr, c.Env, exitGrace
	in, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		terminate()
		return nil, fmt.Errorf("cannot start the server: %w", err)
	}
	sweep := watch(cmd)
	var running sync.WaitGroup
	running.Go(func() {
		err := errors.New("the server exited")
		if cause := cmd.Wait(); cause != nil {
			err = fmt.Errorf("%w: %w", err, cause)
		}
		sweep()
		outEnd.CloseWithError(err)
	})
	return Pipes(out, in, opts, func() {
		defer terminate()
		defer time.AfterFunc(exitGrace, terminate).Stop()
		running.Wait()
	}), nil
}
