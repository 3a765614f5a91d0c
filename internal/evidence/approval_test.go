package evidence_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

const large = `{"order":1,"cents":24900,"card":"4242"}`

// guardedShop returns a shop that trusts one key, and a desk that signs with it.
func guardedShop(t *testing.T) (s *shop, desk *execlayer.Layer) {
	key := newKey(t, "managers")
	s = newShop(t, execlayer.Config{TrustedKeys: []string{newKey(t, "others").public, key.public}})
	return s, s.open(s.store, execlayer.Config{SigningKey: key.signing})
}

// approveAs makes a waiting record approved by approvers, behind the machine's back.
func (s *shop) approveAs(id string, approvers ...ledger.Approver) {
	s.forge(id, func(r *machine.Record) {
		now := s.clock.Now()
		r.State, r.Revisit, r.Wake, r.Asked = ledger.Due, now, now, now
		r.Approval.Approvers, r.Approval.Expires = approvers, now.Add(day)
	})
}

func TestASignedApprovalIsSentOnce(t *testing.T) {
	s, desk := guardedShop(t)
	id := s.call(execlayer.AwaitingApproval, large)
	require.ErrorIs(t, s.Approve(as("maria", "manager"), s.get(id).Ref(), ""), execlayer.ErrForbidden, "it has no signing key")
	s.approve(desk, id, "maria")
	s.runDue()
	require.Len(t, s.bank.Effects(), 1)
	kept := s.checkpoint()
	require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
	require.Contains(t, evidence.SignedBy(s.get(id).Approval.Approvers[0]), "managers+")
	s.sound(kept)
}

func TestAForgedApprovalSendsNothing(t *testing.T) {
	// edited has maria approve, and then changes the record.
	edited := func(edit func(*machine.Record)) func(*shop, *execlayer.Layer, string) {
		return func(s *shop, desk *execlayer.Layer, id string) {
			s.approve(desk, id, "maria")
			s.forge(id, edit)
		}
	}
	for name, forge := range map[string]func(s *shop, desk *execlayer.Layer, id string){
		"unsigned": func(s *shop, _ *execlayer.Layer, id string) {
			s.approve(s.open(s.store, execlayer.Config{}), id, "maria")
		},
		"signed by a stranger of the same name": func(s *shop, _ *execlayer.Layer, id string) {
			s.approve(s.open(s.store, execlayer.Config{SigningKey: newKey(s.t, "managers").signing}), id, "maria")
		},
		"copied from another round with the same arguments": func(s *shop, desk *execlayer.Layer, id string) {
			s.approve(desk, id, "maria")
			signed := s.get(id).Approval.Approvers
			require.NoError(s.t, s.Reject(as("maria"), s.get(id).Ref(), "on second thoughts"))
			s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24901}`)
			s.call(execlayer.AwaitingApproval, large)
			s.approveAs(id, signed...)
		},
		"copied from another intent": func(s *shop, desk *execlayer.Layer, id string) {
			other := s.call(execlayer.AwaitingApproval, `{"order":2,"cents":24900}`)
			s.approve(desk, other, "maria")
			s.approveAs(id, s.get(other).Approval.Approvers...)
			require.NoError(s.t, s.Reject(as("maria"), s.get(other).Ref(), ""))
		},
		"expired": func(s *shop, desk *execlayer.Layer, id string) {
			s.approve(desk, id, "maria")
			a := s.get(id).Approval.Approvers[0]
			s.clock.Advance(day)
			a.Time = s.clock.Now()
			s.approveAs(id, a)
		},
		"with its sealed arguments swapped before it was signed": func(s *shop, desk *execlayer.Layer, id string) {
			hidden := s.load(id)
			s.call(execlayer.AwaitingApproval, `{"order":1,"cents":10001,"card":"4242"}`)
			s.forge(id, func(r *machine.Record) { r.SealedArgs, r.SecretSum = hidden.SealedArgs, hidden.SecretSum })
			s.approve(desk, id, "maria")
		},
		"with another secret": func(s *shop, desk *execlayer.Layer, id string) {
			hidden := s.load(id)
			s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900,"card":"5555"}`)
			edited(func(r *machine.Record) { r.SealedArgs = hidden.SealedArgs })(s, desk, id)
		},
		"with another amount": edited(func(r *machine.Record) {
			r.Args, r.SealedArgs = bytes.Replace(r.Args, []byte("249"), []byte("999"), 1), nil
		}),
		"with another approver": edited(func(r *machine.Record) { r.Approval.Approvers[0].Actor.ID = "ceo" }),
		"with another key":      edited(func(r *machine.Record) { r.IdempotencyKey = machine.RoundKey(r.ID, 9) }),
		"with none at all":      edited(func(r *machine.Record) { r.Approval = nil }),
		"posing as an undo":     edited(func(r *machine.Record) { r.Approval, r.Undoes = nil, r.ID }),
	} {
		t.Run(name, func(t *testing.T) {
			s, desk := guardedShop(t)
			id := s.call(execlayer.AwaitingApproval, large)
			forge(s, desk, id)
			s.runDue()
			s.Call(as("agent"), "refund", []byte(large))
			s.runDue()
			require.Empty(t, s.bank.Requests())
			require.Equal(t, ledger.AwaitingApproval, s.get(id).State)
		})
	}
}

func TestOneSignatureDoesNotCountTwice(t *testing.T) {
	s, desk := guardedShop(t)
	id := s.call(execlayer.AwaitingApproval, `{"order":1,"cents":500000}`)
	s.approve(desk, id, "maria")
	maria := s.get(id).Approval.Approvers[0]
	s.approveAs(id, maria, maria)
	s.runDue()
	require.Empty(t, s.bank.Requests())
	require.Contains(t, s.get(id).Reason, "not signed by a trusted key")

	s.approve(desk, id, "max") // hers still counts
	s.runDue()
	require.Len(t, s.bank.Effects(), 1)
}

func TestAnUnsignedApprovalDoesNotRideOnARoundThatStartsAgain(t *testing.T) {
	s, _ := guardedShop(t)
	id := s.call(execlayer.AwaitingApproval, large)
	s.approve(s.open(s.store, execlayer.Config{}), id, "maria")
	s.forge(id, func(r *machine.Record) { r.State, r.Settled = ledger.Failed, s.clock.Now() })
	s.call(execlayer.AwaitingApproval, large)
	require.Empty(t, s.bank.Requests())
}

func TestASignedApprovalCoversARetry(t *testing.T) {
	s, desk := guardedShop(t)
	s.bank.Script(execlayertest.NotApplied)
	id := s.call(execlayer.AwaitingApproval, large)
	s.approve(desk, id, "maria")
	for range 3 {
		s.runDue()
		s.clock.Advance(time.Minute)
	}
	require.Len(t, s.bank.Effects(), 1)
}

func TestBadKeysAreRefusedAndNeverQuoted(t *testing.T) {
	key := newKey(t, "a")
	for why, cfg := range map[string]execlayer.Config{
		"TrustedKeys[0]: it is a signing key": {TrustedKeys: []string{key.signing}},
		"TrustedKeys[1]: it is empty":         {TrustedKeys: []string{key.public, ""}},
		"is not a public key":                 {TrustedKeys: []string{"a.pub"}},
		"SigningKey: it is a public key":      {SigningKey: key.public},
		"cut short":                           {SigningKey: key.signing[:len(key.signing)-4]},
		"would not count":                     {SigningKey: key.signing, TrustedKeys: []string{newKey(t, "a").public}},
	} {
		_, err := execlayer.New(memledger.New(), cfg)
		require.ErrorContains(t, err, why)
		require.NotContains(t, err.Error(), key.signing[30:50])
	}
	for _, name := range []string{"", "two words", "a+b", "bell\a"} {
		_, _, err := evidence.GenerateKey(name)
		require.ErrorContains(t, err, "a key's name")
	}
}
