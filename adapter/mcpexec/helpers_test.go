package mcpexec_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/mcpexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/memledger"
)

type args struct {
	Order int64  `json:"order"`
	Note  string `json:"note,omitempty"`
}

type refund struct {
	ID    string `json:"id"`
	Order int64  `json:"order"`
}

// rig is a layer with three tools on one service: "refund" is keyed on the
// order, "set" is Idempotent, and "email" has no key.
type rig struct {
	t      *testing.T
	layer  *execlayer.Layer
	bank   *execlayertest.Service[args, refund]
	refund func(context.Context, args) (refund, error)
}

func newRig(t *testing.T, cfg execlayer.Config) *rig {
	t.Helper()
	clock := execlayertest.NewClock()
	cfg.Clock, cfg.NoWorker = clock, true
	l, err := execlayer.New(memledger.New(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	bank := &execlayertest.Service[args, refund]{Clock: clock, Output: func(n int, in args) refund {
		return refund{ID: fmt.Sprint("re_", n), Order: in.Order}
	}}
	execlayer.MustWrap(l, execlayer.Tool[args, refund]{Name: "email", Run: bank.Run})
	execlayer.MustWrap(l, execlayer.Tool[args, refund]{Name: "set", KeyFields: []string{"order"}, Idempotent: true, Run: bank.Run})
	return &rig{t, l, bank, execlayer.MustWrap(l, execlayer.Tool[args, refund]{Name: "refund", KeyFields: []string{"order"}, Run: bank.Run})}
}

func (r *rig) server(opts mcpexec.Options) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "billing", Version: "1"}, nil)
	require.NoError(r.t, mcpexec.AddTools(s, r.layer, opts))
	return s
}

type client struct {
	t *testing.T
	*mcp.ClientSession
}

func connect(t *testing.T, transport mcp.Transport) client {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).Connect(t.Context(), transport, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return client{t, session}
}

// overPipe connects as a host does to a server on stdio, which runs as alice.
func overPipe(t *testing.T, s *mcp.Server) client {
	near, far := mcp.NewInMemoryTransports()
	_, err := s.Connect(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "alice"}), far, nil)
	require.NoError(t, err)
	return connect(t, near)
}

// listen serves s on loopback to bearers of tokens of the form "user:scope".
func listen(t *testing.T, s *mcp.Server, opts mcp.StreamableHTTPOptions) string {
	verify := func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		user, scope, _ := strings.Cut(token, ":")
		return &auth.TokenInfo{UserID: user, Scopes: []string{scope}, Expiration: time.Now().Add(time.Hour)}, nil
	}
	server := httptest.NewServer(auth.RequireBearerToken(verify, nil)(
		mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, &opts)))
	t.Cleanup(server.Close)
	return server.URL
}

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(t *testing.T, url string, token bearer) client {
	return connect(t, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: token}, DisableStandaloneSSE: true})
}

// answer is a result, with what its _meta says.
type answer struct {
	execlayer.Reply
	isError    bool
	text       []string
	structured any
}

func (c client) try(ctx context.Context, tool, arguments string, meta mcp.Meta) (answer, error) {
	res, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), Meta: meta})
	if err != nil {
		return answer{}, err
	}
	a := answer{isError: res.IsError, structured: res.StructuredContent}
	for _, content := range res.Content {
		a.text = append(a.text, content.(*mcp.TextContent).Text)
	}
	reply, err := json.Marshal(res.Meta["execlayer/reply"])
	if err != nil {
		return a, err
	}
	err = json.Unmarshal(reply, &a.Reply)
	return a, err
}

func (c client) call(tool, arguments string, meta mcp.Meta) answer {
	c.t.Helper()
	a, err := c.try(c.t.Context(), tool, arguments, meta)
	require.NoError(c.t, err)
	return a
}
