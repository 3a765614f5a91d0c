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

const a, b = `{"path":"f","text":"A"}`, `{"path":"f","text":"B"}`

func TestRetryAfterCancellationJoinsTheRunningCall(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a)
	retry := c.call("edit", `{ "text":"A", "path":"f" }`)
	c.sync()
	c.server.reply(first, says("edited"))

	got := c.next()
	require.Equal(t, retry, string(got.ID))
	requireCollected(t, "edited", got)
	r.requireEffects(a)
	require.Empty(t, c.server.inbox, "the cancellation of a write was forwarded")
}

func TestLateReplyIsKeptForTheRetry(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), says("edited"))
	r.await(ledger.Succeeded)

	requireCollected(t, "edited", c.try("edit", a))
	r.requireEffects(a)
	require.Equal(t, "again", textOf(c.do("edit", a, says("again"))), "once heard, the same call is new")
}

func TestCancellationThatCrossesTheReplyCountsAsUnheard(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	for i := range 50 {
		args := fmt.Sprintf(`{"n":%d}`, i)
		id := c.call("edit", args)
		c.server.reply(c.server.next(), says("edited"))
		if i%2 == 0 {
			c.next()
		}
		c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`)
		retry := c.call("edit", args)
		got := c.next()
		for string(got.ID) != retry {
			got = c.next()
		}
		requireCollected(t, "edited", got)
	}
	require.Len(t, r.effects, 50)
}

func TestStaleCancellationChangesNothing(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.do("edit", a, says("1"))
	c.do("edit", a, says("2"))
	c.do("edit", b, says("3"))
	c.cancel(string(first.ID))
	last := c.do("edit", a, says("4"))
	c.do("edit", b, says("5"))
	r.clock.Advance(time.Minute)
	c.cancel(string(last.ID))
	c.do("edit", a, says("6"))
	r.requireEffects(a, a, b, a, b, a)
}

func TestWriteAWriteBWriteAEndsAsA(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	for _, args := range []string{a, b, a, a} {
		c.do("edit", args, says("ok"))
	}
	r.requireEffects(a, b, a, a)
}

func TestParallelCallsOfOneToolAllRun(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.call("edit", a)
	first := c.server.next()
	c.do("edit", b, says("second"))
	c.server.reply(first, says("first"))
	require.Equal(t, "first", textOf(c.next()))
	r.requireEffects(a, b)
}

func TestRewordedRetryIsHeldAndThenToldTheResult(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a)
	held := c.try("edit", b)
	requireStatus(t, execlayer.Held, held)
	require.Contains(t, textOf(held), "execlayer resolve "+intentOf(held))
	require.NotContains(t, textOf(held), "rig/")

	c.server.reply(first, says("edited A"))
	r.await(ledger.Succeeded)
	held = c.try("edit", b)
	requireStatus(t, execlayer.Held, held)
	require.Contains(t, textOf(held), "edited A")
	r.requireEffects(a)

	c.do("edit", b, says("edited B"))
	c.do("edit", a, says("edited A"))
	r.requireEffects(a, b, a)
}

func TestHeldReplyThatIsLostHoldsAgain(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), complains("disk full"))
	r.await(ledger.Failed)
	c.cancel(string(c.try("edit", b).ID))

	held := c.try("edit", b)
	requireStatus(t, execlayer.Held, held)
	require.Contains(t, textOf(held), "disk full")
	require.NotContains(t, textOf(held), "succeeded")
	r.requireEffects(a)
}

func TestDeadServerLeavesTheCallUnknownUntilAPersonSettlesIt(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.call("edit", a)
	c.server.next()
	c.server.out.Close()
	unknown := c.next()
	requireStatus(t, execlayer.Unknown, unknown)
	require.Contains(t, textOf(unknown), "execlayer resolve "+intentOf(unknown))
	require.ErrorContains(t, receive(t, c.exited), "the server closed its output")

	c = r.start()
	requireStatus(t, execlayer.Unknown, c.try("edit", a))
	requireStatus(t, execlayer.Held, c.try("edit", b))
	r.requireEffects(a)

	r.clock.Advance(5*time.Minute + time.Second)
	c.do("edit", b, says("the hold is over"))
	requireStatus(t, execlayer.Unknown, c.try("edit", a))

	ctx, operator := r.operator()
	require.NoError(t, operator.MarkFailed(ctx, r.await(ledger.Unknown).Ref(), "checked"))
	requireStatus(t, execlayer.Failed, c.try("edit", a))
	c.do("edit", a, says("edited"))
	r.requireEffects(a, b, a)
}

func TestPersonsWordIsReplayed(t *testing.T) {
	for output, want := range map[string]execlayer.Status{`{"id":7}`: execlayer.Succeeded, "": execlayer.AlreadyDone} {
		t.Run(string(want), func(t *testing.T) {
			r := newRig(t, "")
			c := r.start()
			c.abandon("edit", a)
			c.server.out.Close()
			ctx, operator := r.operator()
			var given []byte
			require.NoError(t, operator.MarkSucceeded(ctx, r.await(ledger.Unknown).Ref(), append(given, output...), "seen"))

			got := r.start().try("edit", a)
			requireStatus(t, want, got)
			require.Equal(t, output, string(got.Result.Get("structuredContent")))
			r.requireEffects(a)
		})
	}
}

func TestReplyOutlivesItsClient(t *testing.T) {
	for name, leave := range map[string]func(*client){
		"it closes its side": func(c *client) { c.out.Close() },
		"it dies":            func(c *client) { c.stdout.Close(); c.out.Close() },
		"it stops reading":   func(c *client) { c.stdout.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "")
			c := r.start()
			c.call("edit", a)
			first := c.server.next()
			c.server.send(`{"jsonrpc":"2.0","id":"q","method":"roots/list"}`)
			c.next()
			leave(c)
			if name != "it stops reading" {
				require.NotNil(t, c.server.next().Error, "the server's question is declined")
			}
			c.server.reply(first, says("edited"))
			if name == "it closes its side" {
				require.Equal(t, "edited", textOf(c.next()))
			}
			require.NoError(t, receive(t, c.exited))

			requireCollected(t, "edited", r.start().try("edit", a))
			r.requireEffects(a)
		})
	}
}

func TestOldReplaySaysThatItIsOne(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), says("edited"))
	r.await(ledger.Succeeded)
	r.clock.Advance(48 * time.Hour)
	require.Contains(t, textOf(c.try("edit", a)), "It was not done again")
	r.requireEffects(a)
}

func TestSlowToolIsNotTimedOut(t *testing.T) {
	for _, tool := range []string{"edit", "look"} {
		t.Run(tool, func(t *testing.T) {
			r := newRig(t, "")
			c := r.start()
			c.call(tool, a)
			slow := c.server.next()
			r.clock.Advance(time.Hour)
			if tool == "edit" { // the layer gives up on an attempt a moment after its deadline
				ctx, operator := r.operator()
				require.Eventually(t, func() bool {
					for e := range operator.Audit(ctx, ledger.AuditQuery{}) {
						if r.clock.Advance(time.Second); e.Kind == ledger.EventCalled {
							return true
						}
					}
					return false
				}, hang, 10*time.Millisecond)
			}
			c.do(tool, b, says("parallel"))
			c.server.reply(slow, says("at last"))
			require.JSONEq(t, says("at last"), string(c.next().Result))
			c.do(tool, a, says("heard, so new"))
			r.requireEffects(a, b, a)
		})
	}
}

func TestServersErrorIsTheOutcomeAndBlocksNothing(t *testing.T) {
	const failure = `{"code":-32603,"message":"boom","data":{"n":9007199254740993}}`
	r := newRig(t, "")
	c := r.start()
	require.JSONEq(t, complains("no"), string(c.do("edit", a, complains("no")).Result))
	c.call("edit", a)
	c.server.fail(c.server.next(), failure)
	requireBytes(t, failure, c.next().Error)
	c.do("edit", b, says("ok"))
	r.requireEffects(a, a, b)
}

func TestUnheardErrorIsNotTakenForNothingHappened(t *testing.T) {
	const failure = `{"code":-32603,"message":"boom"}`
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), complains("half done"))
	got := c.try("edit", a)
	requireStatus(t, execlayer.Failed, got)
	require.Equal(t, "half done", textOf(got))
	require.True(t, got.Result.Get("isError").True())
	require.Contains(t, got.Result.Get("_meta", "execlayer/reply", "message").Text(), "with this error")

	c.server.fail(c.abandon("edit", b), failure)
	requireBytes(t, failure, c.try("edit", b).Error)
	r.requireEffects(a, b)
}

func TestReplayKeepsStructuredContentAndEveryDigit(t *testing.T) {
	const even, odd = `{"order":9007199254740992}`, `{"order":9007199254740993}`
	const structured = `{"z":9007199254740993,"a":1.50,"html":"<&>"}`
	r := newRig(t, "")
	c := r.start()
	c.call("edit", even)
	c.server.next()
	c.server.reply(c.abandon("edit", odd), `{"content":[],"structuredContent":`+structured+`,"_meta":{"theirs":1}}`)

	got := c.try("edit", odd)
	requireBytes(t, structured, got.Result.Get("structuredContent"))
	require.Equal(t, "1", string(got.Result.Get("_meta", "theirs")))
	r.requireEffects(even, odd)
}

func TestProxiesShareALedger(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a)

	r.startAs("another host").do("edit", a, says("its own"))
	r.cfg.Name = "another-server"
	r.start().do("edit", a, says("its own"))
	r.cfg.Name = "RIG"
	twin := r.start()
	twin.call("edit", a)
	c.server.reply(first, says("edited"))
	requireCollected(t, "edited", twin.next())
	r.requireEffects(a, a, a)
}

func TestHostNamesTheRequestOrTheIntent(t *testing.T) {
	const one, two = `"_meta":{"execlayer/request":"m1"}`, `"_meta":{"execlayer/request":"m2"}`
	const click = `"_meta":{"execlayer/intent":["click","7"]}`
	r := newRig(t, "")
	c := r.start()
	c.do("edit", a, says("first"), one)
	requireReplay(t, "first", c.try("edit", a, one))
	c.do("edit", a, says("second"), two)

	c.do("edit", b, says("clicked"), click)
	requireReplay(t, "clicked", c.try("edit", b, click))
	requireStatus(t, execlayer.Conflict, c.try("edit", a, click))

	for _, bad := range []string{`"execlayer/intent":[]`, `"execlayer/intent":""`, `"execlayer/intent":7`, `"execlayer/request":7`} {
		require.Equal(t, rpc.CodeInvalidParams, c.try("edit", a, `"_meta":{`+bad+`}`).Code(), bad)
	}
	r.requireEffects(a, a, b)

	for _, args := range []string{a, b, a} {
		c.do("put", args, says("set"), one)
	}
}
