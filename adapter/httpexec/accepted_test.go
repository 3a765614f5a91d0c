package httpexec_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
)

func TestA202IsPendingUntilItsJobIsFound(t *testing.T) {
	t.Parallel()
	var jobs atomic.Int32
	var finished atomic.Bool
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost:
			w.WriteHeader(http.StatusAccepted)
			fmt.Fprint(w, "/jobs/", jobs.Add(1))
		case r.URL.Path == "/jobs/1" && finished.Load():
			fmt.Fprint(w, "paid")
		default:
			w.WriteHeader(http.StatusAccepted)
		}
	})
	service := through(httpexec.IETF(), s)
	service.Accepted = func(_ http.Header, body []byte) string { return string(body) }
	l, clock := newLayer(t, execlayer.Config{})
	pay := execlayer.MustWrap(l, execlayer.Tool[order, string]{
		Name: "pay", KeyFields: []string{"id"}, LookupLag: time.Second,
		Run: func(ctx context.Context, _ order) (string, error) {
			return send(ctx, service, http.MethodPost, s.URL, "cents=1")
		},
		Lookup: func(ctx context.Context, _ order) (string, bool, error) {
			state, err := send(ctx, service, http.MethodGet, s.URL+execlayer.AttemptFrom(ctx).RemoteID, "")
			return state, state == "paid", err
		},
	})
	for range 2 {
		_, err := pay(t.Context(), order{ID: 1})
		require.Equal(t, execlayer.Pending, execlayer.StatusOf(err))
		require.ErrorContains(t, err, "/jobs/1")
		clock.Advance(time.Hour)
		require.NoError(t, l.RunDue(t.Context()))
	}
	finished.Store(true)
	clock.Advance(6 * time.Hour)
	require.NoError(t, l.RunDue(t.Context()))
	out, err := pay(t.Context(), order{ID: 1})
	require.NoError(t, err)
	require.Equal(t, "paid", out)
	require.EqualValues(t, 1, jobs.Load())

	require.Equal(t, execlayer.Succeeded, post{service: through(httpexec.IETF(), s), url: s.URL}.status(t), "unless the service is declared so")
}

func TestAProtectedRoutes202IsAcceptedOnceThoughItsReplyIsLost(t *testing.T) {
	t.Parallel()
	b := setup{answer: func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", fmt.Sprint("/jobs/", n))
		w.WriteHeader(http.StatusAccepted)
	}}.start(t)
	var requests atomic.Int32
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("X-User", "/alice")
		if b.server.Config.Handler.ServeHTTP(w, r); requests.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	service := through(httpexec.IETF(), s)
	service.Accepted = func(header http.Header, _ []byte) string { return header.Get("Location") }
	l, _ := newLayer(t, execlayer.Config{})
	_, err := post{service: service, url: s.URL, body: "cents=1", dedupes: time.Hour}.callOn(t, l)
	require.Equal(t, execlayer.Pending, execlayer.StatusOf(err))
	require.ErrorContains(t, err, "/jobs/1")
	require.EqualValues(t, 2, requests.Load())
	require.EqualValues(t, 1, b.effects.Load())
}

func TestARequestThatWasTakenBackIsNotCalledUnknown(t *testing.T) {
	t.Parallel()
	b := setup{}.start(t)
	b.post().is(t, 201, "refund 1", false)
	require.NoError(t, b.process.Layer().MarkUndone(operator(t), b.record().Ref(), "it bounced"))
	b.post().isProblem(t, 410, execlayer.Undone)
	require.EqualValues(t, 1, b.effects.Load())
	b.post().is(t, 201, "refund 2", false)
}
