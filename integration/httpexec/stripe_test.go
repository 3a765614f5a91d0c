package httpexec_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
)

// refunds is a backend that knows nothing of keys.
type refunds struct{ made atomic.Int32 }

func (b *refunds) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"id":"re_%d","object":"refund","amount":%s}`, b.made.Add(1), r.FormValue("amount"))
}

// protect puts next behind the middleware, with the API key as the caller.
func protect(l *execlayer.Layer, route httpexec.Route, next http.Handler) (http.Handler, error) {
	route.Name = "POST /v1/refunds"
	h, err := httpexec.Protect(l, route, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := map[string]string{"Bearer sk_test_alice": "alice"}[r.Header.Get("Authorization")]
		h.ServeHTTP(w, r.WithContext(execlayer.WithActor(r.Context(), execlayer.Actor{ID: account})))
	}), err
}

func open(t *testing.T) *execlayer.Layer {
	l, err := execlayer.Open(filepath.Join(t.TempDir(), "ledger.db"), execlayer.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func protected(t *testing.T, route httpexec.Route, next http.Handler) http.Handler {
	h, err := protect(open(t), route, next)
	require.NoError(t, err)
	return h
}

func listen(t *testing.T, h http.Handler) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

// losingReplies lets next serve every request, and drops the connections of the first n.
func losingReplies(n int32, next http.Handler) http.Handler {
	var seen atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) <= n {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

// refund calls stripe-go with every one of its backends at url. An empty key leaves that to the SDK.
func refund(ctx context.Context, url string, retries int64, httpClient *http.Client, key string) (*stripe.Refund, error) {
	backend := stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
		URL: &url, MaxNetworkRetries: &retries, EnableTelemetry: new(false),
		HTTPClient: httpClient, LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	client := stripe.NewClient("sk_test_alice", stripe.WithBackends(&stripe.Backends{API: backend, Connect: backend, Uploads: backend, MeterEvents: backend}))
	params := &stripe.RefundCreateParams{Charge: new("ch_1"), Amount: new(int64(24900))}
	if key != "" {
		params.SetIdempotencyKey(key)
	}
	return client.V1Refunds.Create(ctx, params)
}

func TestStripeGoRetryingLostRepliesMakesOneEffect(t *testing.T) {
	t.Parallel()
	var bare, guarded refunds
	_, err := refund(t.Context(), listen(t, losingReplies(2, &bare)), 2, &http.Client{}, "")
	require.NoError(t, err)
	require.EqualValues(t, 3, bare.made.Load(), "without the middleware")

	re, err := refund(t.Context(), listen(t, losingReplies(2, protected(t, httpexec.Route{}, &guarded))), 2, &http.Client{}, "")
	require.NoError(t, err)
	require.EqualValues(t, 1, guarded.made.Load())
	require.Equal(t, "re_1", re.ID)
	require.EqualValues(t, 24900, re.Amount)
	require.Equal(t, "true", re.LastResponse.Header.Get("Idempotent-Replayed"))
}

func TestStripeGoTimingOutOnASlowHandlerMakesOneEffect(t *testing.T) {
	t.Parallel()
	var backend refunds
	conflicted := make(chan struct{}, 10)
	h := protected(t, httpexec.Route{Wait: 100 * time.Millisecond}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-conflicted:
			backend.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}))
	url := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.ServeHTTP(w, r); w.Header().Get("Retry-After") != "" {
			conflicted <- struct{}{}
		}
	}))
	re, err := refund(t.Context(), url, 4, &http.Client{Timeout: time.Second}, "")
	require.NoError(t, err)
	require.Equal(t, "re_1", re.ID)
	require.EqualValues(t, 1, backend.made.Load())
}

// createRefund is stripe-go inside a tool. The SDK's retries are off, and so are
// net/http's, since either would return only the last send's error.
func createRefund(ctx context.Context, url, key string) (string, error) {
	re, err := refund(ctx, url, 0, httpexec.SendOnce(nil), key)
	if e, ok := errors.AsType[*stripe.Error](err); ok && e.LastResponse != nil {
		r := e.LastResponse
		return "", httpexec.Stripe().Classify(&httpexec.StatusError{StatusCode: r.StatusCode, Header: r.Header, Body: r.RawJSON})
	} else if err != nil {
		return "", err
	}
	return re.ID, nil
}

func TestStripeGoInsideAToolIsSettledByItsKey(t *testing.T) {
	t.Parallel()
	for status, want := range map[int]execlayer.Status{200: execlayer.Succeeded, 402: execlayer.Failed, 500: execlayer.Unknown} {
		var runs atomic.Int32
		url := listen(t, losingReplies(1, protected(t, httpexec.Route{}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			w.WriteHeader(status)
			fmt.Fprint(w, map[int]string{200: `{"id":"re_1"}`, 402: `{"error":{"type":"card_error"}}`, 500: `{"error":{"type":"api_error"}}`}[status])
		}))))
		_, err := execlayer.MustWrap(open(t), execlayer.Tool[struct{}, string]{
			Name: "create_refund", ServiceDedupes: 24 * time.Hour,
			RunWithKey: func(ctx context.Context, _ struct{}, key string) (string, error) { return createRefund(ctx, url, key) },
		})(execlayer.WithIntent(t.Context(), "order 1"), struct{}{})
		require.Equal(t, want, execlayer.StatusOf(err))
		require.EqualValues(t, 1, runs.Load())
	}
}

func TestARefundWhoseResendIsThrottledIsNeverReportedAsFailed(t *testing.T) {
	// Not parallel: closing any httptest server drops the default transport's idle connections.
	var made atomic.Int32
	url := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		switch {
		case r.Method == http.MethodGet:
		case made.CompareAndSwap(0, 1):
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprint(w, `{"error":{"type":"invalid_request_error","code":"rate_limit"}}`)
		}
	}))
	resp, err := http.Get(url) // net/http resends only on a connection that it has kept alive
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())

	_, err = execlayer.MustWrap(open(t), execlayer.Tool[struct{}, string]{
		Name: "create_refund", ServiceDedupes: 24 * time.Hour,
		RunWithKey: func(ctx context.Context, _ struct{}, key string) (string, error) { return createRefund(ctx, url, key) },
	})(execlayer.WithIntent(t.Context(), "order 1"), struct{}{})
	require.EqualValues(t, 1, made.Load())
	require.Equal(t, execlayer.Unknown, execlayer.StatusOf(err))
}
