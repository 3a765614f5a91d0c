package proxy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

func newGuardedRig(t *testing.T, file string) *rig {
	r := newRig(t, file)
	r.cfg.Guard = true
	return r
}

func replyOf(m *rpc.Message) rpc.Value { return m.Result.Get("_meta", "execlayer/reply") }

// confirming returns args with the receipt of a held call, as a model would find it.
func confirming(t testing.TB, args string, held *rpc.Message) string {
	t.Helper()
	requireStatus(t, execlayer.Held, held)
	receipt := replyOf(held).Get("receipt")
	require.Contains(t, textOf(held), "execlayer_separate_from: "+string(receipt))
	return string(rpc.Value(args).With(receipt, "execlayer_separate_from"))
}

func TestGuardHoldsTheRetryOfAClientThatTimedOutInSilence(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	c.do("edit", a, says("first"))
	held := c.try("edit", a)
	require.Equal(t, "succeeded", replyOf(held).Get("earlier").Text())
	require.Contains(t, textOf(held), "and gave first.")
	r.requireEffects(a)

	again := confirming(t, a, held)
	require.Equal(t, "second", textOf(c.do("edit", again, says("second"))))
	require.Contains(t, textOf(c.try("edit", again)), "second", "a receipt begins one round")
	r.requireEffects(a, a)

	r.clock.Advance(10 * time.Minute)
	c.do("edit", a, says("third"))
	r.requireEffects(a, a, a)
}

func TestGuardHoldsARetryThatOvertakesItsCancellation(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	id := c.call("edit", a)
	c.server.reply(c.server.next(), says("done"))
	c.next()
	requireStatus(t, execlayer.Held, c.try("edit", a))
	c.cancel(id)
	requireStatus(t, execlayer.Held, c.try("edit", a))
	r.requireEffects(a)
}

func TestGuardLetsNoOtherCallUseUpALostReply(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), says("done"))
	r.await(ledger.Succeeded)
	held := c.try("edit", b)
	requireStatus(t, execlayer.Held, c.try("edit", a))
	c.do("edit", confirming(t, b, held), says("b"))
	requireStatus(t, execlayer.Held, c.try("edit", a))
	r.requireEffects(a, b)
}

func TestGuardHoldsARewordedRetryOfASlowCall(t *testing.T) {
	r := newGuardedRig(t, "tools:\n  edit:\n    slow: 2s\n")
	c := r.start()
	c.call("edit", a)
	first := c.server.next()
	r.clock.Advance(3 * time.Second)
	require.Equal(t, "pending", replyOf(c.try("edit", b)).Get("earlier").Text())
	c.server.reply(first, says("done"))
	requireBytes(t, says("done"), c.next().Result)
	held := c.try("edit", b)
	r.requireEffects(a)
	c.do("edit", confirming(t, b, held), says("b"))
	r.requireEffects(a, b)
}

func TestGuardSendsQuickDifferentCallsAndJoinsARunningTwin(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	first := c.abandon("edit", a)
	c.call("edit", a, `"_meta":{"progressToken":1}`)
	c.sync()
	require.Eventually(t, func() bool { // until the retry has joined, and so gets progress
		c.server.send(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1}}`)
		return len(c.inbox) > 0
	}, hang, time.Millisecond)
	c.server.reply(first, says("a"))
	m := c.next()
	for !m.IsResponse() {
		m = c.next()
	}
	require.Contains(t, textOf(m), "a")
	r.requireEffects(a)

	other := r.startAs("other")
	other.do("edit", b, says("b"))
	other.do("edit", `{"path":"c"}`, says("c"))
	r.requireEffects(a, b, `{"path":"c"}`)
}

func TestGuardMakesEveryWriteOfAClientThatCancelsAfterEachReply(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	var want []string
	for i := range 4 {
		args := fmt.Sprintf(`{"path":"%d"}`, i)
		if want = append(want, args); i > 0 {
			args = confirming(t, args, c.try("edit", args))
			c.cancel(fmt.Sprint(c.ids))
		}
		c.do("edit", args, says("done"))
		c.cancel(fmt.Sprint(c.ids))
	}
	r.requireEffects(want...)
}

func TestGuardNeverCallsAnUnsentCallASuccess(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), says("switched"))
	r.await(ledger.Succeeded)
	c.server.reply(c.abandon("put", a), says("set"))
	c.out.Close()
	require.NoError(t, receive(t, c.exited))

	c = r.start()
	c.do("edit", confirming(t, a, c.try("edit", a)), says("switched again"))
	c.do("put", a, says("set again"))
	c.do("put", a, says("and again"))
	r.requireEffects(a, a, a, a, a)
}

func TestGuardDoesNotReplayWithinAHostsRequest(t *testing.T) {
	r := newRig(t, "guard: true\n")
	c := r.start()
	const meta = `"_meta":{"execlayer/request":"r1"}`
	c.do("edit", a, says("one"), meta)
	c.do("edit", confirming(t, a, c.try("edit", a, meta)), says("two"), meta)
	r.requireEffects(a, a)
}

func TestGuardDoubtsALostReplyAndPassesOnARefusal(t *testing.T) {
	r := newGuardedRig(t, "")
	c := r.start()
	for range 2 {
		requireBytes(t, complains("No such path"), c.do("edit", b, complains("No such path")).Result)
	}
	lost := c.do("edit", a, complains("socket hang up"))
	requireStatus(t, execlayer.Unknown, lost)
	require.Contains(t, textOf(lost), "socket hang up")
	unknown := c.try("edit", a)
	requireStatus(t, execlayer.Unknown, unknown)
	require.Nil(t, replyOf(unknown).Get("receipt"))

	held := c.try("edit", `{"path":"a, again"}`)
	require.Equal(t, "unknown", replyOf(held).Get("earlier").Text())
	requireStatus(t, execlayer.Unknown, c.try("edit", confirming(t, a, held)))
	r.requireEffects(b, b, a)

	ctx, l := r.operator()
	require.NoError(t, l.MarkSucceeded(ctx, r.await(ledger.Unknown).Ref(), []byte(says("found")), "checked"))
	requireStatus(t, execlayer.Succeeded, c.try("edit", a))
	requireStatus(t, execlayer.Held, c.try("edit", a))
	r.requireEffects(b, b, a)
}

func TestTheFileOverridesTheGuardsDoubtsBothWays(t *testing.T) {
	r := newGuardedRig(t, "tools:\n  edit:\n    refusals:\n      - text: lock timed out\n    doubts:\n      - text: ^Oops\n")
	c := r.start()
	for range 2 {
		c.do("edit", a, complains("lock timed out"))
	}
	requireStatus(t, execlayer.Unknown, c.do("edit", a, complains("Oops")))
	requireStatus(t, execlayer.Unknown, c.try("edit", a))
	r.requireEffects(a, a, a)
}

func TestGuardResendsADoubtUnderTheSameKey(t *testing.T) {
	r := newGuardedRig(t, "tools:\n  edit:\n    idempotency_key: request_id\n    service_dedupes: 24h\n")
	c := r.start()
	id := c.call("edit", a)
	first := c.server.next()
	c.server.reply(first, complains("timeout of 1000ms exceeded"))
	second := c.server.next()
	require.NotEqual(t, first.ID, second.ID)
	c.server.reply(second, says("made"))
	m := c.next()
	require.Equal(t, id+"made", string(m.ID)+textOf(m))
	sent := string(first.Params.Get("arguments"))
	r.requireEffects(sent, sent)
}

func TestGuardHoldsARewordedKey(t *testing.T) {
	r := newGuardedRig(t, "tools:\n  edit:\n    key: [text]\n")
	c := r.start()
	requireStatus(t, execlayer.Unknown, c.do("edit", a, complains("Oops")))
	held := c.try("edit", b)
	r.requireEffects(a)
	c.do("edit", confirming(t, b, held), says("b"))
	requireStatus(t, execlayer.Succeeded, c.try("edit", b))
	r.requireEffects(a, b)
}

const approveWipe = "rules:\n  - {name: wipe, tools: [put], level: require_approval}\n  - {name: rest, level: execute}\n"

func TestGuardLetsUnrelatedCallsPastAnUnknown(t *testing.T) {
	r := newGuardedRig(t, approveWipe)
	c := r.start()
	requireStatus(t, execlayer.Unknown, c.do("edit", a, complains("read ECONNRESET")))
	r.clock.Advance(time.Hour)
	held := c.try("edit", b)
	c.do("edit", confirming(t, b, held), says("b"))
	c.do("edit", confirming(t, `{"path":"c"}`, held), says("c"))
	r.requireEffects(a, b, `{"path":"c"}`)
}

func TestGuardKeepsARejectedCallDenied(t *testing.T) {
	r := newGuardedRig(t, "rules:\n  - {name: all, level: require_approval}\n")
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	ctx, l := r.operator()
	require.NoError(t, l.Reject(ctx, r.await(ledger.AwaitingApproval).Ref(), "no"))
	for range 3 {
		requireStatus(t, execlayer.Denied, c.try("edit", a))
	}
	r.clock.Advance(11 * time.Minute)
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	r.requireEffects()
}

func TestOnlyWritesThatCanBeHeldListTheReceipt(t *testing.T) {
	r := newGuardedRig(t, "tools:\n  press:\n    confirm_repeats: 0\n")
	r.list = `{"tools":[{"name":"edit","inputSchema":{"type":"object","maximum":1.50}},{"name":"press","inputSchema":{}},` +
		`{"name":"put","annotations":{"idempotentHint":true},"inputSchema":{}},{"name":"look","annotations":{"readOnlyHint":true},"inputSchema":{}}]}`
	c := r.start()
	c.request(rpc.ListTools, "{}")
	for _, tool := range c.next().Result.Get("tools").Items() {
		if schema := tool.Get("inputSchema"); tool.Get("name").Text() == "edit" {
			require.Equal(t, "string", schema.Get("properties", "execlayer_separate_from", "type").Text())
			requireBytes(t, "1.50", schema.Get("maximum"))
		} else {
			requireBytes(t, "{}", schema)
		}
	}
	c.do("press", a, says("1"))
	c.do("press", a, says("2"))
	r.requireEffects(a, a)
}

func TestTheGuardChangesNoIntentAndNoServerSeesAReceipt(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.do("look", `{"execlayer_separate_from":"x"}`, says("seen"))
	c.server.reply(c.abandon("edit", `{"execlayer_separate_from":null,`+a[1:]), says("done"))
	stored := r.await(ledger.Succeeded)
	r.cfg.Guard = true
	require.Equal(t, stored.ID, intentOf(r.start().try("edit", a)))
	r.requireEffects("{}", a)
}

func TestGuardQuotesNoOtherSessionOfAListenerWithoutUsers(t *testing.T) {
	o := newOffice(t, "guard: true", "")
	ada, bob := o.sit("ada"), o.sit("bob")
	ada.miss("edit", a)
	held := bob.call("edit", b)
	require.NotRegexp(t, `private|path`, string(held.Raw))
	require.Empty(t, intentOf(held))
	bob.call("edit", confirming(t, b, held))
	require.Contains(t, textOf(ada.call("edit", a)), "private")
	o.requireCalls("everyone's A", "everyone's B")
}

func TestGuardSendsAnIdempotentCallWhoseSuccessWentUnheard(t *testing.T) {
	r := newRig(t, "{guard: true, tools: {edit: {key: path, idempotent: true}}}")
	c := r.start()
	c.server.reply(c.abandon("edit", a), says("first"))
	r.await(ledger.Succeeded)
	require.Equal(t, "second", textOf(r.start().do("edit", a, says("second"))))
	r.requireEffects(a, a)
}

// The first A's reply is owed, but to hand it over after B would leave B in place.
func TestGuardSendsAHintedWriteAgainOnceAnotherHasFollowedIt(t *testing.T) {
	r := newGuardedRig(t, "rules:\n  - {name: edits, tools: [edit], level: require_approval}\n  - {name: rest, level: execute}\n")
	c := r.start()
	c.call("put", a)
	c.server.reply(c.server.next(), complains("request timed out"))
	m := c.next()
	requireStatus(t, execlayer.Unknown, m)
	ctx, l := r.operator()
	require.NoError(t, l.MarkSucceeded(ctx, r.await(ledger.Unknown).Ref(), nil, "it is in the file"))
	r.clock.Advance(time.Second)
	c.do("put", b, says("b"))
	c.do("put", a, says("a"))
	r.requireEffects(a, b, a)
}

func TestAValueThatIsCollectedAfterAnotherWriteSaysSo(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("put", a), says("done"))
	r.await(ledger.Succeeded)
	r.clock.Advance(time.Second)
	c.do("edit", b, says("changed"))
	require.Contains(t, textOf(c.try("put", a)), "Other writes have followed it")
	r.requireEffects(a, b)
}
