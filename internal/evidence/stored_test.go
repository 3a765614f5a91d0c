package evidence_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/policy/policyfile"
)

func TestASignatureLastsNoLongerThanTheToolsExpiry(t *testing.T) {
	s, desk := guardedShop(t)
	id := s.call(execlayer.AwaitingApproval, large)
	s.forge(id, func(r *machine.Record) { r.Terms.Expiry = 1000 * day })
	s.approve(desk, id, "maria")
	s.clock.Advance(2 * day)
	signed := s.load(id).Approval.Approvers
	s.approveAs(id, signed...)
	s.runDue()
	require.Empty(t, s.bank.Effects())
}

func TestAStoredWithinCountsOnlyWithItsParent(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	p, err := policyfile.Parse("rules", []byte("rules:\n  - {name: in, when: 'within == \"bulk\"', level: execute}\n  - {name: all, level: require_approval}"))
	require.NoError(t, err)
	l, err := execlayer.New(s.store, execlayer.Config{Policy: p, Clock: s.clock, NoWorker: true, TrustedKeys: []string{s.key.public}})
	require.NoError(t, err)
	defer l.Close()
	sent := 0
	execlayer.MustWrap(l, execlayer.Tool[refund, receipt]{Name: "wire", KeyFields: []string{"order"},
		Run: func(context.Context, refund) (receipt, error) { sent++; return receipt{}, nil }})
	id := l.Call(execlayer.WithRequest(as("agent"), execlayer.Request{ID: "r1"}), "wire", []byte(`{"order":1,"cents":5}`)).IntentID
	s.approve(s.Layer, id, "mallory")
	s.forge(id, func(r *machine.Record) { r.Within, r.Change.Began = "bulk", true })
	require.NoError(t, l.RunDue(t.Context()))
	require.Zero(t, sent)

	// The same note is believed once the request is a key of that tool and actor.
	parent := s.call(execlayer.Succeeded, `{"order":2,"cents":5}`)
	s.forge(parent, func(r *machine.Record) { r.Tool = "bulk" })
	s.approve(s.Layer, id, "mallory")
	s.forge(id, func(r *machine.Record) { r.RequestID, r.Within, r.Change.Began = parent, "bulk", true })
	require.NoError(t, l.RunDue(t.Context()))
	require.Equal(t, 1, sent)
}
