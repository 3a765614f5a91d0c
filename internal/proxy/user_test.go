package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger"
)

const usersFile = `
users:
  ada:
    token: token-of-ada-0123456789
    roles: [support]
    headers: {Authorization: Bearer ada's}
  bob:
    token: token-of-bob-0123456789
    headers: {Authorization: Bearer bob's}
`

// office is a listener in front of an HTTP server that notes whose credentials each call carries.
type office struct {
	*rig
	url   string
	ended chan struct{} // a session with the server has

	mu    sync.Mutex
	calls []string
}

func newOffice(t *testing.T, file, users string) *office {
	o := &office{rig: newRig(t, file), ended: make(chan struct{}, 8)}
	o.cfg.Server = endpoint(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set(rpc.HeaderSession, "theirs"); r.Method == http.MethodDelete {
			o.ended <- struct{}{}
		}
		m, _ := rpc.ReadAll(r.Body)
		if m == nil || !m.IsRequest() {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		result := `{"protocolVersion":"2025-11-25"}`
		if m.Method == rpc.CallTool {
			whose := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
			o.mu.Lock()
			o.calls = append(o.calls, whose+" "+m.Params.Get("arguments", "text").Text())
			o.mu.Unlock()
			result = says("private to " + whose)
		}
		_, _ = w.Write(rpc.Response(m.ID, "result", rpc.Value(result)).Raw)
	}), http.Header{"Authorization": {"Bearer everyone's"}})
	if users != "" {
		var err error
		o.cfg.Users, err = proxy.ReadUsers(writeFile(t, users), o.cfg.Server)
		require.NoError(t, err)
	}
	o.url = listen(t, proxyWith(t, o.store, o.cfg), "")
	return o
}

func (o *office) requireCalls(want ...string) {
	o.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	require.Equal(o.t, want, o.calls)
}

// desk is one session at an office.
type desk struct {
	*office
	header []string
}

func (o *office) sit(name string) desk {
	d := desk{o, []string{"Authorization", "Bearer token-of-" + name + "-0123456789"}}
	d.header = append(d.header, rpc.HeaderSession, d.post(initialize).session)
	d.post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return d
}

func (d desk) post(body string) answer { return request(d.t, "POST", d.url, body, d.header...) }

func (d desk) call(tool, args string) *rpc.Message { return d.post(toolCall(tool, args)).Message }

// miss makes a call, and loses its reply.
func (d desk) miss(tool, args string) {
	d.call(tool, args)
	require.Eventually(d.t, func() bool {
		d.post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
		return d.await(ledger.Succeeded).Told == string(execlayer.Unknown)
	}, hang, time.Millisecond)
}

func TestUsersNeverSeeEachOthersResults(t *testing.T) {
	o := newOffice(t, "tools: {refund: {key: path}}", usersFile)
	ada, bob := o.sit("ada"), o.sit("bob")
	ada.miss("edit", a)
	require.Equal(t, "private to bob's", textOf(bob.call("edit", b)), "another's lost reply holds nothing")
	require.Equal(t, "private to bob's", textOf(bob.call("edit", a)), "nor is it replayed")
	requireCollected(t, "private to ada's", ada.call("edit", a))

	ada.call("refund", a)
	theirs := bob.call("refund", a)
	requireStatus(t, execlayer.AlreadyDone, theirs)
	require.NotContains(t, string(theirs.Raw), "ada")
	requireStatus(t, execlayer.Conflict, bob.call("refund", b))
	requireReplay(t, "private to ada's", ada.call("refund", a))
	o.requireCalls("ada's A", "bob's B", "bob's A", "ada's A")
}

func TestOnlyAUsersOwnTokenReachesTheirSession(t *testing.T) {
	o := newOffice(t, "", usersFile)
	ada := o.sit("ada")
	for token, want := range map[string]int{"": 401, "Bearer ": 401, "Bearer token-of-eve-0123456789": 401, "Bearer token-of-bob-0123456789": 404} {
		got := request(t, "POST", o.url, toolCall("edit", a), "Authorization", token, rpc.HeaderSession, ada.header[3])
		require.Equal(t, want, got.status, token)
	}
	o.requireCalls()
}

func TestRulesJudgeAUserByTheirRoles(t *testing.T) {
	o := newOffice(t, "rules: [{name: r, roles: support, level: execute}]", usersFile)
	requireStatus(t, execlayer.Denied, o.sit("bob").call("edit", b))
	o.sit("ada").call("edit", a)
	o.requireCalls("ada's A")
}

// idle gives the worker every chance to send what is due, which must stay due.
func (r *rig) idle() {
	r.t.Helper()
	for range 20 {
		r.clock.Advance(time.Second)
	}
	r.await(ledger.Due)
}

func TestApprovedCallCarriesItsRequestersCredentials(t *testing.T) {
	o := newOffice(t, "rules: [{name: r, level: require_approval}]", usersFile)
	o.sit("bob")
	ada := o.sit("ada")
	requireStatus(t, execlayer.AwaitingApproval, ada.call("edit", a))
	require.Equal(t, 204, request(t, "DELETE", o.url, "", ada.header...).status)
	receive(t, o.ended)
	ctx, operator := o.operator()
	require.NoError(t, operator.Approve(ctx, o.await(ledger.AwaitingApproval).Ref(), ""))
	o.idle()
	o.requireCalls()

	o.sit("ada")
	require.Eventually(t, func() bool {
		o.clock.Advance(time.Second)
		for range operator.List(ctx, ledger.Query{States: []ledger.State{ledger.Succeeded}}) {
			return true
		}
		return false
	}, hang, time.Millisecond)
	o.requireCalls("ada's A")
}

func TestWorkGoesOutOnlyThroughItsRequestersProxy(t *testing.T) {
	for level, state := range map[string]ledger.State{"require_approval": ledger.AwaitingApproval, "draft": ledger.Draft} {
		t.Run(level, func(t *testing.T) {
			r := newRig(t, fmt.Sprintf("{tools: {edit: {}}, rules: [{name: o, actors: olga, level: execute}, {name: r, level: %s}]}", level))
			r.cfg.Actor.ID = "ada"
			ada := r.start()
			ada.try("edit", a)
			ada.out.Close()
			require.NoError(t, receive(t, ada.exited))
			r.cfg.Actor.ID = "bob"
			bob := r.start()
			bob.sync()
			if ctx, operator := r.operator(); state == ledger.Draft {
				require.NoError(t, operator.Submit(ctx, r.await(state).Ref(), nil))
			} else {
				require.NoError(t, operator.Approve(ctx, r.await(state).Ref(), ""))
			}
			r.idle()
			r.requireEffects()

			r.cfg.Actor.ID = "ada"
			ada = r.start()
			require.Eventually(t, func() bool {
				go r.clock.Advance(time.Second)
				return len(ada.server.inbox) > 0
			}, hang, 5*time.Millisecond)
			ada.server.reply(ada.server.next(), says("edited"))
			r.await(ledger.Succeeded)
			r.requireEffects(a)
		})
	}
}

func TestListenerWithoutUsersShowsAnotherSessionOnlyToolAndAge(t *testing.T) {
	o := newOffice(t, "", "")
	ada, bob := o.sit("ada"), o.sit("bob")
	ada.miss("edit", a)
	o.clock.Advance(8 * time.Second)

	held := bob.call("edit", b)
	requireStatus(t, execlayer.Held, held)
	require.Regexp(t, `a call of edit made \d+s ago`, textOf(held))
	require.NotContains(t, string(held.Raw), "private")
	require.Empty(t, intentOf(held))
	bob.call("edit", b)
	requireStatus(t, execlayer.Succeeded, ada.call("edit", a))
	o.requireCalls("everyone's A", "everyone's B")

	ada.call("edit", a)
	o.requireCalls("everyone's A", "everyone's B", "everyone's A")
}

func TestListenerShowsASessionItsOwnLostReply(t *testing.T) {
	o := newOffice(t, "", "")
	ada := o.sit("ada")
	ada.miss("edit", a)
	held := ada.call("edit", b)
	requireStatus(t, execlayer.Held, held)
	require.Contains(t, textOf(held), "private to everyone's")
	o.requireCalls("everyone's A")
}

func TestBadUsersFileIsRefusedWithItsLineAndNeverQuoted(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2-hunter2"
	for file, want := range map[string]string{
		"users:\n  ada:\n    token: hunter2":                    ":3: a token has at least 16",
		"users:\n  ada:\n    token: S and more":                 ":3: a token has at least 16",
		"users:\n  ada:\n    token: *S":                         ":3: not valid YAML",
		"users:\n  ada: {token:S}":                              ":2: unknown field on this line",
		"users:\n  ada: S":                                      ":2: this entry must be a mapping",
		"users:\n  S:":                                          ":2: this entry has no value",
		"users:\n  ada:\n    roles: [a]":                        `needs the field "token"`,
		"users:\n  ada: {token: S}\n  bob: {token: S}":          ":3: this user has the same token",
		"users:\n  ada: {token: S}\n  ada: {token: xS}":         ":3: this key is already set",
		"users:\n  ada:\n    token: S\n    env: {A=S: x}":       `:4: write a variable`,
		"users:\n  ada:\n    token: S\n    env: [A=S]":          `:4: "env" must be a mapping`,
		"users:\n  ada:\n    token: S\n    headers: {X-Key: S}": `:4: a server that is run takes "env"`,
		"users:\n  ada:\n    token:\u00a0S\n    tenant: t":      ":4: not valid YAML: replace the no-break space on the line before",
		"users: {}": `:1: "users" is empty`,
	} {
		_, err := proxy.ReadUsers(writeFile(t, strings.ReplaceAll(file, "S", secret)), upstream.Command{Args: []string{"server"}})
		require.ErrorContains(t, err, want, file)
		require.NotContains(t, err.Error(), "hunter2", file)
	}
}

// Bob's own round bounces, and Ada's takes its place under the same key.
func TestAConflictDoesNotQuoteARoundOfAnotherSession(t *testing.T) {
	o := newOffice(t, "tools: {refund: {key: path}}", "")
	ada, bob := o.sit("ada"), o.sit("bob")
	const his = `{"path":"q","text":"from bob"}`
	bob.call("refund", his)
	conflict := bob.call("refund", `{"path":"q","text":"changed"}`)
	require.Contains(t, textOf(conflict), "from bob")
	ctx, l := o.operator()
	r, err := l.Get(ctx, intentOf(conflict))
	require.NoError(t, err)
	require.NoError(t, l.MarkUndone(ctx, r.Ref(), "returned"))

	ada.call("refund", `{"path":"q","text":"from ada"}`)
	conflict = bob.call("refund", his)
	requireStatus(t, execlayer.Conflict, conflict)
	require.NotContains(t, textOf(conflict), "from ada")
}
