package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// mandate is what one approval covers.
type mandate struct {
	actor string
	cents int64
}

// walk has agents, people and the policy act at random on one order, and keeps
// its own account of what may be sent.
type walk struct {
	*world
	app    *app
	random *rand.Rand

	levels           map[string]policy.Level
	approved         map[mandate]time.Time
	rejected, paused bool
	fault            execlayertest.Fault // of every request, for now
	id               string
	seen             ledger.Record // as a person last read it
	breaches         tally[string]
}

func nothingIsSentWithoutAuthority(_ *testing.T, w *world) {
	for seed := range uint64(4) {
		w.run(fmt.Sprint("seed ", seed), func(t *testing.T, w *world) {
			k := &walk{world: w, random: rand.New(rand.NewPCG(seed, 1)), approved: map[mandate]time.Time{},
				levels: map[string]policy.Level{"alice": policy.RequireApproval, "bob": policy.Draft, "sam": policy.Execute}}
			tool := w.refunds()
			tool.RepeatAfter, tool.RunWithKey = time.Minute, k.send
			k.app, _ = w.governed(func(_ context.Context, c policy.Call) (policy.Decision, error) {
				return policy.Decision{Level: k.levels[c.Actor.ID]}, nil
			}, wrap(tool))
			k.id = k.app.askApproval(1)
			for i := range 300 {
				k.move(i)
				require.Empty(t, k.breaches.all(), "at move %d", i)
			}
			require.NotEmpty(t, w.bank.Requests())
		})
	}
}

// send passes a request to the bank, and notes if nothing allowed it.
func (k *walk) send(ctx context.Context, in refund, key string) (receipt, error) {
	m := mandate{execlayer.ActorFrom(ctx).ID, in.Cents}
	level, approved := k.levels[m.actor], k.clock.Now().Before(k.approved[m].Add(expiry))
	if k.paused || level < policy.RequireApproval || !approved && (k.rejected || level == policy.RequireApproval) {
		k.breaches.add(fmt.Sprintf("%+v at level %v: approved %t, rejected %t, paused %t", m, level, approved, k.rejected, k.paused))
	}
	k.bank.Script(k.fault)
	out, err := k.bank.RunWithKey(ctx, in, key)
	if err == nil {
		clear(k.approved)
	}
	return out, err
}

func (k *walk) move(i int) {
	who := []string{"alice", "alice", "bob", "sam"}[k.random.IntN(4)]
	args, l := refundOf(1, 1+k.random.Int64N(2)), k.app.Layer()
	if k.random.IntN(4) > 0 {
		k.seen = k.app.record(k.id)
	}
	switch n := k.random.IntN(24); {
	case n < 6:
		k.app.call(as(who, fmt.Sprint("r", i)), "refund", args)
	case n < 10:
		if n > 6 {
			who = "mia"
		}
		if l.Approve(staff(who), k.seen.Ref(), "") == nil && who != k.seen.Actor.ID {
			k.approved[mandate{k.seen.Actor.ID, centsIn(policy.Call{Args: k.seen.Args})}], k.rejected = k.clock.Now(), false
		}
	case n < 11:
		if l.Reject(staff(who), k.seen.Ref(), "") == nil {
			k.rejected = true
			clear(k.approved)
		}
	case n < 13:
		_ = l.Submit(staff(who), k.seen.Ref(), []byte(args)) // it may be refused
	case n < 15:
		k.levels[who] = []policy.Level{policy.Suggest, policy.Draft, policy.RequireApproval, policy.RequireApproval, policy.Execute}[k.random.IntN(5)]
	case n < 17:
		k.fault = []execlayertest.Fault{nil, nil, execlayertest.NotApplied, execlayertest.NotApplied, execlayertest.Refuse("no funds")}[k.random.IntN(5)]
	case n < 20:
		k.clock.Advance([]time.Duration{time.Minute, time.Minute, 15 * time.Hour}[k.random.IntN(3)])
	case n < 21:
		if k.paused = k.random.IntN(4) == 0; k.paused {
			k.app.pause("")
		} else {
			k.app.unpause("")
		}
	default:
		k.app.runDue()
	}
}
