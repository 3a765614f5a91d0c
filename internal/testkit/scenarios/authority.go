package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func authority(t *testing.T, open opener) {
	levelScenarios(t, open)
	approvalScenarios(t, open)
	draftScenarios(t, open)
	backgroundScenarios(t, open)
	limitScenarios(t, open)
	pauseScenarios(t, open)
	transactionScenarios(t, open)
	rollbackScenarios(t, open)
	evidenceScenarios(t, open)
	sealScenarios(t, open)
	edgeScenarios(t, open)
}

// staff returns the context of a person with no tenant, outside any request.
func staff(id string, roles ...string) context.Context { return memberOf("", id, roles...) }

func memberOf(tenant, id string, roles ...string) context.Context {
	return execlayer.WithActor(context.Background(), execlayer.Actor{ID: id, Tenant: tenant, Roles: roles})
}

func manager() context.Context { return staff("mia", "manager") }

func refundOf(order, cents int64) string { return fmt.Sprintf(`{"order":%d,"cents":%d}`, order, cents) }

// centsIn returns the amount that a policy is asked about.
func centsIn(c policy.Call) int64 {
	var in refund
	_ = json.Unmarshal(c.Args, &in) // the layer has validated it
	return in.Cents
}

// decides is a policy that gives every call the same answer.
func decides(d policy.Decision) policy.Func {
	return func(context.Context, policy.Call) (policy.Decision, error) { return d, nil }
}

func atLevel(level policy.Level) policy.Func { return decides(policy.Decision{Level: level}) }

// managerOver100 is the usual policy: refunds over 100.00 need a manager.
func managerOver100(_ context.Context, c policy.Call) (policy.Decision, error) {
	if centsIn(c) > 100_00 {
		return policy.Decision{Level: policy.RequireApproval, Approvers: []string{"manager"}, Rule: "large", Version: "v1"}, nil
	}
	return policy.Decision{Level: policy.Execute, Rule: "small", Version: "v1"}, nil
}

// rulebook is a policy that a scenario can replace, as a deploy would.
type rulebook struct{ current atomic.Pointer[policy.Func] }

func newRulebook(f policy.Func) *rulebook {
	r := new(rulebook)
	r.set(f)
	return r
}

func (r *rulebook) set(f policy.Func) { r.current.Store(&f) }

func (r *rulebook) Decide(ctx context.Context, c policy.Call) (policy.Decision, error) {
	return (*r.current.Load())(ctx, c)
}

// governed starts an app with a policy that the scenario can replace.
func (w *world) governed(f policy.Func, tools ...wrapper) (*app, *rulebook) {
	w.t.Helper()
	rules := newRulebook(f)
	return w.startWith(execlayer.Config{NoWorker: true, Policy: rules}, tools...), rules
}

// paid requires the amounts of the bank's refunds, in order.
func (w *world) paid(cents ...int64) {
	w.t.Helper()
	var got []int64
	for _, e := range w.bank.Effects() {
		got = append(got, e.In.Cents)
	}
	require.Equal(w.t, cents, got, "amounts paid by the bank")
}

// outage makes the bank turn away all three attempts of one call.
func (w *world) outage() {
	w.bank.Script(execlayertest.NotApplied, execlayertest.NotApplied, execlayertest.NotApplied)
}

// askApproval has alice ask for a refund on order 1 that must wait for approval.
func (a *app) askApproval(cents int64) (id string) {
	a.t.Helper()
	return a.expect(as("alice", "r1"), execlayer.AwaitingApproval, "refund", refundOf(1, cents)).IntentID
}

func (a *app) ref(id string) ledger.Ref {
	a.t.Helper()
	return a.record(id).Ref()
}

// approve approves an intent as it stands now.
func (a *app) approve(by context.Context, id string) {
	a.t.Helper()
	require.NoError(a.t, a.Layer().Approve(by, a.ref(id), ""))
}

// inState requires an intent's state, and returns its record.
func (a *app) inState(id string, want ledger.State) ledger.Record {
	a.t.Helper()
	r := a.record(id)
	require.Equal(a.t, want, r.State, r.Reason)
	return r
}

func (a *app) listed(ctx context.Context, q ledger.Query) (found []ledger.Record) {
	a.t.Helper()
	for r, err := range a.Layer().List(ctx, q) {
		require.NoError(a.t, err)
		found = append(found, r)
	}
	return found
}

func (a *app) audited(ctx context.Context, q ledger.AuditQuery) (found []ledger.Event) {
	a.t.Helper()
	for e, err := range a.Layer().Audit(ctx, q) {
		require.NoError(a.t, err)
		found = append(found, e)
	}
	return found
}

// tally collects what hooks and tools see, from any goroutine.
type tally[T any] struct {
	mu    sync.Mutex
	items []T
}

func (s *tally[T]) add(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, item)
}

func (s *tally[T]) all() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}
