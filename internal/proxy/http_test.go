package proxy_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/ledger/memledger"
)

const (
	token      = "0123456789abcdef"
	initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}`
	editCall   = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"edit","arguments":{}}}`
)

type answer struct {
	*rpc.Message
	status  int
	session string
}

// request sends a message as a client that takes plain JSON; header has names and values in turn.
func request(t *testing.T, method, url, body string, header ...string) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	req.Host, req.Close = cmp.Or(req.Header.Get("Host"), req.Host), true
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	m, _ := rpc.ReadAll(resp.Body)
	return answer{m, resp.StatusCode, resp.Header.Get(rpc.HeaderSession)}
}

func TestListenAddress(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ typed, token, want, refusal string }{
		{typed: "8931", want: "127.0.0.1:8931"},
		{typed: ":8931", token: token, want: "127.0.0.1:8931"},
		{typed: "[::1]:0", want: "[::1]:0"},
		{typed: "0.0.0.0:8931", token: token, want: "0.0.0.0:8931"},
		{typed: "0.0.0.0:8931", refusal: "needs a token"},
		{typed: "[::]:8931", refusal: "needs a token"},
		{typed: "0.0.0.0:8931", token: "short", refusal: "at least 16"},
		{typed: "localhost", refusal: "HOST:PORT"},
	} {
		got, err := proxy.ListenAddress(test.typed, test.token)
		if require.Equal(t, test.want, got); test.refusal != "" {
			require.ErrorContains(t, err, test.refusal)
		}
	}
}

func TestListenerTurnsAwayWhatItShould(t *testing.T) {
	r := newRig(t, "")
	p := newProxy(t, r.store, r)
	open, guarded := listen(t, p, ""), listen(t, p, token)
	modernCall := strings.Replace(editCall, `"arguments"`, modern+`,"arguments"`, 1)
	for name, test := range map[string]struct {
		url, body string
		header    []string
		want      int
	}{
		"a foreign page":    {open, editCall, []string{"Origin", "https://elsewhere.example"}, 403},
		"an opaque origin":  {open, editCall, []string{"Origin", "null"}, 403},
		"a rebound name":    {open, editCall, []string{"Host", "elsewhere.example"}, 403},
		"a form":            {open, editCall, []string{"Content-Type", "text/plain"}, 415},
		"no token":          {guarded, editCall, nil, 401},
		"a wrong token":     {guarded, editCall, []string{"Authorization", "Bearer x" + token}, 401},
		"an ended session":  {open, editCall, []string{rpc.HeaderSession, "gone"}, 404},
		"not JSON":          {open, "{", nil, 400},
		"a misleading name": {open, modernCall, []string{rpc.HeaderVersion, modernVersion, rpc.HeaderMethod, rpc.CallTool, rpc.HeaderName, "look"}, 400},
		"a local page":      {open, initialize, []string{"Origin", "http://localhost:3000"}, 200},
		"the token":         {guarded, initialize, []string{"Authorization", "bearer " + token, "Host", "proxy.example"}, 200},
	} {
		got := request(t, "POST", test.url, test.body, test.header...)
		require.Equal(t, test.want, got.status, name)
		require.Equal(t, test.want != 200, got.Error != nil, name)
	}
	r.requireEffects()
}

func TestSessionsEndAndAreBounded(t *testing.T) {
	r := newRig(t, "")
	url := listen(t, newProxy(t, r.store, r), "")
	ping := func(session string) int {
		return request(t, "POST", url, `{"jsonrpc":"2.0","id":1,"method":"ping"}`, rpc.HeaderSession, session).status
	}
	var sessions []string
	for range 65 {
		sessions = append(sessions, request(t, "POST", url, initialize).session)
	}
	require.Equal(t, 404, ping(sessions[0]))
	require.Nil(t, receive(t, (<-r.servers).inbox), "its server is stopped")
	require.Equal(t, 200, ping(sessions[64]))
	require.Equal(t, 204, request(t, "DELETE", url, "", rpc.HeaderSession, sessions[64]).status)
	require.Equal(t, 404, ping(sessions[64]))
}

// scripted is an HTTP server with a session, whose handling of tools/call and GET is the test's.
func scripted(calls *atomic.Int32, handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch m, _ := rpc.ReadAll(r.Body); {
		case r.Method == http.MethodGet:
			handle(w, r)
		case m == nil || !m.IsRequest():
			w.WriteHeader(http.StatusAccepted)
		case m.Method == rpc.CallTool:
			calls.Add(1)
			handle(w, r)
		default:
			w.Header().Set(rpc.HeaderSession, "theirs")
			_, _ = w.Write(rpc.Response(m.ID, "result", rpc.Value(`{"protocolVersion":"2025-11-25"}`)).Raw)
		}
	}
}

func stream(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, events)
}

func TestHTTPServersFailureProvesOnlyWhatItProves(t *testing.T) {
	t.Parallel()
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/again", code) }
	}
	for name, test := range map[string]struct {
		handle http.HandlerFunc
		want   execlayer.Status
		sends  int32
	}{
		"502":           {status(502), execlayer.Unknown, 1},
		"303":           {status(303), execlayer.Unknown, 1},
		"202":           {status(202), execlayer.Unknown, 1},
		"hang-up":       {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, execlayer.Unknown, 1},
		"broken stream": {func(w http.ResponseWriter, _ *http.Request) { stream(w, `data: {"id":1,"result":{}}`) }, execlayer.Unknown, 1},
		"404 on resuming": {func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				http.NotFound(w, r)
			} else {
				stream(w, "id: 1\nretry: 1\ndata:\n\n")
			}
		}, execlayer.Unknown, 1},
		"307": {status(307), execlayer.Failed, 2},
		"401": {status(401), execlayer.Failed, 2},
		"429": {status(429), execlayer.Failed, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			url := listen(t, newProxy(t, memledger.New(), endpoint(t, scripted(&calls, test.handle), nil)), "")
			session := request(t, "POST", url, initialize).session
			for range 2 {
				requireStatus(t, test.want, request(t, "POST", url, editCall, rpc.HeaderSession, session).Message)
			}
			require.Equal(t, test.sends, calls.Load())
		})
	}
}

func TestUnreachableServerIsAFailureNotAnUnknown(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(nil)
	e, err := upstream.NewEndpoint(server.URL+"/?key=hunter2", nil)
	require.NoError(t, err)
	url := listen(t, newProxy(t, memledger.New(), e), "")
	server.Close()
	got := request(t, "POST", url, editCall)
	requireStatus(t, execlayer.Failed, got.Message)
	require.NotContains(t, string(got.Raw), "hunter2")
}

func TestServersStreamIsResumedWithoutSendingAgain(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	url := listen(t, newProxy(t, memledger.New(), endpoint(t, scripted(&calls, func(w http.ResponseWriter, r *http.Request) {
		seen := fmt.Sprintf("%s, %s, %s", r.Header.Get(rpc.HeaderSession), r.Header.Get(rpc.HeaderVersion), r.Header.Get("Authorization"))
		if last := r.Header.Get("Last-Event-ID"); len(last) < 3 {
			stream(w, "id: "+last+"x\nretry: 1\ndata:\n\n")
		} else {
			stream(w, "data: {\"id\":1,\r\ndata: \"result\":"+says(seen)+"}\r\n\r\n")
		}
	}), http.Header{"Authorization": {"Bearer the proxy's"}})), token)
	auth := []string{"Authorization", "Bearer " + token}
	session := request(t, "POST", url, initialize, auth...).session
	got := request(t, "POST", url, editCall, append(auth, rpc.HeaderSession, session)...)
	require.Equal(t, "theirs, 2025-11-25, Bearer the proxy's", textOf(got.Message))
	require.EqualValues(t, 1, calls.Load())
}

func TestSessionThatTheServerEndsIsEndedForTheClient(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	url := listen(t, newProxy(t, memledger.New(), endpoint(t, scripted(&calls, func(w http.ResponseWriter, r *http.Request) {
		if calls.Load() == 1 {
			http.NotFound(w, r)
		} else {
			fmt.Fprintf(w, `{"id":1,"result":%s}`, says("edited"))
		}
	}), nil)), "")
	session := request(t, "POST", url, initialize).session
	require.Equal(t, 404, request(t, "POST", url, editCall, rpc.HeaderSession, session).status)
	session = request(t, "POST", url, initialize).session
	require.Equal(t, "edited", textOf(request(t, "POST", url, editCall, rpc.HeaderSession, session).Message))
}
