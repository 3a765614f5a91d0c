// Package httpexec carries execlayer's guarantee over HTTP, on both sides.
//
// In a tool, [Service.Do] sends the request once, with the idempotency key if
// the service reads one, and marks an error only where that is proved. In a
// backend, [Protect] makes a handler honour the Idempotency-Key header.
package httpexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

const (
	keyHeader      = "Idempotency-Key"
	replayedHeader = "Idempotent-Replayed"

	maxErrorBody  = 64 << 10
	errorBodyWait = 2 * time.Second
)

// Service says how one HTTP service treats keys and what its statuses prove.
// The zero value sends no key and believes no status. See [Stripe] and [IETF].
type Service struct {
	// Client sends the requests. Nil means [http.DefaultClient]. Its Transport
	// must not have retries of its own.
	Client *http.Client
	// KeyHeader is the header from which the service reads an idempotency key.
	// Empty means that none is sent.
	KeyHeader string
	// QuoteKey sends the key in double quotes, as a structured field's string.
	QuoteKey bool
	// Classify returns a 4xx or 5xx response's error with the mark from package
	// retry that it proves, or as it is if it proves nothing.
	Classify func(*StatusError) error
}

// StatusError is a response other than 2xx.
type StatusError struct {
	StatusCode int
	Header     http.Header
	Body       []byte // as much as came in 2s, up to 64 KiB
}

// Error gives the status and the start of the body, on one line.
func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
	if len(e.Body) == 0 {
		return text
	}
	return fmt.Sprintf("%s: %#.500q", text, strings.Join(strings.Fields(string(e.Body)), " "))
}

// Do sends req, which must carry the context that the tool was given. It returns
// a 2xx response, whose body the caller closes, or an error for the tool to
// return. For any other response that error holds a [*StatusError], and the wait
// that Retry-After asks for.
//
// A write is sent at most once: net/http does not resend it, and no redirect is
// followed. Its error's mark speaks for this request alone, so a tool should
// make one write.
//
// GET, HEAD, OPTIONS and TRACE are reads, and go as the client would send them,
// with no key. Inside a tool that writes, a read's error is never marked: it
// says nothing of the write.
func (s Service) Do(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	key := execlayer.AttemptFrom(ctx).IdempotencyKey
	client := *cmp.Or(s.Client, http.DefaultClient)
	var seen connections
	req = req.Clone(httptrace.WithClientTrace(ctx, seen.trace()))

	write := !isRead(req.Method)
	if write {
		if err := s.setKey(req, key); err != nil {
			cancel(nil)
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		seen.again = sendOnce(req, cancel)
	}
	mayMark, over := write || key == "", ctx.Err() != nil

	resp, err := client.Do(req)
	if err == nil && resp.StatusCode/100 == 2 {
		resp.Body = body{resp.Body, cancel}
		return resp, nil
	}
	defer cancel(nil)
	if err != nil {
		// A dial error alone is no proof: it may be a resend's.
		if mayMark && seen.got.Load() == 0 && (seen.sought.Load() || over) {
			err = retry.NotApplied(err)
		}
		return nil, err
	}
	failure := readFailure(resp, cancel)
	err = failure
	if mayMark && s.Classify != nil && failure.StatusCode >= 400 && seen.got.Load() <= 1 {
		if marked := s.Classify(failure); marked != nil {
			err = marked
		}
	}
	return nil, retry.After(err, retryAfter(resp.Header))
}

func isRead(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

func (s Service) setKey(req *http.Request, key string) error {
	switch {
	case s.KeyHeader == "":
		return nil
	case key == "":
		return retry.Refused(errors.New("httpexec: the request has no idempotency key; build it with the context that a wrapped, writing tool is given"))
	case s.QuoteKey:
		key = strconv.Quote(key)
	}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	req.Header.Set(s.KeyHeader, key)
	return nil
}

var errResend = errors.New("httpexec: stopped net/http from sending the request again")

// sendOnce keeps net/http from resending req by itself. It returns what to call,
// if anything, when a second connection is taken for it.
func sendOnce(req *http.Request, cancel context.CancelCauseFunc) func() {
	req.GetBody = nil
	if req.Body != nil && req.Body != http.NoBody {
		return nil // a body that cannot be rewound cannot be resent
	}
	// HTTP/1 resends if it finds a key, and looks only for the canonical spelling.
	for _, name := range []string{keyHeader, "X-" + keyHeader} {
		if values, ok := req.Header[name]; ok {
			delete(req.Header, name)
			req.Header[strings.ToLower(name)] = values
		}
	}
	// HTTP/2 resends after some resets, but looks at the context before it writes.
	return func() { cancel(errResend) }
}

// connections is what the transport did for one request.
type connections struct {
	sought atomic.Bool
	got    atomic.Int32
	again  func()
}

func (c *connections) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) { c.sought.Store(true) },
		GotConn: func(httptrace.GotConnInfo) {
			if c.got.Add(1) > 1 && c.again != nil {
				c.again()
			}
		},
	}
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

func readFailure(resp *http.Response, cancel context.CancelCauseFunc) *StatusError {
	defer resp.Body.Close()
	defer time.AfterFunc(errorBodyWait, func() { cancel(nil) }).Stop()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the status stands without it
	return &StatusError{StatusCode: resp.StatusCode, Header: resp.Header, Body: text}
}

// retryAfter returns the wait that a response asks for, or zero. A date is read
// against the server's own clock where the response gives that.
func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(0, at.Sub(now))
}
