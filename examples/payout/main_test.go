package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

func TestAPayoutThatBouncesIsSentOnceToEachAccount(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	service := &bank{paid: map[string]bool{}}
	require.NoError(t, run(t.Context(), &out, service))

	require.Equal(t, []PayoutArgs{{"2026-114", "old account", 90000}, {"2026-114", "new account", 90000}}, service.transfers)
	answers := regexp.MustCompile(`(?m)^  (webhook \d+|\w+)`).FindAllString(out.String(), -1)
	require.Equal(t, "  webhook 503  pending  pending  webhook 200  succeeded  webhook 200  undone  invalid  pending  pending  webhook 200  webhook 200  succeeded",
		strings.Join(answers, ""))
	require.Contains(t, out.String(), "reversed: the account is closed")
}

// Nobody has heard of the bounce, and the person who presses is not the one who asked.
func TestTheButtonSendsOnceWhoeverPressesIt(t *testing.T) {
	t.Parallel()
	layer, err := execlayer.Open(filepath.Join(t.TempDir(), "agent.db"), execlayer.Config{})
	require.NoError(t, err)
	defer layer.Close()
	service, d := &bank{}, &desk{layer: layer}
	require.NoError(t, d.wrap(service))
	ann, bob := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ann"}), execlayer.WithActor(t.Context(), execlayer.Actor{ID: "bob"})
	args := []byte(`{"invoice":"1","account":"a","cents":100}`)
	id := layer.Call(ann, "payout", args).IntentID
	bounce := func() ledger.Ref {
		r, err := layer.Get(ann, id)
		require.NoError(t, err)
		require.NoError(t, layer.MarkUndone(ann, r.Ref(), "returned"))
		r, err = layer.Get(ann, id)
		require.NoError(t, err)
		return r.Ref()
	}
	press := func(button ledger.Ref, want execlayer.Status) {
		reply, err := d.sendAgain(bob, id, button, args)
		require.NoError(t, err)
		require.Equal(t, want, reply.Status, reply.Message)
	}

	button := bounce()
	press(button, execlayer.Pending)
	press(button, execlayer.Pending)
	bounce()
	press(button, execlayer.Undone)
	require.Len(t, service.transfers, 2)
}
