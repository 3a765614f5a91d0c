package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

const legacyVersion, modernVersion = "2025-11-25", "2026-07-28"

// envServer makes the test binary a stdio server.
const envServer = "PROXY_TEST_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(envServer) != "" {
		_ = newShop().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	os.Exit(m.Run())
}

// shop is a server made with the official SDK.
type shop struct {
	*mcp.Server
	effects          atomic.Int32
	started, release chan struct{}
	readCancelled    chan struct{}
	store            ledger.Store // its proxy's, under everyWay
}

func newShop() *shop {
	s := &shop{
		Server:  mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil),
		started: make(chan struct{}, 16), release: make(chan struct{}), readCancelled: make(chan struct{}, 16),
	}
	add := func(name string, readOnly bool, run func(context.Context, *mcp.CallToolRequest) *mcp.CallToolResult) {
		s.AddTool(&mcp.Tool{
			Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly},
			InputSchema: json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"},"n":{"type":"integer","x-mcp-header":"N"}}}`),
		}, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return run(ctx, r), nil
		})
	}
	effect := func(context.Context, *mcp.CallToolRequest) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint("effect ", s.effects.Add(1))}}}
	}
	add("write", false, effect)
	add("read", true, func(context.Context, *mcp.CallToolRequest) *mcp.CallToolResult { return &mcp.CallToolResult{} })
	add("crash", false, func(context.Context, *mcp.CallToolRequest) *mcp.CallToolResult { os.Exit(3); return nil })
	add("slow_write", false, func(ctx context.Context, r *mcp.CallToolRequest) *mcp.CallToolResult {
		if token := r.Params.GetProgressToken(); token != nil {
			_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Message: string(r.Params.Arguments)})
		}
		s.started <- struct{}{}
		<-s.release
		if ctx.Err() != nil {
			s.effects.Add(100)
		}
		return effect(ctx, r)
	})
	add("slow_read", true, func(ctx context.Context, _ *mcp.CallToolRequest) *mcp.CallToolResult {
		s.started <- struct{}{}
		<-ctx.Done()
		s.readCancelled <- struct{}{}
		return &mcp.CallToolResult{}
	})
	add("confirmed_write", false, func(ctx context.Context, r *mcp.CallToolRequest) *mcp.CallToolResult {
		if r.Params.InputResponses == nil {
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?"}}}
		}
		return effect(ctx, r)
	})
	return s
}

func (*shop) Name() string { return "shop" }

func (s *shop) Connect(opts upstream.Options) (upstream.Conn, error) {
	fromProxy, toServer := io.Pipe()
	fromServer, toProxy := io.Pipe()
	_, err := s.Server.Connect(context.Background(), &mcp.IOTransport{Reader: fromProxy, Writer: toProxy}, nil)
	return upstream.Pipes(fromServer, toServer, opts, func() { toProxy.Close() }), err
}

func endpoint(t testing.TB, h http.Handler, header http.Header) upstream.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	e, err := upstream.NewEndpoint(server.URL, header)
	require.NoError(t, err)
	return e
}

func newProxy(t testing.TB, store ledger.Store, server upstream.Server) *proxy.Proxy {
	return proxyWith(t, store, proxy.Config{Server: server})
}

func proxyWith(t testing.TB, store ledger.Store, cfg proxy.Config) *proxy.Proxy {
	cfg.Logger = quiet
	p, err := proxy.New(store, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

// background runs serve until the test ends.
func background(t testing.TB, serve func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- serve(ctx) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, receive(t, done))
	})
}

func listen(t testing.TB, p *proxy.Proxy, token string) (url string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	background(t, func(ctx context.Context) error { return p.Serve(ctx, ln, token) })
	return "http://" + ln.Addr().String() + "/mcp"
}

func overStdio(t testing.TB, p *proxy.Proxy) mcp.Transport {
	stdin, toProxy := io.Pipe()
	fromProxy, stdout := io.Pipe()
	background(t, func(ctx context.Context) error { return errors.Join(p.ServeStdio(ctx, stdin, stdout), stdout.Close()) })
	return &mcp.IOTransport{Reader: fromProxy, Writer: toProxy}
}

// host is a client made with the official SDK.
type host struct {
	*mcp.ClientSession
	progress chan string
	changed  chan struct{}
}

func connect(t testing.TB, transport mcp.Transport, version string) *host {
	h := &host{progress: make(chan string, 16), changed: make(chan struct{}, 1024)}
	var err error
	h.ClientSession, err = mcp.NewClient(&mcp.Implementation{Name: "host"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			h.progress <- fmt.Sprint(r.Params.ProgressToken, " ", r.Params.Message)
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { h.changed <- struct{}{} },
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	}).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	require.NoError(t, err)
	require.Equal(t, version, h.InitializeResult().ProtocolVersion)
	t.Cleanup(func() { h.Close() })
	return h
}

// call returns the first text of a tool's result, or the error's.
func (h *host) call(ctx context.Context, tool, args string) string {
	res, err := h.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(args), Meta: mcp.Meta{"progressToken": "p"}})
	if err != nil {
		return err.Error()
	} else if len(res.Content) == 0 {
		return ""
	}
	return res.Content[0].(*mcp.TextContent).Text
}

// everyWay runs a test for each era, with each transport on each side.
func everyWay(t *testing.T, test func(*testing.T, *shop, *host)) {
	t.Parallel()
	for _, version := range []string{legacyVersion, modernVersion} {
		for _, way := range [][2]string{{"stdio", "stdio"}, {"stdio", "http"}, {"http", "stdio"}, {"http", "http"}} {
			t.Run(fmt.Sprintf("%s %s to %s", version, way[0], way[1]), func(t *testing.T) {
				t.Parallel()
				s := newShop()
				s.store = memledger.New()
				var server upstream.Server = s
				if way[1] == "http" {
					server = endpoint(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server },
						&mcp.StreamableHTTPOptions{Stateless: version == modernVersion, PropagateRequestCancellation: true}), nil)
				}
				if p := newProxy(t, s.store, server); way[0] == "http" {
					test(t, s, connect(t, &mcp.StreamableClientTransport{Endpoint: listen(t, p, "")}, version))
				} else {
					test(t, s, connect(t, overStdio(t, p), version))
				}
			})
		}
	}
}

// giveUp makes a call, and cancels it once the server has it.
func giveUp(t *testing.T, s *shop, h *host, tool string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan string, 1)
	go func() { ended <- h.call(ctx, tool, "{}") }()
	receive(t, s.started)
	if tool == "slow_write" {
		require.Equal(t, "p {}", receive(t, h.progress))
	}
	cancel()
	require.Contains(t, receive(t, ended), "context canceled")
}

// awaitDeparture returns once the proxy knows that a write's client has left. A
// stream that closes while the reply is on its way looks like one that was read.
func awaitDeparture(t *testing.T, store ledger.Store) {
	l, err := execlayer.New(store, execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	defer l.Close()
	require.Eventually(t, func() bool {
		for e := range l.Audit(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "olga"}), ledger.AuditQuery{}) {
			if e.Kind == ledger.EventCalled && e.Status == string(execlayer.Pending) {
				return true
			}
		}
		return false
	}, hang, time.Millisecond)
}

func TestSDKRetryAfterATimeoutIsOneEffect(t *testing.T) {
	everyWay(t, func(t *testing.T, s *shop, h *host) {
		giveUp(t, s, h, "slow_write")
		giveUp(t, s, h, "slow_read")
		receive(t, s.readCancelled)
		awaitDeparture(t, s.store)
		close(s.release)
		require.Equal(t, "effect 1", h.call(t.Context(), "slow_write", "{}"))
		require.EqualValues(t, 1, s.effects.Load())
	})
}

func TestSDKNoticesNothingWhileAllGoesWell(t *testing.T) {
	everyWay(t, func(t *testing.T, s *shop, h *host) {
		_, err := h.ListTools(t.Context(), nil)
		require.NoError(t, err)
		for i := 1; i <= 20; i++ {
			require.Equal(t, fmt.Sprint("effect ", i), h.call(t.Context(), "write", `{"region":"Zürich","n":1000000}`))
		}
		require.Equal(t, "effect 21", h.call(t.Context(), "confirmed_write", "{}"))
		require.Contains(t, h.call(t.Context(), "absent", "{}"), "unknown tool")
		require.Eventually(t, func() bool {
			s.AddTool(&mcp.Tool{Name: "new", InputSchema: json.RawMessage(`{"type":"object"}`)}, nil)
			return len(h.changed) > 0
		}, hang, hang/400)
	})
}

func TestClientsOfOneProcessKeepTheirOwnIDsAndProgress(t *testing.T) {
	t.Parallel()
	s := newShop()
	url := listen(t, newProxy(t, memledger.New(), s), "")
	var calls sync.WaitGroup
	results := make([]string, 4)
	for i := range results {
		h, args := connect(t, &mcp.StreamableClientTransport{Endpoint: url}, modernVersion), fmt.Sprintf(`{"who":%d}`, i)
		calls.Go(func() { results[i] = h.call(t.Context(), "slow_write", args) })
		require.Equal(t, "p "+args, receive(t, h.progress))
	}
	close(s.release)
	calls.Wait()
	require.ElementsMatch(t, []string{"effect 1", "effect 2", "effect 3", "effect 4"}, results)
}

func child() upstream.Command {
	return upstream.Command{Args: []string{os.Args[0]}, Env: append(os.Environ(), envServer+"=1", "GORACE=atexit_sleep_ms=0")}
}

func TestCrashedProcessIsReplacedAndItsCallIsNotResent(t *testing.T) {
	t.Parallel()
	url := listen(t, newProxy(t, memledger.New(), child()), "")
	h := connect(t, &mcp.StreamableClientTransport{Endpoint: url}, modernVersion)
	require.Contains(t, h.call(t.Context(), "crash", "{}"), "exit status 3")
	require.Equal(t, "effect 1", h.call(t.Context(), "write", "{}"))
	require.Contains(t, h.call(t.Context(), "crash", "{}"), "may have gone through")
	require.Equal(t, "effect 2", h.call(t.Context(), "write", "{}"), "the second process got the call")
}

func TestDraftReadsAServerOverHTTPInEitherEra(t *testing.T) {
	t.Parallel()
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return newShop().Server }, &mcp.StreamableHTTPOptions{Stateless: true})
	for _, modernOnly := range []bool{false, true} {
		draft, err := proxy.Draft(t.Context(), endpoint(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if modernOnly && r.Header.Get("Mcp-Protocol-Version") != modernVersion {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			handler.ServeHTTP(w, r)
		}), nil), "shop", quiet)
		require.NoError(t, err)
		require.Contains(t, draft, "  slow_read:\n    read_only: true")
	}
}
