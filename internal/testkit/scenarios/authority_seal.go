package scenarios

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func sealScenarios(t *testing.T, open opener) {
	group(t, open, "secrets",
		aToolWithSecretsNeedsAKey,
		rotatingTheKeyChangesNoIdentity,
		aLostKeySendsNothingAndRepeatsNothing,
		aChangedSecretVoidsAnApproval,
		anEditKeepsAMaskedSecretAndSealsANewOne,
		undoIsGivenTheSecrets,
	)
}

const (
	sealedRefund = `{"order":1,"cents":24900,"reason":"hunter2"}`
	maskedRefund = `{"order":1,"cents":24900,"reason":"[secret]"}`
)

// secretRefunds is refunds in which the reason and the receipt are secret.
func (w *world) secretRefunds() refundTool {
	tool := w.refunds()
	tool.IgnoreFields, tool.SecretFields, tool.SecretOutput = nil, []string{"reason"}, []string{"id"}
	return tool
}

// sealing starts an app with one key for each of keys.
func (w *world) sealing(rules policy.Func, keys string, tools ...wrapper) *app {
	w.t.Helper()
	cfg := execlayer.Config{NoWorker: true, Policy: rules}
	for _, b := range []byte(keys) {
		cfg.SealKeys = append(cfg.SealKeys, bytes.Repeat([]byte{b}, 32))
	}
	return w.startWith(cfg, tools...)
}

// sentSecret requires that the bank's one refund came with this secret.
func (w *world) sentSecret(want string) {
	w.t.Helper()
	w.effects(1)
	require.Equal(w.t, want, w.bank.Effects()[0].In.Reason)
}

func aToolWithSecretsNeedsAKey(t *testing.T, w *world) {
	require.ErrorContains(t, wrap(w.secretRefunds())(w.start().Layer()), "SealKeys")
	_, err := execlayer.New(w.store, execlayer.Config{SealKeys: [][]byte{[]byte("password")}})
	require.ErrorContains(t, err, "SealKeys[0]")

	a, misspelt := w.sealing(managerOver100, "A"), w.secretRefunds()
	misspelt.SecretFields = []string{"raeson"}
	require.ErrorContains(t, wrap(misspelt)(a.Layer()), "raeson")
	misspelt.SecretFields, misspelt.SecretOutput = nil, []string{"di"}
	require.ErrorContains(t, wrap(misspelt)(a.Layer()), `"di"`)
}

func rotatingTheKeyChangesNoIdentity(_ *testing.T, w *world) {
	for name, keyFields := range map[string][]string{"a plain key": {"order"}, "a secret key": {"reason"}, "no key": nil} {
		w.run(name, func(t *testing.T, w *world) {
			tool := w.secretRefunds()
			tool.KeyFields = keyFields
			old := w.sealing(managerOver100, "A", wrap(tool))
			id := old.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", sealedRefund).IntentID
			seen := old.record(id)
			require.JSONEq(t, maskedRefund, string(seen.Args))

			rotated := w.sealing(managerOver100, "BA", wrap(tool))
			require.Equal(t, id, rotated.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", sealedRefund).IntentID)
			require.NoError(t, w.start().Layer().Approve(manager(), seen.Ref(), ""), "an approver needs no key")
			rotated.runDue()

			// The output was sealed under the new key alone.
			reply := w.sealing(managerOver100, "B", wrap(tool)).expect(as("alice", "r1"), execlayer.Succeeded, "refund", sealedRefund)
			require.JSONEq(t, `{"id":"r1"}`, string(reply.Output))
			require.JSONEq(t, `{"id":"[secret]"}`, string(old.record(id).Output))
			w.sentSecret("hunter2")
		})
	}
}

func aLostKeySendsNothingAndRepeatsNothing(t *testing.T, w *world) {
	right, wrong := w.sealing(managerOver100, "A", wrap(w.secretRefunds())), w.sealing(managerOver100, "B", wrap(w.secretRefunds()))
	id := right.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", sealedRefund).IntentID
	right.approve(manager(), id)
	wrong.runDue()
	require.Contains(t, wrong.expect(as("alice", "r1"), execlayer.Pending, "refund", sealedRefund).Message, "secret")
	w.requests(0)

	w.clock.Advance(time.Minute)
	right.runDue()
	require.Empty(t, wrong.expect(as("alice", "r1"), execlayer.AlreadyDone, "refund", sealedRefund).Output)
	w.sentSecret("hunter2")
}

func aChangedSecretVoidsAnApproval(t *testing.T, w *world) {
	a := w.sealing(managerOver100, "A", wrap(w.secretRefunds()))
	seen := a.ref(a.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", sealedRefund).IntentID)
	a.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", `{"order":1,"cents":24900,"reason":"swordfish"}`)
	require.ErrorIs(t, a.Layer().Approve(manager(), seen, ""), execlayer.ErrStale, "though the two look alike")
	a.runDue()
	w.requests(0)
}

func anEditKeepsAMaskedSecretAndSealsANewOne(_ *testing.T, w *world) {
	const kept, changed = `{"order": 1, "cents": 100, "reason": "[secret]"}`, `{"order":1,"cents":100,"reason":"swordfish"}`
	for name, c := range map[string]struct {
		hasTool          bool
		keys, edit, want string
	}{
		"kept with the tool":    {true, "A", kept, "hunter2"},
		"kept with the key":     {false, "A", kept, "hunter2"},
		"kept with neither":     {false, "", kept, "hunter2"},
		"changed with the tool": {true, "A", changed, "swordfish"},
		"changed with the key":  {false, "A", changed, "swordfish"},
		"changed with neither":  {false, "", changed, ""},
	} {
		w.run(name, func(t *testing.T, w *world) {
			a := w.sealing(aliceDrafts, "A", wrap(w.secretRefunds()))
			id := a.expect(as("alice", "r1"), execlayer.Drafted, "refund", sealedRefund).IntentID
			desk := a
			if !c.hasTool {
				desk = w.sealing(aliceDrafts, c.keys)
			}
			err := desk.Layer().Submit(staff("sam"), a.ref(id), []byte(c.edit))
			require.Contains(t, string(a.record(id).Args), "[secret]")
			a.runDue()
			if c.want == "" {
				require.Equal(t, execlayer.Invalid, execlayer.StatusOf(err))
				a.inState(id, ledger.Draft)
				w.requests(0)
				return
			}
			require.NoError(t, err)
			require.JSONEq(t, kept, string(a.record(id).Args))
			w.sentSecret(c.want)
			w.paid(100)
		})
	}
}

func undoIsGivenTheSecrets(t *testing.T, w *world) {
	s := w.saga()
	a := w.sealing(atLevel(policy.Execute), "A", s.reversible(w.secretRefunds()))
	s.ends(execlayer.Undone, s.transact(a, "t1", errCalledOff, 1))
	require.Equal(t, "r1", s.undos.Effects()[0].In.Reason)
}
