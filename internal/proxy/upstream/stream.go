package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// maxBarren is how many times in a row a stream is reopened without getting anything.
const maxBarren = 5

// follow reads the event stream of request m to its response, and resumes the
// stream where the server allows that. Resuming sends nothing again. No error
// from here is ErrNotSent, since the server has the request.
func (c *httpConn) follow(ctx context.Context, events *rpc.Reader, m *rpc.Message, related, respond Sink) error {
	var over bool
	var failure error
	take := func(got *rpc.Message, bad *rpc.Fault) bool {
		switch {
		case over:
		case bad != nil:
			if over = bad.IsResponse; over {
				failure = fmt.Errorf("the server's reply cannot be read: %w", bad)
			}
		case !got.IsResponse():
			related(got)
		case got.ID.Key() == m.ID.Key():
			over = true
			respond(got)
		}
		return failure == nil
	}
	relay(events, take)
	for barren := 0; !over && events.LastEventID != "" && m.Version() == "" && barren < maxBarren; barren++ {
		before := events.LastEventID
		if !pause(ctx, events.Retry) {
			break
		}
		if err := c.reopen(ctx, events, take); errors.Is(err, errNoStream) {
			break
		} else if err == nil || events.LastEventID != before {
			barren = -1 // a server may close the stream again and again while it works
		}
	}
	if over {
		return failure
	}
	return cmp.Or(ctx.Err(), errors.New("the server's stream ended before its reply"))
}

// relay passes on a stream's events until it ends or take returns false.
func relay(events *rpc.Reader, take func(*rpc.Message, *rpc.Fault) bool) {
	for {
		m, err := events.Event()
		bad, _ := errors.AsType[*rpc.Fault](err)
		if err != nil && bad == nil || !take(m, bad) {
			return
		}
	}
}

var errNoStream = errors.New("the server offers no such stream")

// reopen relays the stream that follows on from last, and notes there how far it got.
func (c *httpConn) reopen(ctx context.Context, last *rpc.Reader, take func(*rpc.Message, *rpc.Fault) bool) error {
	header := http.Header{"Accept": {"text/event-stream"}}
	setIf(header, "Last-Event-ID", last.LastEventID)
	resp, err := c.do(ctx, http.MethodGet, nil, header)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode >= 500, resp.StatusCode == http.StatusConflict:
		return &StatusError{Code: resp.StatusCode}
	case resp.StatusCode != http.StatusOK || !isStream(resp):
		return errNoStream
	}
	events := rpc.NewReader(resp.Body)
	events.LastEventID, events.Retry = last.LastEventID, last.Retry
	relay(events, take)
	last.LastEventID, last.Retry = events.LastEventID, events.Retry
	return nil
}

// listen keeps open the stream on which a session's server speaks unasked.
func (c *httpConn) listen(ctx context.Context) {
	take := func(m *rpc.Message, _ *rpc.Fault) bool {
		if m != nil && !m.IsResponse() {
			c.Other(m)
		}
		return true
	}
	var last rpc.Reader
	for {
		if errors.Is(c.reopen(ctx, &last, take), errNoStream) || !pause(ctx, last.Retry) {
			return
		}
	}
}

// pause waits as long as the server asked, or a second, and reports whether ctx is still live.
func pause(ctx context.Context, asked time.Duration) bool {
	select {
	case <-time.After(cmp.Or(asked, time.Second)):
		return true
	case <-ctx.Done():
		return false
	}
}
