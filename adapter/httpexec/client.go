// Package httpexec carries execlayer's guarantee over HTTP, on both sides.
//
// In a tool, [Service.Do] sends the request once, with the idempotency key if
// the service reads one, and marks an error only where that is proved. In a
// backend, [Protect] makes a handler honour the Idempotency-Key header.
package httpexec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strconv"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

const (
	keyHeader      = "Idempotency-Key"
	replayedHeader = "Idempotent-Replayed"

	maxErrorBody  = 64 << 10
	errorBodyWait = 2 * time.Second

	// One wrong header must not stop a tool for years. Asking too early costs only another refusal.
	maxRetryAfter = 24 * time.Hour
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
	// retry that it proves, or as it is if it proves nothing. It speaks for
	// one send, so to give it an SDK's error, give that SDK a client from [SendOnce].
	Classify func(*StatusError) error
	// Accepted, if set, says that this service answers a write with 202 when it
	// has taken it and will finish it later. Do then returns [retry.Accepted],
	// with the remote id that this function finds in the response, or "". It gets
	// as much of the body as a [StatusError] would. Nil means that a 202 is a success.
	Accepted func(header http.Header, body []byte) (remoteID string)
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
// that Retry-After asks for. See [Service.Accepted] for a 202.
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
	}
	mayMark, over := write || key == "", ctx.Err() != nil

	resp, err := SendOnce(s.Client).Do(req)
	// Outside a tool that writes, there is no intent to leave pending.
	accepted := err == nil && resp.StatusCode == http.StatusAccepted && s.Accepted != nil && write && key != ""
	if err == nil && resp.StatusCode/100 == 2 && !accepted {
		resp.Body = body{resp.Body, cancel}
		return resp, nil
	}
	defer cancel(nil)
	if err != nil {
		// A dial error alone is no proof: it may be a resend's.
		unsent := seen.got.Load() == 0 && (seen.sought.Load() || over)
		if mayMark && (unsent || notTaken(err) && seen.atMostOnce()) {
			err = retry.NotApplied(err)
		}
		return nil, err
	}
	text := readStart(resp, cancel)
	if accepted {
		return nil, retry.After(retry.Accepted(s.Accepted(resp.Header, text)), retryAfter(resp.Header))
	}
	failure := &StatusError{StatusCode: resp.StatusCode, Header: resp.Header, Body: text}
	err = failure
	if mayMark && s.Classify != nil && failure.StatusCode >= 400 && seen.atMostOnce() {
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

// readStart returns the start of a body that may never end, and closes it.
func readStart(resp *http.Response, cancel context.CancelCauseFunc) []byte {
	defer resp.Body.Close()
	defer time.AfterFunc(errorBodyWait, func() { cancel(nil) }).Stop()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the status stands without it
	return text
}

var secondsPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

// retryAfter returns the wait that a response asks for, or zero. Besides the
// standard's whole seconds and dates, services send fractions and Unix times. A
// time is read against the server's own clock where the response gives that.
func retryAfter(h http.Header) time.Duration {
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	var seconds float64
	value := h.Get("Retry-After")
	if at, err := http.ParseTime(value); err == nil {
		seconds = at.Sub(now).Seconds()
	} else if secondsPattern.MatchString(value) {
		seconds, _ = strconv.ParseFloat(value, 64) // infinite, if too large
		const epoch = 1e9                          // as a wait it is 31 years, and as a time it is in 2001
		if seconds >= 1000*epoch {
			seconds /= 1000 // milliseconds
		}
		if seconds >= epoch {
			seconds -= float64(now.Unix())
		}
	}
	return time.Duration(min(max(seconds, 0), maxRetryAfter.Seconds()) * float64(time.Second))
}
