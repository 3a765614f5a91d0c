package scenarios

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

func evidenceScenarios(t *testing.T, open opener) {
	group(t, open, "evidence",
		oneRecordTellsTheWholeStory,
		whatWasNotSuppliedShowsAsMissing,
		aRecordNamesTheRuleThatStoppedIt,
		aModelInALoopCannotGrowARecord,
		everyCallIsInTheAuditTrail,
		theTrailIsInTimeOrderAcrossProcesses,
		theTrailHasItsOwnRetention,
		aPeerDoesNotShortenTheTrailsRetention,
	)
}

func oneRecordTellsTheWholeStory(t *testing.T, w *world) {
	tool := w.searchableRefunds(time.Minute)
	tool.Version, tool.RemoteID = "3.1", func(r receipt) string { return r.ID }
	a := w.startWith(execlayer.Config{NoWorker: true, Policy: policy.Func(managerOver100), Versions: map[string]string{"app": "1.8"}}, wrap(tool))
	ctx := execlayer.WithRequest(memberOf("acme", "alice", "support"),
		execlayer.Request{ID: "r1", Conversation: "c1", Text: "Refund my kettle", Model: "model-4"})
	id := a.expect(ctx, execlayer.AwaitingApproval, "refund", refundOf(1, 249_00)).IntentID
	require.NoError(t, a.Layer().Approve(manager(), a.ref(id), "saw the photo"))
	w.bank.Script(execlayertest.NotApplied, execlayertest.LoseReply)
	for range 2 {
		a.runDue()
		w.clock.Advance(time.Minute)
	}
	require.Equal(t, "awaiting_approval", a.inState(id, ledger.Succeeded).Told, "nobody has told the caller")
	require.Equal(t, execlayer.Succeeded, a.Layer().Outcome(ctx, id).Status)
	a.Crash()

	r, effect := w.start().record(id), w.bank.Effects()[0]
	require.Equal(t, execlayer.ActorFrom(ctx), r.Actor)
	require.Equal(t, []string{"Refund my kettle", "r1", "c1", "large", effect.Out.ID, effect.Key, "succeeded", "model-4", "3.1", "v1", "1.8"},
		[]string{r.RequestText, r.RequestID, r.Conversation, r.Rule, r.RemoteID, r.IdempotencyKey, r.Told, r.Model, r.ToolVersion, r.PolicyVersion, r.Versions["app"]})
	require.NotEmpty(t, r.Approval.ID)
	require.Equal(t, []ledger.Approver{{Actor: execlayer.ActorFrom(manager()), Time: r.Created, Note: "saw the photo"}}, r.Approval.Approvers)
	var attempts []string
	for _, e := range r.History {
		if e.Attempt > 0 {
			require.Equal(t, effect.Key, e.IdempotencyKey)
			attempts = append(attempts, fmt.Sprint(e.Attempt, " ", e.Kind))
		}
	}
	require.Equal(t, []string{"1 sent", "1 not_applied", "2 sent", "2 in_doubt", "2 found"}, attempts)
	w.effects(1)
}

func whatWasNotSuppliedShowsAsMissing(t *testing.T, w *world) {
	a := w.start(wrap(w.refunds()))
	data, err := json.Marshal(a.record(a.expect(t.Context(), execlayer.Succeeded, "refund", refundOf(1, 10_00)).IntentID))
	require.NoError(t, err)
	for _, field := range []string{"request_id", "request_text", "rule", "remote_id", "model", "tool_version", "policy_version"} {
		require.Contains(t, string(data), `"`+field+`":""`)
	}
	require.Contains(t, string(data), `"approval":null`)
}

func aRecordNamesTheRuleThatStoppedIt(t *testing.T, w *world) {
	a, rules := w.governed(managerOver100, wrap(w.refunds()))
	id := a.askApproval(249_00)
	a.approve(manager(), id)
	rules.set(decides(policy.Decision{Rule: "freeze", Reason: "refunds are frozen", Version: "v2"}))
	a.runDue()
	r := a.inState(id, ledger.Failed)
	require.Equal(t, []string{"freeze", "v2", "refunds are frozen"}, []string{r.Rule, r.PolicyVersion, r.Reason})
	w.requests(0)
}

func aModelInALoopCannotGrowARecord(_ *testing.T, w *world) {
	long := strings.Repeat("please ", 500)
	for name, loop := range map[string]func(*world, *app, int) execlayer.Reply{
		"rewording a request for approval": func(_ *world, a *app, i int) execlayer.Reply {
			return a.call(as("alice", fmt.Sprint("r", i)), "refund", fmt.Sprintf(`{"order":1,"cents":%d,"reason":%q}`, 200_00+i, long))
		},
		"repeating a refusal": func(w *world, a *app, i int) execlayer.Reply {
			w.bank.Script(execlayertest.Refuse(long))
			return a.call(as("alice", fmt.Sprint("r", i)), "refund", refundOf(1, 10_00))
		},
	} {
		w.run(name, func(t *testing.T, w *world) {
			a, _ := w.governed(managerOver100, wrap(w.refunds()))
			sizeAfter := func(from, to int) (size int, r ledger.Record) {
				for i := from; i < to; i++ {
					r.ID = loop(w, a, i).IntentID
				}
				r = a.record(r.ID)
				data, err := json.Marshal(r)
				require.NoError(t, err)
				return len(data), r
			}
			early, _ := sizeAfter(0, 25)
			late, r := sizeAfter(25, 75)
			require.InEpsilon(t, early, late, 0.05)
			require.Len(t, r.History, 64)
			require.Equal(t, ledger.EventRequested, r.History[0].Kind)

			trail := slices.DeleteFunc(a.audited(operator(), ledger.AuditQuery{IntentID: r.ID}), func(e ledger.Event) bool { return e.Kind == ledger.EventCalled })
			require.Len(t, trail, len(r.History)+r.Omitted, "the trail has what the record left out")
			w.effects(0)
		})
	}
}

func everyCallIsInTheAuditTrail(t *testing.T, w *world) {
	a, rules := w.governed(capped(managerOver100, 10_00, day), wrap(w.refunds()), wrap(w.balances()))
	ctx := as("alice", "r1")
	a.call(ctx, "balance", refundOf(7, 0))
	a.call(ctx, "refund", refundOf(1, 10_00))
	a.call(ctx, "refund", refundOf(1, 10_00))
	a.call(ctx, "refund", refundOf(1, 9_00))
	a.call(ctx, "refund", refundOf(2, 1))
	a.call(ctx, "refund", `{"order":`)
	a.call(ctx, "drop_tables", `{}`)
	rules.set(decides(policy.Decision{Rule: "freeze"}))
	a.call(ctx, "refund", refundOf(9007199254740993, 1))
	require.NoError(t, a.Layer().Close())

	var calls []string
	for _, e := range w.start().audited(operator(), ledger.AuditQuery{}) {
		if e.Kind == ledger.EventCalled {
			require.Equal(t, "alice r1", e.Actor+" "+e.RequestID)
			calls = append(calls, strings.TrimSpace(fmt.Sprintf("%s %s %t %s %s", e.Tool, e.Status, e.Replayed, e.Rule, e.Args)))
		}
	}
	require.Equal(t, []string{
		`balance succeeded false small {"order":7,"cents":0}`,
		`refund succeeded false small`,
		`refund succeeded true small`,
		`refund conflict false small {"order":1,"cents":900}`,
		`refund limited false small {"order":2,"cents":1}`,
		`refund invalid false`,
		`drop_tables invalid false`,
		`refund denied false freeze {"order":9007199254740993,"cents":1}`,
	}, calls)
	w.effects(2)
}

func theTrailIsInTimeOrderAcrossProcesses(t *testing.T, w *world) {
	apps := []*app{w.start(wrap(w.balances())), w.start(wrap(w.balances())), w.start(wrap(w.balances()))}
	var times []time.Time
	for i := range 600 {
		w.clock.Advance(time.Duration(1+i*i%7) * time.Second)
		times = append(times, w.clock.Now())
		apps[i*i%5%3].expect(as("alice", "r1"), execlayer.Succeeded, "balance", refundOf(1, 0))
	}
	for _, a := range apps {
		require.NoError(t, a.Layer().Close())
	}
	console := w.start()
	timesOf := func(q ledger.AuditQuery) (got []time.Time) {
		for _, e := range console.audited(operator(), q) {
			got = append(got, e.Time)
		}
		return got
	}
	require.Equal(t, times, timesOf(ledger.AuditQuery{Tool: "balance"}))
	require.Equal(t, times[101:400], timesOf(ledger.AuditQuery{After: times[100], Before: times[400]}))
	require.Empty(t, timesOf(ledger.AuditQuery{Tool: "refund"}))
}

func theTrailHasItsOwnRetention(_ *testing.T, w *world) {
	for _, keep := range []time.Duration{day, 365 * day} {
		w.run(keep.String(), func(t *testing.T, w *world) {
			a := w.startWith(execlayer.Config{NoWorker: true, AuditRetention: keep}, wrap(w.refunds()))
			id := a.spend(execlayer.Succeeded, 1, 10_00).IntentID
			events := a.audited(operator(), ledger.AuditQuery{})
			w.clock.Advance(keep - time.Second)
			a.runDue()
			require.Equal(t, events, a.audited(operator(), ledger.AuditQuery{}))

			w.clock.Advance(time.Hour)
			a.runDue()
			require.Empty(t, a.audited(operator(), ledger.AuditQuery{}))
			require.Equal(t, keep > retention, a.record(id).Erased)
			require.True(t, a.call(as("alice", "r2"), "refund", refundOf(1, 10_00)).Status.Done())
			w.effects(1)
		})
	}
}

func aPeerDoesNotShortenTheTrailsRetention(t *testing.T, w *world) {
	a := w.startWith(execlayer.Config{NoWorker: true, AuditRetention: 365 * day}, wrap(w.refunds()))
	a.spend(execlayer.Succeeded, 1, 10_00)
	events := a.audited(operator(), ledger.AuditQuery{})
	w.clock.Advance(100 * day)
	w.start().runDue()
	require.Equal(t, events, a.audited(operator(), ledger.AuditQuery{}))
}
