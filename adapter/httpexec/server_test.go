package httpexec_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

// backend is a protected route on a real server. Its caller is "tenant/id" in X-User.
type backend struct {
	t       *testing.T
	server  *httptest.Server
	process *execlayertest.Process
	clock   *execlayertest.Clock
	effects atomic.Int32
	handler atomic.Pointer[http.Handler]
}

type setup struct {
	h2     bool
	config execlayer.Config
	route  httpexec.Route
	// answer follows the nth effect. Nil gives a 201 that names it.
	answer func(b *backend, n int32, w http.ResponseWriter, r *http.Request)
}

func created(w http.ResponseWriter, n int32) {
	w.Header().Set("Location", fmt.Sprint("/refunds/", n))
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "refund ", n)
}

func (s setup) start(t *testing.T) *backend {
	t.Helper()
	b := &backend{t: t}
	s.config, b.clock = testConfig(s.config)
	s.route.Name = "POST /refunds"
	var err error
	b.process, err = execlayertest.Start(memledger.New(), s.config, func(l *execlayer.Layer) {
		h, err := httpexec.Protect(l, s.route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if n := b.effects.Add(1); s.answer == nil {
				created(w, n)
			} else {
				s.answer(b, n, w, r)
			}
		}))
		require.NoError(t, err)
		b.handler.Store(&h)
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.process.Close()) })
	b.server = serve(t, s.h2, func(w http.ResponseWriter, r *http.Request) {
		tenant, id, _ := strings.Cut(r.Header.Get("X-User"), "/")
		w.Header().Set("Vary", "Origin")
		(*b.handler.Load()).ServeHTTP(w, r.WithContext(execlayer.WithActor(r.Context(), execlayer.Actor{ID: id, Tenant: tenant})))
	})
	return b
}

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func (b *backend) request(key, body string) *http.Request {
	req, err := http.NewRequestWithContext(b.t.Context(), http.MethodPost, b.server.URL+"/refunds", strings.NewReader(body))
	require.NoError(b.t, err)
	req.GetBody = nil // no hidden resends
	req.Header.Set("X-User", "/alice")
	req.Header.Set("Idempotency-Key", key)
	return req
}

func (b *backend) do(req *http.Request) answer {
	resp, err := b.server.Client().Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

// post makes the usual request.
func (b *backend) post() answer { return b.do(b.request("k", "cents=1")) }

func (b *backend) record() ledger.Record {
	for r, err := range b.process.Layer().List(operator(b.t), ledger.Query{}) {
		require.NoError(b.t, err)
		return r
	}
	require.FailNow(b.t, "the ledger is empty")
	return ledger.Record{}
}

func (a answer) is(t *testing.T, status int, body string, replayed bool) {
	t.Helper()
	require.NoError(t, a.err)
	require.Equal(t, status, a.status, "%.200s", a.body)
	require.True(t, body == a.body, "want %.200q, got %.200q", body, a.body) //nolint:testifylint // a diff of megabytes helps nobody
	require.Equal(t, replayed, a.header.Get("Idempotent-Replayed") == "true")
}

type problem struct {
	Type, Title, Detail string
	Status              int
	Outcome             execlayer.Status
	IntentID            string `json:"intent_id"`
	OriginalStatus      int    `json:"original_status"`
}

func (a answer) isProblem(t *testing.T, status int, outcome execlayer.Status) problem {
	t.Helper()
	require.NoError(t, a.err)
	require.Equal(t, status, a.status, "%.200s", a.body)
	require.Equal(t, "application/problem+json", a.header.Get("Content-Type"))
	require.Empty(t, a.header.Get("Idempotent-Replayed"))
	var p problem
	require.NoError(t, json.Unmarshal([]byte(a.body), &p))
	require.Equal(t, status, p.Status)
	require.Equal(t, outcome, p.Outcome)
	require.NotEmpty(t, p.Detail)
	return p
}

func TestARepeatGetsTheOriginalResponseWhetherOrNotItsKeyIsQuoted(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		b := setup{h2: h2}.start(t)
		b.do(b.request(`"a\"b\\c"`, "cents=1")).is(t, 201, "refund 1", false)
		repeat := b.do(b.request(`a"b\c`, "cents=1"))
		repeat.is(t, 201, "refund 1", true)
		require.Equal(t, "/refunds/1", repeat.header.Get("Location"))
		b.do(b.request("other", "cents=1")).is(t, 201, "refund 2", false)
		require.EqualValues(t, 2, b.effects.Load())
	})
}

func TestEveryKindOfResponseIsReplayedAsItWas(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status int
		body   string
	}{{200, "\xff\x00\xfe"}, {200, "<é\u2028>"}, {204, ""}, {402, "declined"}, {500, "oops"}} {
		b := setup{answer: func(_ *backend, _ int32, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Set-Cookie", "session=hunter2")
			w.Header().Set("Vary", "Accept")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(c.status)
			w.Header().Set("Too-Late", "1")
			_, _ = io.WriteString(w, c.body)
		}}.start(t)
		first, repeat := b.post(), b.post()
		first.is(t, c.status, c.body, false)
		repeat.is(t, c.status, c.body, true)
		require.Equal(t, "session=hunter2", first.header.Get("Set-Cookie"))
		require.Equal(t, first.header.Get("Content-Type"), repeat.header.Get("Content-Type"))
		require.Equal(t, []string{"Origin", "Accept"}, repeat.header.Values("Vary"))
		require.Empty(t, repeat.header.Get("Too-Late"))
		require.NotContains(t, string(b.record().Output), "hunter2")
		require.EqualValues(t, 1, b.effects.Load())
	}
}

func TestAMissingOrMalformedKeyGets400(t *testing.T) {
	t.Parallel()
	b := setup{route: httpexec.Route{Docs: "https://api.example/idempotency"}}.start(t)
	for _, keys := range [][]string{nil, {""}, {`""`}, {`"open`}, {`"a"b"`}, {`"a\n"`}, {"é"}, {"a", "a"}, {strings.Repeat("k", 256)}} {
		req := b.request("", "cents=1")
		req.Header["Idempotency-Key"] = keys
		require.Equal(t, "https://api.example/idempotency", b.do(req).isProblem(t, 400, "").Type)
	}
	require.Zero(t, b.effects.Load())
	b.do(b.request(strings.Repeat("k", 255), "")).is(t, 201, "refund 1", false)
}

func TestReadsAndOptionalKeysPassThrough(t *testing.T) {
	t.Parallel()
	b := setup{route: httpexec.Route{KeyOptional: true}}.start(t)
	for n := 1; n < 5; n += 2 {
		get, keyless := b.request("k", ""), b.request("", "cents=1")
		get.Method = http.MethodGet
		keyless.Header.Del("Idempotency-Key")
		b.do(get).is(t, 201, fmt.Sprint("refund ", n), false)
		b.do(keyless).is(t, 201, fmt.Sprint("refund ", n+1), false)
	}
	b.post().is(t, 201, "refund 5", false)
	b.post().is(t, 201, "refund 5", true)
}

func TestAKeyReusedForAnotherRequestGets422(t *testing.T) {
	t.Parallel()
	b := setup{}.start(t)
	b.post().is(t, 201, "refund 1", false)
	b.do(b.request("k", "cents=2")).isProblem(t, 422, execlayer.Conflict)
	for _, change := range []func(*http.Request){
		func(r *http.Request) { r.URL.Path += "/2" },
		func(r *http.Request) { r.URL.RawQuery = "all=1" },
		func(r *http.Request) { r.Method = http.MethodDelete },
	} {
		req := b.request("k", "cents=1")
		change(req)
		b.do(req).isProblem(t, 422, execlayer.Conflict)
	}
	b.post().is(t, 201, "refund 1", true)
	require.EqualValues(t, 1, b.effects.Load())
}

func TestCallersAreKeptApart(t *testing.T) {
	t.Parallel()
	b := setup{}.start(t)
	for _, replayed := range []bool{false, true} {
		for i, c := range [][2]string{{"/alice", "k"}, {"/bob", "k"}, {"acme/alice", "k"}, {"/ab", "c"}, {"/a", "bc"}} {
			req := b.request(c[1], "cents=1")
			req.Header.Set("X-User", c[0])
			b.do(req).is(t, 201, fmt.Sprint("refund ", i+1), replayed)
		}
	}
	anonymous := b.request("k", "cents=1")
	anonymous.Header.Del("X-User")
	require.Contains(t, b.do(anonymous).isProblem(t, 403, "").Detail, "WithActor")
	require.EqualValues(t, 5, b.effects.Load())
}

func TestRoutesAreKeptApartAndSeeTheirOwnRequests(t *testing.T) {
	t.Parallel()
	l, _ := newLayer(t, execlayer.Config{})
	mux := http.NewServeMux()
	for _, pattern := range []string{"POST /refund/{id}", "POST /cancel/{id}"} {
		h, err := httpexec.Protect(l, httpexec.Route{Name: pattern}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.Pattern, r.PathValue("id"), r.FormValue("cents"), execlayer.ActorFrom(r.Context()).ID)
		}))
		require.NoError(t, err)
		mux.Handle(pattern, h)
	}
	for _, verb := range []string{"refund", "cancel"} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(operator(t), "POST", "/"+verb+"/7", strings.NewReader("cents=1"))
		r.Header = http.Header{"Idempotency-Key": {"k"}, "Content-Type": {"application/x-www-form-urlencoded"}}
		mux.ServeHTTP(w, r)
		require.Equal(t, "POST /"+verb+"/{id} 7 1 operator\n", w.Body.String())
	}
}

func TestManyRequestsAtOnceMakeOneEffect(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		b := setup{h2: h2, route: httpexec.Route{Wait: time.Minute}}.start(t)
		answers := make([]answer, 24)
		var clients sync.WaitGroup
		for i := range answers {
			clients.Go(func() { answers[i] = b.post() })
		}
		clients.Wait()
		originals := 0
		for _, a := range answers {
			require.Equal(t, "refund 1", a.body)
			originals += 1 - len(a.header.Values("Idempotent-Replayed"))
		}
		require.Equal(t, 1, originals)
		require.EqualValues(t, 1, b.effects.Load())
	})
}

func TestAClientThatLeavesGets409AndThenItsResponse(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		ctx, leave := context.WithCancel(t.Context())
		release, stored := make(chan struct{}), make(chan struct{})
		b := setup{h2: h2, route: httpexec.Route{Wait: 200 * time.Millisecond},
			config: execlayer.Config{OnEvent: func(e ledger.Event) {
				if e.Kind == ledger.EventSucceeded {
					close(stored)
				}
			}},
			answer: func(_ *backend, n int32, w http.ResponseWriter, r *http.Request) {
				leave()
				select {
				case <-release:
					created(w, n)
				case <-r.Context().Done():
					http.Error(w, "cut short", http.StatusInternalServerError)
				}
			}}.start(t)
		require.ErrorIs(t, b.do(b.request("k", "cents=1").WithContext(ctx)).err, context.Canceled)

		early, changed := b.post(), b.do(b.request("k", "cents=2"))
		close(release)
		early.isProblem(t, 409, execlayer.Pending)
		require.Equal(t, "1", early.header.Get("Retry-After"))
		changed.isProblem(t, 422, execlayer.Conflict)
		<-stored
		b.post().is(t, 201, "refund 1", true)
		require.EqualValues(t, 1, b.effects.Load())
	})
}

func TestAHandlerThatBreaksOffLeavesAnUnknown(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]func(*backend, int32, http.ResponseWriter, *http.Request){
		"a panic":  func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) { created(w, n); panic("hunter2") },
		"an abort": func(*backend, int32, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a timeout": func(b *backend, _ int32, _ http.ResponseWriter, r *http.Request) {
			b.clock.Advance(time.Minute)
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := setup{answer: answer}.start(t)
			for range 2 {
				p := b.post().isProblem(t, 500, execlayer.Unknown)
				require.Equal(t, b.record().ID, p.IntentID)
				require.NotContains(t, p.Detail, "hunter2")
			}
			require.EqualValues(t, 1, b.effects.Load())
		})
	}
}

func TestALateResponseIsKeptForTheRepeat(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	b := setup{route: httpexec.Route{Timeout: time.Second}, answer: func(b *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		b.clock.Advance(2 * time.Second)
		<-release
		created(w, n)
	}}.start(t)
	first := b.post()
	close(release)
	first.isProblem(t, 500, execlayer.Unknown)
	require.Eventually(t, func() bool { return b.post().body == "refund 1" }, 10*time.Second, time.Millisecond)
	require.EqualValues(t, 1, b.effects.Load())
}

// crashed returns a backend that died in its handler, after the effect, and is up again.
func crashed(t *testing.T) *backend {
	b := setup{route: httpexec.Route{Wait: 200 * time.Millisecond}, answer: func(b *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		if n == 1 {
			b.process.Crash()
			panic(http.ErrAbortHandler)
		}
		created(w, n)
	}}.start(t)
	b.post()
	require.NoError(t, b.process.Restart())
	b.post().isProblem(t, 409, execlayer.Pending) // the dead process's lease still runs
	b.clock.Advance(time.Hour)
	require.NoError(t, b.process.Layer().RunDue(t.Context()))
	b.post().isProblem(t, 500, execlayer.Unknown)
	require.True(t, b.record().NeedsPerson())
	require.EqualValues(t, 1, b.effects.Load())
	return b
}

func TestACrashMidHandlerIsUnknownUntilAPersonSettlesIt(t *testing.T) {
	t.Parallel()
	t.Run("with the response", func(t *testing.T) {
		t.Parallel()
		b := crashed(t)
		require.NoError(t, b.process.Layer().MarkSucceeded(operator(t), b.record().Ref(), []byte(`{"status":201,"body":"found"}`), ""))
		b.post().is(t, 201, "found", true)
		require.EqualValues(t, 1, b.effects.Load())
	})
	for name, output := range map[string][]byte{"without one": nil, "without a status": []byte(`{"status":0}`)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := crashed(t)
			require.NoError(t, b.process.Layer().MarkSucceeded(operator(t), b.record().Ref(), output, ""))
			b.post().isProblem(t, 410, execlayer.AlreadyDone)
			require.EqualValues(t, 1, b.effects.Load())
		})
	}
	t.Run("as not done", func(t *testing.T) {
		t.Parallel()
		b := crashed(t)
		require.NoError(t, b.process.Layer().MarkFailed(operator(t), b.record().Ref(), ""))
		b.post().isProblem(t, 503, execlayer.Failed)
		b.post().is(t, 201, "refund 2", false)
	})
}

func TestAStatusDeclaredNotAppliedIsNotStored(t *testing.T) {
	t.Parallel()
	b := setup{route: httpexec.Route{NotApplied: []int{429}}, answer: func(_ *backend, n int32, w http.ResponseWriter, _ *http.Request) {
		if n == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			created(w, n)
		}
	}}.start(t)
	b.post().is(t, 429, "", false)
	b.post().is(t, 201, "refund 2", false)
	b.post().is(t, 201, "refund 2", true)
}

func TestPastRetentionARepeatGets410AndNoSecondEffect(t *testing.T) {
	t.Parallel()
	b := setup{route: httpexec.Route{Retention: time.Hour}}.start(t)
	b.post().is(t, 201, "refund 1", false)
	b.clock.Advance(59 * time.Minute)
	b.post().is(t, 201, "refund 1", true)
	b.clock.Advance(2 * time.Minute)
	b.post().isProblem(t, 410, execlayer.AlreadyDone)
	b.do(b.request("k", "cents=2")).isProblem(t, 422, execlayer.Conflict)
	require.EqualValues(t, 1, b.effects.Load())
}

func echo(_ *backend, _ int32, w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(w, struct{ io.Reader }{r.Body}) // in pieces
}

func TestLargeBodies(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		b := setup{h2: h2, answer: echo}.start(t)
		storable, largest := strings.Repeat("x", 1<<20), strings.Repeat("12345678", 1<<20)
		b.do(b.request("storable", storable)).is(t, 200, storable, false)
		b.do(b.request("storable", storable)).is(t, 200, storable, true)

		b.do(b.request("largest", largest)).is(t, 200, largest, false)
		require.Equal(t, 200, b.do(b.request("largest", largest)).isProblem(t, 410, execlayer.AlreadyDone).OriginalStatus)
		b.do(b.request("largest", largest[:len(largest)-1]+"9")).isProblem(t, 422, execlayer.Conflict)
		require.EqualValues(t, 2, b.effects.Load())
	})
}

func TestARequestPastTheLimitGets413AndKeepsItsKey(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		b := setup{h2: h2, route: httpexec.Route{MaxRequest: 7}}.start(t)
		for _, length := range []int64{8, -1} {
			req := b.request("k", "cents=10")
			req.ContentLength = length
			require.Contains(t, b.do(req).isProblem(t, 413, "").Detail, "at most 7 bytes")
		}
		b.post().is(t, 201, "refund 1", false)
	})
}

func TestHalfOfALargeResponseIsNeverTakenForTheWhole(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		b := setup{h2: h2, route: httpexec.Route{MaxResponse: 10}, answer: func(_ *backend, _ int32, w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, 64<<10))
			panic("halfway")
		}}.start(t)
		require.Error(t, b.post().err)
		b.post().isProblem(t, 500, execlayer.Unknown)
		require.EqualValues(t, 1, b.effects.Load())
	})
}

func TestTheLedgerShowsNeitherTheRequestNorASecretResponse(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"hunter2", "hunter2\xff"} {
		b := setup{config: execlayer.Config{SealKeys: [][]byte{bytes.Repeat([]byte{1}, 32)}}, route: httpexec.Route{SecretResponse: true},
			answer: func(b *backend, n int32, w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Token", "hunter2")
				echo(b, n, w, r)
			}}.start(t)
		for _, replayed := range []bool{false, true} {
			req := b.request("k", secret)
			req.URL.RawQuery = "token=hunter2"
			a := b.do(req)
			a.is(t, 200, secret, replayed)
			require.Equal(t, "hunter2", a.header.Get("X-Token"))
		}
		shown, err := json.Marshal(b.record())
		require.NoError(t, err)
		require.NotRegexp(t, "hunter2|aHVudGVy", string(shown))
	}
}

func deciding(d policy.Decision) execlayer.Config {
	return execlayer.Config{Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) { return d, nil })}
}

func TestThePolicyAndTheOperatorGovernARoute(t *testing.T) {
	t.Parallel()
	b := setup{config: deciding(policy.Decision{Level: policy.Deny})}.start(t)
	b.post().isProblem(t, 403, execlayer.Denied)
	require.Zero(t, b.effects.Load())

	b = setup{config: deciding(policy.Decision{Level: policy.Execute, Limits: []policy.Limit{{Name: "n", Amount: 1, Max: 1, Per: time.Hour}}})}.start(t)
	b.post().is(t, 201, "refund 1", false)
	limited := b.do(b.request("other", ""))
	limited.isProblem(t, 429, execlayer.Limited)
	require.NotEmpty(t, limited.header.Get("Retry-After"))
	require.NoError(t, b.process.Layer().Pause(operator(t), "", ""))
	b.do(b.request("other", "")).isProblem(t, 503, execlayer.Unavailable)
	b.post().is(t, 201, "refund 1", true)
	require.EqualValues(t, 1, b.effects.Load())
}

func TestAnApprovedRequestRunsWhenItIsRepeated(t *testing.T) {
	t.Parallel()
	b := setup{config: deciding(policy.Decision{Level: policy.RequireApproval})}.start(t)
	b.post().isProblem(t, 409, execlayer.AwaitingApproval)
	require.NoError(t, b.process.Layer().Approve(operator(t), b.record().Ref(), ""))
	require.NoError(t, b.process.Layer().RunDue(t.Context()))
	require.Zero(t, b.effects.Load())
	b.post().is(t, 201, "refund 1", false)
	b.post().is(t, 201, "refund 1", true)
}

func TestAModelCannotCallARoute(t *testing.T) {
	t.Parallel()
	b := setup{}.start(t)
	reply := b.process.Layer().Call(execlayer.WithIntent(operator(t), "k"), "POST /refunds", []byte(`{"method":"POST","path":"/","sha256":"0"}`))
	require.Equal(t, execlayer.Denied, reply.Status)
	require.Zero(t, b.effects.Load())
}

func TestAWrongRouteIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	l, _ := newLayer(t, execlayer.Config{})
	for want, route := range map[string]httpexec.Route{
		"no Name": {}, "negative": {Name: "a", MaxRequest: -1}, "SealKeys": {Name: "a", SecretResponse: true},
	} {
		_, err := httpexec.Protect(l, route, http.NotFoundHandler())
		require.ErrorContains(t, err, want)
	}
	_, err := httpexec.Protect(l, httpexec.Route{Name: "a"}, nil)
	require.ErrorContains(t, err, "no handler")
}

func TestTheTwoSidesSettleALostReplyBetweenThem(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, h2 bool) {
		for status, want := range map[int]execlayer.Status{201: execlayer.Succeeded, 402: execlayer.Failed, 500: execlayer.Unknown} {
			b := setup{answer: func(_ *backend, _ int32, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }}.start(t)
			var lost atomic.Bool
			front := serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
				r.Header.Set("X-User", "/alice")
				if !lost.Swap(true) {
					b.server.Config.Handler.ServeHTTP(httptest.NewRecorder(), r)
					panic(http.ErrAbortHandler)
				}
				b.server.Config.Handler.ServeHTTP(w, r)
			})
			require.Equal(t, want, post{service: through(httpexec.IETF(), front), url: front.URL, dedupes: time.Hour}.status(t))
			require.EqualValues(t, 1, b.effects.Load())
		}
	})
}
