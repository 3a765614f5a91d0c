package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"example.com/execlayer/internal/proxy/rpc"
)

// Endpoint is a server that speaks streamable HTTP.
type Endpoint struct {
	url    *url.URL
	header http.Header
}

// NewEndpoint returns the server at address. Every request carries header.
func NewEndpoint(address string, header http.Header) (*Endpoint, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("a server's URL starts with http:// or https:// and names a host")
	}
	if header.Get("Idempotency-Key") != "" || header.Get("X-Idempotency-Key") != "" {
		return nil, errors.New("one idempotency key cannot serve every request, and would let a write be sent twice; remove that header")
	}
	return &Endpoint{u, header}, nil
}

// WithHeader returns the endpoint with a header set or replaced. No error quotes it.
func (e *Endpoint) WithHeader(name, value string) (Server, error) {
	if !headerName.MatchString(name) || strings.ContainsFunc(value, unicode.IsControl) {
		return nil, errors.New(`write a header as "Name: value", on one line`)
	}
	header := http.Header{}
	maps.Copy(header, e.header)
	header.Set(name, value)
	return NewEndpoint(e.url.String(), header)
}

var headerName = regexp.MustCompile(`^[\w.-]+$`)

// Name stands for the URL.
func (e *Endpoint) Name() string { return digestName(e.url.Hostname(), []string{e.url.String()}) }

// Connect sends nothing: a session begins when a client sends initialize.
func (e *Endpoint) Connect(opts Options) (Conn, error) {
	// HTTP/1 alone, since Go's HTTP/2 resends a POST on errors that prove nothing.
	// An idle connection is dropped before common servers would drop it, as a
	// write that meets their close is unknown.
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 30 * time.Second, IdleConnTimeout: 1500 * time.Millisecond, MaxIdleConnsPerHost: 64,
		Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(true)
	c := &httpConn{Endpoint: e, Options: opts, client: &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

type httpConn struct {
	*Endpoint
	Options
	client  *http.Client
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	renewing sync.Mutex  // held while a lost session is replaced
	slashed  atomic.Bool // the server is at the URL with its last slash added or removed

	mu               sync.Mutex
	session, version string
	opening          *rpc.Message       // the initialize that began the session
	stopListening    context.CancelFunc // nil until the session's own stream is opened
}

// StatusError is an HTTP error that holds no response to the request.
type StatusError struct {
	Code int
	said *rpc.Message // a JSON-RPC error in its body that names no request
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", e.Code, http.StatusText(e.Code))
}

// Is reports a status by which the transport turns a message away as [ErrNotSent].
func (e *StatusError) Is(target error) bool {
	return target == ErrNotSent && slices.Contains([]int{307, 308, 400, 401, 403, 404, 405, 406, 413, 415, 429}, e.Code)
}

func (c *httpConn) Context() context.Context { return c.ctx }

func (c *httpConn) Close() {
	c.mu.Lock()
	live := c.ctx.Err() == nil && c.session != ""
	c.end(errClosed)
	c.mu.Unlock()
	c.workers.Wait()
	if live {
		ctx, cancel := context.WithTimeout(context.Background(), exitGrace)
		defer cancel()
		if resp, err := c.do(ctx, http.MethodDelete, nil, nil); err == nil {
			resp.Body.Close()
		}
	}
	c.client.CloseIdleConnections()
}

// spawn runs f on a goroutine that Close waits for, unless the connection has ended.
func (c *httpConn) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.workers.Go(f)
	return true
}

// do makes an HTTP request in the session. The one redirect that it follows is a
// router's, between /mcp and /mcp/. Any other could take the credentials elsewhere,
// or come from a handler that has done the work.
func (c *httpConn) do(ctx context.Context, method string, body rpc.Value, header http.Header) (*http.Response, error) {
	slashed := c.slashed.Load()
	resp, err := c.doAt(ctx, c.address(slashed), method, body, header)
	if err != nil || resp.StatusCode != http.StatusTemporaryRedirect && resp.StatusCode != http.StatusPermanentRedirect {
		return resp, err
	}
	// Only the path is compared: a server behind a gateway does not know its own scheme or host.
	other := c.address(!slashed)
	if to, _ := resp.Location(); to == nil || to.Path != other.Path {
		return resp, nil
	}
	resp.Body.Close()
	c.slashed.Store(!slashed)
	return c.doAt(ctx, other, method, body, header)
}

func (c *httpConn) address(slashed bool) *url.URL {
	if !slashed {
		return c.url
	}
	u := *c.url
	if path, had := strings.CutSuffix(u.Path, "/"); had {
		u.Path, u.RawPath = path, strings.TrimSuffix(u.RawPath, "/")
	} else {
		u.Path, u.RawPath = u.Path+"/", u.EscapedPath()+"/"
	}
	return &u
}

func (c *httpConn) doAt(ctx context.Context, at *url.URL, method string, body rpc.Value, header http.Header) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	req, err := http.NewRequestWithContext(ctx, method, at.String(), strings.NewReader(string(body)))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	c.mu.Lock()
	session, version := c.session, c.version
	c.mu.Unlock()
	maps.Copy(req.Header, c.header)
	setIf(req.Header, rpc.HeaderSession, session)
	setIf(req.Header, rpc.HeaderVersion, version)
	req.Header.Set("Accept", "application/json, text/event-stream")
	maps.Copy(req.Header, header)
	resp, err := c.client.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the URL may hold a secret
	}
	switch {
	case err != nil && !connected.Load():
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	case err == nil && resp.StatusCode == http.StatusNotFound && req.Header.Get(rpc.HeaderSession) != "" && method == http.MethodPost:
		if resp.Body.Close(); !c.Stays {
			c.end(errors.New("the server ended the session"))
		}
		return nil, &StatusError{Code: resp.StatusCode}
	}
	return resp, err
}

func setIf(h http.Header, name, value string) {
	if value != "" {
		h.Set(name, value)
	}
}

func (c *httpConn) post(ctx context.Context, m *rpc.Message) (*http.Response, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	maps.Copy(header, m.Header)
	if version := m.Version(); version != "" {
		header.Set(rpc.HeaderVersion, rpc.EncodeHeader(version))
		header.Set(rpc.HeaderMethod, rpc.EncodeHeader(m.Method))
		setIf(header, rpc.HeaderName, rpc.EncodeHeader(m.Subject()))
	}
	return c.do(ctx, http.MethodPost, m.Raw, header)
}

// sendTimeout bounds the wait for a server to accept a notification or a response.
const sendTimeout = 30 * time.Second

func (c *httpConn) Send(ctx context.Context, m *rpc.Message) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	resp, err := c.post(ctx, m)
	if err != nil {
		return err
	}
	resp.Body.Close()
	if resp.StatusCode >= 300 {
		return &StatusError{Code: resp.StatusCode}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.Method == rpc.Initialized && !c.Shared && c.stopListening == nil && c.ctx.Err() == nil {
		var listening context.Context
		listening, c.stopListening = context.WithCancel(c.ctx)
		c.workers.Go(func() { c.listen(listening) })
	}
	return nil
}

func (c *httpConn) Start(ctx context.Context, m *rpc.Message, related Sink) func() (*rpc.Message, error) {
	type answer struct {
		m   *rpc.Message
		err error
	}
	done := make(chan answer, 1)
	started := c.spawn(func() {
		// Once the response is in, the stream gets a moment to end by itself, which frees its connection for reuse.
		inner, cancel := context.WithCancel(c.ctx)
		defer cancel()
		detach := context.AfterFunc(ctx, cancel)
		err := c.exchange(inner, m, c.orOther(related), func(response *rpc.Message) {
			detach()
			done <- answer{m: response}
			time.AfterFunc(time.Second, cancel)
		})
		if err != nil {
			detach()
			done <- answer{err: err}
		}
		if err != nil && ctx.Err() != nil && m.Version() == "" && m.Method != rpc.Initialize && !c.Shared {
			_ = c.Send(c.ctx, cancellation(ctx, m.ID)) // from 2026-07-28, closing the stream says it
		}
	})
	if !started {
		done <- answer{err: fmt.Errorf("%w: %w", ErrNotSent, context.Cause(c.ctx))}
	}
	wait := sync.OnceValues(func() (*rpc.Message, error) {
		a := <-done
		return a.m, a.err
	})
	if m.Method == rpc.Initialize {
		_, _ = wait() // whatever follows needs its session
	}
	return wait
}

// try posts a request. It either calls respond, once, or returns an error.
func (c *httpConn) try(ctx context.Context, m *rpc.Message, related, respond Sink) error {
	resp, err := c.post(ctx, m)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	accept := func(response *rpc.Message) {
		if m.Method == rpc.Initialize && response.Error == nil && !c.Shared {
			c.mu.Lock()
			c.session, c.version = resp.Header.Get(rpc.HeaderSession), response.Result.Get("protocolVersion").Text()
			c.opening = m
			c.mu.Unlock()
		}
		respond(response)
	}
	if resp.StatusCode < 300 && isStream(resp) {
		return c.follow(ctx, rpc.NewReader(resp.Body), m, related, accept)
	}
	response, err := rpc.ReadAll(resp.Body)
	answers := err == nil && response.IsResponse() && response.ID.Key() == m.ID.Key()
	switch {
	case resp.StatusCode < 300 && answers:
		accept(response)
	case resp.StatusCode < 300:
		return fmt.Errorf("the server's reply cannot be read: %w", cmp.Or(err, errors.New("it does not answer the request")))
	case answers && response.Error != nil:
		response.Status = resp.StatusCode
		accept(response)
	case err == nil && response.Error != nil && resp.StatusCode == http.StatusBadRequest:
		return &StatusError{Code: resp.StatusCode, said: response}
	default:
		return &StatusError{Code: resp.StatusCode}
	}
	return nil
}

func isStream(resp *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return kind == "text/event-stream"
}
