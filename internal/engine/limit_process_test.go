package engine_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/policy"
)

const capDirVariable = "EXECLAYER_TEST_CAP_DIR"

// The bank is a directory with one entry for each refund.
func TestACapHoldsAcrossRealProcesses(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv(capDirVariable); dir != "" {
		spendAgainstCap(t, dir)
		return
	}
	dir := t.TempDir()
	for _, processes := range []int{2, 1} { // the last is a restart
		var cmds []*exec.Cmd
		var starters []io.Closer
		for range processes {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env, cmd.Stdout = append(os.Environ(), capDirVariable+"="+dir), new(strings.Builder)
			start, err := cmd.StdinPipe()
			require.NoError(t, err)
			ready, err := cmd.StderrPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			_, _ = ready.Read(make([]byte, 1)) // if it has died, Wait says why
			cmds, starters = append(cmds, cmd), append(starters, start)
		}
		for _, start := range starters {
			require.NoError(t, start.Close())
		}
		for _, cmd := range cmds {
			require.NoError(t, cmd.Wait(), "%s", cmd.Stdout)
		}
		refunds, err := filepath.Glob(filepath.Join(dir, "refund-*"))
		require.NoError(t, err)
		require.Len(t, refunds, 10)
	}
}

// spendAgainstCap makes 32 calls of 100 at once, when its standard input closes.
func spendAgainstCap(t *testing.T, dir string) {
	rules, err := policy.New("v1", policy.Rule{Name: "refund", Level: policy.Execute,
		Limits: []policy.Cap{{Name: "daily", Amount: policy.Arg[int64]("cents"), Max: 1000, Per: 24 * time.Hour}}})
	require.NoError(t, err)
	layer, err := execlayer.Open(filepath.Join(dir, "agent.db"), execlayer.Config{Policy: rules})
	require.NoError(t, err)
	type args struct {
		Order string `json:"order"`
		Cents int64  `json:"cents"`
	}
	refund := execlayer.MustWrap(layer, execlayer.Tool[args, struct{}]{
		Name: "refund", KeyFields: []string{"order"},
		Run: func(context.Context, args) (struct{}, error) {
			_, err := os.MkdirTemp(dir, "refund-")
			return struct{}{}, err
		},
	})
	fmt.Fprintln(os.Stderr)
	_, err = io.Copy(io.Discard, os.Stdin)
	require.NoError(t, err)

	var callers sync.WaitGroup
	for i := range 32 {
		callers.Go(func() {
			_, err := refund(t.Context(), args{Order: fmt.Sprint(os.Getpid(), "-", i), Cents: 100})
			if err != nil && execlayer.StatusOf(err) != execlayer.Limited {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	require.NoError(t, layer.Close())
}
