//go:build unix

package engine_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

var (
	crashSeed  = flag.Uint64("crash.seed", 1, "picks the faults and the moments of the kills")
	crashKills = flag.Int("crash.kills", 20, "how many processes to kill")
)

// TestKilledProcessNeverDoublesOrMisreports kills a real agent, again and again,
// on one bbolt file. A bank in this process counts the effects.
func TestKilledProcessNeverDoublesOrMisreports(t *testing.T) {
	t.Parallel()
	bank := newCrashBank(t, *crashSeed)
	path := filepath.Join(t.TempDir(), "agent.db")
	random := rand.New(rand.NewPCG(*crashSeed, 0))
	var heard []report
	for life := range *crashKills {
		// Most kills follow a request to the bank closely. The others fall anywhere, start-up included.
		moment, delay := bank.afterRequests(1+random.IntN(12)), time.Duration(random.Int64N(int64(2*time.Millisecond)))
		if life%4 == 3 {
			moment, delay = bank.afterRequests(0), 30*delay
		}
		heard = append(heard, runAgent(t, agentPlan{Ledger: path, Bank: bank.url, Life: life, Orders: bank.orders()}, moment, delay)...)
	}

	bank.heal()
	orders := bank.orders()
	final := runAgent(t, agentPlan{Ledger: path, Bank: bank.url, Life: *crashKills, Orders: orders, Settle: true}, nil, 0)
	require.Len(t, final, orders*len(crashTools))

	for _, r := range append(heard, final...) {
		effects := bank.effectsOf(r.Tool, r.Order)
		require.LessOrEqual(t, len(effects), 1, "a doubled effect: %+v", r)
		switch status := r.Reply.Status; status {
		case execlayer.Succeeded:
			require.Len(t, effects, 1, "a false success: %+v", r)
			require.JSONEq(t, strconv.Itoa(effects[0].receipt), string(r.Reply.Output))
		case execlayer.Failed:
			require.Empty(t, effects, "a false failure: %+v", r)
		default:
			require.Contains(t, []execlayer.Status{execlayer.Unknown, execlayer.Pending}, status, "%+v", r)
		}
	}

	layer, err := execlayer.Open(path, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	defer layer.Close()
	operator := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "operator"})
	statuses, interrupted := map[string]int{}, 0
	for _, r := range final {
		statuses[r.Tool+" "+string(r.Reply.Status)]++
		record, err := layer.Get(operator, r.Reply.IntentID)
		require.NoError(t, err)
		if r.Reply.Status.Open() {
			require.Equal(t, "plain", r.Tool, "a tool with a guarantee is left unsettled: %+v", r)
			require.Equal(t, ledger.FlagUnknown, record.Flag)
		}
		for _, e := range record.History {
			if e.Kind == ledger.EventLapsed {
				interrupted++
			}
		}
	}
	require.Positive(t, interrupted, "no kill fell within an attempt")
	t.Logf("seed %d: %d kills interrupted %d attempts; %d replies checked; in the end %v",
		*crashSeed, *crashKills, interrupted, len(heard)+len(final), statuses)
}

// runAgent runs one life of the agent, kills it delay after moment unless that
// is nil, and returns the replies that it printed.
func runAgent(t *testing.T, plan agentPlan, moment <-chan struct{}, delay time.Duration) (reports []report) {
	t.Helper()
	encoded, err := json.Marshal(plan)
	require.NoError(t, err)
	ctx, kill := context.WithTimeout(t.Context(), time.Minute) // ending it sends SIGKILL
	var killer sync.WaitGroup
	defer killer.Wait()
	defer kill()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), agentVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0 halt_on_error=1"), t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	_, err = cmd.StdinPipe() // the agent exits when this process does
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	killer.Go(func() {
		select {
		case <-moment:
			time.Sleep(delay) //nolint:forbidigo // a real process is killed in real time
			kill()
		case <-ctx.Done():
		}
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		var r report
		require.NoError(t, json.Unmarshal(lines.Bytes(), &r))
		reports = append(reports, r)
	}
	err = cmd.Wait()
	require.NotErrorIs(t, ctx.Err(), context.DeadlineExceeded, "the agent is stuck")
	if moment == nil {
		require.NoError(t, err)
	} else {
		require.Equal(t, syscall.SIGKILL, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), fmt.Sprint(err))
	}
	return reports
}
