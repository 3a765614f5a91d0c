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

func TestServersErrorIsRecordedAsAFailure(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	requireBytes(t, complains("Access denied"), c.do("edit", a, complains("Access denied")).Result)
	require.Equal(t, "the server answered with an error: Access denied", r.await(ledger.Failed).Reason)
	c.do("edit", a, says("edited"))
	r.requireEffects(a, a)
}

func TestMissedErrorIsReplayedByTheNextProxy(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), complains("half done"))
	r.await(ledger.Failed)

	c = r.start()
	got := c.try("edit", a)
	requireStatus(t, execlayer.Failed, got)
	require.Equal(t, "half done", textOf(got))
	r.requireEffects(a)
	c.do("edit", a, says("heard, so new"))
}

func TestMissedErrorHoldsARewordedRetryOnce(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a), complains("half done"))
	r.await(ledger.Failed)
	requireStatus(t, execlayer.Held, c.try("edit", b))
	c.do("edit", b, says("edited"))
	c.do("edit", a, says("edited"))
	r.requireEffects(a, b, a)
}

func TestErrorThatAsksForAnotherTryIsPassedOnWhole(t *testing.T) {
	for _, code := range []int{rpc.CodeSignInRequired, rpc.CodeUnsupportedVersion} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			failure := fmt.Sprintf(`{"code":%d,"message":"first do this","data":{"elicitations":[{"mode":"url"}]}}`, code)
			r := newRig(t, "tools: {edit: {key: path}}")
			c := r.start()
			c.call("edit", a)
			c.server.fail(c.server.next(), failure)
			requireBytes(t, failure, c.next().Error)
			c.do("edit", a, says("edited"))
			requireReplay(t, "edited", c.try("edit", a))
			r.requireEffects(a, a)
		})
	}
}

func TestReplayIsSilentOnlyForThePromptRetryOfItsOwnClient(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path}}")
	c := r.start()
	miss := func(path string) (args string) {
		args = fmt.Sprintf(`{"path":%q}`, path)
		c.cancel(string(c.do("edit", args, says("edited")).ID))
		return args
	}
	args := miss("prompt")
	requireCollected(t, "edited", c.try("edit", args))
	requireReplay(t, "edited", c.try("edit", args))

	requireReplay(t, "edited", r.startAs("another host").try("edit", miss("theirs")))

	args = miss("late")
	r.clock.Advance(time.Minute + time.Second)
	requireReplay(t, "edited", c.try("edit", args))
	require.Len(t, r.effects, 3)
}

func TestRetryGetsProgressUnderItsOwnToken(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a, `"_meta":{"progressToken":1}`)
	c.call("edit", a, `"_meta":{"progressToken":"again"}`)
	require.Eventually(t, func() bool {
		c.server.send(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":7}}`)
		return len(c.inbox) > 0
	}, hang, time.Millisecond)
	c.server.reply(first, says("edited"))
	got := c.next()
	for ; got.Method == rpc.Progress; got = c.next() {
		requireBytes(t, `{"progressToken":"again","progress":7}`, got.Params)
	}
	requireCollected(t, "edited", got)
	r.requireEffects(a)
}
