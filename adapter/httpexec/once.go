package httpexec

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"
)

// SendOnce returns a copy of client, for a service's own SDK, that sends each
// write at most once and follows no redirect of one. Nil means [http.DefaultClient].
//
// Left alone, net/http resends a write when its connection breaks, and reports
// only the second answer. A 429 would then seem to prove that a refund which
// was made did not happen. [Service.Do] needs none of this: it is built in.
func SendOnce(client *http.Client) *http.Client {
	c := *cmp.Or(client, http.DefaultClient)
	follow := c.CheckRedirect
	c.Transport = onceTransport{cmp.Or(c.Transport, http.DefaultTransport)}
	c.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		switch {
		case !isRead(via[0].Method):
			return http.ErrUseLastResponse
		case follow != nil:
			return follow(req, via)
		case len(via) >= 10: // net/http's own limit
			return errors.New("stopped after 10 redirects")
		}
		return nil
	}
	return &c
}

type onceTransport struct{ next http.RoundTripper }

var errResend = errors.New("httpexec: stopped net/http from sending the request again")

func (t onceTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if isRead(req.Method) {
		return t.next.RoundTrip(req)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	var seen connections
	req = req.Clone(httptrace.WithClientTrace(ctx, seen.trace()))
	req.GetBody = nil // a body that cannot be rewound cannot be resent
	if req.Body == nil || req.Body == http.NoBody {
		// HTTP/1 resends if it finds a key, and looks only for the canonical spelling.
		for _, name := range []string{keyHeader, "X-" + keyHeader} {
			if values, ok := req.Header[name]; ok {
				delete(req.Header, name)
				req.Header[strings.ToLower(name)] = values
			}
		}
		// HTTP/2 resends after some resets, but looks at the context before it writes.
		seen.onResend = func() { cancel(errResend) }
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		if cancel(nil); errors.Is(context.Cause(ctx), errResend) {
			err = errResend // HTTP/2 reports only that the context ended
		}
		return nil, err
	}
	resp.Body = body{resp.Body, cancel}
	return resp, nil
}

// connections is what the transport did for one request.
type connections struct {
	sought   atomic.Bool
	got      atomic.Int32
	wrote    atomic.Bool // it began to write the request on one of them
	resent   atomic.Bool // and took another after that
	onResend func()
}

func (c *connections) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn:          func(string) { c.sought.Store(true) },
		WroteHeaderField: func(string, []string) { c.wrote.Store(true) },
		GotConn: func(httptrace.GotConnInfo) {
			// A connection that is closing may be given back unused, which is no resend.
			if c.got.Add(1) > 1 && c.wrote.Load() {
				if c.resent.Store(true); c.onResend != nil {
					c.onResend()
				}
			}
		},
	}
}

// atMostOnce reports whether the request went out no more than once, so that
// its answer speaks for all of it. A transport that took several connections and
// never told of a write may simply not tell of them.
func (c *connections) atMostOnce() bool {
	return c.got.Load() <= 1 || c.wrote.Load() && !c.resent.Load()
}

// notTakenPattern matches what net/http says when an HTTP/2 server declares that
// it did not process a request (RFC 9113, section 8.7): by a GOAWAY that leaves
// it out, or by REFUSED_STREAM. These errors have no exported type. If their
// words change, the outcome is merely unknown.
var notTakenPattern = regexp.MustCompile(`^http2: Transport: cannot retry err \[(http2: Transport received Server's graceful shutdown GOAWAY|` +
	`stream error: stream ID \d+; REFUSED_STREAM(; received from peer)?)\]`)

func notTaken(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if notTakenPattern.MatchString(err.Error()) {
			return true
		}
	}
	return false
}

// body releases its request's context when it is closed.
type body struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b body) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
