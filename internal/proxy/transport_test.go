package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger/memledger"
)

const noSession = `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}`

func keyedProxy(t *testing.T, server upstream.Server) *proxy.Proxy {
	file, err := proxy.ReadFile(writeFile(t, "tools: {write: {key: n}, edit: {key: path}}"))
	require.NoError(t, err)
	return proxyWith(t, memledger.New(), proxy.Config{Server: server, File: file})
}

func TestSessionLostInARestartIsRenewed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		status int
		stdio  bool
	}{{404, true}, {400, true}, {400, false}} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			t.Parallel()
			s := newShop()
			handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server }, nil)
			var latest, lost atomic.Pointer[string]
			p := keyedProxy(t, endpoint(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				session := r.Header.Get(rpc.HeaderSession)
				if old := lost.Load(); old != nil && *old == session {
					w.WriteHeader(test.status)
					_, _ = io.WriteString(w, noSession)
					return
				}
				latest.Store(&session)
				handler.ServeHTTP(w, r)
			}), nil))
			var transport mcp.Transport
			if test.stdio {
				transport = overStdio(t, p)
			} else {
				transport = &mcp.StreamableClientTransport{Endpoint: listen(t, p, "")}
			}
			h := connect(t, transport, legacyVersion)
			require.Equal(t, "effect 1", h.call(t.Context(), "write", `{"n":0}`))

			lost.Store(latest.Load())
			var calls sync.WaitGroup
			results := make([]string, 3)
			for i := range results {
				calls.Go(func() { results[i] = h.call(t.Context(), "write", fmt.Sprintf(`{"n":%d}`, i+1)) })
			}
			calls.Wait()
			require.ElementsMatch(t, []string{"effect 2", "effect 3", "effect 4"}, results)
			require.EqualValues(t, 4, s.effects.Load())
		})
	}
}

func TestBadRequestInALiveSessionIsPassedOnAndFreesItsKey(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	url := listen(t, keyedProxy(t, endpoint(t, scripted(&calls, func(w http.ResponseWriter, _ *http.Request) {
		if calls.Load() == 1 {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, noSession)
		} else {
			fmt.Fprintf(w, `{"id":1,"result":%s}`, says("edited"))
		}
	}), nil)), "")
	session := request(t, "POST", url, initialize).session
	got := request(t, "POST", url, toolCall("edit", a), rpc.HeaderSession, session)
	require.Equal(t, -32000, got.Code())
	require.EqualValues(t, 1, calls.Load())
	require.Equal(t, "edited", textOf(request(t, "POST", url, toolCall("edit", a), rpc.HeaderSession, session).Message))
}

func toolCall(tool, args string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, args)
}

func TestRedirectThatMovesOnlyASlashIsFollowed(t *testing.T) {
	t.Parallel()
	for typed, served := range map[string]string{"/mcp": "/mcp/", "/mcp/": "/mcp"} {
		s := newShop()
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server }, nil)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != served {
				http.Redirect(w, r, served, http.StatusTemporaryRedirect)
				return
			}
			handler.ServeHTTP(w, r)
		}))
		t.Cleanup(server.Close)
		e, err := upstream.NewEndpoint(server.URL+typed, nil)
		require.NoError(t, err)
		h := connect(t, overStdio(t, newProxy(t, memledger.New(), e)), legacyVersion)
		require.Equal(t, "effect 1", h.call(t.Context(), "write", "{}"))
		require.EqualValues(t, 1, s.effects.Load())
	}
}

func TestServerIsSentOnlyIntegerIDsOfTheProxysOwn(t *testing.T) {
	r := newRig(t, "")
	r.integerIDs = true
	c := r.start()
	c.do("look", a, says("read"))
	c.abandon("look", a)
	require.Equal(t, rpc.Cancelled, c.server.next().Method, "the proxy's own tools/list was answered, so this is a read")

	url := listen(t, newProxy(t, r.store, r), "") // its clients share a process, so their ids are replaced
	go func() {
		server := <-r.servers
		if m := <-server.inbox; m != nil {
			server.reply(m, says("edited"))
		}
	}()
	require.Equal(t, "edited", textOf(request(t, "POST", url, toolCall("edit", b)).Message))
	r.requireEffects(a, a, b)
}
