package httpexec_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
)

// backendDir, if set, makes the test binary a backend that keeps its files there.
const backendDir = "HTTPEXEC_BACKEND_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(backendDir); dir != "" {
		runBackend(dir)
		return
	}
	m.Run()
}

// runBackend prints its URL and serves until stdin ends. Each effect is a file.
// A body of "die" kills the process after its effect.
func runBackend(dir string) {
	l, err := execlayer.Open(filepath.Join(dir, "ledger.db"), execlayer.Config{Lease: 500 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	h, err := protect(l, httpexec.Route{Wait: time.Minute}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		effect, err := os.CreateTemp(dir, "effect")
		if err != nil {
			log.Fatal(err)
		}
		if body, _ := io.ReadAll(r.Body); string(body) == "die" {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			<-r.Context().Done()
		}
		fmt.Fprint(w, effect.Name())
	}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(httptest.NewServer(h).URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startBackend(t *testing.T, dir string) (url string) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), backendDir+"="+dir), os.Stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	url, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(url)
}

func TestAfterKill9AFinishedRequestIsReplayedAndAnUnfinishedOneIsUnknown(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	url := startBackend(t, dir)
	post := func(keyAndBody string) (string, error) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(keyAndBody))
		require.NoError(t, err)
		req.Header = http.Header{"Authorization": {"Bearer sk_test_alice"}, "Idempotency-Key": {keyAndBody}}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return fmt.Sprint(resp.StatusCode, " ", string(body)), err
	}
	finished, err := post("live")
	require.NoError(t, err)
	_, err = post("die")
	require.Error(t, err)

	url = startBackend(t, dir)
	replayed, err := post("live")
	require.NoError(t, err)
	require.Equal(t, finished, replayed)
	unfinished, err := post("die")
	require.NoError(t, err)
	require.Regexp(t, `^500 .*"outcome":"unknown"`, unfinished)

	effects, err := filepath.Glob(filepath.Join(dir, "effect*"))
	require.NoError(t, err)
	require.Len(t, effects, 2)
}
