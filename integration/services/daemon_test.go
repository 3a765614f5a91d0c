//go:build linux

package services_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// nobody is the user and group that stand in for root, whom Gitea refuses.
const nobody = 65534

// home is a temporary directory in which programs run, with no environment but
// their PATH. They do not outlive the test.
type home struct {
	t    *testing.T
	dir  string
	user *syscall.Credential // nil: the test's own
}

func newHome(t *testing.T) *home {
	dir, err := os.MkdirTemp("", "services-") // unlike t.TempDir, within another user's reach
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return &home{t: t, dir: dir}
}

func (h *home) dropRoot() {
	if os.Geteuid() == 0 {
		h.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		require.NoError(h.t, os.Chown(h.dir, nobody, nobody))
	}
}

func (h *home) command(program string, args ...string) *exec.Cmd {
	path, err := exec.LookPath(program)
	require.NoError(h.t, err, "install it with: PATH=$(.ci/setup)")
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = h.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Credential: h.user}
	return cmd
}

func (h *home) run(program string, args ...string) []byte {
	var stderr bytes.Buffer
	cmd := h.command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(h.t, err, "%s%s", out, &stderr)
	return out
}

// serve starts a server and waits until it accepts connections at every address.
func (h *home) serve(addrs []string, program string, args ...string) {
	log, err := os.Create(filepath.Join(h.dir, "server.log"))
	require.NoError(h.t, err)
	defer log.Close()
	cmd := h.command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(h.t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})

	for timeout := time.After(2 * time.Minute); len(addrs) > 0; {
		if conn, err := net.Dial("tcp", addrs[0]); err == nil {
			_, addrs = conn.Close(), addrs[1:]
			continue
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-timeout:
		case <-exited:
		}
		out, _ := os.ReadFile(log.Name())
		h.t.Fatalf("%s did not start:\n%s", program, out)
	}
}

func freeAddr(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().String()
}

// oneShot makes a connection for each request. On a kept-alive one net/http may
// resend by itself, and the tests would not be of the layer.
func oneShot() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
}

// callJSON makes a request with body, unless that is nil, and decodes the reply into out.
func callJSON(ctx context.Context, method, url string, header http.Header, body, out any) error {
	var data []byte
	if body != nil {
		var err error
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(data))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	for name, values := range header {
		req.Header[name] = values
	}
	resp, err := oneShot().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return fmt.Errorf("%s: %s", resp.Status, text)
	}
	return json.NewDecoder(resp.Body).Decode(out)
}
