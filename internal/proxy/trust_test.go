package proxy_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/ledger"
)

func TestWithTrustedKeysOnlyASignedApprovalIsSent(t *testing.T) {
	signing, public, err := evidence.GenerateKey("maria")
	require.NoError(t, err)
	r := newRig(t, needsApproval)
	r.cfg.TrustedKeys = []string{public}
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	ctx, unsigned := r.operator()
	require.NoError(t, unsigned.Approve(ctx, r.await(ledger.AwaitingApproval).Ref(), ""))
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	r.requireEffects()

	desk, err := execlayer.New(r.store, execlayer.Config{NoWorker: true, Clock: r.clock, SigningKey: signing})
	require.NoError(t, err)
	defer desk.Close()
	require.NoError(t, desk.Approve(ctx, r.await(ledger.AwaitingApproval).Ref(), ""))
	c.server.reply(r.timed(c.server), says("edited"))
	r.await(ledger.Succeeded)
	r.requireEffects(a)
}
