// Package console_test drives the built `execlayer console` with headless
// Chromium, beside a live application, and counts the effects at a bank.
package console_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

const (
	envCommand = "EXECLAYER_TEST_COMMAND"
	patience   = 30 * time.Second
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "execlayer-console-")
	if err == nil {
		defer os.RemoveAll(dir)
		command := filepath.Join(dir, "execlayer")
		build := exec.Command("go", "build", "-C", "../..", "-o", command, "./cmd/execlayer")
		build.Stderr = os.Stderr
		err = errors.Join(build.Run(), os.Setenv(envCommand, command))
	}
	if err != nil {
		panic(fmt.Errorf("building the command: %w", err))
	}
	m.Run()
}

type refund struct {
	Order  int64  `json:"order"`
	Cents  int64  `json:"cents"`
	Reason string `json:"reason,omitempty"`
	Card   string `json:"card,omitempty"`
}

// app is a running application. Its tools are named for what happens to a call.
type app struct {
	t      *testing.T
	ledger string
	layer  *execlayer.Layer

	mu   sync.Mutex
	bank []refund
}

func newApp(t *testing.T) *app {
	t.Parallel()
	a := &app{t: t, ledger: filepath.Join(t.TempDir(), "agent.db")}
	rules, err := policy.New("v1",
		policy.Rule{Name: "large", Tools: []string{"approved"}, Level: policy.RequireApproval, Approvers: []string{"manager"}},
		policy.Rule{Name: "review", Tools: []string{"drafted"}, Actors: []string{"agent"}, Level: policy.Draft},
		policy.Rule{Name: "routine", Level: policy.Execute})
	require.NoError(t, err)
	a.layer, err = execlayer.Open(a.ledger, execlayer.Config{Policy: rules, SealKeys: [][]byte{make([]byte, 32)}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.layer.Close()) })

	dropped := false
	for _, name := range []string{"approved", "drafted", "reply_lost", "first_request_lost"} {
		execlayer.MustWrap(a.layer, execlayer.Tool[refund, json.RawMessage]{
			Name: name, KeyFields: []string{"order"}, SecretFields: []string{"card"}, Timeout: 2 * time.Second,
			Run: func(_ context.Context, in refund) (json.RawMessage, error) {
				a.mu.Lock()
				defer a.mu.Unlock()
				if name == "first_request_lost" && !dropped {
					dropped = true
					return nil, errors.New("connection reset")
				}
				if a.bank = append(a.bank, in); name == "reply_lost" {
					return nil, errors.New("connection reset")
				}
				return json.RawMessage(`{"ok":true}`), nil
			},
		})
	}
	return a
}

func (a *app) ask(tool string, in refund) execlayer.Reply {
	args, err := json.Marshal(in)
	require.NoError(a.t, err)
	ctx := execlayer.WithActor(a.t.Context(), execlayer.Actor{ID: "agent", Tenant: "acme"})
	return a.layer.Call(execlayer.WithRequest(ctx, execlayer.Request{Conversation: "chat", Text: in.Reason}), tool, args)
}

// effects finishes all that is due, and returns what the bank has done.
func (a *app) effects() []refund {
	require.NoError(a.t, a.layer.RunDue(a.t.Context()))
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.bank)
}

// console runs the command as a manager, and returns the address that it printed and a way to interrupt it.
func (a *app) console(flags ...string) (address string, stop func()) {
	cmd := exec.Command(os.Getenv(envCommand), append([]string{"console", "--ledger", a.ledger, "--as", "maya", "--role", "manager"}, flags...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(a.t, err)
	require.NoError(a.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		require.NoError(a.t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()), &stderr)
	})
	a.t.Cleanup(stop)
	address, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(a.t, err)
	require.Regexp(a.t, `^http://127\.0\.0\.1:\d+/\w{26}/\n$`, address)
	return strings.TrimSpace(address), stop
}
