package httpexec_test

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
)

func TestOuterHeadersAreAsWithoutProtectAndAreNotStored(t *testing.T) {
	t.Parallel()
	b := setup{answer: func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "cart", Value: w.Header().Get("X-Request-Id")})
		w.Header().Del("X-Frame-Options")
		created(w, n)
	}}.start(t)
	inner := *b.handler.Load()
	var requests atomic.Int32
	var outer http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := fmt.Sprint(requests.Add(1))
		w.Header().Set("X-Request-Id", id)
		w.Header().Set("X-Frame-Options", "DENY")
		http.SetCookie(w, &http.Cookie{Name: "session", Value: id})
		inner.ServeHTTP(w, r)
	})
	b.handler.Store(&outer)

	first, again := b.post(), b.post()
	require.Equal(t, []string{"session=1", "cart=1"}, first.header["Set-Cookie"])
	require.Empty(t, first.header["X-Frame-Options"])
	again.is(t, 201, "refund 1", true)
	require.Equal(t, []string{"session=2"}, again.header["Set-Cookie"])
	require.Equal(t, "2", again.header.Get("X-Request-Id"))
	require.Equal(t, []string{"Origin"}, again.header["Vary"])
}

func TestAFlushReachesTheClientAndTheWholeIsReplayed(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		heard := make(chan struct{})
		b := setup{h2: h2, answer: func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) {
			created(w, n)
			w.(http.Flusher).Flush()
			select {
			case <-heard:
			case <-t.Context().Done():
			}
			fmt.Fprint(w, ", done")
		}}.start(t)
		resp, err := b.server.Client().Do(b.request("k", "cents=1"))
		require.NoError(t, err)
		defer resp.Body.Close()
		close(heard)
		body, err := io.ReadAll(resp.Body)
		answer{resp.StatusCode, resp.Header, string(body), err}.is(t, 201, "refund 1, done", false)
		b.post().is(t, 201, "refund 1, done", true)
		require.EqualValues(t, 1, b.effects.Load())
	})
}

func TestAStored429DoesNotBlockItsIntentForEver(t *testing.T) {
	t.Parallel()
	var refunds atomic.Int32
	b := setup{answer: func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		if n == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		created(w, refunds.Add(1))
	}}.start(t)
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("X-User", "/alice")
		b.server.Config.Handler.ServeHTTP(w, r)
	})
	l, _ := newLayer(t, execlayer.Config{})
	call := post{service: through(httpexec.IETF(), s), url: s.URL, body: "cents=1", dedupes: time.Hour}.wrap(t, l)
	_, err := call(execlayer.WithRequest(t.Context(), execlayer.Request{ID: "1"}), order{ID: 1})
	require.Equal(t, execlayer.Failed, execlayer.StatusOf(err))
	out, err := call(execlayer.WithRequest(t.Context(), execlayer.Request{ID: "2"}), order{ID: 1})
	require.NoError(t, err)
	require.Equal(t, "refund 1", out)
	require.EqualValues(t, 1, refunds.Load())
}
