package evidence

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/engine/process"
)

const (
	envWriter = "EVIDENCE_WRITER" // the ledger, for a child that writes to it
	envAgo    = "EVIDENCE_AGO"    // how far behind its clock is
	day       = 24 * time.Hour
)

type slowClock struct {
	process.RealClock
	behind time.Duration
}

func (c slowClock) Now() time.Time { return time.Now().Add(-c.behind) }

// write calls, approves and signs until it is killed. It says when it has begun.
func write(where string) error {
	behind, _ := time.ParseDuration(os.Getenv(envAgo))
	key, err := os.ReadFile("audit.key")
	if err != nil {
		return err
	}
	return withShop(where, "bank", execlayer.Config{Clock: slowClock{behind: behind}, Lease: time.Second}, func(l *execlayer.Layer) error {
		for n := 0; ; n++ {
			order := int64(behind/day)*1000 + rand.Int64N(300)
			reply := call(l, order, order%3*9000-rand.Int64N(2), fmt.Sprintf("customer%d@example.com", order%5))
			if r, err := l.Get(as("maria"), reply.IntentID); err == nil {
				_ = l.Approve(as("maria"), r.Ref(), "") // most need none
			}
			if n%8 == 7 {
				if _, err := l.Checkpoint(context.Background(), string(key)); err != nil {
					return err
				}
				fmt.Println()
			}
		}
	})
}

// storm runs four writers, and kills each of them three times.
func (s *site) storm(ago time.Duration) {
	var writers sync.WaitGroup
	for seed := range uint64(4) {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(ago)))
			for range 3 {
				var stderr bytes.Buffer
				cmd := exec.Command(os.Args[0])
				cmd.Dir, cmd.Stderr, cmd.Env = s.dir, &stderr, append(os.Environ(), envWriter+"="+s.where, envAgo+"="+ago.String())
				out, _ := cmd.StdoutPipe()
				if err := cmd.Start(); err != nil {
					s.t.Error(err)
					return
				}
				_, _ = out.Read(make([]byte, 1))
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
				_ = cmd.Process.Kill()
				assert.EqualError(s.t, cmd.Wait(), "signal: killed", stderr.String())
			}
		})
	}
	writers.Wait()
}

type proved struct {
	Signed, Unsigned, Erased int
	Trimmed                  int `json:"past_retention"`
}

func (s *site) proved(args ...string) (p proved) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.verify(0, append(args, "--json")...)), &p))
	return p
}

func TestALedgerVerifiesAfterKillsErasureRetentionBackupAndMigration(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.shop(execlayer.Config{}, func(*execlayer.Layer) {})
		s.storm(40 * day)
		s.checkpoint()
		require.Zero(t, s.proved().Trimmed)
		s.storm(0)
		s.shop(execlayer.Config{}, func(*execlayer.Layer) {}) // applies retention
		s.checkpoint()

		erase := exec.Command(command, "erase", "--ledger", s.where, "--grep", "customer3@example.com", "--yes")
		out, _ := erase.CombinedOutput()
		require.Contains(t, []int{0, 4}, erase.ProcessState.ExitCode(), "%s", out) // 4 if a kill has left one of hers unknown
		s.checkpoint()
		before := s.proved()
		t.Logf("%+v", before)
		require.Positive(t, min(before.Erased, before.Trimmed, before.Signed-before.Trimmed))
		require.Zero(t, before.Unsigned)

		file, other := s.where, s.path("moved.db")
		if s.isFile() {
			other = postgres.Database(t)
		} else {
			file = other
		}
		s.run(0, "migrate", "--to", other, "--yes")
		s.run(0, "backup", "backup.db", "--ledger", file)
		for _, where := range []string{other, s.path("backup.db")} {
			s.where = where
			after := s.proved()
			after.Unsigned = 0 // a migration pauses the ledger, which is an event
			require.Equal(t, before, after)
			s.run(0, "checkpoint", "--signing-key", "audit.key")
			require.Zero(t, s.proved().Unsigned)
		}
	})
}

func TestALedgerFromTheFirstReleaseCanStartALog(t *testing.T) {
	packed, err := os.ReadFile("../../internal/records/testdata/format1.bolt.gz")
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	golden, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	s := newSite(t)
	require.NoError(t, os.WriteFile(s.where, golden, 0o600))
	s.checkpoint()
	p := s.proved()
	require.Positive(t, p.Signed)
	require.Zero(t, p.Unsigned)
}

func TestAnErasedCustomerIsInNoByteAndIsNotRefundedAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const address = "ada@example.com"
		s.approvedRefund(1)
		s.shop(execlayer.Config{}, func(l *execlayer.Layer) {
			require.Equal(t, execlayer.Conflict, call(l, 1, 5, address).Status)
			require.Equal(t, execlayer.Denied, call(l, 2, -1, address).Status)
			require.Equal(t, execlayer.AwaitingApproval, call(l, 3, 50000, address).Status)
			require.Equal(t, execlayer.Succeeded, call(l, 3, 5, "bob@example.com").Status) // only its first round was hers
			require.Equal(t, execlayer.Succeeded, call(l, 4, 5, "eve@example.com").Status)
		})
		s.checkpoint()
		s.run(0, "erase", "--grep", address, "--yes")
		s.shop(execlayer.Config{}, func(l *execlayer.Layer) {
			require.Equal(t, execlayer.AlreadyDone, call(l, 1, 24900, address).Status)
		})
		require.Equal(t, []string{"1", "3", "4"}, s.refunds())
		require.Positive(t, s.proved().Erased)

		var stored []byte
		if s.isFile() {
			s.run(0, "compact")
			stored, _ = os.ReadFile(s.where)
		} else {
			stored = s.everyColumn()
		}
		require.True(t, bytes.Contains(stored, []byte("eve@example.com")))
		require.False(t, bytes.Contains(stored, []byte(address)))
	})
}

func TestOnlyATrustedKeysApprovalSends(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.run(0, "keygen", "maria")
		info, err := os.Stat(s.path("maria.key"))
		require.NoError(t, err)
		require.EqualValues(t, 0o600, info.Mode().Perm())
		public, err := os.ReadFile(s.path("maria.pub"))
		require.NoError(t, err)
		for i, key := range [][]string{nil, {"--signing-key", "audit.key"}, {"--signing-key", "maria.key"}} {
			require.Empty(t, s.refunds(), i)
			s.shop(execlayer.Config{TrustedKeys: []string{string(public)}}, func(l *execlayer.Layer) {
				id := call(l, 1, 24900, "").IntentID
				s.run(0, append([]string{"approve", id, "--as", "maria", "--yes", "--wait", "0s"}, key...)...)
			})
		}
		require.Len(t, s.refunds(), 1)
	})
}
