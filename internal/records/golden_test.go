package records_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// The golden ledger stands for every ledger in use. If a released format fails
// these tests, mend the code and leave the files alone.
var updateGolden = flag.Bool("update", false, "write the golden ledger afresh: only for a format that was never released")

const (
	goldenLedger = "testdata/format1.bolt.gz"
	goldenView   = "testdata/format1.json"
)

// purchase is the arguments of all of a shop's tools. Its Item picks what the policy and the service do.
type purchase struct {
	Item  string `json:"item"`
	Cents int64  `json:"cents,omitempty"`
	Card  string `json:"card,omitempty"`
	Note  string `json:"note,omitempty"`
}

type voucher struct {
	Item string `json:"item"`
	Code string `json:"code"`
}

type shopTool = execlayer.Tool[purchase, voucher]

// shop is a layer with no worker, and a service that notes all that it is sent.
type shop struct {
	*execlayer.Layer
	clock  *execlayertest.Clock
	during func() // runs inside each attempt

	mu   sync.Mutex
	sent []shopRequest
}

type shopRequest struct {
	purchase
	key string
}

func shopPolicy(_ context.Context, c policy.Call) (policy.Decision, error) {
	var p purchase
	err := json.Unmarshal(c.Args, &p)
	d := policy.Decision{Level: policy.Execute, Rule: "shopping", Version: "p1"}
	switch p.Item {
	case "draft":
		if c.Actor.ID == "ann" {
			d.Level = policy.Draft
		}
	case "awaiting", "rejected", "due":
		d.Level, d.Approvers, d.Reason = policy.RequireApproval, []string{"manager"}, "it is dear"
	}
	if p.Cents > 0 {
		d.Limits = []policy.Limit{{Name: "spend", Amount: p.Cents, Max: 100, Per: 24 * time.Hour}}
	}
	return d, err
}

func openShop(store ledger.Store, clock *execlayertest.Clock) (*shop, error) {
	layer, err := execlayer.New(store, execlayer.Config{
		Namespace: "shop", Clock: clock, NoWorker: true, Policy: policy.Func(shopPolicy), Logger: slog.New(slog.DiscardHandler),
		SealKeys: [][]byte{[]byte("0123456789abcdef")}, Versions: map[string]string{"app": "1.0"}, AuditRetention: 90 * 24 * time.Hour,
	})
	if err != nil {
		return nil, err
	}
	s := &shop{Layer: layer, clock: clock, during: func() {}}
	item := []string{"item"}
	for _, tool := range []shopTool{
		{Name: "buy", KeyFields: item, IgnoreFields: []string{"note"}, Undo: s.cancel},
		{Name: "charge", KeyFields: item, ServiceDedupes: 24 * time.Hour, SecretFields: []string{"card"}, SecretOutput: []string{"code"}},
		{Name: "sample", KeyFields: item, Retention: time.Hour},
		{Name: "tip", KeyFields: item, PerRequest: true},
		{Name: "write"},
	} {
		tool.RunWithKey, tool.Version, tool.RemoteID = s.send, "t1", func(v voucher) string { return "remote-" + v.Item }
		if _, err := execlayer.Wrap(layer, tool); err != nil {
			return nil, errors.Join(err, layer.Close())
		}
	}
	return s, nil
}

func newShop(t *testing.T, store ledger.Store) *shop {
	t.Helper()
	s, err := openShop(store, execlayertest.NewClock())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func shopFile(t *testing.T, path string, opts ...boltledger.Option) *boltledger.Store {
	t.Helper()
	store, err := boltledger.Open(path, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func (s *shop) send(_ context.Context, p purchase, key string) (voucher, error) {
	s.mu.Lock()
	s.sent = append(s.sent, shopRequest{p, key})
	s.mu.Unlock()
	s.during()
	switch p.Note {
	case "refuse":
		return voucher{}, retry.Refused(errors.New("out of stock"))
	case "lose":
		return voucher{}, errors.New("connection reset")
	}
	return voucher{p.Item, "code-of-" + p.Item}, nil
}

func (s *shop) cancel(ctx context.Context, p purchase, _ voucher) error {
	_, err := s.send(ctx, purchase{Item: "cancel " + p.Item}, execlayer.AttemptFrom(ctx).IdempotencyKey)
	return err
}

// expect makes a call, and requires its status.
func (s *shop) expect(ctx context.Context, t *testing.T, want execlayer.Status, tool string, p purchase) execlayer.Reply {
	t.Helper()
	reply := s.Call(ctx, tool, json.RawMessage(indented(t, p)))
	require.Equal(t, want, reply.Status, "%s %+v: %s", tool, p, reply.Message)
	return reply
}

func (s *shop) record(t *testing.T, id string) ledger.Record {
	t.Helper()
	r, err := s.Get(asManager(t), id)
	require.NoError(t, err)
	return r
}

func asShopper(t *testing.T, request string) context.Context {
	ctx := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ann", Tenant: "acme", Roles: []string{"clerk"}})
	return execlayer.WithRequest(ctx, execlayer.Request{ID: request, Conversation: "chat", Text: "Do the shopping.", Model: "m1"})
}

func asManager(t *testing.T) context.Context {
	return execlayer.WithActor(t.Context(), execlayer.Actor{ID: "max", Roles: []string{"manager"}})
}

func indented[T any](t *testing.T, v T) string {
	t.Helper()
	text, err := json.MarshalIndent(v, "", "\t")
	require.NoError(t, err)
	return string(text)
}

// shopView is all that an operator can read.
type shopView struct {
	Now     time.Time
	Records []ledger.Record
	Pauses  []ledger.Pause
	Audit   []ledger.Event
}

func (s *shop) view(t *testing.T) shopView {
	t.Helper()
	ctx := asManager(t)
	pauses, err := s.Pauses(ctx)
	require.NoError(t, err)
	return shopView{s.clock.Now(), drained(t, s.List(ctx, ledger.Query{})), pauses, drained(t, s.Audit(ctx, ledger.AuditQuery{}))}
}

func drained[T any](t *testing.T, items iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

var errSoldOut = errors.New("sold out")

// stock leaves a record in every state but Running, and one of everything else that a ledger stores.
func (s *shop) stock(t *testing.T) {
	t.Helper()
	ctx := asShopper(t, "r1")
	call := func(want execlayer.Status, tool string, p purchase) ledger.Ref {
		s.clock.Advance(time.Second)
		return s.record(t, s.expect(ctx, t, want, tool, p).IntentID).Ref()
	}
	call(execlayer.Succeeded, "sample", purchase{Item: "erased"})
	s.clock.Advance(2 * time.Hour)
	require.NoError(t, s.RunDue(ctx))

	call(execlayer.Succeeded, "buy", purchase{Item: "counted", Cents: 60})
	call(execlayer.Succeeded, "charge", purchase{Item: "sealed", Card: "4242-4242"})
	call(execlayer.Failed, "buy", purchase{Item: "failed", Note: "refuse"})
	call(execlayer.Failed, "buy", purchase{Item: "second round", Cents: 5, Note: "refuse"})
	call(execlayer.Succeeded, "buy", purchase{Item: "second round"})
	call(execlayer.Unknown, "write", purchase{Item: "holding", Note: "lose"})
	call(execlayer.Drafted, "buy", purchase{Item: "draft"})
	call(execlayer.AwaitingApproval, "buy", purchase{Item: "awaiting"})
	require.NoError(t, s.Reject(asManager(t), call(execlayer.AwaitingApproval, "buy", purchase{Item: "rejected"}), "too dear"))
	require.NoError(t, s.Approve(asManager(t), call(execlayer.AwaitingApproval, "charge", purchase{Item: "due", Card: "5555-4444"}), "fine"))
	require.NoError(t, s.Transact(ctx, "committed", func(ctx context.Context) error {
		s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "kept"})
		return nil
	}))
	require.ErrorIs(t, s.Transact(ctx, "aborted", func(ctx context.Context) error {
		s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "undone"})
		return errSoldOut
	}), errSoldOut)
	require.NoError(t, s.Pause(asManager(t), "tip", "under review"))
}

// requireStock checks that a ledger which was stocked still answers as it should.
func (s *shop) requireStock(t *testing.T) {
	t.Helper()
	ctx, sent := asShopper(t, "r1"), len(s.sent)
	replay := s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "counted", Cents: 60, Note: "reworded"})
	require.JSONEq(t, `{"item":"counted","code":"code-of-counted"}`, string(replay.Output))
	replay = s.expect(ctx, t, execlayer.Succeeded, "charge", purchase{Item: "sealed", Card: "4242-4242"})
	require.JSONEq(t, `{"item":"sealed","code":"code-of-sealed"}`, string(replay.Output))
	s.expect(ctx, t, execlayer.Conflict, "charge", purchase{Item: "sealed", Card: "4242-4243"})
	s.expect(ctx, t, execlayer.AlreadyDone, "sample", purchase{Item: "erased"})
	s.expect(ctx, t, execlayer.Conflict, "sample", purchase{Item: "erased", Note: "changed"})
	s.expect(ctx, t, execlayer.Failed, "buy", purchase{Item: "failed"})
	s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "second round"})
	s.expect(ctx, t, execlayer.Unknown, "write", purchase{Item: "holding", Note: "lose"})
	s.expect(asShopper(t, "r2"), t, execlayer.Held, "write", purchase{Item: "holding, reworded"})
	s.expect(ctx, t, execlayer.Drafted, "buy", purchase{Item: "draft"})
	s.expect(ctx, t, execlayer.AwaitingApproval, "buy", purchase{Item: "awaiting"})
	s.expect(ctx, t, execlayer.Denied, "buy", purchase{Item: "rejected"})
	s.expect(ctx, t, execlayer.Limited, "buy", purchase{Item: "over the cap", Cents: 41})
	s.expect(ctx, t, execlayer.Unavailable, "tip", purchase{Item: "paused"})
	for id, want := range map[string]execlayer.Status{"committed": execlayer.Succeeded, "aborted": execlayer.Undone} {
		require.Equal(t, want, execlayer.StatusOf(s.Transact(ctx, id, func(context.Context) error { panic("the steps ran again") })))
	}
	require.Empty(t, s.sent[sent:])
	require.NoError(t, s.Verify(asManager(t), nil))
}

// writeGolden takes a backup in the middle of an attempt, as a crash would leave it.
func writeGolden(t *testing.T) {
	dir := t.TempDir()
	store, backup := shopFile(t, filepath.Join(dir, "live.db")), filepath.Join(dir, "backup.db")
	s := newShop(t, store)
	s.stock(t)
	var view shopView
	s.during = func() {
		view = s.view(t)
		require.NoError(t, store.Backup(t.Context(), backup, nil))
	}
	s.expect(asShopper(t, "r1"), t, execlayer.Succeeded, "charge", purchase{Item: "running", Card: "3782-8224"})

	pack(t, backup, goldenLedger)
	require.NoError(t, os.WriteFile(goldenView, []byte(indented(t, view)+"\n"), 0o644))
}

// pack stores a ledger file as a golden one.
func pack(t *testing.T, path, golden string) {
	t.Helper()
	plain, err := os.ReadFile(path)
	require.NoError(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(plain)
	require.NoError(t, errors.Join(err, w.Close(), os.WriteFile(golden, packed.Bytes(), 0o644)))
}

// unpack returns the path of a copy of a golden ledger.
func unpack(t *testing.T, golden string) string {
	t.Helper()
	packed, err := os.ReadFile(golden)
	require.NoError(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	plain, err := io.ReadAll(r)
	require.NoError(t, err)
	require.NotContains(t, string(plain), "4242-4242")
	path := filepath.Join(t.TempDir(), "golden.db")
	require.NoError(t, os.WriteFile(path, plain, 0o600))
	return path
}

// openGolden opens a copy of the golden ledger, at the time when it was written.
func openGolden(t *testing.T) (*shop, shopView) {
	t.Helper()
	text, err := os.ReadFile(goldenView)
	require.NoError(t, err)
	var want shopView
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	require.NoError(t, d.Decode(&want))
	s := newShop(t, shopFile(t, unpack(t, goldenLedger)))
	s.clock.Set(want.Now)
	return s, want
}

func TestAFormat1Ledger(t *testing.T) {
	t.Parallel()
	if *updateGolden {
		writeGolden(t)
	}
	t.Run("reads as it was written", func(t *testing.T) {
		t.Parallel()
		s, want := openGolden(t)
		require.Equal(t, indented(t, want), indented(t, s.view(t)))
		for _, state := range []ledger.State{
			ledger.Draft, ledger.AwaitingApproval, ledger.Due, ledger.Running,
			ledger.Succeeded, ledger.Failed, ledger.Unknown, ledger.Rejected, ledger.Undone,
		} {
			require.NotEmpty(t, drained(t, s.List(asManager(t), ledger.Query{States: []ledger.State{state}})), state)
		}
		for _, r := range want.Records {
			found := drained(t, s.List(asManager(t), ledger.Query{IdempotencyKey: r.IdempotencyKey}))
			require.Equal(t, indented(t, []ledger.Record{r}), indented(t, found))
		}
	})
	t.Run("answers repeats and sends nothing", func(t *testing.T) {
		t.Parallel()
		s, _ := openGolden(t)
		s.requireStock(t)
		s.expect(asShopper(t, "r1"), t, execlayer.Succeeded, "buy", purchase{Item: "up to the cap", Cents: 40})
	})
	t.Run("has its work finished under the same keys", func(t *testing.T) {
		t.Parallel()
		s, was := openGolden(t)
		in := map[ledger.State]string{}
		for _, r := range was.Records {
			in[r.State] = r.ID
		}
		require.NoError(t, s.Approve(asManager(t), s.record(t, in[ledger.AwaitingApproval]).Ref(), ""))
		require.NoError(t, s.Submit(asManager(t), s.record(t, in[ledger.Draft]).Ref(), nil))
		s.clock.Advance(time.Minute)
		require.NoError(t, s.RunDue(t.Context()))
		require.ElementsMatch(t, []shopRequest{
			{purchase{Item: "due", Card: "5555-4444"}, in[ledger.Due]},
			{purchase{Item: "running", Card: "3782-8224"}, in[ledger.Running]},
			{purchase{Item: "awaiting"}, in[ledger.AwaitingApproval]},
			{purchase{Item: "draft"}, in[ledger.Draft]},
		}, s.sent)
		for _, sent := range s.sent {
			require.Equal(t, ledger.Succeeded, s.record(t, sent.key).State)
		}
	})
}

// A change to any of these would make a repeat of a stored intent a second effect.
func TestIdentitiesNeverChange(t *testing.T) {
	t.Parallel()
	s, ctx := newShop(t, memledger.New()), asShopper(t, "r1")
	s.expect(execlayer.WithIntent(ctx, "click", "7"), t, execlayer.Succeeded, "write", purchase{Item: "named"})
	s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "key fields"})
	s.expect(ctx, t, execlayer.Succeeded, "tip", purchase{Item: "key fields per request"})
	s.expect(ctx, t, execlayer.Succeeded, "write", purchase{Item: "request and arguments", Cents: 12, Note: "é <\n"})
	s.expect(ctx, t, execlayer.Failed, "buy", purchase{Item: "round 2", Note: "refuse"})
	s.expect(asShopper(t, "r2"), t, execlayer.Succeeded, "buy", purchase{Item: "round 2"})
	aborted, ok := errors.AsType[*execlayer.Error](s.Transact(ctx, "trip", func(ctx context.Context) error {
		s.expect(ctx, t, execlayer.Succeeded, "write", purchase{Item: "step"})
		s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "step with an undo"})
		return errSoldOut
	}))
	require.True(t, ok)
	outer := execlayer.MustWrap(s.Layer, shopTool{Name: "outer", KeyFields: []string{"item"}, Run: func(ctx context.Context, _ purchase) (voucher, error) {
		s.Call(ctx, "write", json.RawMessage(`{"item":"nested"}`))
		return voucher{}, nil
	}})
	_, err := outer(ctx, purchase{Item: "parcel"})
	require.NoError(t, err)
	approval := s.record(t, s.expect(ctx, t, execlayer.AwaitingApproval, "buy", purchase{Item: "awaiting"}).IntentID).Approval

	got := map[string]string{"transaction": aborted.Reply.IntentID, "approval": approval.ID}
	for _, r := range s.sent {
		got[r.Item] = r.key
	}
	require.Equal(t, map[string]string{
		"named":                    "8986d384-29a0-8840-955a-8fec69243763",
		"key fields":               "c8109235-9986-8483-9910-aec96f615106",
		"key fields per request":   "eeb55252-db4f-8246-a2c2-c57720ff8381",
		"request and arguments":    "d90eaf7d-49ee-8037-a411-cbbb5663d769",
		"nested":                   "a296a635-ce10-819d-bb0a-9cce5364964a",
		"round 2":                  "a8e8efd3-5b11-81df-9ff9-ad47f0a9eda0",
		"transaction":              "180c7c1a-d021-8693-92fc-35d8f9f8a844",
		"step":                     "234841a9-8c35-85f4-a500-89fffbd5f439",
		"step with an undo":        "11bad751-2dc1-830a-920e-695be7aa9201",
		"cancel step with an undo": "74644f42-5354-8e67-af15-37acff10721c",
		"approval":                 "8136cbfb-cbab-8678-a321-c8d171028e79",
	}, got)
}
