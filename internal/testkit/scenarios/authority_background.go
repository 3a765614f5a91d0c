package scenarios

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func backgroundScenarios(t *testing.T, open opener) {
	group(t, open, "resume",
		approvedWorkRunsOnTheRequestersCredentials,
		anotherCallersCredentialsNeverReachTheTool,
		aFailedResumeSendsNothingAndIsTriedAgain,
		resumeCanTakeARoleAwayButNotChangeTheActor,
	)
	group(t, open, "notify",
		notifyTellsOfEachNeedAndEachUnwatchedEnding,
		notifyIsSilentWhenTheCallerHears,
		aFailedNoticeIsTriedAgain,
		aNoticeSurvivesACrash,
		aChangeDuringDeliveryGetsItsOwnNotice,
		workersShareOneDelivery,
		aBrokenNotifyDoesNotHoldUpTheWork,
	)
}

type credentialKey struct{}

func withCredential(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, credentialKey{}, token)
}

// watchSender notes who the bank's next request comes from, and with what credential.
func (w *world) watchSender() *tally[string] {
	var seen tally[string]
	w.bank.Script(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		token, _ := ctx.Value(credentialKey{}).(string)
		seen.add(execlayer.ActorFrom(ctx).ID + ":" + token)
		return ctx.Err()
	})
	return &seen
}

func resumeWithToken(ctx context.Context, r ledger.Record) (context.Context, error) {
	return withCredential(ctx, "token of "+r.Actor.ID+" for "+r.RequestID), nil
}

func approvedWorkRunsOnTheRequestersCredentials(t *testing.T, w *world) {
	sender := w.watchSender()
	a := w.startWith(execlayer.Config{NoWorker: true, Policy: policy.Func(managerOver100), Resume: resumeWithToken}, wrap(w.refunds()))
	approver := withCredential(manager(), "token of mia")
	a.approve(approver, a.askApproval(249_00))
	require.NoError(t, a.Layer().RunDue(approver))
	require.Equal(t, []string{"alice:token of alice for r1"}, sender.all())
	w.effects(1)
}

func anotherCallersCredentialsNeverReachTheTool(_ *testing.T, w *world) {
	for want, cfg := range map[string]execlayer.Config{"alice:token of alice for r1": {Resume: resumeWithToken}, "alice:": {}} {
		w.run(fmt.Sprint("resume ", cfg.Resume != nil), func(t *testing.T, w *world) {
			sender := w.watchSender()
			cfg.NoWorker, cfg.Policy = true, policy.Func(managerOver100)
			a := w.startWith(cfg, wrap(w.refunds()))
			a.approve(manager(), a.askApproval(249_00))
			a.expect(withCredential(as("bob", "r2"), "token of bob"), execlayer.Succeeded, "refund", refundOf(1, 249_00))
			require.Equal(t, []string{want}, sender.all())
			w.effects(1)
		})
	}
}

func aFailedResumeSendsNothingAndIsTriedAgain(_ *testing.T, w *world) {
	for name, fail := range map[string]func() error{
		"an error":   func() error { return errors.New("the vault is sealed") },
		"a panic":    func() error { panic("nil map") },
		"no context": func() error { return nil },
	} {
		w.run(name, func(_ *testing.T, w *world) {
			var healed atomic.Bool
			a := w.startWith(execlayer.Config{NoWorker: true, Policy: policy.Func(managerOver100),
				Resume: func(ctx context.Context, _ ledger.Record) (context.Context, error) {
					if healed.Load() {
						return ctx, nil
					}
					return nil, fail()
				}}, wrap(w.refunds()))
			id := a.askApproval(249_00)
			a.approve(manager(), id)
			for range 5 {
				a.runDue()
				w.clock.Advance(time.Minute)
			}
			a.inState(id, ledger.Due)
			w.requests(0)

			healed.Store(true)
			a.runDue()
			w.effects(1)
		})
	}
}

func resumeCanTakeARoleAwayButNotChangeTheActor(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		resumed execlayer.Actor
		senders []string
	}{
		"a lost role":    {execlayer.Actor{ID: "alice"}, nil},
		"another actor":  {execlayer.Actor{ID: "root"}, []string{"alice:"}},
		"another tenant": {execlayer.Actor{ID: "alice", Tenant: "globex"}, []string{"alice:"}},
	} {
		w.run(name, func(t *testing.T, w *world) {
			sender := w.watchSender()
			rules, err := policy.New("v1", policy.Rule{Name: "support", Roles: []string{"support"}, Level: policy.RequireApproval})
			require.NoError(t, err)
			a := w.startWith(execlayer.Config{NoWorker: true, Policy: rules,
				Resume: func(ctx context.Context, _ ledger.Record) (context.Context, error) {
					return execlayer.WithActor(ctx, c.resumed), nil
				}}, wrap(w.refunds()))
			a.approve(manager(), a.expect(staff("alice", "support"), execlayer.AwaitingApproval, "refund", refundOf(1, 10_00)).IntentID)
			a.runDue()
			require.Equal(t, c.senders, sender.all())
			w.effects(len(c.senders))
		})
	}
}

// notifying starts an app whose Notify runs hook, if any, and then notes the record's state.
func (w *world) notifying(told *tally[ledger.State], rules policy.Func, hook func() error) *app {
	w.t.Helper()
	return w.startWith(execlayer.Config{NoWorker: true, Policy: rules, Notify: func(_ context.Context, r ledger.Record) error {
		if hook != nil {
			if err := hook(); err != nil {
				return err
			}
		}
		told.add(r.State)
		return nil
	}}, wrap(w.refunds()))
}

func notifyTellsOfEachNeedAndEachUnwatchedEnding(_ *testing.T, w *world) {
	for name, c := range map[string]struct {
		then func(*world, *app, string)
		want []ledger.State
	}{
		"approved": {func(_ *world, a *app, id string) { a.approve(manager(), id) }, []ledger.State{ledger.Succeeded}},
		"rejected": {func(w *world, a *app, id string) {
			require.NoError(w.t, a.Layer().Reject(manager(), a.ref(id), ""))
		}, []ledger.State{ledger.Rejected}},
		"expired":  {func(w *world, _ *app, _ string) { w.clock.Advance(expiry) }, []ledger.State{ledger.Failed}},
		"repeated": {func(_ *world, a *app, _ string) { a.askApproval(249_00) }, nil},
		"changed":  {func(_ *world, a *app, _ string) { a.askApproval(250_00) }, []ledger.State{ledger.AwaitingApproval}},
		"unknown": {func(w *world, a *app, id string) {
			w.bank.Script(execlayertest.LoseReply)
			a.approve(manager(), id)
		}, []ledger.State{ledger.Unknown}},
	} {
		w.run(name, func(t *testing.T, w *world) {
			var told tally[ledger.State]
			a := w.notifying(&told, managerOver100, nil)
			id := a.askApproval(249_00)
			require.True(t, a.record(id).NotifyPending)
			a.runDue()

			c.then(w, a, id)
			a.runDue()
			w.clock.Advance(time.Hour)
			a.runDue()
			require.Equal(t, append([]ledger.State{ledger.AwaitingApproval}, c.want...), told.all())
			r := a.record(id)
			require.False(t, r.NotifyPending)
			require.NotZero(t, r.Notified)
		})
	}
}

func notifyIsSilentWhenTheCallerHears(t *testing.T, w *world) {
	var told tally[ledger.State]
	a := w.notifying(&told, managerOver100, nil)
	w.bank.Script(nil, execlayertest.Refuse("no funds"))
	a.expect(as("alice", "r1"), execlayer.Succeeded, "refund", refundOf(1, 10_00))
	a.expect(as("alice", "r1"), execlayer.Failed, "refund", refundOf(2, 10_00))
	a.runDue()
	require.Empty(t, told.all())

	g := w.gate()
	w.bank.Script(g.before(nil))
	ctx, leave := context.WithCancel(as("alice", "r1"))
	left := background(t, func() execlayer.Reply { return a.call(ctx, "refund", refundOf(3, 10_00)) })
	g.reached()
	leave()
	require.Equal(t, execlayer.Pending, left().Status)
	g.open()
	require.NoError(t, a.Layer().Close())
	a.restart()
	a.runDue()
	require.Equal(t, []ledger.State{ledger.Succeeded}, told.all(), "the caller had left")
	w.effects(2)
}

func aFailedNoticeIsTriedAgain(t *testing.T, w *world) {
	var told tally[ledger.State]
	var tries atomic.Int32
	a := w.notifying(&told, aliceDrafts, func() error {
		n := tries.Add(1)
		if n == 2 {
			panic("nil map")
		}
		return errorIf(n == 1, "the pager is down")
	})
	id := a.draft(10_00)
	for range 2 {
		a.runDue()
		require.True(t, a.record(id).NotifyPending)
		require.Zero(t, a.record(id).Notified)
		w.clock.Advance(time.Minute)
	}
	a.runDue()
	require.Equal(t, []ledger.State{ledger.Draft}, told.all())
	require.False(t, a.record(id).NotifyPending)
}

func aNoticeSurvivesACrash(t *testing.T, w *world) {
	var told tally[ledger.State]
	var tries atomic.Int32
	var a *app
	a = w.notifying(&told, managerOver100, func() error {
		if tries.Add(1) > 1 {
			return nil
		}
		a.Crash()
		return errors.New("killed")
	})
	id := a.askApproval(249_00)
	a.restart()                       // before any delivery
	_ = a.Layer().RunDue(t.Context()) // during one
	a.restart()

	w.start().runDue() // a process with no hook leaves it alone
	require.True(t, a.record(id).NotifyPending)
	w.clock.Advance(time.Minute)
	a.runDue()
	require.Equal(t, []ledger.State{ledger.AwaitingApproval}, told.all())
}

func aChangeDuringDeliveryGetsItsOwnNotice(t *testing.T, w *world) {
	var told tally[ledger.State]
	var g *gate
	a := w.notifying(&told, managerOver100, func() error { g.pass(); return nil })
	g = w.gate()
	id := a.askApproval(249_00)
	done := background(t, func() error { return a.Layer().RunDue(t.Context()) })
	g.reached()
	require.NoError(t, a.Layer().Reject(manager(), a.ref(id), ""))
	g.open()
	require.NoError(t, done())
	a.runDue()
	require.Equal(t, []ledger.State{ledger.AwaitingApproval, ledger.Rejected}, told.all())
}

func workersShareOneDelivery(t *testing.T, w *world) {
	var told tally[ledger.State]
	var errs tally[error]
	apps := []*app{w.notifying(&told, managerOver100, nil), w.notifying(&told, managerOver100, nil), w.notifying(&told, managerOver100, nil)}
	apps[0].askApproval(249_00)
	var workers sync.WaitGroup
	for _, a := range apps {
		workers.Go(func() { errs.add(a.Layer().RunDue(t.Context())) })
	}
	workers.Wait()
	require.NoError(t, errors.Join(errs.all()...))
	require.Len(t, told.all(), 1)
}

func aBrokenNotifyDoesNotHoldUpTheWork(t *testing.T, w *world) {
	a := w.notifying(nil, managerOver100, func() error { return errors.New("the pager is down") })
	id := a.askApproval(249_00)
	a.runDue()
	a.approve(manager(), id)
	a.runDue()
	w.effects(1)
	require.True(t, a.record(id).NotifyPending)
}
