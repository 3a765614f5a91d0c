package proxy_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

func TestKeyedToolHappensOnce(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path, ignore: why}}")
	c := r.start()
	const first = `{"path":"f","n":1.0,"why":"asked"}`
	c.do("edit", first, says("edited"))
	requireReplay(t, "edited", c.try("edit", `{"path":"f","n":1,"why":"reworded"}`))
	requireReplay(t, "edited", r.startAs("another host").try("edit", first))
	requireStatus(t, execlayer.Conflict, c.try("edit", `{"path":"f","n":2}`))
	requireStatus(t, execlayer.Invalid, c.try("edit", `{"n":2}`))
	requireStatus(t, execlayer.Invalid, c.try("edit", `{"path":"f","PATH":"g"}`))
	r.requireEffects(first)
}

func TestOnlyADeclaredRefusalFreesAKey(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path, refusals: [{text: ^ENOENT}, {code: -32602}]}}")
	c := r.start()
	require.JSONEq(t, complains("ENOENT: f"), string(c.do("edit", a, complains("ENOENT: f")).Result))
	c.call("edit", a)
	c.server.fail(c.server.next(), `{"code":-32602,"message":"bad"}`)
	require.Equal(t, rpc.CodeInvalidParams, c.next().Code())

	got := c.do("edit", b, complains("EIO, not ENOENT"))
	requireStatus(t, execlayer.Unknown, got)
	require.Contains(t, textOf(got), "EIO")
	requireStatus(t, execlayer.Unknown, c.try("edit", b))
	r.requireEffects(a, a, b)
}

func TestRepeatAfterIsAWindow(t *testing.T) {
	r := newRig(t, "tools: {edit: {repeat_after: 1m}}")
	c := r.start()
	c.do("edit", a, says("edited"))
	requireReplay(t, "edited", c.try("edit", a))
	r.clock.Advance(time.Minute)
	c.do("edit", a, says("again"))
	r.requireEffects(a, a)
}

func TestResendCarriesTheFirstKeyAndArguments(t *testing.T) {
	r := newRig(t, "tools: {edit: {key: path, ignore: text, idempotency_key: opts.token, service_dedupes: 24h, timeout: 10s}}")
	c := r.start()
	c.call("edit", `{"path":"f","text":"A","opts":{"token":"the model's"}}`)
	first := c.server.next()
	r.clock.Advance(10 * time.Second)
	unknown := c.next()
	requireStatus(t, execlayer.Unknown, unknown)
	require.Equal(t, intentOf(unknown), first.Params.Get("arguments", "opts", "token").Text())

	c.call("edit", `{"path":"f","text":"reworded","opts":{}}`)
	c.server.reply(r.timed(c.server), says("edited"))
	require.Equal(t, "edited", textOf(c.next()))
	sent := string(first.Params.Get("arguments"))
	r.requireEffects(sent, sent)
}

func TestDeclaredTimeoutAnswersUnknownAndKeepsTheLateReply(t *testing.T) {
	r := newRig(t, "tools: {edit: {timeout: 1s}}")
	c := r.start()
	c.call("edit", a)
	slow := c.server.next()
	r.clock.Advance(time.Second)
	requireStatus(t, execlayer.Unknown, c.next())
	c.server.reply(slow, says("edited"))
	r.await(ledger.Succeeded)
	requireCollected(t, "edited", c.try("edit", a))
	r.requireEffects(a)
}

func TestRulesDoNotBelieveReadOnlyHint(t *testing.T) {
	for name, test := range map[string]struct {
		file    string
		allowed bool
	}{
		"level read":       {"rules: [{name: r, level: read}]", false},
		"when read_only":   {"rules: [{name: r, when: read_only, level: execute}]", false},
		"declared":         {"rules: [{name: r, when: read_only, level: read}]\ntools: {look: {read_only: true}}", true},
		"allowed by name":  {"rules: [{name: r, tools: [look], level: execute}]", true},
		"no rule at all":   {"rules: []", false},
		"denied by effect": {"rules: [{name: r, effects: [pii], level: deny}, {name: s, level: execute}]\ntools: {look: {effects: pii}}", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, test.file)
			if c := r.start(); test.allowed {
				c.do("look", a, says("read"))
				r.requireEffects(a)
			} else {
				requireStatus(t, execlayer.Denied, c.try("look", a))
				r.requireEffects()
			}
		})
	}
}

func TestApprovedCallRunsOnceAClientConnects(t *testing.T) {
	r := newRig(t, "rules: [{name: r, level: require_approval}]")
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	c.out.Close()
	require.NoError(t, receive(t, c.exited))
	r.clock.Advance(time.Hour)
	ctx, operator := r.operator()
	require.NoError(t, operator.Approve(ctx, r.await(ledger.AwaitingApproval).Ref(), ""))
	r.requireEffects()

	c = r.start()
	c.request(rpc.ListTools, "{}")
	c.next()
	c.server.reply(r.timed(c.server), says("edited"))
	r.await(ledger.Succeeded)
	requireCollected(t, "edited", c.try("edit", a))
	requireStatus(t, execlayer.AwaitingApproval, c.try("edit", a))
	r.requireEffects(a)
}

func TestIrreversibleToolWaitsForApproval(t *testing.T) {
	r := newRig(t, "tools: {edit: {irreversible: true}}")
	requireStatus(t, execlayer.AwaitingApproval, r.start().try("edit", a))
	r.requireEffects()
}

func TestNobodyIsAskedToApproveADigest(t *testing.T) {
	r := newRig(t, "tools: {edit: {irreversible: true}}")
	requireStatus(t, execlayer.Invalid, r.start().try("edit", `{"env":{"a":1,"A":2}}`))
	r.requireEffects()
}

func TestWorkerNeverSendsADigestAsArguments(t *testing.T) {
	r := newRig(t, "tools: {edit: {irreversible: true}}")
	requireStatus(t, execlayer.AwaitingApproval, r.start().try("edit", `{"execlayer/sha256":"00"}`))
	ctx, operator := r.operator()
	require.NoError(t, operator.Approve(ctx, r.await(ledger.AwaitingApproval).Ref(), ""))
	require.Eventually(t, func() bool {
		go r.clock.Advance(time.Millisecond)
		for range operator.List(ctx, ledger.Query{States: []ledger.State{ledger.Failed}}) {
			return true
		}
		return false
	}, hang, time.Millisecond)
	r.requireEffects()
}

func TestSecretReachesTheServerAndNotTheLedger(t *testing.T) {
	const args = `{"card":"4242424242424242"}`
	r := newRig(t, "tools: {edit: {secret: card}}")
	r.cfg.SealKeys = [][]byte{bytes.Repeat([]byte{7}, 32)}
	c := r.start()
	c.server.reply(c.abandon("edit", args), says("charged 4242424242424242"))
	requireCollected(t, "charged 4242424242424242", c.try("edit", args))
	c.out.Close()
	require.NoError(t, receive(t, c.exited))
	r.requireEffects(args)

	entries, err := r.store.Scan(t.Context(), ledger.Range{})
	require.NoError(t, err)
	require.NotEmpty(t, entries)
	for _, e := range entries {
		require.NotContains(t, string(e.Value), "42424242")
	}
}

func TestBadFileIsRefusedWithItsLine(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"tools:\n  edit:\n    keys: [path]":                   `:3: unknown field "keys"`,
		"tools:\n  edit:\n    timeout: 30":                    `:3: "timeout" is "30"`,
		"tools:\n  edit:\n    read_only: true\n    key: path": `:4: "key" is for writes`,
		"tools:\n  edit:\n    service_dedupes: 1h":            `:3: "service_dedupes" needs "idempotency_key"`,
		"tools:\n  edit:\n    refusals:\n      - text: (":     `:4: "text" is a regular expression`,
		"tools:\n  edit:\n    refusals:\n      - text: .*":    `:4: "text" matches every error`,
		"tools:\n  edit:\n    refusals:\n      - {}":          `:4: a refusal needs`,
		"server: billing.":                                    `:1: the server's name`,
		"server: a/b":                                         `:1: the server's name`,
		"\nrules:\n  - {name: r, level: nope}":                `:3: `,
		"tools:\n  edit:\n    idempotent: yes":                `:2: cannot wrap tool "rig/edit": idempotent needs key`,
		"tools:\n  edit:\n    secret: card":                   `give --seal-keys`,
	} {
		f, err := proxy.ReadFile(writeFile(t, file))
		if err == nil {
			_, err = proxy.New(memledger.New(), proxy.Config{Server: &rig{}, File: f, Logger: quiet})
		}
		require.ErrorContains(t, err, want, file)
	}
}

func TestFileInTheManualIsValid(t *testing.T) {
	manual, err := os.ReadFile("../../docs/mcp-proxy.md")
	require.NoError(t, err)
	r := newRig(t, string(regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(manual)[1]))
	c := r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("create_refund", `{"order_id":1,"cents":10001}`))
	c.do("create_refund", `{"order_id":2,"cents":5,"reason":"late"}`, says("refunded"))
	requireReplay(t, "refunded", c.try("create_refund", `{"order_id":2,"cents":5,"reason":"delayed"}`))
	require.Len(t, r.effects, 1)
}

func TestDraftIsAValidFileWithOrWithoutItsSuggestions(t *testing.T) {
	r := newRig(t, "")
	r.relist(string(rpc.Value(toolList).With(rpc.Encode(append(rpc.Value(toolList).Get("tools").Items(), rpc.Value(fmt.Sprintf(
		`{"name":"odd: #name","description":%q,"inputSchema":{"properties":{"idempotencyKey":{},"a\nb":{}}}}`, "Hi.\nrules: []\u2028x")))), "tools")))
	draft, err := proxy.Draft(t.Context(), r, "", quiet)
	require.NoError(t, err)
	require.Contains(t, draft, "server: rig\n")
	require.Contains(t, draft, "    # idempotency_key: idempotencyKey\n")
	require.NotContains(t, draft, "\nrules")
	r.requireEffects()
	<-r.servers

	r.cfg.File, err = proxy.ReadFile(writeFile(t, draft))
	require.NoError(t, err)
	c := r.start()
	c.do("put", a, says("ok"))
	c.do("put", a, says("ok"))

	completed := regexp.MustCompile(`(?m)^(    )# |^# (rules:|  )`).ReplaceAllString(draft, "$1$2")
	r.cfg.File, err = proxy.ReadFile(writeFile(t, completed))
	require.NoError(t, err)
	r.store = memledger.New()
	c = r.start()
	requireStatus(t, execlayer.AwaitingApproval, c.try("put", a))
	c.do("look", b, says("read"))
	r.requireEffects(a, a, b)
}
