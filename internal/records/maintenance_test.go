package records_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

// buyMany makes more intents than Prune and Verify take in one batch.
func (s *shop) buyMany(ctx context.Context, t *testing.T) int {
	const n = 300
	for i := range n {
		s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: fmt.Sprint("item ", i)})
	}
	return n
}

func entriesUnder(t *testing.T, store ledger.Store, prefix string) []ledger.Entry {
	t.Helper()
	all, err := store.Scan(t.Context(), ledger.Range{Limit: 1000})
	require.NoError(t, err)
	return slices.DeleteFunc(all, func(e ledger.Entry) bool { return !strings.HasPrefix(e.Key, prefix) })
}

func overwrite(t *testing.T, store ledger.Store, key string, value []byte) {
	t.Helper()
	_, err := store.Swap(t.Context(), ledger.Change{Key: key, Value: value, Expect: ledger.AnyVersion})
	require.NoError(t, err)
}

func TestPruneForgetsOnlyWhatSettledBeforeTheTime(t *testing.T) {
	t.Parallel()
	s, ctx := newShop(t, memledger.New()), asShopper(t, "r1")
	old := s.buyMany(ctx, t)
	s.clock.Advance(time.Hour)
	s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "at the very time"})

	var progress []int
	n, err := s.Prune(asManager(t), s.clock.Now(), func(n int) { progress = append(progress, n) })
	require.NoError(t, err)
	require.Equal(t, old, n)
	require.IsIncreasing(t, progress)
	require.Equal(t, old, progress[len(progress)-1])
	require.NoError(t, s.Verify(asManager(t), nil))
	audit := s.view(t).Audit
	require.Equal(t, ledger.Event{
		Time: s.clock.Now(), Kind: ledger.EventPruned, Actor: "max", Detail: "300 intents last updated before 2026-01-05T10:00:00Z",
	}, audit[len(audit)-1])

	s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "at the very time"})
	s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "item 0"})
	require.Equal(t, s.sent[:1], s.sent[old+1:], "a pruned call is sent again, under the key that it had")
}

func TestPruneKeepsWhatIsUnsettledFlaggedOrInAnOpenTransaction(t *testing.T) {
	t.Parallel()
	store := memledger.New()
	s, ctx := newShop(t, store), asShopper(t, "r1")
	s.stock(t)
	contradicted := s.record(t, s.expect(ctx, t, execlayer.Failed, "buy", purchase{Item: "flagged", Note: "refuse"}).IntentID)
	require.NoError(t, s.MarkSucceeded(asManager(t), contradicted.Ref(), nil, "it arrived"))
	require.Error(t, s.Transact(ctx, "open", func(ctx context.Context) error {
		s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "bound"})
		s.expect(ctx, t, execlayer.Unknown, "buy", purchase{Item: "open step", Note: "lose"})
		return nil
	}))
	s.clock.Advance(time.Second)

	_, err := s.Prune(asManager(t), s.clock.Now(), nil)
	require.NoError(t, err)
	var kept []string
	for _, r := range s.view(t).Records {
		p := purchase{Item: r.Tool}
		_ = json.Unmarshal(r.Args, &p) // a transaction has none
		kept = append(kept, p.Item)
	}
	require.ElementsMatch(t, []string{"holding", "draft", "awaiting", "due", "flagged", "@transaction", "bound", "open step"}, kept)
	require.Empty(t, entriesUnder(t, store, "k"), "the key of a pruned second round")
	require.NoError(t, s.Verify(asManager(t), nil))
	s.expect(ctx, t, execlayer.Limited, "buy", purchase{Item: "over the cap", Cents: 41})
}

func TestPruneKeepsToItsOperatorsTenant(t *testing.T) {
	t.Parallel()
	s := newShop(t, memledger.New())
	other := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "bob", Tenant: "other"})
	s.expect(other, t, execlayer.Succeeded, "buy", purchase{Item: "tea"})
	s.buyMany(asShopper(t, "r1"), t)
	s.clock.Advance(time.Hour)
	n, err := s.Prune(other, s.clock.Now(), nil)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.False(t, slices.ContainsFunc(s.view(t).Records, func(r ledger.Record) bool { return r.Actor.Tenant == "other" }))
}

// interposed calls before ahead of each swap.
type interposed struct {
	ledger.Store
	before func()
}

func (s *interposed) Swap(ctx context.Context, changes ...ledger.Change) (ledger.Version, error) {
	s.before()
	return s.Store.Swap(ctx, changes...)
}

func TestPruneSparesAnIntentThatIsAskedForAgainMeanwhile(t *testing.T) {
	t.Parallel()
	store := &interposed{memledger.New(), func() {}}
	pruner, app := newShop(t, store), newShop(t, store.Store)
	app.expect(asShopper(t, "r1"), t, execlayer.Failed, "buy", purchase{Item: "tea", Note: "refuse"})
	app.clock.Advance(time.Hour)
	pruner.clock.Advance(time.Hour)
	store.before = sync.OnceFunc(func() { app.expect(asShopper(t, "r2"), t, execlayer.Succeeded, "buy", purchase{Item: "tea"}) })

	n, err := pruner.Prune(asManager(t), pruner.clock.Now(), nil)
	require.NoError(t, err)
	require.Zero(t, n)
	app.expect(asShopper(t, "r3"), t, execlayer.Succeeded, "buy", purchase{Item: "tea"})
	require.Len(t, app.sent, 2)
}

func TestPruneAndVerifyRefuseTheWrongPersonOrTime(t *testing.T) {
	t.Parallel()
	s := newShop(t, memledger.New())
	s.expect(asShopper(t, "r1"), t, execlayer.Succeeded, "buy", purchase{Item: "tea"})
	s.clock.Advance(time.Hour)
	for _, before := range []time.Time{{}, s.clock.Now().Add(time.Second)} {
		_, err := s.Prune(asManager(t), before, nil)
		require.ErrorContains(t, err, "a time in the past")
	}
	_, err := s.Prune(t.Context(), s.clock.Now(), nil)
	require.ErrorIs(t, err, execlayer.ErrForbidden)
	require.ErrorIs(t, s.Verify(t.Context(), nil), execlayer.ErrForbidden)
	require.ErrorIs(t, s.Verify(asShopper(t, "r1"), nil), execlayer.ErrForbidden)
	require.Len(t, s.view(t).Records, 1)
}

func TestVerifyNoticesAnyLostRecordOrIndexEntryAndAnyUnreadableValue(t *testing.T) {
	t.Parallel()
	store := memledger.New()
	s := newShop(t, store)
	s.stock(t)
	s.view(t) // stores the audit trail
	for name, fault := range map[string]struct {
		prefixes string // of the keys that it strikes
		value    []byte
	}{"lost": {"iouxhk", nil}, "unreadable": {"iocptea", []byte{0x80}}} {
		for _, prefix := range fault.prefixes {
			entries := entriesUnder(t, store, string(prefix))
			require.NotEmpty(t, entries, "%c", prefix)
			for _, e := range entries {
				overwrite(t, store, e.Key, fault.value)
				require.ErrorIs(t, s.Verify(asManager(t), nil), ledger.ErrDamaged, "%s %q", name, e.Key)
				overwrite(t, store, e.Key, e.Value)
			}
		}
	}
	require.NoError(t, s.Verify(asManager(t), nil))
}

func TestVerifyPassesALedgerThatChangesUnderIt(t *testing.T) {
	t.Parallel()
	s, ctx := newShop(t, memledger.New()), asShopper(t, "r1")
	n := s.buyMany(ctx, t)
	checked := 0
	require.NoError(t, s.Verify(asManager(t), func(records int) { checked = records }))
	require.Equal(t, n, checked)

	var work sync.WaitGroup
	done := make(chan struct{})
	work.Go(func() {
		defer close(done)
		for i := range 100 {
			s.Call(ctx, "sample", fmt.Appendf(nil, `{"item":"%d"}`, i))
			s.clock.Advance(10 * time.Minute)
			_ = s.RunDue(ctx)
			_, _ = s.Prune(asManager(t), s.clock.Now().Add(-5*time.Hour), nil)
		}
	})
	defer work.Wait()
	for {
		require.NoError(t, s.Verify(asManager(t), nil))
		select {
		case <-done:
			return
		default:
		}
	}
}

func TestALedgerCopiedBetweenBackendsAnswersAsTheOriginal(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, memory, last := shopFile(t, filepath.Join(dir, "first.db")), memledger.New(), shopFile(t, filepath.Join(dir, "last.db"))
	original := newShop(t, first)
	original.stock(t)
	want := original.view(t)
	require.NoError(t, ledger.Copy(t.Context(), memory, first, nil))
	require.NoError(t, ledger.Copy(t.Context(), last, memory, nil))
	for _, store := range []ledger.Store{memory, last} {
		s := newShop(t, store)
		s.clock.Set(want.Now)
		require.Equal(t, want, s.view(t))
		s.requireStock(t)
	}
}

func TestALedgerOfANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	store := memledger.New()
	overwrite(t, store, "v", []byte("2"))
	_, err := openShop(store, execlayertest.NewClock())
	require.ErrorContains(t, err, "has format 2, and this version of execlayer reads only format 1: upgrade execlayer")
	require.NotErrorIs(t, err, ledger.ErrDamaged)
	require.Len(t, entriesUnder(t, store, ""), 1)
}

func TestARecordWithAFieldFromANewerVersionIsNeitherSentAgainNorRewritten(t *testing.T) {
	t.Parallel()
	store := memledger.New()
	s, ctx := newShop(t, store), asShopper(t, "r1")
	id := s.expect(ctx, t, execlayer.Succeeded, "buy", purchase{Item: "tea"}).IntentID
	key, newer := entriesUnder(t, store, "i")[0].Key, wire.Marshal(&struct {
		Future int `wire:"200"`
	}{1})
	overwrite(t, store, key, newer)

	s.expect(ctx, t, execlayer.Unavailable, "buy", purchase{Item: "tea"})
	_, err := s.Get(asManager(t), id)
	require.ErrorContains(t, err, "stored by a newer version: upgrade")
	require.NotErrorIs(t, err, ledger.ErrDamaged)
	require.Len(t, s.sent, 1)
	require.Equal(t, newer, entriesUnder(t, store, "i")[0].Value)
}
