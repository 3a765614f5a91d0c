package evidence_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy/policyfile"
)

const (
	day   = 24 * time.Hour
	rules = `rules:
  - {name: banned, when: 'args.cents < 0', level: deny}
  - {name: huge, when: 'args.cents > 100000', level: require_approval, approvals: 2}
  - {name: large, when: 'args.cents > 10000', level: require_approval, approvers: [manager]}
  - {name: small, level: execute}`
)

type refund struct {
	Order int64  `json:"order"`
	Cents int64  `json:"cents"`
	Email string `json:"email,omitempty"`
	Card  string `json:"card,omitempty"`
}

type receipt struct {
	Email string `json:"email"`
}

type keyPair struct{ signing, public string }

func newKey(t testing.TB, name string) (k keyPair) {
	var err error
	k.signing, k.public, err = evidence.GenerateKey(name)
	require.NoError(t, err)
	return k
}

// shop is an application with a bank, and an intruder's access to its ledger.
type shop struct {
	*execlayer.Layer
	t     *testing.T
	store ledger.Store
	db    *records.DB
	clock *execlayertest.Clock
	bank  *execlayertest.Service[refund, receipt]
	key   keyPair // for checkpoints
}

func newShop(t *testing.T, cfg execlayer.Config) *shop {
	t.Parallel()
	s := &shop{t: t, store: memledger.New(), clock: execlayertest.NewClock(), key: newKey(t, "audit")}
	s.bank = &execlayertest.Service[refund, receipt]{Clock: s.clock, Output: func(_ int, r refund) receipt { return receipt{r.Email} }}
	s.Layer = s.open(s.store, cfg)
	execlayer.MustWrap(s.Layer, execlayer.Tool[refund, receipt]{
		Name: "refund", RunWithKey: s.bank.RunWithKey, KeyFields: []string{"order"}, SecretFields: []string{"card"},
		Undo: func(context.Context, refund, receipt) error { return nil },
	})
	var err error
	s.db, err = records.Open(t.Context(), s.store)
	require.NoError(t, err)
	return s
}

// open returns another process's layer, which has no tools.
func (s *shop) open(store ledger.Store, cfg execlayer.Config) *execlayer.Layer {
	var err error
	cfg.Policy, err = policyfile.Parse("rules", []byte(rules))
	require.NoError(s.t, err)
	cfg.Clock, cfg.NoWorker, cfg.SealKeys, cfg.Logger = s.clock, true, [][]byte{make([]byte, 32)}, slog.New(slog.DiscardHandler)
	l, err := execlayer.New(store, cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = l.Close() })
	return l
}

func as(name string, roles ...string) context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: name, Roles: roles})
}

func (s *shop) call(want execlayer.Status, args string) string {
	s.t.Helper()
	s.clock.Advance(time.Second)
	reply := s.Call(as("agent"), "refund", []byte(args))
	require.Equal(s.t, want, reply.Status, reply.Message)
	return reply.IntentID
}

func (s *shop) get(id string) ledger.Record {
	s.t.Helper()
	r, err := s.Get(as("operator"), id)
	require.NoError(s.t, err)
	return r
}

func (s *shop) approve(through *execlayer.Layer, id, name string) {
	s.t.Helper()
	s.clock.Advance(time.Second)
	require.NoError(s.t, through.Approve(as(name, "manager"), s.get(id).Ref(), "saw the photos"))
}

func (s *shop) runDue() {
	s.t.Helper()
	require.NoError(s.t, s.RunDue(s.t.Context()))
}

// approved returns a refund that maria has approved, and that has been made.
func (s *shop) approved() string {
	s.t.Helper()
	id := s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900,"email":"ada@example.com"}`)
	s.approve(s.Layer, id, "maria")
	s.runDue()
	return id
}

func (s *shop) events(kind ledger.EventKind) (found []ledger.Event) {
	for e, err := range s.Audit(as("operator"), ledger.AuditQuery{}) {
		require.NoError(s.t, err)
		if e.Kind == kind {
			found = append(found, e)
		}
	}
	return found
}

func (s *shop) checkpoint() string {
	s.t.Helper()
	signed, err := s.Checkpoint(s.t.Context(), s.key.signing)
	require.NoError(s.t, err)
	return string(signed)
}

func (s *shop) verify(kept string) (evidence.Report, error) {
	keys, err := evidence.ParsePublicKeys(s.key.public)
	require.NoError(s.t, err)
	c := evidence.Checking{Keys: keys, Now: s.clock.Now()}
	if kept != "" {
		c.Kept, err = keys.OpenKept(kept)
		require.NoError(s.t, err)
	}
	return evidence.Verify(s.t.Context(), s.db, c)
}

func (s *shop) sound(kept string) evidence.Report {
	s.t.Helper()
	report, err := s.verify(kept)
	require.NoError(s.t, err)
	return report
}

func (s *shop) unsound(kept, why string) {
	s.t.Helper()
	_, err := s.verify(kept)
	require.ErrorIs(s.t, err, ledger.ErrDamaged)
	require.ErrorContains(s.t, err, why)
}

// forge rewrites a record, with its indexes, as an intruder who knows the format would.
func (s *shop) forge(id string, edit func(*machine.Record)) {
	s.t.Helper()
	old, forged := s.load(id), s.load(id)
	edit(&forged)
	forged.Change.Dirty = true
	require.NoError(s.t, s.db.Commit(s.t.Context(), records.Update{Old: &old, New: &forged}))
}

func (s *shop) load(id string) machine.Record {
	r, err := s.db.Load(s.t.Context(), id)
	require.NoError(s.t, err)
	return r
}

// entries returns what is stored under a prefix, which may be empty.
func (s *shop) entries(prefix string) (all []ledger.Entry) {
	for r := (ledger.Range{From: prefix, To: prefix + "\xff\xff"}); ; {
		page, err := s.store.Scan(s.t.Context(), r)
		require.NoError(s.t, err)
		if len(page) == 0 {
			return all
		}
		all, r.From = append(all, page...), page[len(page)-1].Key+"\x00"
	}
}

// put stores a value, or deletes the key if that is nil.
func (s *shop) put(key string, value []byte) {
	_, err := s.store.Swap(s.t.Context(), ledger.Change{Key: key, Value: value, Expect: ledger.AnyVersion})
	require.NoError(s.t, err)
}

// restore makes what is under a prefix as it was.
func (s *shop) restore(prefix string, was []ledger.Entry) {
	for _, e := range s.entries(prefix) {
		s.put(e.Key, nil)
	}
	for _, e := range was {
		s.put(e.Key, e.Value)
	}
}

func (s *shop) holds(text string) bool {
	for _, e := range s.entries("") {
		if bytes.Contains(e.Value, []byte(text)) {
			return true
		}
	}
	return false
}

// hooked is a store that lets a test stand in for its swaps.
type hooked struct {
	ledger.Store
	swap func(apply func() error) error
}

func (h *hooked) Swap(ctx context.Context, changes ...ledger.Change) (v ledger.Version, err error) {
	if h.swap == nil {
		return h.Store.Swap(ctx, changes...)
	}
	err = h.swap(func() error {
		v, err = h.Store.Swap(ctx, changes...)
		return err
	})
	return v, err
}

// trailOn returns a writer of the audit trail that goes through store.
func (s *shop) trailOn(store ledger.Store) *records.Trail {
	db, err := records.Open(s.t.Context(), store)
	require.NoError(s.t, err)
	return db.Trail()
}
