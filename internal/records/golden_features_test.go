package records_test

import (
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// A second golden ledger holds what only some applications store: receipts, twins,
// accepted jobs, rechecks, signed approvals, erasures and the log of the trail.
var updateFeatures = flag.Bool("update-features", false, "write the golden ledger of optional features afresh: only if it was never released")

const (
	featuresLedger = "testdata/features.bolt.gz"
	featuresNotes  = "testdata/features.json"
)

// bankNotes is what a user would keep outside that ledger.
type bankNotes struct {
	Now                            time.Time
	Receipt, PublicKey, Checkpoint string
}

// bank is an application whose one tool opts in to everything.
type bank struct {
	*execlayer.Layer
	t       *testing.T
	clock   *execlayertest.Clock
	service *execlayertest.Service[purchase, string]
}

func newBank(t *testing.T, store ledger.Store, signing, public string) *bank {
	b := &bank{t: t, clock: execlayertest.NewClock()}
	b.service = &execlayertest.Service[purchase, string]{Clock: b.clock, Output: func(n int, in purchase) string { return in.Item + string(rune('0'+n)) }}
	var err error
	b.Layer, err = execlayer.New(store, execlayer.Config{
		Clock: b.clock, NoWorker: true, Logger: slog.New(slog.DiscardHandler), SigningKey: signing, TrustedKeys: []string{public},
		Policy: policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
			var in purchase
			if err := json.Unmarshal(c.Args, &in); err != nil || in.Cents > 100 {
				return policy.Decision{Level: policy.RequireApproval}, err
			}
			return policy.Decision{Level: policy.Execute}, nil
		}),
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	execlayer.MustWrap(b.Layer, execlayer.Tool[purchase, string]{
		Name: "pay", RunWithKey: b.service.RunWithKey, KeyFields: []string{"item"}, PerRequest: true, ConfirmRepeats: time.Hour,
		LookupAll: b.service.LookupAll, LookupLag: time.Minute, Recheck: time.Hour, RemoteID: func(id string) string { return id },
	})
	return b
}

func (b *bank) pay(want execlayer.Status, request string, in purchase, receipt string) execlayer.Reply {
	b.t.Helper()
	ctx := execlayer.WithRequest(execlayer.WithActor(b.t.Context(), execlayer.Actor{ID: "ann"}), execlayer.Request{ID: request})
	args, err := json.Marshal(in)
	require.NoError(b.t, err)
	reply := b.Call(execlayer.WithReceipt(ctx, receipt), "pay", args)
	require.Equal(b.t, want, reply.Status, reply.Message)
	return reply
}

func (b *bank) boss() context.Context {
	return execlayer.WithActor(b.t.Context(), execlayer.Actor{ID: "boss"})
}

func (b *bank) find(q ledger.Query) ledger.Record {
	b.t.Helper()
	found := drained(b.t, b.List(b.boss(), q))
	require.Len(b.t, found, 1)
	return found[0]
}

func (b *bank) ref(r execlayer.Reply) ledger.Ref {
	return b.find(ledger.Query{IDPrefix: r.IntentID}).Ref()
}

func writeFeatures(t *testing.T) {
	signing, public, err := evidence.GenerateKey("golden")
	require.NoError(t, err)
	dir := t.TempDir()
	store, backup := shopFile(t, filepath.Join(dir, "live.db")), filepath.Join(dir, "backup.db")
	b := newBank(t, store, signing, public)

	b.service.Script(execlayertest.DeliverTwice(0))
	b.pay(execlayer.Succeeded, "doubled", purchase{Item: "doubled"}, "")
	b.clock.Advance(time.Minute)
	require.NoError(t, b.RunDue(t.Context()))

	b.pay(execlayer.Succeeded, "mugs", purchase{Item: "mug"}, "")
	receipt := b.pay(execlayer.Succeeded, "mugs", purchase{Item: "mug"}, "").Receipt
	b.pay(execlayer.Succeeded, "mugs", purchase{Item: "mug"}, receipt)

	b.service.Script(execlayertest.Accept("job-1", time.Hour, nil), execlayertest.Accept("job-2", time.Hour, nil), execlayertest.StopHalfway)
	require.NoError(t, b.MarkFailed(b.boss(), b.ref(b.pay(execlayer.Pending, "job", purchase{Item: "job", Cents: 1}, "")), "bounced"))
	b.pay(execlayer.Pending, "job", purchase{Item: "job", Cents: 2}, "")
	b.pay(execlayer.Unknown, "half", purchase{Item: "half"}, "")

	require.NoError(t, b.Erase(b.boss(), b.ref(b.pay(execlayer.Succeeded, "erased", purchase{Item: "erased", Note: "4242-4242"}, "")), ""))
	require.NoError(t, b.Reject(b.boss(), b.ref(b.pay(execlayer.AwaitingApproval, "rejected", purchase{Item: "rejected", Cents: 900}, "")), "no"))
	require.NoError(t, b.Approve(b.boss(), b.ref(b.pay(execlayer.AwaitingApproval, "signed", purchase{Item: "signed", Cents: 900}, "")), "yes"))

	checkpoint, err := b.Checkpoint(t.Context(), signing)
	require.NoError(t, err)
	require.NoError(t, store.Backup(t.Context(), backup, nil))
	pack(t, backup, featuresLedger)
	require.NoError(t, os.WriteFile(featuresNotes, []byte(indented(t, bankNotes{b.clock.Now(), receipt, public, string(checkpoint)})+"\n"), 0o644))
}

func TestALedgerWithEveryOptionalFeature(t *testing.T) {
	t.Parallel()
	if *updateFeatures {
		writeFeatures(t)
	}
	text, err := os.ReadFile(featuresNotes)
	require.NoError(t, err)
	var notes bankNotes
	require.NoError(t, json.Unmarshal(text, &notes))
	store := shopFile(t, unpack(t, featuresLedger))
	b := newBank(t, store, "", notes.PublicKey)
	b.clock.Set(notes.Now)

	require.Contains(t, b.pay(execlayer.Succeeded, "doubled", purchase{Item: "doubled"}, "").Message, "doubled1, doubled2")
	require.JSONEq(t, `"mug4"`, string(b.pay(execlayer.Succeeded, "mugs", purchase{Item: "mug"}, notes.Receipt).Output))
	for _, item := range []string{"mug", "job", "half", "erased"} {
		b.pay(execlayer.Held, "later", purchase{Item: item}, "")
	}
	b.pay(execlayer.AwaitingApproval, "later", purchase{Item: "rejected", Cents: 1}, "")
	require.NoError(t, b.MarkFailed(b.boss(), b.find(ledger.Query{RemoteID: "job-1"}).Ref(), "bounced"))
	require.Equal(t, ledger.Accepted, b.find(ledger.Query{RemoteID: "job-2"}).State)
	require.True(t, b.find(ledger.Query{States: []ledger.State{ledger.Unknown}}).Partial)
	require.Empty(t, b.service.Requests())

	require.NoError(t, b.RunDue(t.Context()))
	require.Len(t, b.service.Effects(), 1)
	require.Equal(t, "signed", b.service.Effects()[0].In.Item)
	b.clock.Advance(time.Minute)
	require.NoError(t, b.RunDue(t.Context()))
	require.Equal(t, 6, b.service.Lookups(), "rechecks of two mugs, the bounced job and the signed payment; the live job; the half batch")

	require.NoError(t, b.Verify(b.boss(), nil))
	keys, err := evidence.ParsePublicKeys(notes.PublicKey)
	require.NoError(t, err)
	kept, err := keys.OpenCheckpoint([]byte(notes.Checkpoint))
	require.NoError(t, err)
	db, err := records.Open(t.Context(), store)
	require.NoError(t, err)
	_, err = evidence.Verify(t.Context(), db, evidence.Checking{Keys: keys, Kept: []evidence.Statement{kept}, Now: b.clock.Now()})
	require.NoError(t, err)
}
