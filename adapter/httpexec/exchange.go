package httpexec

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"
)

// response is a route's output in the ledger.
type response struct {
	Status  int         `json:"status"`
	Header  http.Header `json:"header,omitempty"`
	Text    string      `json:"body,omitempty"`
	Binary  []byte      `json:"body_base64,omitempty"` // instead of Text, if it is not UTF-8
	Omitted bool        `json:"omitted,omitempty"`     // the body was too large to keep
}

func (r *response) send(w http.ResponseWriter) {
	for name, values := range r.Header {
		if name == "Vary" { // outer middleware has its own reasons
			outer := w.Header()[name]
			values = append(slices.Clone(outer), slices.DeleteFunc(slices.Clone(values), func(v string) bool { return slices.Contains(outer, v) })...)
		}
		w.Header()[name] = values
	}
	w.WriteHeader(r.Status)
	// A client that has gone gets it when it repeats the request.
	_, _ = io.WriteString(w, r.Text)
	_, _ = w.Write(r.Binary)
}

// exchange is one request on its way through the layer, and the handler's
// ResponseWriter. A handler that ignores its deadline outlives ServeHTTP, so the
// server's own writer and request are touched only under mu, until detach.
type exchange struct {
	body     []byte
	summary  summary
	outer    http.Header // what outer middleware had set
	limit    int64
	patience *time.Timer // ends the wait for an earlier request

	// The handler's alone.
	ctx     context.Context
	header  http.Header // it starts as outer, as it would without Protect
	written response
	streams bool // it goes to the client as it is written
	spilled bool // past limit: it streams, and is not kept

	mu       sync.Mutex
	w        http.ResponseWriter
	request  *http.Request
	detached bool
	begun    bool      // some of the response has gone to the client
	whole    *response // set once the handler has returned
}

// start returns the handler's request, or nil if the client has been answered already.
func (x *exchange) start(ctx context.Context) *http.Request {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.detached {
		return nil
	}
	x.patience.Stop()
	x.ctx = ctx
	r := x.request.Clone(ctx)
	r.Body = io.NopCloser(bytes.NewReader(x.body))
	return r
}

func (x *exchange) Header() http.Header { return x.header }

func (x *exchange) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("httpexec: invalid status %d", status)) // as net/http would
	}
	if x.written.Status == 0 && status >= 200 {
		x.written.Status, x.written.Header = status, x.header.Clone()
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	x.WriteHeader(http.StatusOK)
	x.spilled = x.spilled || int64(len(x.written.Binary)+len(p)) > x.limit
	if x.streams = x.streams || x.spilled; x.streams {
		// The handler finishes whether or not the client stays, and so does a response that can be kept.
		if !x.stream(func() { _, _ = x.w.Write(p) }) && x.spilled {
			return 0, http.ErrHandlerTimeout
		}
	}
	if !x.spilled {
		x.written.Binary = append(x.written.Binary, p...)
	}
	return len(p), nil
}

// Flush sends what has been written so far. The whole is still kept for repeats.
func (x *exchange) Flush() {
	x.WriteHeader(http.StatusOK)
	x.streams = true
	x.stream(func() { _ = http.NewResponseController(x.w).Flush() })
}

// stream sends what has been held back, and then calls more. It reports false
// if the client has been answered already.
func (x *exchange) stream(more func()) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.detached {
		return false
	}
	if !x.begun {
		x.begun = true
		x.sendOwn()
	}
	more()
	return true
}

// sendOwn sends the handler's response, less any outer header that it deleted.
func (x *exchange) sendOwn() {
	maps.DeleteFunc(x.w.Header(), func(name string, _ []string) bool { return x.written.Header[name] == nil })
	x.written.send(x.w)
}

// finish returns what to store of the response, once the handler has returned.
func (x *exchange) finish() (response, error) {
	if err := x.ctx.Err(); err != nil && x.written.Status == 0 {
		// It gave up, which is not the empty 200 that net/http would make of it.
		return response{}, fmt.Errorf("the handler returned no response: %w", err)
	}
	x.WriteHeader(http.StatusOK)
	x.mu.Lock()
	x.whole = &x.written
	x.mu.Unlock()

	if x.spilled {
		return response{Status: x.written.Status, Omitted: true}, nil
	}
	stored := x.written
	stored.Header = stored.Header.Clone()
	stored.Header.Del("Set-Cookie") // credentials stay out of the ledger
	// Outer middleware sets its headers afresh for a repeat: its request id, say.
	maps.DeleteFunc(stored.Header, func(name string, values []string) bool {
		return len(values) > 0 && slices.Equal(values, x.outer[name])
	})
	if utf8.Valid(stored.Binary) {
		stored.Text, stored.Binary = string(stored.Binary), nil
	}
	return stored, nil
}

// detach takes the server's writer back. It returns the handler's response if it
// ran to its end for this request, and whether any of it has been sent.
func (x *exchange) detach() (whole *response, begun bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.detached = true
	return x.whole, x.begun
}
