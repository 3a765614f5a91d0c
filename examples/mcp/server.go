package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type request struct {
	Title string `json:"title"`
	Body  string `json:"body"`
}

type ticket struct {
	Number int `json:"number"`
	request
}

type list struct {
	Tickets []ticket `json:"tickets"`
}

// tracker is the backend. It stores its first ticket, and then drops the connection.
type tracker struct {
	mu      sync.Mutex
	tickets []ticket
}

func (t *tracker) all() []ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append([]ticket{}, t.tickets...)
}

func (t *tracker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		_ = json.NewEncoder(w).Encode(list{t.all()})
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	made := ticket{Number: len(t.tickets) + 1}
	if err := json.NewDecoder(r.Body).Decode(&made.request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if t.tickets = append(t.tickets, made); made.Number == 1 {
		panic(http.ErrAbortHandler)
	}
	_ = json.NewEncoder(w).Encode(made)
}

// newServer returns an ordinary MCP server for the backend, which knows nothing of execlayer.
func newServer(backend string) http.Handler {
	s := mcp.NewServer(&mcp.Implementation{Name: "tickets", Version: "1"}, nil)
	mcp.AddTool(s, &mcp.Tool{Name: "create_ticket"},
		func(_ context.Context, _ *mcp.CallToolRequest, in request) (*mcp.CallToolResult, ticket, error) {
			body, err := json.Marshal(in)
			if err != nil {
				return nil, ticket{}, err
			}
			return answer[ticket](http.Post(backend, "application/json", bytes.NewReader(body))) //nolint:bodyclose // answer closes it
		})
	mcp.AddTool(s, &mcp.Tool{Name: "list_tickets", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, list, error) {
			return answer[list](http.Get(backend)) //nolint:bodyclose // answer closes it
		})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, &mcp.StreamableHTTPOptions{Stateless: true})
}

// answer makes the backend's response a tool's result. The SDK reports an error as isError text.
func answer[T any](resp *http.Response, err error) (_ *mcp.CallToolResult, out T, _ error) {
	if err != nil {
		return nil, out, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&out)
	return nil, out, err
}
