package cli

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// bank is an application whose one tool needs approval.
type bank struct {
	*execlayer.Layer
	path string
	paid []string
}

func newBank(t *testing.T) *bank {
	b := &bank{path: filepath.Join(t.TempDir(), "bank.db")}
	var err error
	b.Layer, err = execlayer.Open(b.path, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	execlayer.MustWrap(b.Layer, execlayer.Tool[json.RawMessage, struct{}]{Name: "wire", KeyFields: []string{"order"}, Irreversible: true,
		Run: func(_ context.Context, args json.RawMessage) (struct{}, error) {
			b.paid = append(b.paid, string(args))
			return struct{}{}, nil
		}})
	return b
}

func (b *bank) ask(t *testing.T, args string) string {
	reply := b.Call(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "agent"}), "wire", json.RawMessage(args))
	require.Equal(t, execlayer.AwaitingApproval, reply.Status)
	return reply.IntentID
}

func testPrompt(t *testing.T) {
	b := newBank(t)
	id := b.ask(t, `{"order":1,"cents":100}`)
	approve := func(meanwhile func(), keys string) (code int) {
		cmd := exec.CommandContext(t.Context(), "execlayer", "approve", id, "--ledger", b.path, "--wait", "0")
		terminal, err := pty.Start(cmd)
		require.NoError(t, err)
		defer terminal.Close()
		for r, shown := bufio.NewReader(terminal), ""; !strings.HasSuffix(shown, "[y/N]"); {
			more, err := r.ReadString(']')
			require.NoError(t, err, shown+more)
			shown += more
		}
		meanwhile()
		_, err = terminal.WriteString(keys)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, terminal) // until the command ends
		_ = cmd.Wait()
		require.NoError(t, b.RunDue(t.Context()))
		return cmd.ProcessState.ExitCode()
	}

	for _, keys := range []string{"\n", "no\n", "\x03", "\x04"} {
		require.Equal(t, 9, approve(func() {}, keys), "%q", keys)
	}
	require.Equal(t, 4, approve(func() { b.ask(t, `{"order":1,"cents":999999}`) }, "y\n"))
	require.Empty(t, b.paid)
	require.Equal(t, 0, approve(func() {}, "y\n"))
	require.Len(t, b.paid, 1)
}

func testWebhook(t *testing.T) {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	verifier, err := webhooks.NewWebhook(secret)
	require.NoError(t, err)
	verdicts := make(chan error, 8)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		verdicts <- verifier.Verify(body, r.Header)
	}))
	defer receiver.Close()

	b := newBank(t)
	cmd := exec.CommandContext(t.Context(), "execlayer", "watch", "--ledger", b.path, "--webhook", receiver.URL, "--interval", "20ms")
	cmd.Env = append(os.Environ(), "EXECLAYER_WEBHOOK_SECRET="+secret)
	require.NoError(t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for _, args := range []string{`{"order":1}`, `{"order":2,"to":"Müller \u202e"}`} {
		b.ask(t, args)
		select {
		case err := <-verdicts:
			require.NoError(t, err)
		case err := <-exited:
			require.FailNow(t, "the watch ended", "%v", err)
		}
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, <-exited)
	require.Empty(t, verdicts)
}
