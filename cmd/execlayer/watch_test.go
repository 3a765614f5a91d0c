package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/retry"
)

var hookKeys = []string{strings.Repeat("n", 32), strings.Repeat("o", 24)}

type received struct {
	path   string
	header http.Header
	body   []byte
}

// watchRig is a watcher, a ledger with a tool that needs approval, and a receiver.
type watchRig struct {
	*watcher
	t     *testing.T
	ctx   context.Context
	layer *execlayer.Layer
	log   strings.Builder

	mu    sync.Mutex
	posts []received
}

func newWatchRig(t *testing.T, answer func(w http.ResponseWriter, n int, body string)) *watchRig {
	r := &watchRig{t: t, ctx: execlayer.WithActor(t.Context(), execlayer.Actor{ID: "agent"})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.posts = append(r.posts, received{req.URL.Path, req.Header, body})
		answer(w, len(r.posts), string(body))
	}))
	t.Cleanup(server.Close)
	var secrets string
	for _, key := range hookKeys {
		secrets += " whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
	}
	hook, err := newWebhook(server.URL+"/hook-token", secrets)
	require.NoError(t, err)
	r.watcher = &watcher{app: &app{stdout: io.Discard, stderr: &r.log}, hook: hook, backoff: retry.Policy{Initial: 1, Max: 1}}

	r.layer, err = execlayer.New(memledger.New(), execlayer.Config{NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.layer.Close()) })
	execlayer.MustWrap(r.layer, execlayer.Tool[json.RawMessage, struct{}]{Name: "wire", KeyFields: []string{"order"}, Irreversible: true,
		Run: func(context.Context, json.RawMessage) (struct{}, error) { return struct{}{}, nil }})
	return r
}

func (r *watchRig) ask(args string) ledger.Record {
	rec, err := r.layer.Get(r.ctx, r.layer.Call(r.ctx, "wire", json.RawMessage(args)).IntentID)
	require.NoError(r.t, err)
	return rec
}

// poll makes n rounds of the watch, and returns all that the receiver has had.
func (r *watchRig) poll(n int) []received {
	for range n {
		notices, err := r.look(r.ctx, r.layer)
		require.NoError(r.t, err)
		require.NoError(r.t, r.announce(r.ctx, notices))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.posts
}

func TestWatchPostsEachNeedOnceSignedWithEverySecret(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(http.ResponseWriter, int, string) {})
	rec := r.ask(`{"order":9007199254740993}`)
	posts := r.poll(3)
	require.Len(t, posts, 1)
	h, body := posts[0].header, string(posts[0].body)
	require.Contains(t, body, `"args":{"order":9007199254740993}`)
	require.Contains(t, body, rec.Ref())
	for _, key := range hookKeys {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(h.Get("webhook-id") + "." + h.Get("webhook-timestamp") + "." + body))
		require.Contains(t, strings.Fields(h.Get("webhook-signature")), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}

	r.seen = nil // a restart
	require.Equal(t, h.Get("webhook-id"), r.poll(1)[1].header.Get("webhook-id"))
	r.ask(`{"order":9007199254740993,"cents":5}`)
	require.NotEqual(t, h.Get("webhook-id"), r.poll(1)[2].header.Get("webhook-id"), "changed arguments are a new need")
}

func TestWatchRetriesUnderOneIDAndFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(w http.ResponseWriter, n int, _ string) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader([]int{0, 500, 307, 302, 204}[n])
	})
	r.ask(`{"order":1}`)
	posts := r.poll(8)
	require.Len(t, posts, 4)
	for _, p := range posts {
		require.Equal(t, "/hook-token", p.path)
		require.Equal(t, posts[0].header.Get("webhook-id"), p.header.Get("webhook-id"))
	}
	require.Contains(t, r.log.String(), "redirects are not followed")
	require.NotContains(t, r.log.String(), "hook-token")
}

func TestWatchDropsAPostOnceNobodyIsNeeded(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(w http.ResponseWriter, _ int, _ string) { w.WriteHeader(http.StatusInternalServerError) })
	rec := r.ask(`{"order":1}`)
	require.Len(t, r.poll(1), 1)
	require.NoError(t, r.layer.Reject(r.ctx, rec.Ref(), ""))
	require.Len(t, r.poll(2), 1)
	require.Empty(t, r.seen)
}

func TestWatchGetsPastOneNoticeThatTheReceiverChokesOn(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(w http.ResponseWriter, _ int, body string) {
		if strings.Contains(body, "poison") {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	r.backoff = retry.Policy{Initial: time.Hour, Max: time.Hour}
	r.ask(`{"order":"poison"}`)
	second := r.ask(`{"order":2}`)
	posts := r.poll(3)
	require.Len(t, posts, 2)
	require.Contains(t, string(posts[1].body), second.ID)
}

func TestWatchSendsNothingDuringRetryAfter(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(w http.ResponseWriter, _ int, _ string) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.ask(`{"order":1}`)
	r.ask(`{"order":2}`)
	require.Len(t, r.poll(3), 1)
}

func TestWatchEndsWhenTheReceiverIsGone(t *testing.T) {
	t.Parallel()
	r := newWatchRig(t, func(w http.ResponseWriter, _ int, _ string) { w.WriteHeader(http.StatusGone) })
	r.ask(`{"order":1}`)
	require.ErrorContains(t, r.run(r.ctx, r.layer), "410")
}
