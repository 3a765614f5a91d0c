package httpexec_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/retry"
)

type order struct {
	ID int `json:"id"`
}

// post is a tool that makes one POST.
type post struct {
	service   httpexec.Service
	url, body string
	dedupes   time.Duration
}

// send returns the response's body, or Do's error.
func send(ctx context.Context, s httpexec.Service, method, url, body string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := s.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func (p post) callOn(t *testing.T, l *execlayer.Layer) (string, error) {
	t.Helper()
	return p.wrap(t, l)(t.Context(), order{ID: 1})
}

func (p post) wrap(t *testing.T, l *execlayer.Layer) func(context.Context, order) (string, error) {
	t.Helper()
	call, err := execlayer.Wrap(l, execlayer.Tool[order, string]{
		Name: "refund", KeyFields: []string{"id"}, ServiceDedupes: p.dedupes,
		RunWithKey: func(ctx context.Context, _ order, _ string) (string, error) {
			return send(ctx, p.service, http.MethodPost, p.url, p.body)
		},
	})
	require.NoError(t, err)
	return call
}

func (p post) status(t *testing.T) execlayer.Status {
	t.Helper()
	l, _ := newLayer(t, execlayer.Config{})
	_, err := p.callOn(t, l)
	return execlayer.StatusOf(err)
}

func through(s httpexec.Service, server *httptest.Server) httpexec.Service {
	s.Client = server.Client()
	return s
}

func inAttempt(t *testing.T) context.Context {
	return execlayertest.WithAttempt(t.Context(), execlayer.Attempt{IntentID: "k", IdempotencyKey: "k", Number: 1})
}

// commitsAndCloses starts a server that ignores keys and drops the connection of
// its first POST. Its client has a kept-alive connection to it.
func commitsAndCloses(t *testing.T, h2 bool, effects *atomic.Int32, beforeClosing func(*httptest.Server)) *httptest.Server {
	var s *httptest.Server
	s = serve(t, h2, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodPost && effects.Add(1) == 1 {
			beforeClosing(s)
			s.CloseClientConnections()
		}
	})
	_, err := send(t.Context(), through(httpexec.Service{}, s), http.MethodGet, s.URL, "")
	require.NoError(t, err)
	return s
}

func keyedPost(t *testing.T, url, body string) *http.Request {
	req, err := http.NewRequestWithContext(inAttempt(t), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Idempotency-Key", "k")
	return req
}

func TestAWriteOnAKeptAliveConnectionIsNotResent(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{"with a body": "cents=1", "without one": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var bare atomic.Int32
			s := commitsAndCloses(t, false, &bare, func(*httptest.Server) {})
			resp, err := s.Client().Do(keyedPost(t, s.URL, body))
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			require.EqualValues(t, 2, bare.Load(), "net/http alone resends")

			overBothProtocols(t, func(t *testing.T, h2 bool) {
				var effects atomic.Int32
				s := commitsAndCloses(t, h2, &effects, func(*httptest.Server) {})
				require.Equal(t, execlayer.Unknown, post{service: through(httpexec.IETF(), s), url: s.URL, body: body}.status(t))
				require.EqualValues(t, 1, effects.Load())
			})
		})
	}
}

func TestAKeyThatTheToolSetItselfCausesNoResend(t *testing.T) {
	t.Parallel()
	var effects atomic.Int32
	s := commitsAndCloses(t, false, &effects, func(*httptest.Server) {})
	req := keyedPost(t, s.URL, "")
	req.Header.Set("X-Idempotency-Key", "k")
	tries := 0 // once a second has begun, stopping it is a race
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GetConn: func(string) { tries++ }}))
	_, err := through(httpexec.Service{}, s).Do(req) //nolint:bodyclose // there is none
	require.Error(t, err)
	require.EqualValues(t, 1, effects.Load())
	require.Equal(t, 1, tries)
	require.Equal(t, "k", req.Header.Get("Idempotency-Key"), "the caller's request is left as it was")
}

// twice is a transport with a retry of its own.
type twice struct{ http.RoundTripper }

func (tr twice) RoundTrip(r *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(r.Body)
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(strings.NewReader(string(body)))
	if resp, err := tr.RoundTripper.RoundTrip(r); err == nil {
		return resp, nil
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(strings.NewReader(string(body)))
	return tr.RoundTripper.RoundTrip(r)
}

func TestAResendThatFailsToDialProvesNothing(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		var effects atomic.Int32
		s := commitsAndCloses(t, h2, &effects, func(s *httptest.Server) { _ = s.Listener.Close() })
		service := httpexec.IETF()
		service.Client = &http.Client{Transport: twice{s.Client().Transport}}
		l, _ := newLayer(t, execlayer.Config{})
		_, err := post{service: service, url: s.URL, body: "cents=1"}.callOn(t, l)
		require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
		var dial *net.OpError
		require.ErrorAs(t, err, &dial)
		require.EqualValues(t, 1, effects.Load())
	})
}

func TestTheStatusOfAResendProvesNothing(t *testing.T) {
	t.Parallel()
	var effects atomic.Int32
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
		if effects.CompareAndSwap(0, 1) {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusBadRequest)
	})
	service := httpexec.IETF()
	service.Client = &http.Client{Transport: twice{s.Client().Transport}}
	require.Equal(t, execlayer.Unknown, post{service: service, url: s.URL, body: "cents=1"}.status(t))
	require.EqualValues(t, 1, effects.Load())
}

func TestNoConnectionProvesThatNothingWasSent(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		var effects atomic.Int32
		s := serve(t, h2, func(http.ResponseWriter, *http.Request) { effects.Add(1) })
		over, cancel := context.WithCancel(inAttempt(t))
		cancel()
		_, err := send(over, through(httpexec.IETF(), s), http.MethodPost, s.URL, "cents=1")
		kind, _ := mark.Of(err)
		require.Equal(t, mark.NotApplied, kind)

		s.Close()
		require.Equal(t, execlayer.Failed, post{service: through(httpexec.IETF(), s), url: s.URL}.status(t))
		require.Zero(t, effects.Load())
	})
}

func TestARedirectAfterACommitIsNeitherFollowedNorAFailure(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		for status, to := range map[int]string{307: "/refunds", 308: "/refunds", 303: "/missing", 302: "/missing"} {
			for _, body := range []string{"cents=1", ""} {
				var effects atomic.Int32
				s := serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path != "/refunds" {
						http.NotFound(w, r)
					} else if effects.Add(1) == 1 {
						http.Redirect(w, r, to, status)
					}
				})
				gullible := httpexec.Service{Classify: func(e *httpexec.StatusError) error { return retry.Refused(e) }}
				require.Equal(t, execlayer.Unknown, post{service: through(gullible, s), url: s.URL + "/refunds", body: body}.status(t), status)
				require.EqualValues(t, 1, effects.Load(), status)
			}
		}
	})
}

func TestEveryAttemptCarriesOneKeyUnderTheServicesName(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		var effects sync.Map
		seen := make(chan http.Header, 10)
		s := serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
			effects.Store(r.Header.Get("X-Refund-Idempotency"), true)
			if seen <- r.Header; len(seen) < 3 {
				w.WriteHeader(http.StatusBadGateway)
			}
		})
		service := through(httpexec.Service{KeyHeader: "X-Refund-Idempotency"}, s)
		require.Equal(t, execlayer.Succeeded, post{service: service, url: s.URL, dedupes: time.Hour}.status(t))
		require.Len(t, seen, 3)
		for range 3 {
			h := <-seen
			require.Len(t, h.Get("X-Refund-Idempotency"), 36)
			require.Empty(t, h.Values("Idempotency-Key"))
		}
		count := 0
		for range effects.Range {
			count++
		}
		require.Equal(t, 1, count)
	})
}

func TestTheKeyIsSentOnlyWhenAskedForAndAsTheServiceReadsIt(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		s := serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Values("Idempotency-Key"), r.ContentLength)
		})
		for _, c := range []struct {
			service            httpexec.Service
			method, body, want string
		}{
			{httpexec.Service{}, "POST", "x", "[] 1"},
			{httpexec.Stripe(), "POST", "x", "[k] 1"},
			{httpexec.IETF(), "PATCH", "x", `["k"] 1`},
			{httpexec.IETF(), "POST", "", `["k"] 0`},
			{httpexec.IETF(), "GET", "", "[] 0"},
		} {
			got, err := send(inAttempt(t), through(c.service, s), c.method, s.URL, c.body)
			require.NoError(t, err)
			require.Equal(t, c.want, got)
		}
	})
}

func TestAWriteWithoutTheToolsContextIsRefused(t *testing.T) {
	t.Parallel()
	var effects atomic.Int32
	s := serve(t, false, func(http.ResponseWriter, *http.Request) { effects.Add(1) })
	_, err := send(t.Context(), through(httpexec.Stripe(), s), http.MethodPost, s.URL, "cents=1")
	require.ErrorContains(t, err, "build it with the context")
	require.Zero(t, effects.Load())
}

func TestAFailedReadAfterAWriteDoesNotDisproveIt(t *testing.T) {
	t.Parallel()
	var effects atomic.Int32
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			effects.Add(1)
		} else {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	l, _ := newLayer(t, execlayer.Config{})
	service := through(httpexec.IETF(), s)
	_, err := execlayer.MustWrap(l, execlayer.Tool[order, string]{
		Name: "refund", KeyFields: []string{"id"},
		Run: func(ctx context.Context, _ order) (string, error) {
			if _, err := send(ctx, service, http.MethodPost, s.URL, "cents=1"); err != nil {
				return "", err
			}
			return send(ctx, service, http.MethodGet, s.URL, "")
		},
	})(t.Context(), order{ID: 1})
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
	require.EqualValues(t, 1, effects.Load())
}

func TestAnEndlessErrorBodyIsCutShort(t *testing.T) {
	t.Parallel()
	for name, stalls := range map[string]bool{"a flood": false, "a stall": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			overBothProtocols(t, func(t *testing.T, h2 bool) {
				var effects atomic.Int32
				s := serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
					effects.Add(1)
					w.WriteHeader(http.StatusInternalServerError)
					for r.Context().Err() == nil {
						_, _ = io.WriteString(w, strings.Repeat("oops\x1b\n", 100))
						if stalls {
							_ = http.NewResponseController(w).Flush()
							<-r.Context().Done()
						}
					}
				})
				l, _ := newLayer(t, execlayer.Config{})
				_, err := post{service: through(httpexec.Stripe(), s), url: s.URL}.callOn(t, l)
				require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
				var failure *httpexec.StatusError
				require.ErrorAs(t, err, &failure)
				require.LessOrEqual(t, len(failure.Body), 64<<10)
				require.Less(t, len(failure.Error()), 1<<10)
				require.NotContains(t, failure.Error(), "\x1b")
				require.EqualValues(t, 1, effects.Load())
			})
		})
	}
}

func TestRetryAfterDelaysTheNextAttempt(t *testing.T) {
	t.Parallel()
	l, clock := newLayer(t, execlayer.Config{})
	arrivals := make(chan time.Time, 10)
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
		if arrivals <- clock.Now(); len(arrivals) == 1 {
			w.Header().Set("Retry-After", "7")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	_, err := post{service: through(httpexec.Stripe(), s), url: s.URL}.callOn(t, l)
	require.NoError(t, err)
	require.Len(t, arrivals, 2)
	first, second := <-arrivals, <-arrivals
	require.Equal(t, 7*time.Second, second.Sub(first))
}

// answered returns what Do makes of one response.
func answered(t *testing.T, service httpexec.Service, status int, body string, header ...string) (mark.Kind, time.Duration) {
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
	_, err := send(inAttempt(t), through(service, s), http.MethodPost, s.URL, "cents=1")
	require.ErrorContains(t, err, "HTTP "+strconv.Itoa(status))
	return mark.Of(err)
}

func TestRetryAfterIsReadInEveryFormAndCapped(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "Mon, 05 Jan 2026 09:00:30 GMT": 30 * time.Second, "Mon, 05 Jan 2026 08:00:00 GMT": 0,
		"-1": 0, "soon": 0, "": 0, "99999999999999999999": 24 * time.Hour, "Tue, 05 Jan 2100 09:00:00 GMT": 24 * time.Hour,
		"2.0": 2 * time.Second, "0.25": 250 * time.Millisecond, "NaN": 0, "999999999": 24 * time.Hour,
		"1767603645": 45 * time.Second, "1767603645000": 45 * time.Second, "1767600000": 0,
	} {
		kind, wait := answered(t, httpexec.Service{}, 503, "", "Retry-After", value, "Date", "Mon, 05 Jan 2026 09:00:00 GMT")
		require.Equal(t, want, wait, value)
		require.Equal(t, mark.None, kind, "a wait proves nothing")
	}
}

func TestStatusesAreClassifiedPerService(t *testing.T) {
	t.Parallel()
	const none, again, refused, stored = mark.None, mark.NotApplied, mark.Refused, mark.RefusedUnderKey
	replayed := []string{"Idempotent-Replayed", "true"}
	for _, c := range []struct {
		status       int
		kind         string // of Stripe's error
		header       []string
		stripe, ietf mark.Kind
	}{
		{400, "", nil, refused, refused},
		{400, "", replayed, stored, stored},
		{400, "", []string{"Stripe-Should-Retry", "true"}, again, refused},
		{400, "idempotency_error", nil, none, refused},
		{401, "", nil, refused, refused},
		{402, "card_error", nil, stored, refused},
		{404, "", nil, refused, refused},
		{408, "", nil, none, none},
		{409, "", nil, none, none},
		{409, "", replayed, none, stored},
		{410, "", nil, none, none},
		{422, "", nil, none, none},
		{422, "", replayed, none, stored},
		{424, "", replayed, none, none},
		{429, "", nil, again, again},
		{429, "", replayed, stored, stored},
		{500, "api_error", replayed, none, none},
		{503, "", []string{"Stripe-Should-Retry", "true"}, none, none},
	} {
		body := fmt.Sprintf(`{"error":{"type":%q}}`, cmp.Or(c.kind, "invalid_request_error"))
		var got [3]mark.Kind
		for i, service := range []httpexec.Service{httpexec.Stripe(), httpexec.IETF(), {}} {
			got[i], _ = answered(t, service, c.status, body, c.header...)
		}
		require.Equal(t, [3]mark.Kind{c.stripe, c.ietf, none}, got, "%+v", c)
	}
	kind, _ := answered(t, httpexec.Stripe(), 400, "<h1>Bad gateway request</h1>")
	require.Equal(t, none, kind, "an answer that is not Stripe's")
}
