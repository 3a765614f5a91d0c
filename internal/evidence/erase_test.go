package evidence_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

const address = "ada@example.com"

func TestErasureReachesEveryRoundAndKeepsTheIdentity(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.call(execlayer.Denied, `{"order":2,"cents":-1,"email":"bob@example.com"}`)
	s.call(execlayer.AwaitingApproval, `{"order":1,"cents":50000,"email":"ada@example.com"}`)
	id := s.approved()
	kept := s.checkpoint()
	s.call(execlayer.Conflict, `{"order":1,"cents":1,"email":"ada@example.com"}`) // unsigned, and still in memory

	seen := s.get(id).Ref()
	require.NoError(t, s.Erase(as("dpo"), seen, "request 7731"))
	require.False(t, s.holds(address))
	require.True(t, s.holds("bob@example.com"))
	require.Positive(t, s.sound(kept).Erased)
	s.sound(kept + s.checkpoint())

	require.NoError(t, s.Erase(as("dpo"), seen, ""), "it may be given again")
	erased := s.events(ledger.EventErased)[0]
	require.Equal(t, []string{id, "dpo", "request 7731"}, []string{erased.IntentID, erased.Actor, erased.Detail})
	require.Equal(t, "maria", s.events(ledger.EventApproved)[0].Actor)

	s.call(execlayer.AlreadyDone, `{"order":1,"cents":24900,"email":"ada@example.com"}`)
	s.sound(s.checkpoint())
	require.Len(t, s.bank.Requests(), 1)
	require.False(t, s.holds(address))
}

func TestAnOpenOrChangedRecordIsNotErased(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	waiting := s.get(s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900,"email":"ada@example.com"}`))
	s.bank.Script(execlayertest.LoseReply)
	unknown := s.get(s.call(execlayer.Unknown, `{"order":2,"cents":1}`))
	for _, r := range []ledger.Record{waiting, unknown} {
		err := s.Erase(as("dpo"), r.Ref(), "")
		require.ErrorIs(t, err, execlayer.ErrStale)
		require.ErrorContains(t, err, "it is "+string(r.State))
		require.Equal(t, r, s.get(r.ID))
	}
	require.NoError(t, s.Reject(as("maria"), waiting.Ref(), ""))
	require.ErrorIs(t, s.Erase(as("dpo"), waiting.Ref(), ""), execlayer.ErrStale)
	stranger := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "dpo", Tenant: "other"})
	require.ErrorIs(t, s.Erase(stranger, s.get(waiting.ID).Ref(), ""), execlayer.ErrNotFound)
	require.True(t, s.holds(address))
}

func TestErasingAStepErasesItsUndo(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	var id string
	require.Error(t, s.Transact(as("agent"), "checkout", func(ctx context.Context) error {
		id = s.Call(ctx, "refund", []byte(`{"order":1,"cents":1,"email":"ada@example.com"}`)).IntentID
		require.ErrorContains(t, s.Erase(as("dpo"), s.get(id).Ref(), ""), "its transaction has not ended")
		return errors.New("out of stock")
	}))
	require.Equal(t, ledger.Undone, s.get(id).State)
	kept := s.checkpoint()
	require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
	require.False(t, s.holds(address))
	s.sound(kept)
}

func TestAnErasureBetweenACheckpointsReadAndItsWriteIsNotSignedOver(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	id, store := s.approved(), &hooked{Store: s.store}
	signer := s.open(store, execlayer.Config{})
	store.swap = func(apply func() error) error {
		store.swap = nil
		require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
		return apply()
	}
	_, err := signer.Checkpoint(t.Context(), s.key.signing)
	require.NoError(t, err)
	require.Positive(t, s.sound("").Events)
}

func TestAFlushThatIsTriedAgainDoesNotBringErasedTextBack(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	id, store := s.approved(), &hooked{Store: s.store}
	trail := s.trailOn(store)
	trail.Add(ledger.Event{Time: s.clock.Now(), Kind: ledger.EventCalled, IntentID: id, Detail: address})
	store.swap = func(apply func() error) error { return errors.Join(apply(), errors.New("connection lost")) }
	_, err := trail.Flush(t.Context())
	require.Error(t, err)

	require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
	store.swap = nil
	_, err = trail.Flush(t.Context())
	require.NoError(t, err)
	require.False(t, s.holds(address))
}

func TestAnOperatorsActionAndItsEventAreOneWrite(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.call(execlayer.Succeeded, `{"order":3,"cents":1}`)
	first := s.get(s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900}`))
	second := s.get(s.call(execlayer.AwaitingApproval, `{"order":2,"cents":24900}`))
	ctx := as("maria", "manager")
	for kind, act := range map[ledger.EventKind]func(*execlayer.Layer) error{
		ledger.EventApproved: func(l *execlayer.Layer) error { return l.Approve(ctx, first.Ref(), "") },
		ledger.EventRejected: func(l *execlayer.Layer) error { return l.Reject(ctx, second.Ref(), "") },
		ledger.EventPaused:   func(l *execlayer.Layer) error { return l.Pause(ctx, "refund", "") },
		ledger.EventPruned: func(l *execlayer.Layer) error {
			_, err := l.Prune(ctx, first.Created, nil)
			return err
		},
	} {
		store := &hooked{Store: s.store}
		l := s.open(store, execlayer.Config{})
		store.swap = func(apply func() error) error { // the process dies after one write
			store.swap = func(func() error) error { return ledger.ErrUnavailable }
			return apply()
		}
		require.NoError(t, act(l))
		require.Len(t, s.events(kind), 1, kind)
	}
}

func TestErasureReachesWhatRechecksKeep(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	execlayer.MustWrap(s.Layer, execlayer.Tool[refund, receipt]{
		Name: "credit", RunWithKey: s.bank.RunWithKey, Lookup: s.bank.Lookup, KeyFields: []string{"order"}, Recheck: time.Hour,
	})
	s.bank.Script(execlayertest.Refuse("no such account: " + address))
	s.Call(as("agent"), "credit", []byte(`{"order":1,"cents":1,"email":"ada@example.com"}`))
	id := s.Call(as("agent"), "credit", []byte(`{"order":1,"cents":2,"email":"ada@example.com"}`)).IntentID
	require.Len(t, s.load(id).FollowUps, 2)
	kept := s.checkpoint()

	require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
	s.clock.Advance(2 * time.Hour)
	s.runDue()
	s.sound(kept + s.checkpoint())
	require.False(t, s.holds(address))
	require.Zero(t, s.bank.Lookups(), "it has no arguments to look with")
}
