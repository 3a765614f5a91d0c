package proxy_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

const (
	modern   = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	question = `{"resultType":"input_required","inputRequests":{"sure":{"method":"elicitation/create"}},"requestState":"s1"}`
	answers  = `"inputResponses":{"sure":{"action":"accept"}},"requestState":"s1"`
)

func TestContinuationIsTheSameOperation(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path, idempotency_key: token, service_dedupes: 1h}}")
	c := r.start()
	require.JSONEq(t, question, string(c.do("edit", a, question, modern).Result))
	require.JSONEq(t, question, string(c.do("edit", a, question, modern).Result), "the question is asked afresh, not replayed")

	continued := c.abandon("edit", a, modern, answers)
	require.Equal(t, "s1", continued.Params.Get("requestState").Text())
	c.server.reply(continued, says("edited"))
	requireCollected(t, "edited", c.try("edit", a, modern, answers))
	got := c.try("edit", a, modern)
	requireReplay(t, "edited", got)
	require.Equal(t, "complete", got.Result.Get("resultType").Text())
	keyed := string(continued.Params.Get("arguments"))
	r.requireEffects(keyed, keyed, keyed)
	require.JSONEq(t, says("edited"), string(r.await(ledger.Succeeded).Output))
}

func TestFreshStartDoesNotRunTheFirstHalfAgain(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path}}")
	c := r.start()
	require.JSONEq(t, question, string(c.do("edit", a, question, modern).Result))
	require.JSONEq(t, question, string(c.try("edit", a, modern).Result))
	requireStatus(t, execlayer.Conflict, c.try("edit", b, modern))
	r.requireEffects(a)

	c.call("edit", a, modern, answers)
	continued := c.server.next()
	require.Equal(t, "s1", continued.Params.Get("requestState").Text())
	c.server.reply(continued, says("edited"))
	require.Equal(t, "edited", textOf(c.next()))
	requireReplay(t, "edited", c.try("edit", a, modern))
	r.requireEffects(a, a)
}

func TestQuestionThatIsNeverAnsweredLeavesAnUnknown(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path}}")
	c := r.start()
	c.do("edit", a, question, modern)
	c.out.Close()
	require.NoError(t, receive(t, c.exited))
	requireStatus(t, execlayer.Unknown, r.start().try("edit", a, modern))
	r.requireEffects(a)
}

func TestQuestionThatItsClientMissedIsKeptForTheRetry(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a, modern)
	c.call("edit", a, modern)
	c.server.reply(first, question)
	require.JSONEq(t, question, string(c.next().Result))
	require.Equal(t, "edited", textOf(c.do("edit", a, says("edited"), modern, answers)))
	r.requireEffects(a, a)
}

func TestErrorAboutATaskIsNoProofAboutItsCall(t *testing.T) {
	for name, state := range map[string]func(server *peer, get *rpc.Message){
		"cancelled": func(server *peer, get *rpc.Message) { server.reply(get, `{"status":"cancelled"}`) },
		"completed": func(server *peer, get *rpc.Message) { server.reply(get, `{"status":"completed"}`) },
		"expired":   func(server *peer, get *rpc.Message) { server.fail(get, `{"code":-32602,"message":"expired"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "tools: {edit: {refusals: [{code: -32602}]}}")
			c := r.start()
			c.do("edit", a, `{"task":{"taskId":"t1","status":"working"}}`, `"task":{}`)
			c.request("tasks/result", `{"taskId":"t1"}`)
			c.server.fail(c.server.next(), `{"code":-32602,"message":"no result"}`)
			state(c.server, c.server.next())
			require.Equal(t, "no result", c.next().Error.Get("message").Text())
			requireStatus(t, execlayer.Unknown, c.try("edit", a))
			r.requireEffects(a)
		})
	}
}

func TestFailedTaskIsJudgedByItsResult(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path, refusals: [{text: ^No such file}]}}")
	c := r.start()
	c.do("edit", a, `{"task":{"taskId":"t1","status":"working"}}`, `"task":{}`)
	c.request("tasks/get", `{"taskId":"t1"}`)
	c.server.reply(c.server.next(), `{"status":"failed"}`)
	c.server.reply(c.server.next(), complains("No such file"))
	require.Equal(t, "failed", c.next().Result.Get("status").Text())
	require.Equal(t, "edited", textOf(c.do("edit", b, says("edited"))))
	r.requireEffects(a, b)
}

// poll asks about the task, to which the server gives result.
func (c *client) poll(method, result string) *rpc.Message {
	c.request(method, `{"taskId":"t1"}`)
	c.server.reply(c.server.next(), result)
	return c.next()
}

func TestTaskThatItsClientFollowsIsHeard(t *testing.T) {
	const handle = `{"resultType":"task","taskId":"t1","status":"working"}`
	r := newRig(t, "")
	c := r.start()
	for range 2 {
		require.JSONEq(t, handle, string(c.do("edit", a, handle, modern).Result))
		c.poll("tasks/get", `{"taskId":"t1","status":"working"}`)
		require.Nil(t, r.await(ledger.Running).Output)
		c.poll("tasks/get", `{"taskId":"t1","status":"completed","result":`+says("edited")+`}`)
		require.JSONEq(t, says("edited"), string(r.await(ledger.Succeeded).Output))
	}
	r.requireEffects(a, a)
}

func TestTaskThatItsClientLeftIsFollowedForTheRetry(t *testing.T) {
	const asTask = `"task":{"ttl":60000}`
	r := newRig(t, "")
	c := r.start()
	c.server.reply(c.abandon("edit", a, asTask), `{"task":{"taskId":"t1","status":"working","pollInterval":1}}`)
	c.call("edit", a, asTask)
	for _, step := range [][2]string{{"tasks/get", `{"status":"working"}`}, {"tasks/get", `{"status":"completed"}`}, {"tasks/result", says("edited")}} {
		m := c.server.next()
		require.Equal(t, step[0], m.Method)
		c.server.reply(m, step[1])
	}

	own := `{"taskId":` + string(c.next().Result.Get("task", "taskId")) + `}`
	c.request("tasks/get", own)
	require.Equal(t, "completed", c.next().Result.Get("status").Text())
	c.request("tasks/result", own)
	requireCollected(t, "edited", c.next())
	r.requireEffects(a)
}

func TestTaskResultThatIsLostIsReplayed(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.do("edit", a, `{"task":{"taskId":"t1","status":"working"}}`, `"task":{}`)
	c.cancel(string(c.poll("tasks/result", says("edited")).ID))
	requireCollected(t, "edited", c.try("edit", a))
	r.requireEffects(a)
}

func TestCancelledTaskIsUnknown(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.do("edit", a, `{"resultType":"task","taskId":"t1","status":"working"}`, modern)
	c.poll("tasks/get", `{"taskId":"t1","status":"cancelled"}`)
	requireStatus(t, execlayer.Unknown, c.try("edit", a, modern))
	r.requireEffects(a)
}
