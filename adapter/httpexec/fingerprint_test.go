package httpexec_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

type encoded struct{ contentType, query, body string }

// upload encodes pairs of names and contents, under a new boundary each time.
func upload(t *testing.T, fields ...string) encoded {
	var body strings.Builder
	w := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		require.NoError(t, w.WriteField(fields[i], fields[i+1]))
	}
	require.NoError(t, w.Close())
	return encoded{contentType: w.FormDataContentType(), body: body.String()}
}

func (b *backend) send(e encoded) answer {
	req := b.request("k", e.body)
	req.URL.RawQuery = e.query
	req.Header.Set("Content-Type", e.contentType)
	return b.do(req)
}

func TestARequestEncodedAfreshIsARepeat(t *testing.T) {
	t.Parallel()
	const asJSON, asForm = "application/json", "application/x-www-form-urlencoded"
	for name, c := range map[string]struct {
		first, again encoded
		others       []encoded
	}{
		"upload": {upload(t, "a", "1", "file", "x", "file", "y"), upload(t, "file", "x", "file", "y", "a", "1"),
			[]encoded{upload(t, "a", "2", "file", "x", "file", "y"), upload(t, "a", "1", "file", "y", "file", "x"), upload(t, "b", "1", "file", "x", "file", "y")}},
		"JSON": {encoded{asJSON, "", `{"a":1,"b":["é",2]}`}, encoded{asJSON + "; charset=utf-8", "", `{"b": ["\u00e9", 2], "a": 1}`},
			[]encoded{{asJSON, "", `{"a":1,"b":[2,"é"]}`}, {asJSON, "", `{"a":"1","b":["é",2]}`}, {"text/plain", "", `{"b":["é",2],"a":1}`}}},
		"form": {encoded{asForm, "x=1&y=2", "a=1&b=c+d"}, encoded{asForm, "y=2&x=1", "b=c%20d&a=1"},
			[]encoded{{asForm, "x=2&y=1", "a=1&b=c+d"}, {asForm, "x=1&y=2", "a=1&b=c+d&%zz"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := setup{}.start(t)
			b.send(c.first).is(t, 201, "refund 1", false)
			b.send(c.again).is(t, 201, "refund 1", true)
			for _, other := range c.others {
				b.send(other).isProblem(t, 422, execlayer.Conflict)
			}
			require.EqualValues(t, 1, b.effects.Load())
		})
	}
}

func TestAnApprovedUploadRunsUnderANewBoundary(t *testing.T) {
	t.Parallel()
	b := setup{config: deciding(policy.Decision{Level: policy.RequireApproval})}.start(t)
	b.send(upload(t, "file", "x")).isProblem(t, 409, execlayer.AwaitingApproval)
	require.NoError(t, b.process.Layer().Approve(operator(t), b.record().Ref(), ""))
	b.send(upload(t, "file", "y")).isProblem(t, 422, execlayer.Conflict)
	b.send(upload(t, "file", "x")).is(t, 201, "refund 1", false)
	require.EqualValues(t, 1, b.effects.Load())
}

// A version that stores only the hash of the bytes may share the ledger, before or after this one.
func TestTheStoredFingerprintIsThatOfTheBytes(t *testing.T) {
	t.Parallel()
	type plain struct {
		Method string `json:"method"`
		Path   string `json:"path"`
		SHA256 string `json:"sha256"`
	}
	type stored struct {
		Status int `json:"status"`
	}
	const body = `{"b": 1, "a": 2}`
	store, effects := memledger.New(), 0
	alice := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "alice"})
	newLayer := func() *execlayer.Layer {
		cfg, _ := testConfig(execlayer.Config{})
		l, err := execlayer.New(store, cfg)
		require.NoError(t, err)
		t.Cleanup(func() { _ = l.Close() })
		return l
	}
	call := execlayer.MustWrap(newLayer(), execlayer.Tool[plain, stored]{Name: "route", Run: func(context.Context, plain) (stored, error) {
		effects++
		return stored{201}, nil
	}})
	older := func(key string) {
		_, err := call(execlayer.WithIntent(alice, "alice", key), plain{"POST", "/", fmt.Sprintf("%x", sha256.Sum256([]byte(`""`+body)))})
		require.NoError(t, err)
	}
	h, err := httpexec.Protect(newLayer(), httpexec.Route{Name: "route"}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		effects++
		w.WriteHeader(http.StatusCreated)
	}))
	require.NoError(t, err)
	newer := func(key string) {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(alice, http.MethodPost, "/", strings.NewReader(body))
		r.Header = http.Header{"Idempotency-Key": {key}, "Content-Type": {"application/json"}}
		h.ServeHTTP(w, r)
		require.Equal(t, http.StatusCreated, w.Code)
	}
	older("a")
	newer("a")
	newer("b")
	older("b")
	require.Equal(t, 2, effects)
}
