package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// The arguments of the application's two releases.
type (
	argsV1 struct {
		Order int `json:"order"`
		Cents int `json:"cents,omitempty"`
	}
	argsV2 struct {
		Order int    `json:"order"`
		Cents int    `json:"amount_cents,omitempty"`
		Memo  string `json:"memo,omitempty"`
	}
)

// owed is what every call for an order asks for. Every third order needs approval.
func owed(order int) int {
	if order%3 == 0 {
		return 249_00 + order
	}
	return 1 + order%99
}

// replica is one process of one release.
type replica struct {
	*execlayer.Layer
	tool, amount string
}

func (r *replica) refund(order int) execlayer.Reply {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "agent"})
	return r.Call(ctx, r.tool, fmt.Appendf(nil, `{"order":%d,%q:%d}`, order, r.amount, owed(order)))
}

// fleet is the replicas that are up, and the bank behind them, which ignores keys.
type fleet struct {
	bank
	t      *testing.T
	ledger string
	up     atomic.Pointer[[]*replica]

	sent, calls atomic.Int64
	approved    sync.Map // the orders for which a person has pressed Approve
}

// declare returns what the two releases' tools have in common. Every fifth reply is lost.
func declare[In any](f *fleet, fields func(In) (order, cents int)) execlayer.Tool[In, string] {
	ask := func(ctx context.Context, path string, in In) bool {
		order, cents := fields(in)
		if _, ok := f.approved.Load(order); !ok && owed(order) >= 100_00 || cents != owed(order) {
			f.t.Errorf("%s was asked for %d on order %d, which nobody allowed", path, cents, order)
		}
		return f.decide(path, request{"refund", execlayer.AttemptFrom(ctx).IdempotencyKey, order, cents}).status == http.StatusOK
	}
	return execlayer.Tool[In, string]{
		KeyFields: []string{"order"}, LookupLag: 50 * time.Millisecond, Retry: retry.Policy{Initial: 20 * time.Millisecond, Max: 200 * time.Millisecond},
		Run: func(ctx context.Context, in In) (string, error) {
			if ask(ctx, "/apply", in); f.sent.Add(1)%5 == 0 {
				return "", errors.New("no reply")
			}
			return "done", nil
		},
		Lookup: func(ctx context.Context, in In) (string, bool, error) { return "done", ask(ctx, "/find", in), nil },
	}
}

// open returns a layer whose policy reads the amount from the given field.
func (f *fleet) open(amount string) *execlayer.Layer {
	cfg := execlayer.Config{Policy: policy.Func(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		var args map[string]int
		if err := json.Unmarshal(c.Args, &args); err != nil || args[amount] >= 100_00 {
			return policy.Decision{Level: policy.RequireApproval}, err
		}
		return policy.Decision{Level: policy.Execute}, nil
	})}
	var l *execlayer.Layer
	var err error
	if strings.HasPrefix(f.ledger, "postgres") {
		store, openErr := pgledger.Open(f.t.Context(), f.ledger)
		require.NoError(f.t, openErr)
		f.t.Cleanup(func() { _ = store.Close() })
		l, err = execlayer.New(store, cfg)
	} else {
		l, err = execlayer.Open(f.ledger, cfg)
	}
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = l.Close() })
	return l
}

func (f *fleet) startV1() *replica {
	tool := declare(f, func(in argsV1) (int, int) { return in.Order, in.Cents })
	tool.Name = "refund"
	r := &replica{f.open("cents"), tool.Name, "cents"}
	execlayer.MustWrap(r.Layer, tool)
	return r
}

func (f *fleet) startV2() *replica {
	tool := declare(f, func(in argsV2) (int, int) { return in.Order, in.Cents })
	tool.Name, tool.FormerNames, tool.IgnoreFields, tool.IdentityVersion = "create_refund", []string{"refund"}, []string{"memo"}, 1
	r := &replica{f.open("amount_cents"), tool.Name, "amount_cents"}
	execlayer.MustWrap(r.Layer, tool)
	return r
}

// serve sends the load to these replicas, and returns once they have had a few hundred calls.
func (f *fleet) serve(replicas ...*replica) {
	f.up.Store(&replicas)
	enough := f.calls.Load() + 300
	f.await("calls", func() bool { return f.calls.Load() >= enough })
}

func (f *fleet) await(what string, done func() bool) {
	f.t.Helper()
	require.Eventually(f.t, done, 2*time.Minute, 20*time.Millisecond, what)
}

// load asks for each order about six times, of any replica, and approves some of what waits.
func (f *fleet) load(ctx context.Context, random *rand.Rand) {
	for ctx.Err() == nil {
		up := *f.up.Load()
		r, order := up[random.IntN(len(up))], 1+int(f.calls.Add(1)/6)+random.IntN(20)
		if reply := r.refund(order); reply.Status == execlayer.AwaitingApproval && random.IntN(2) == 0 {
			_ = f.approve(up[random.IntN(len(up))], order, reply.IntentID) // another may have, or the replica may have stopped
		}
	}
}

var manager = execlayer.WithActor(context.Background(), execlayer.Actor{ID: "manager"})

func (f *fleet) approve(r *replica, order int, id string) error {
	seen, err := r.Get(manager, id)
	if err != nil {
		return err
	}
	f.approved.Store(order, true)
	return r.Approve(manager, seen.Ref(), "")
}

// leaveWaiting asks r for refunds that need approval, on orders beyond the load's reach.
func (f *fleet) leaveWaiting(r *replica, orders ...int) map[int]string {
	ids := map[int]string{}
	for _, order := range orders {
		reply := r.refund(order)
		require.Equal(f.t, execlayer.AwaitingApproval, reply.Status, reply.Message)
		ids[order] = reply.IntentID
	}
	return ids
}

// requireFlagged approves what another release asked for, which r must flag and not send.
func (f *fleet) requireFlagged(r *replica, waiting map[int]string) {
	for order, id := range waiting {
		require.NoError(f.t, f.approve(r, order, id))
		f.await("a flag", func() bool {
			record, _ := r.Get(manager, id)
			return record.Flag == ledger.FlagStaleArgs
		})
		require.Empty(f.t, f.paid("refund", order))
	}
}

func TestAnApplicationIsUpgradedAndRolledBackUnderLoad(t *testing.T) {
	onBothLedgers(t, func(t *testing.T, newLedger func(*testing.T) string) {
		f := &fleet{t: t, ledger: newLedger(t)}
		v1 := f.startV1()
		f.up.Store(&[]*replica{v1})
		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		stop := func() { cancel(); callers.Wait() }
		defer stop()
		for i := range uint64(8) {
			callers.Go(func() { f.load(ctx, rand.New(rand.NewPCG(i, 1))) })
		}
		f.serve(v1)
		beforeUpgrade := f.leaveWaiting(v1, 3_000_003, 3_000_006, 3_000_009)

		v2 := f.startV2()
		f.serve(v1, v2)
		f.serve(v2)
		require.NoError(t, v1.Close())
		f.requireFlagged(v2, beforeUpgrade)
		beforeRollback := f.leaveWaiting(v2, 6_000_003, 6_000_006)

		v1 = f.startV1()
		f.serve(v1, v2)
		f.serve(v1)
		require.NoError(t, v2.Close())
		f.requireFlagged(v1, beforeRollback)
		for order := range beforeUpgrade {
			f.await("an approved refund", func() bool { return len(f.paid("refund", order)) > 0 })
		}
		stop()

		require.NoError(t, v1.Verify(manager, nil))
		require.NoError(t, v1.Close())
		var orders []int
		for _, e := range f.effects {
			orders = append(orders, e.Order)
		}
		slices.Sort(orders)
		require.Equal(t, slices.Compact(slices.Clone(orders)), orders, "no order is refunded twice")
		require.Greater(t, len(orders), 150)
		t.Logf("%d calls, %d refunds", f.calls.Load(), len(orders))
	})
}
