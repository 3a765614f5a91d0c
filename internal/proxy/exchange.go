package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

const (
	clientWait = 30 * time.Second // for a client to send its headers, or to take a message
	keepAlive  = 15 * time.Second
)

// exchange is the HTTP response to one request. It becomes an event stream with
// its first message, unless that is a response which needs a status or plain JSON.
// Its events have no ids: a client that loses it repeats the call, and is replayed.
type exchange struct {
	w      http.ResponseWriter
	r      *http.Request
	modern bool
	batch  bool // no one response ends it

	mu              sync.Mutex
	streaming, over bool
	succeeded       bool
}

var errStream = errors.New("the client's stream cannot take it")

func (e *exchange) takesStream() bool {
	accept := strings.Join(e.r.Header.Values("Accept"), ",")
	return strings.Contains(accept, "text/event-stream")
}

// send writes a message or, if m is nil, a comment that keeps the stream alive.
func (e *exchange) send(m *rpc.Message) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	final := m != nil && m.IsResponse() && !e.batch
	if e.over || e.r.Context().Err() != nil || !final && !e.takesStream() {
		return errStream
	}
	control := http.NewResponseController(e.w)
	_ = control.SetWriteDeadline(time.Now().Add(clientWait))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	if final && !e.streaming && (e.status(m) != http.StatusOK || !e.takesStream()) {
		writeJSON(e.w, e.status(m), m)
	} else {
		err = e.event(m)
	}
	e.over, e.succeeded = final, final && m.Error == nil
	return errors.Join(err, control.Flush())
}

func (e *exchange) event(m *rpc.Message) (err error) {
	if !e.streaming {
		e.streaming = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-cache, no-transform")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	if m == nil {
		_, err = fmt.Fprint(e.w, ":\n\n")
	} else {
		_, err = fmt.Fprintf(e.w, "event: message\ndata: %s\n\n", []byte(m.Raw))
	}
	return err
}

// status returns the server's own HTTP status for a response, or the one that 2026-07-28 gives its error.
func (e *exchange) status(m *rpc.Message) int {
	if m.Status != 0 {
		return m.Status
	}
	if e.modern && m.Error != nil {
		switch m.Code() {
		case rpc.CodeMethodNotFound:
			return http.StatusNotFound
		case rpc.CodeInvalidParams, rpc.CodeHeaderMismatch, rpc.CodeMissingCapability, rpc.CodeUnsupportedVersion:
			return http.StatusBadRequest
		}
	}
	return http.StatusOK
}

// close keeps anything more from being written, and reports whether a result was.
func (e *exchange) close() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.over && !e.streaming {
		_ = e.event(nil) // a cancelled request gets no response, only a stream that ends
	}
	e.over = true
	return e.succeeded
}

// exchange answers a request, and reports whether with a result.
func (s *httpSession) exchange(w http.ResponseWriter, r *http.Request, m *rpc.Message) bool {
	e := &exchange{w: w, r: r, modern: m.Version() != ""}
	e.await(s.request(r.Context(), m, e.send))
	return e.close()
}

// fault answers a body that is not one good message. It may be a batch.
func (s *httpSession) fault(w http.ResponseWriter, r *http.Request, bad *rpc.Fault) {
	if e := (&exchange{w: w, r: r, batch: true}); e.takesStream() {
		if answered, ok := s.batch(r.Context(), bad, e.send); ok {
			if e.await(answered...); len(answered) == 0 && !e.streaming {
				w.WriteHeader(http.StatusAccepted)
			} else {
				e.close()
			}
			return
		}
	}
	writeJSON(w, http.StatusBadRequest, s.reject(bad))
}

// await keeps the stream alive until its requests are answered or its client goes.
func (e *exchange) await(answered ...<-chan struct{}) {
	for beat := time.Tick(keepAlive); len(answered) > 0; {
		select {
		case <-answered[0]:
			answered = answered[1:]
		case <-e.r.Context().Done():
			return
		case <-beat:
			_ = e.send(nil)
		}
	}
}

// listen serves the stream on which a session's server speaks unasked.
func (s *httpSession) listen(w http.ResponseWriter, r *http.Request) {
	e := &exchange{w: w, r: r}
	if !e.takesStream() {
		refuse(w, http.StatusNotAcceptable, "a GET must accept text/event-stream")
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.ended, cancel)()
	for m, beat := (*rpc.Message)(nil), time.Tick(keepAlive); e.send(m) == nil; {
		select {
		case m = <-s.queue:
		case <-beat:
			m = nil
		case <-ctx.Done():
			return
		}
	}
}
