package proxy_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

// hang is how long a test waits for what should come at once.
const hang = 20 * time.Second

var quiet = slog.New(slog.DiscardHandler)

// peer is one end of a stdio connection, worked by hand.
type peer struct {
	t     testing.TB
	out   io.WriteCloser
	inbox chan *rpc.Message
}

func newPeer(t testing.TB, in io.Reader, out io.WriteCloser, intercept func(*peer, *rpc.Message) bool) *peer {
	p := &peer{t: t, out: out, inbox: make(chan *rpc.Message, 1024)}
	go func() {
		defer close(p.inbox)
		for r := rpc.NewReader(in); ; {
			m, err := r.Line()
			if bad, ok := errors.AsType[*rpc.Fault](err); ok {
				t.Errorf("the proxy wrote what is not a message: %v", bad)
			} else if err != nil {
				return
			} else if intercept == nil || !intercept(p, m) {
				p.inbox <- m
			}
		}
	}()
	return p
}

func (p *peer) send(line string) { _, _ = io.WriteString(p.out, line+"\n") }

func (p *peer) next() *rpc.Message {
	p.t.Helper()
	m := receive(p.t, p.inbox)
	require.NotNil(p.t, m, "the connection closed")
	return m
}

func (p *peer) reply(to *rpc.Message, result string) {
	p.send(string(rpc.Response(to.ID, "result", rpc.Value(result)).Raw))
}

func (p *peer) fail(to *rpc.Message, failure string) {
	p.send(string(rpc.Response(to.ID, "error", rpc.Value(failure)).Raw))
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(hang):
		require.FailNow(t, "nothing came")
	}
	return v
}

const toolList = `{"tools":[
	{"name":"edit","inputSchema":{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}},
	{"name":"put","annotations":{"idempotentHint":true,"destructiveHint":true},"inputSchema":{"type":"object","required":["path"]}},
	{"name":"look","annotations":{"readOnlyHint":true},"inputSchema":{"type":"object"}}]}`

// rig is a ledger and a server that the test plays by hand. Every tools/call
// that reaches the server counts as an effect.
type rig struct {
	t            *testing.T
	store        ledger.Store
	clock        tickingClock
	cfg          proxy.Config
	servers      chan *peer
	version      string // that the server answers initialize with
	capabilities string // that clients declare
	// integerIDs makes the server ignore a request whose id does not fit an int32.
	integerIDs bool

	mu         sync.Mutex
	list       string
	secondPage string
	beforeList string   // lines that the server sends once, ahead of its list
	effects    []string // each call's arguments, as they arrived
}

// tickingClock is the fake clock, except that no two readings are equal, as with a real one.
type tickingClock struct {
	*execlayertest.Clock
	start time.Time
}

func (c tickingClock) Now() time.Time { return c.Clock.Now().Add(time.Since(c.start)) }

func newRig(t *testing.T, file string) *rig {
	t.Parallel()
	r := &rig{t: t, store: memledger.New(), clock: tickingClock{execlayertest.NewClock(), time.Now()}, servers: make(chan *peer, 128)}
	r.cfg = proxy.Config{Server: r, Logger: quiet, Clock: r.clock}
	if file != "" {
		var err error
		r.cfg.File, err = proxy.ReadFile(writeFile(t, file))
		require.NoError(t, err)
	}
	return r
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "proxy.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (*rig) Name() string { return "rig" }

func (r *rig) Connect(opts upstream.Options) (upstream.Conn, error) {
	fromProxy, toServer := io.Pipe()
	fromServer, toProxy := io.Pipe()
	r.servers <- newPeer(r.t, fromProxy, toProxy, func(p *peer, m *rpc.Message) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if _, err := strconv.ParseInt(string(m.ID), 10, 32); err != nil && r.integerIDs && m.IsRequest() {
			return true
		}
		switch m.Method {
		case rpc.CallTool:
			r.effects = append(r.effects, string(m.Params.Get("arguments")))
			return false
		case rpc.Initialize:
			p.reply(m, fmt.Sprintf(`{"protocolVersion":%q}`, cmp.Or(r.version, "2025-11-25")))
		case rpc.ListTools:
			page := cmp.Or(r.list, toolList)
			if m.Params.Get("cursor") != nil {
				page = r.secondPage
			}
			list, _ := rpc.Parse(rpc.Response(m.ID, "result", rpc.Value(page)).Raw)
			p.send(r.beforeList + string(list.Raw))
			r.beforeList = ""
		case "ping":
			p.reply(m, "{}")
		default:
			return m.Method == rpc.Initialized
		}
		return true
	})
	return upstream.Pipes(fromServer, toServer, opts, func() { toProxy.Close() }), nil
}

func (r *rig) relist(list string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = list
}

func (r *rig) requireEffects(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Equal(r.t, want, r.effects)
}

// client is a stdio client with a proxy, and a server process, of its own.
type client struct {
	*peer
	server *peer
	stdout io.Closer // closing it is the client's death
	exited chan error
	ids    int
}

func (r *rig) start() *client { return r.startAs("host") }

func (r *rig) startAs(name string) *client {
	p, err := proxy.New(r.store, r.cfg)
	require.NoError(r.t, err)
	stdin, toProxy := io.Pipe()
	fromProxy, stdout := io.Pipe()
	c := &client{peer: newPeer(r.t, fromProxy, toProxy, nil), stdout: fromProxy, exited: make(chan error, 1)}
	go func() {
		defer close(c.exited)
		c.exited <- errors.Join(p.ServeStdio(context.Background(), stdin, stdout), p.Close(), stdout.Close(), stdin.Close())
	}()
	c.server = receive(r.t, r.servers)
	r.t.Cleanup(func() {
		c.server.out.Close()
		_ = receive(r.t, c.exited) // that the server has gone
	})
	c.request(rpc.Initialize, fmt.Sprintf(`{"clientInfo":{"name":%q},"capabilities":%s}`, name, cmp.Or(r.capabilities, "{}")))
	c.next()
	c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return c
}

func (c *client) request(method, params string) (id string) {
	c.ids++
	id = strconv.Itoa(c.ids)
	c.send(string(rpc.Request(rpc.Value(id), method, rpc.Value(params)).Raw))
	return id
}

// call sends a tools/call; more are further members of its params.
func (c *client) call(tool, args string, more ...string) (id string) {
	params := fmt.Sprintf(`{"name":%q,"arguments":%s`, tool, args)
	for _, member := range more {
		params += "," + member
	}
	return c.request(rpc.CallTool, params+"}")
}

// sync returns once the proxy has dealt with all that the client has sent.
func (c *client) sync() {
	c.t.Helper()
	id := c.request("ping", "{}")
	require.Equal(c.t, id, string(c.next().ID))
}

func (c *client) cancel(id string) {
	c.t.Helper()
	c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `,"reason":"timeout"}}`)
	c.sync()
}

// do makes a call that must reach the server, which gives result.
func (c *client) do(tool, args, result string, more ...string) *rpc.Message {
	c.t.Helper()
	c.call(tool, args, more...)
	select {
	case m := <-c.server.inbox:
		c.server.reply(m, result)
	case m := <-c.inbox:
		require.FailNow(c.t, "the call did not reach the server", "%s", m.Raw)
	}
	return c.next()
}

// try makes a call that the proxy must answer by itself.
func (c *client) try(tool, args string, more ...string) *rpc.Message {
	c.t.Helper()
	c.call(tool, args, more...)
	return c.next()
}

// abandon makes a call, and gives up on it once the server has it.
func (c *client) abandon(tool, args string, more ...string) *rpc.Message {
	c.t.Helper()
	id := c.call(tool, args, more...)
	m := c.server.next()
	c.cancel(id)
	return m
}

func says(text string) string { return fmt.Sprintf(`{"content":[{"type":"text","text":%q}]}`, text) }

func complains(text string) string {
	return string(rpc.Value(says(text)).With(rpc.Value("true"), "isError"))
}

// requireBytes is stricter than JSONEq, which rounds numbers and ignores order.
func requireBytes(t testing.TB, want string, got rpc.Value) {
	t.Helper()
	require.Equal(t, want, string(got))
}

func textOf(m *rpc.Message) (all string) {
	for _, block := range m.Result.Get("content").Items() {
		all += block.Get("text").Text()
	}
	return all
}

func intentOf(m *rpc.Message) string {
	return m.Result.Get("_meta", "execlayer/reply", "intent_id").Text()
}

func requireStatus(t testing.TB, want execlayer.Status, m *rpc.Message) {
	t.Helper()
	require.Equal(t, string(want), m.Result.Get("_meta", "execlayer/reply", "status").Text(), "%s", m.Raw)
	if want != execlayer.Succeeded {
		require.True(t, m.Result.Get("isError").True())
		require.Nil(t, m.Result.Get("structuredContent"))
	}
}

// requireCollected checks the replay that a client gets promptly for a reply that it missed: the result as it was.
func requireCollected(t testing.TB, text string, m *rpc.Message) {
	t.Helper()
	requireStatus(t, execlayer.Succeeded, m)
	require.True(t, m.Result.Get("_meta", "execlayer/reply", "replayed").True())
	require.Equal(t, text, textOf(m))
}

// requireReplay checks any other replay, which says that it is one.
func requireReplay(t testing.TB, text string, m *rpc.Message) {
	t.Helper()
	requireStatus(t, execlayer.Succeeded, m)
	require.True(t, m.Result.Get("_meta", "execlayer/reply", "replayed").True())
	require.Regexp(t, "^"+regexp.QuoteMeta(text)+"This is the result of the same call.* It was not done again.$", textOf(m))
}

// operator opens the ledger as a person would.
func (r *rig) operator() (context.Context, *execlayer.Layer) {
	l, err := execlayer.New(r.store, execlayer.Config{NoWorker: true, Clock: r.clock})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { l.Close() })
	return execlayer.WithActor(r.t.Context(), execlayer.Actor{ID: "olga"}), l
}

// await returns the first record in a state, once there is one.
func (r *rig) await(state ledger.State) (found ledger.Record) {
	r.t.Helper()
	ctx, l := r.operator()
	require.Eventually(r.t, func() bool {
		for record, err := range l.List(ctx, ledger.Query{States: []ledger.State{state}}) {
			found = record
			return err == nil
		}
		return false
	}, hang, time.Millisecond)
	return found
}

// timed returns a server's next message, which waits for a timer on the clock.
func (r *rig) timed(server *peer) *rpc.Message {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		go r.clock.Advance(time.Millisecond) // it runs the work that falls due, which waits for the server
		return len(server.inbox) > 0
	}, hang, time.Millisecond)
	return server.next()
}
