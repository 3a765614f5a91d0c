package proxy_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

const refundList = `{"tools":[{"name":"refund","inputSchema":{"type":"object","properties":{
	"order":{"type":"integer"},"cents":{"type":"integer"},"force":{"type":"boolean"},"ref":{"type":["string","integer"]}}}},
	{"name":"look","inputSchema":{"type":"object"}}]}`

func TestKeyIsReadAsTheServerReadsIt(t *testing.T) {
	const quoted = `{"order": "48291", "cents": "5"}`
	r := newRig(t, "tools: {refund: {key: order}}")
	r.relist(refundList)
	c := r.start()
	c.do("refund", quoted, says("refunded"))
	requireReplay(t, "refunded", c.try("refund", `{"order":48291,"cents":5}`))
	requireStatus(t, execlayer.Conflict, c.try("refund", `{"order":48291,"cents":6}`))
	r.requireEffects(quoted)
}

func TestKeysThatTheSchemaTellsApartStayApart(t *testing.T) {
	r := newRig(t, "tools: {refund: {key: ref}}")
	r.relist(refundList)
	c := r.start()
	c.do("refund", `{"ref":1}`, says("refunded"))
	c.do("refund", `{"ref":"1"}`, says("refunded"))
	r.requireEffects(`{"ref":1}`, `{"ref":"1"}`)
}

func TestKeyStoredUnderAnotherSpellingIsFound(t *testing.T) {
	const stored, request = `{"order":"48291","cents":"5"}`, `"_meta":{"execlayer/request":"m1"}`
	for _, file := range []string{"tools: {refund: {key: order}}", "tools: {refund: {key: order, per_request: true}}"} {
		t.Run(file, func(t *testing.T) {
			r := newRig(t, file)
			r.start().do("refund", stored, says("refunded"), request) // with no schema, it is stored as it was spelt
			r.relist(refundList)
			c := r.start()
			for _, args := range []string{stored, `{"order":48291,"cents":5}`} {
				requireReplay(t, "refunded", c.try("refund", args, request))
			}
			requireStatus(t, execlayer.Conflict, c.try("refund", `{"order":48291,"cents":6}`, request))
			r.requireEffects(stored)
		})
	}
}

func TestRulesReadArgumentsAsTheServerReadsThem(t *testing.T) {
	r := newRig(t, "rules: [{name: forced, when: args.force == true, level: require_approval}, {name: rest, level: execute}]")
	r.relist(refundList)
	c := r.start()
	for _, force := range []string{`true`, `"true"`, `"True"`, `1`} {
		requireStatus(t, execlayer.AwaitingApproval, c.try("refund", `{"force":`+force+`}`))
	}
	c.do("refund", `{"force": "false"}`, says("refunded"))
	r.requireEffects(`{"force": "false"}`)
}

func TestRulesWaitForTheSchema(t *testing.T) {
	r := newRig(t, "rules: [{name: forced, when: args.force == true, level: require_approval}, {name: rest, level: execute}]")
	var lists, calls atomic.Int32
	r.cfg.Server = endpoint(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch m, _ := rpc.ReadAll(req.Body); {
		case m.Method == rpc.CallTool:
			calls.Add(1)
		case lists.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			_, _ = w.Write(rpc.Response(m.ID, "result", rpc.Value(refundList)).Raw)
		}
	}), nil)
	url := listen(t, proxyWith(t, r.store, r.cfg), "")
	for _, want := range []execlayer.Status{execlayer.Unavailable, execlayer.AwaitingApproval} {
		requireStatus(t, want, request(t, "POST", url, toolCall("refund", `{"force":"true"}`)).Message)
	}
	require.Zero(t, calls.Load())
}

func TestFileMayNameAToolAsTheLedgerDoes(t *testing.T) {
	r := newRig(t, "tools: {rig/put: {key: path}}\nrules: [{name: r, tools: rig/edit, level: require_approval}, {name: rest, level: execute}]")
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	c.do("put", b, says("put"))
	requireReplay(t, "put", c.try("put", b))
	r.requireEffects(b)
}

func TestMisspeltToolInAStrictRuleStopsWrites(t *testing.T) {
	r := newRig(t, "tools: {look: {read_only: true}}\nrules:\n  - {name: r, tools: eidt, level: require_approval}\n  - {name: rest, level: execute}")
	c := r.start()
	denied := c.try("edit", a)
	requireStatus(t, execlayer.Denied, denied)
	require.Contains(t, textOf(denied), `proxy.yaml:3 names the tool "eidt"`)
	c.do("look", b, says("read"))
	r.requireEffects(b)
}

func TestUnlistedToolThatCannotLoosenARuleStopsNothing(t *testing.T) {
	r := newRig(t, "tools: {wipe: {}}\nrules: [{name: r, tools: wipe, level: deny}, {name: rest, tools: [edit, gone], level: execute}]")
	r.start().do("edit", a, says("edited"))
	r.requireEffects(a)
}

func TestRuleThatCouldNeverMatchIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"tools: {edit: {effects: billing}}\nrules: [{name: r, effects: biling, level: deny}]": `:2: no tool has the effect "biling"`,
		"server: shop\nrules: [{name: r, when: tool == 'shop/edit', level: deny}]":            `:2: in a condition, tool is the server's own name`,
		"server: shop\ntools:\n  edit: {}\n  shop/edit: {}":                                   `:4: this tool is declared at`,
	} {
		_, err := proxy.CheckFile(writeFile(t, file))
		require.ErrorContains(t, err, want)
	}
}

func TestEmptyCursorLeadsToTheNextPage(t *testing.T) {
	r := newRig(t, "")
	r.list, r.secondPage = `{"tools":[],"nextCursor":""}`, toolList
	c := r.start()
	c.abandon("look", a, modern)
	require.Equal(t, rpc.Cancelled, c.server.next().Method, "only a read's cancellation is passed on")
	r.requireEffects(a)
}

func TestHintLastsOnlyAsLongAsItsList(t *testing.T) {
	for _, ttl := range []string{"0", "60000"} {
		t.Run(ttl, func(t *testing.T) {
			r := newRig(t, "")
			list := string(rpc.Value(toolList).With(rpc.Value(ttl), "ttlMs"))
			r.relist(list)
			c := r.start()
			c.abandon("look", a, modern)
			require.Equal(t, rpc.Cancelled, c.server.next().Method)

			r.relist(strings.ReplaceAll(list, "readOnlyHint", "other"))
			r.clock.Advance(time.Minute)
			c.server.reply(c.abandon("look", b, modern), says("wrote"))
			requireCollected(t, "wrote", c.try("look", b, modern))
			r.requireEffects(a, b)
		})
	}
}

func TestRuleAboutAnEffectThatNoToolHasStopsOnlyAGuardedProxy(t *testing.T) {
	r := newRig(t, "rules: [{name: r, effects: billing, level: deny}, {name: rest, level: execute}]")
	r.start().do("edit", a, says("edited"))
	r.requireEffects(a)

	r.cfg.Guard = true
	_, err := proxy.New(r.store, r.cfg)
	require.ErrorContains(t, err, `:1: no tool has the effect "billing"`)
}

func TestErrorToANamedCallThatWasApprovedIsUnknown(t *testing.T) {
	const named = `"_meta":{"execlayer/intent":"x"}`
	r := newRig(t, "{tools: {edit: {}}, rules: [{name: r, level: require_approval}]}")
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a, named))
	ctx, operator := r.operator()
	require.NoError(t, operator.Approve(ctx, r.await(ledger.AwaitingApproval).Ref(), ""))
	c.server.reply(r.timed(c.server), complains("could not send the confirmation"))
	r.await(ledger.Unknown)
	requireStatus(t, execlayer.Unknown, c.try("edit", a, named))
	r.requireEffects(a)
}
