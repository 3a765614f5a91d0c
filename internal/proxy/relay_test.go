package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

func TestMessagesPassByteForByte(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	up := func(line string) {
		t.Helper()
		c.send(line)
		require.Equal(t, line, string(c.server.next().Raw))
	}
	down := func(line string) {
		t.Helper()
		c.server.send(line)
		require.Equal(t, line, string(c.next().Raw))
	}
	for _, start := range []string{`"resources/read","params":{`, `"tools/call","params":{"name":"edit",`, `"tools/call","params":{"name":"look",`} {
		up(`{"new":1, "id":9007199254740993,"jsonrpc":"2.0","method":` + start +
			`"arguments":{"b":1.0, "a":"\u00e9<"},"_meta":{"progressToken":"p","x/y":[1e2]}}}`)
		down(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"p","progress":0.50}}`)
		down(`{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage","params":{}}`)
		up(`{"jsonrpc":"2.0","id":1,"result":{"model":"m"}}`)
		down(`{"result":{"content":[], "later":{"n":18446744073709551617}},"jsonrpc":"2.0","id":9007199254740993}`)
	}
	up(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`)
	down(`{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"u"}}`)
}

func TestCallsReachTheServerInTheOrderSent(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	var sent []string
	for i, tool := range []string{"edit", "look", "put", "edit", "look"} {
		sent = append(sent, fmt.Sprintf(`{"n":%d}`, i))
		c.call(tool, sent[i])
	}
	for range sent {
		c.server.next()
	}
	r.requireEffects(sent...)
}

func TestArgumentsAreTheServersToJudge(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	odd := []string{
		`{"env":{"http_proxy":"a","HTTP_PROXY":"b"}}`, `{"a":1,"a":2}`, `{"s":"\ud83d"}`, `{"n":1e999}`, `[1]`,
		`{"deep":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + `}`,
	}
	for _, args := range odd {
		c.server.reply(c.abandon("edit", args), says("taken"))
		requireCollected(t, "taken", c.try("edit", args))
	}
	r.requireEffects(odd...)
	c.do("look", odd[0], says("read"))
	c.do("unlisted", "null", says("taken"))
}

func TestReadIsCancelledAndNeverReplayed(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	read := c.abandon("look", a)
	notice := c.server.next()
	require.Equal(t, rpc.Cancelled, notice.Method)
	require.Equal(t, `{"requestId":`+string(read.ID)+`,"reason":"timeout"}`, string(notice.Params))
	c.server.reply(read, says("late"))
	require.Equal(t, "fresh", textOf(c.do("look", a, says("fresh"))))
	require.Equal(t, "missing", textOf(c.do("look", a, complains("missing"))))
}

func TestToolThatStopsBeingReadOnlyIsProtected(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.do("look", a, says("read"))
	r.relist(strings.ReplaceAll(toolList, "readOnlyHint", "other"))
	c.server.send(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
	c.next()
	c.server.reply(c.abandon("look", b), says("wrote"))
	requireCollected(t, "wrote", c.try("look", b))
	r.requireEffects(a, b)
}

func TestListThatCrossesAChangeVouchesForNoRead(t *testing.T) {
	r := newRig(t, "")
	r.beforeList = `{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\n"
	c := r.start()
	c.request(rpc.ListTools, "{}")
	c.next()
	require.Contains(t, string(c.next().Result), "readOnlyHint")
	r.relist(strings.ReplaceAll(toolList, "readOnlyHint", "other"))
	c.server.reply(c.abandon("look", a), says("wrote"))
	c.call("look", a)
	select {
	case m := <-c.server.inbox:
		require.FailNow(t, "the server was told more", "%s", m.Raw)
	case m := <-c.inbox:
		requireCollected(t, "wrote", m)
	}
	r.requireEffects(a)
}

func TestReusedIDGetsItsOwnReply(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	first := c.abandon("edit", a)
	c.send(`{"jsonrpc":"2.0","id":` + string(first.ID) + `,"method":"resources/list"}`)
	second := c.server.next()
	c.server.reply(first, says("edited"))
	c.server.reply(second, `{"resources":[]}`)
	got := c.next()
	require.Equal(t, first.ID, got.ID)
	require.JSONEq(t, `{"resources":[]}`, string(got.Result))
}

func TestBadMessageGetsAnErrorAndTheProxyCarriesOn(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	for line, want := range map[string]struct {
		code int
		id   string
	}{
		`hello`: {rpc.CodeParse, "null"},
		`42`:    {rpc.CodeInvalidRequest, "null"},
		`{"id":5,"method":"tools/call","params":{"name":"edit","arguments":{"n":NaN}}}`:       {rpc.CodeParse, "5"},
		`[{"id":5,"method":"tools/call","params":{"name":"edit"}}]`:                           {rpc.CodeInvalidRequest, "null"},
		`{"method":"tools/call","params":{"name":"edit"}}`:                                    {rpc.CodeInvalidRequest, "null"},
		`{"id":null,"method":"tools/call","params":{"name":"edit"}}`:                          {rpc.CodeInvalidRequest, "null"},
		`{"id":5,"method":"tools/call","method":"ping","params":{"name":"edit"}}`:             {rpc.CodeInvalidRequest, "5"},
		`{"id":5,"method":"ping","Method":"tools/call","params":{"name":"edit"}}`:             {rpc.CodeInvalidRequest, "5"},
		`{"id":5,"method":"tools/call","params":{"name":"edit","name":"look"}}`:               {rpc.CodeInvalidParams, "5"},
		`{"id":5,"method":"tools/call","params":{"name":"edit","Arguments":{"path":"/etc"}}}`: {rpc.CodeInvalidParams, "5"},
		`{"id":5,"method":"tools/call"}`:                                                      {rpc.CodeInvalidParams, "5"},
	} {
		c.send(line)
		got := c.next()
		require.Equal(t, want.code, got.Code(), line)
		require.Equal(t, want.id, string(got.ID), line)
	}
	c.server.send("Server listening on stdio")
	c.do("edit", a, says("ok"))
	r.requireEffects(a)
	require.Empty(t, c.server.inbox)
}

func TestUnreadableReplyMakesTheWriteUnknown(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	id := c.call("edit", a)
	c.server.next()
	c.server.send(`{"result":{"n":NaN},"jsonrpc":"2.0","id":` + id + `}`)
	requireStatus(t, execlayer.Unknown, c.next())
	requireStatus(t, execlayer.Unknown, c.try("edit", a))
	r.requireEffects(a)
}

func TestEveryCallIsAudited(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	c.do("look", a, says("read"))
	c.do("edit", a, says("wrote"))
	c.out.Close()
	require.NoError(t, receive(t, c.exited))

	var calls []string
	ctx, operator := r.operator()
	for e, err := range operator.Audit(ctx, ledger.AuditQuery{}) {
		if require.NoError(t, err); e.Kind == ledger.EventCalled {
			calls = append(calls, e.Actor+" "+e.Tool+" "+e.Status)
		}
	}
	require.Equal(t, []string{"agent rig/look succeeded", "agent rig/edit succeeded"}, calls)
}
