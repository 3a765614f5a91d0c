// Package upstream connects the proxy to an MCP server, over stdio or
// streamable HTTP. It sends each message at most once.
package upstream

import (
	"context"
	"errors"
	"log/slog"

	"example.com/execlayer/internal/proxy/rpc"
)

// ErrNotSent marks an error as proof that the server did not act on a message.
// Any other error leaves that open.
var ErrNotSent = errors.New("the server did not take the request")

// Sink takes a request or a notification from the server.
type Sink func(*rpc.Message)

// Options describe the clients of a connection.
type Options struct {
	// Shared means that several clients use it, whose ids may collide.
	Shared bool
	// Other takes what the server sends apart from any request.
	Other Sink
	// Stays means that the client cannot begin another session, as over stdio. When
	// the server ends this one, the connection then begins the next by itself.
	Stays bool
	// Renewed, if set, is called once it has done so.
	Renewed func()
	Logger  *slog.Logger
}

func (o Options) orOther(s Sink) Sink {
	if s == nil {
		return o.Other
	}
	return s
}

// Server is a way to reach an MCP server.
type Server interface {
	Connect(Options) (Conn, error)
	// Name returns a short name that differs between servers and holds no secret.
	Name() string
}

// Conn is one connection, or one session. It is safe for concurrent use.
type Conn interface {
	// Start sends a request, and returns the function that waits for its
	// response, which must be called. What the server sends in the course of the
	// request goes to related or, if that is nil, to Other. If ctx ends first,
	// the request is cancelled.
	Start(ctx context.Context, request *rpc.Message, related Sink) (wait func() (*rpc.Message, error))
	// Send sends a notification or a response.
	Send(ctx context.Context, m *rpc.Message) error
	// Context ends with the connection, and its cause says why.
	Context() context.Context
	// Close ends the connection and waits for its goroutines.
	Close()
}

var errClosed = errors.New("the connection to the server was closed")

// Cancelled is the cause of a context that a client ended with Notice.
type Cancelled struct{ Notice *rpc.Message }

func (Cancelled) Error() string { return "the client cancelled the request" }

// cancellation returns the notice that cancels the request whose context has ended.
func cancellation(ctx context.Context, id rpc.Value) *rpc.Message {
	if c, ok := errors.AsType[Cancelled](context.Cause(ctx)); ok {
		return c.Notice.With(id, "params", "requestId")
	}
	return rpc.Request(nil, rpc.Cancelled, rpc.Value(nil).With(id, "requestId"))
}
