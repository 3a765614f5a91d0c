// Package evidence tampers with real ledgers, in a file and in PostgreSQL, and
// asks the built command what it can prove.
package evidence

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/testkit/pgtest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/policy/policyfile"
)

var (
	command  string
	postgres *pgtest.Server
)

func TestMain(m *testing.M) {
	if where := os.Getenv(envWriter); where != "" {
		log.Fatal(write(where))
	}
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "execlayer-evidence")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	command = filepath.Join(dir, "execlayer")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", command, "./cmd/execlayer").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	if postgres, err = pgtest.Start(); err != nil {
		return err
	}
	defer postgres.Close()
	m.Run()
	return nil
}

// site is a ledger, and a directory with the key "audit".
type site struct {
	t          *testing.T
	dir, where string
}

// onBoth runs a test on a new file, and on a new database.
func onBoth(t *testing.T, test func(*testing.T, *site)) {
	t.Run("bbolt", func(t *testing.T) { test(t, newSite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		s := newSite(t)
		s.where = postgres.Database(t)
		test(t, s)
	})
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	s.where = s.path("agent.db")
	s.run(0, "keygen", "audit")
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) isFile() bool { return !strings.Contains(s.where, "://") }

// run requires the command's exit code, and returns its output or, if it failed, its complaint.
func (s *site) run(code int, args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(command, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = s.dir, &stderr, append(os.Environ(), "EXECLAYER_LEDGER="+s.where)
	out, _ := cmd.Output()
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%s%s", out, &stderr)
	if code != 0 {
		return stderr.String()
	}
	return string(out)
}

// checkpoint makes a checkpoint, and adds it to those that are kept.
func (s *site) checkpoint() {
	s.t.Helper()
	kept, _ := os.ReadFile(s.path("kept"))
	require.NoError(s.t, os.WriteFile(s.path("kept"), append(kept, s.run(0, "checkpoint", "--signing-key", "audit.key")...), 0o600))
}

func (s *site) verify(code int, args ...string) string {
	s.t.Helper()
	return s.run(code, append([]string{"verify", "--public-key", "audit.pub", "--checkpoint", "kept"}, args...)...)
}

type store interface {
	ledger.Store
	io.Closer
}

func open(where string) (store, error) {
	if strings.Contains(where, "://") {
		return pgledger.Open(context.Background(), where)
	}
	return boltledger.Open(where)
}

type refund struct {
	Order int64  `json:"order"`
	Cents int64  `json:"cents"`
	Email string `json:"email"`
}

// withShop runs f on an application whose refunds are lines in the file at bank.
func withShop(where, bank string, cfg execlayer.Config, f func(*execlayer.Layer) error) (err error) {
	store, err := open(where)
	if err != nil {
		return err
	}
	defer store.Close()
	cfg.Policy, err = policyfile.Parse("rules", []byte(`rules:
  - {name: banned, when: 'args.cents < 0', level: deny}
  - {name: large, when: 'args.cents > 10000', level: require_approval}
  - {name: small, level: execute}`))
	if err != nil {
		return err
	}
	l, err := execlayer.New(store, cfg)
	if err != nil {
		return err
	}
	execlayer.MustWrap(l, execlayer.Tool[refund, refund]{
		Name: "refund", KeyFields: []string{"order"}, Timeout: time.Minute,
		Run: func(_ context.Context, r refund) (refund, error) {
			file, err := os.OpenFile(bank, os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
			if err != nil {
				return r, err
			}
			_, err = fmt.Fprintln(file, r.Order)
			return r, errors.Join(err, file.Close())
		},
	})
	return errors.Join(f(l), l.Close())
}

func (s *site) shop(cfg execlayer.Config, f func(*execlayer.Layer)) {
	s.t.Helper()
	cfg.NoWorker = true
	require.NoError(s.t, withShop(s.where, s.path("bank"), cfg, func(l *execlayer.Layer) error {
		f(l)
		return l.RunDue(s.t.Context())
	}))
}

// refunds returns the orders that the bank has refunded.
func (s *site) refunds() []string {
	bank, _ := os.ReadFile(s.path("bank"))
	return strings.Fields(string(bank))
}

func as(name string) context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: name})
}

func call(l *execlayer.Layer, order, cents int64, email string) execlayer.Reply {
	return l.Call(as("agent"), "refund", fmt.Appendf(nil, `{"order":%d,"cents":%d,"email":%q}`, order, cents, email))
}

// approvedRefund makes a refund of 24900 that maria approves, and returns its ID.
func (s *site) approvedRefund(order int64) (id string) {
	s.shop(execlayer.Config{}, func(l *execlayer.Layer) {
		id = call(l, order, 24900, "ada@example.com").IntentID
		s.run(0, "approve", id, "--as", "maria", "--yes", "--wait", "0s", "--note", "spoke to ada@example.com")
	})
	return id
}
