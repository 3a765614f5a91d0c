package engine_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

// Each secret has a word that survives any escaping, and characters that do not.
const (
	secretPassword = `hunter2 <&"é/`
	secretPIN      = 8675309123
	secretToken    = `swordfish\+`
	loginArgs      = `{"account":"plainly-visible","password":"hunter2 <&\"é/","cards":[{"pin":8675309123}]}`
)

type login struct {
	Account  string `json:"account"`
	Password string `json:"password"`
	Cards    []struct {
		PIN int64 `json:"pin"`
	} `json:"cards"`
}

type loginSession struct {
	Token string `json:"token"`
	Echo  string `json:"echo"`
	PIN   int64  `json:"pin"`
}

// echo quotes values in the ways that errors and services do.
func echo(values ...any) string {
	data, _ := json.Marshal(values)
	text := fmt.Sprintf("%v %q %#v %s", values, values, values, data)
	if s, ok := values[0].(string); ok {
		text += " " + url.QueryEscape(s) + " " + url.PathEscape(s)
	}
	return text
}

func (in login) echo() error { return errors.New(echo(in.Password, in)) }

// leakProbe is a layer on a real file, with all that it gives out kept for a search.
type leakProbe struct {
	t     *testing.T
	cfg   execlayer.Config
	tool  execlayer.Tool[login, loginSession]
	clock *execlayertest.Clock
	layer *execlayer.Layer

	mu   sync.Mutex
	seen bytes.Buffer
}

func (p *leakProbe) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen.Write(b)
}

func (p *leakProbe) keep(v any) {
	if err := json.NewEncoder(p).Encode(v); err != nil {
		p.t.Error(err)
	}
}

func (p *leakProbe) decide(f policy.Func) { p.cfg.Policy = f }

func (p *leakProbe) level(level policy.Level) {
	p.decide(func(_ context.Context, c policy.Call) (policy.Decision, error) {
		if c.Actor.ID == "operator" {
			return policy.Decision{Level: policy.Execute}, nil
		}
		return policy.Decision{Level: level, Reason: echo(string(c.Args))}, nil
	})
}

func (p *leakProbe) fail(mark func(error) error) {
	p.tool.Run = func(_ context.Context, in login) (loginSession, error) { return loginSession{}, mark(in.echo()) }
}

func (p *leakProbe) agent() context.Context {
	ctx := execlayer.WithActor(p.t.Context(), execlayer.Actor{ID: "alice"})
	return execlayer.WithRequest(ctx, execlayer.Request{ID: "r1", Text: "log in with " + secretPassword})
}

func (p *leakProbe) operator() context.Context {
	return execlayer.WithActor(p.t.Context(), execlayer.Actor{ID: "operator"})
}

// call returns the Ref of the call's intent, if it has one.
func (p *leakProbe) call(ctx context.Context, want execlayer.Status, args string) ledger.Ref {
	reply := p.layer.Call(ctx, "login", []byte(args))
	require.Equal(p.t, want, reply.Status, reply.Message)
	p.keep(reply.Message)
	if reply.IntentID == "" {
		return ""
	}
	return p.ref(reply.IntentID)
}

func (p *leakProbe) ref(id string) ledger.Ref {
	rec, err := p.layer.Get(p.operator(), id)
	require.NoError(p.t, err)
	p.keep(rec)
	return rec.Ref()
}

// abort runs a transaction that makes one call, and aborts with an error that quotes secrets.
func (p *leakProbe) abort(want execlayer.Status, secrets ...any) ledger.Ref {
	err := p.layer.Transact(p.agent(), "t1", func(ctx context.Context) error {
		p.call(ctx, want, loginArgs)
		return errors.New(echo(secrets...))
	})
	e, ok := errors.AsType[*execlayer.Error](err)
	require.True(p.t, ok)
	p.keep(e.Error())
	return p.ref(e.Reply.IntentID)
}

// requireNoLeak runs a story, and searches the ledger's files, the log, the
// records, the events, the notices and the replies' messages.
func requireNoLeak(t *testing.T, declare, story func(*leakProbe)) {
	p := &leakProbe{t: t, clock: execlayertest.NewClock()}
	p.cfg = execlayer.Config{
		Clock: p.clock, NoWorker: true, SealKeys: [][]byte{bytes.Repeat([]byte{7}, 32)},
		Logger:  slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{Level: slog.LevelDebug})),
		OnEvent: func(e ledger.Event) { p.keep(e) },
		Notify:  func(_ context.Context, r ledger.Record) error { p.keep(r); return nil },
	}
	p.tool = execlayer.Tool[login, loginSession]{
		Name: "login", KeyFields: []string{"account"},
		SecretFields: []string{"password", "cards.pin"}, SecretOutput: []string{"token"},
		RemoteID: func(out loginSession) string { return out.Token + out.Echo },
		Run: func(_ context.Context, in login) (loginSession, error) {
			return loginSession{Token: secretToken, Echo: echo(in.Password, secretToken)}, nil
		},
	}
	if declare != nil {
		declare(p)
	}
	dir := t.TempDir()
	var err error
	p.layer, err = execlayer.Open(filepath.Join(dir, "agent.db"), p.cfg)
	require.NoError(t, err)
	defer p.layer.Close()
	execlayer.MustWrap(p.layer, p.tool)

	story(p)
	require.NoError(t, p.layer.RunDue(t.Context()))
	for rec, err := range p.layer.List(p.operator(), ledger.Query{}) {
		require.NoError(t, err)
		p.keep(rec)
	}
	for e, err := range p.layer.Audit(p.operator(), ledger.AuditQuery{}) {
		require.NoError(t, err)
		p.keep(e)
	}
	require.NoError(t, p.layer.Close())

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	var stored []byte
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(dir, file.Name()))
		require.NoError(t, err)
		stored = append(stored, data...)
	}
	for where, data := range map[string][]byte{"the ledger file": stored, "what the layer gave out": p.seen.Bytes()} {
		require.True(t, bytes.Contains(data, []byte("alice")), "%s cannot be searched", where)
		for _, word := range []string{"hunter2", "8675309123", "swordfish"} {
			if i := bytes.Index(data, []byte(word)); i >= 0 {
				t.Errorf("%s holds a secret: %q", where, data[max(0, i-120):min(len(data), i+40)])
			}
		}
	}
}

func TestNoSecretLeaksFromACall(t *testing.T) {
	t.Parallel()
	refuse := func(_ context.Context, in login) error { return in.echo() }
	crash := func(_ context.Context, in login) error { panic(in) }
	unmarked := func(err error) error { return err }
	for name, c := range map[string]struct {
		want    execlayer.Status
		declare func(*leakProbe)
	}{
		"an output that echoes": {execlayer.Succeeded, nil},
		"an output that echoes a number": {execlayer.Succeeded, func(p *leakProbe) {
			p.tool.Run = func(context.Context, login) (loginSession, error) { return loginSession{PIN: secretPIN}, nil }
		}},
		"an error":  {execlayer.Unknown, func(p *leakProbe) { p.fail(unmarked) }},
		"a refusal": {execlayer.Failed, func(p *leakProbe) { p.fail(retry.Refused) }},
		"an outage": {execlayer.Failed, func(p *leakProbe) { p.fail(retry.NotApplied) }},
		"a panic":   {execlayer.Unknown, func(p *leakProbe) { p.fail(func(err error) error { panic(err) }) }},
		"a failed lookup": {execlayer.Unknown, func(p *leakProbe) {
			p.fail(unmarked)
			p.tool.Lookup = func(_ context.Context, in login) (loginSession, bool, error) { return loginSession{}, false, in.echo() }
		}},
		"a lookup's output": {execlayer.Succeeded, func(p *leakProbe) {
			p.fail(unmarked)
			p.tool.Lookup = func(_ context.Context, in login) (loginSession, bool, error) {
				return loginSession{Token: secretToken, Echo: in.Password}, true, nil
			}
		}},
		"a read":                {execlayer.Succeeded, func(p *leakProbe) { p.tool.ReadOnly, p.tool.KeyFields = true, nil }},
		"a failed read":         {execlayer.Failed, func(p *leakProbe) { p.tool.ReadOnly, p.tool.KeyFields = true, nil; p.fail(unmarked) }},
		"a secret key field":    {execlayer.Succeeded, func(p *leakProbe) { p.tool.KeyFields = []string{"password"} }},
		"Authorize's error":     {execlayer.Denied, func(p *leakProbe) { p.tool.Authorize = refuse }},
		"Authorize's panic":     {execlayer.Denied, func(p *leakProbe) { p.tool.Authorize = crash }},
		"Validate's error":      {execlayer.Invalid, func(p *leakProbe) { p.tool.Validate = refuse }},
		"Validate's panic":      {execlayer.Invalid, func(p *leakProbe) { p.tool.Validate = crash }},
		"a denial's reason":     {execlayer.Denied, func(p *leakProbe) { p.level(policy.Deny) }},
		"a suggestion":          {execlayer.Suggested, func(p *leakProbe) { p.level(policy.Suggest) }},
		"a draft":               {execlayer.Drafted, func(p *leakProbe) { p.level(policy.Draft) }},
		"a request to a person": {execlayer.AwaitingApproval, func(p *leakProbe) { p.level(policy.RequireApproval) }},
		"the policy's panic": {execlayer.Denied, func(p *leakProbe) {
			p.decide(func(_ context.Context, c policy.Call) (policy.Decision, error) { panic(string(c.Args)) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireNoLeak(t, c.declare, func(p *leakProbe) {
				p.call(p.agent(), c.want, loginArgs)
				p.call(p.agent(), c.want, loginArgs)
			})
		})
	}
}

func TestNoSecretLeaksFromBadArguments(t *testing.T) {
	t.Parallel()
	requireNoLeak(t, func(p *leakProbe) {
		p.tool.Schema = []byte(`{"type":"object","additionalProperties":false,"properties":{"account":{"type":"string"},
			"password":{"type":"string","pattern":"^x","maxLength":3,"enum":["x"]},
			"cards":{"type":"array","items":{"type":"object","properties":{"pin":{"type":"integer","maximum":9999}}}}}}`)
	}, func(p *leakProbe) {
		for _, args := range []string{
			loginArgs,
			`{"account":"a","password":["hunter2"]}`,
			`{"account":"a","password":{"hunter2":1}}`,
			`{"account":"a","password":"hunter2","password":"swordfish"}`,
			`{"account":"a","PASSWORD":"hunter2"}`,
			`{"account":"a","pasword":"hunter2"}`,
			`{"account":"a","password":hunter2}`,
			`{"account":"a","password":"hunter2`,
			`{"account":"a","cards":[{"pin":"8675309123x"}]}`,
			`{"account":"a","cards":[{"pin":8675309123.5}]}`,
			`{"account":"a","cards":[8675309123]}`,
			`{"account":"a","cards":"[{\"pin\":8675309123}]"}`,
			`"{\"password\":\"hunter2\"}"`,
		} {
			p.call(p.agent(), execlayer.Invalid, args)
		}
	})
}

func TestNoSecretLeaksFromWhatPeopleDo(t *testing.T) {
	t.Parallel()
	note := echo(secretPassword, secretPIN)
	awaiting := func(p *leakProbe) { p.level(policy.RequireApproval) }
	drafting := func(p *leakProbe) { p.level(policy.Draft) }
	unknown := func(p *leakProbe) { p.fail(func(err error) error { return err }) }
	for name, c := range map[string]struct{ declare, story func(*leakProbe) }{
		"an approval's note": {awaiting, func(p *leakProbe) {
			require.NoError(p.t, p.layer.Approve(p.operator(), p.call(p.agent(), execlayer.AwaitingApproval, loginArgs), note))
		}},
		"a rejection's note": {awaiting, func(p *leakProbe) {
			require.NoError(p.t, p.layer.Reject(p.operator(), p.call(p.agent(), execlayer.AwaitingApproval, loginArgs), note))
			p.call(p.agent(), execlayer.Denied, loginArgs)
		}},
		"a replaced request": {awaiting, func(p *leakProbe) {
			p.call(p.agent(), execlayer.AwaitingApproval, loginArgs)
			next := execlayer.WithRequest(p.agent(), execlayer.Request{ID: "r2", Text: "no, swordfish"})
			p.call(next, execlayer.AwaitingApproval, `{"account":"plainly-visible","password":"swordfish","cards":[]}`)
		}},
		"a conflict": {nil, func(p *leakProbe) {
			p.call(p.agent(), execlayer.Succeeded, loginArgs)
			p.call(p.agent(), execlayer.Conflict, `{"account":"plainly-visible","password":"swordfish","cards":[]}`)
		}},
		"an edit": {drafting, func(p *leakProbe) {
			seen := p.call(p.agent(), execlayer.Drafted, loginArgs)
			p.keep(p.layer.Submit(p.operator(), seen, []byte(`{"account":"other","password":["swordfish"],"cards":[]}`)).Error())
			require.NoError(p.t, p.layer.Submit(p.operator(), seen, []byte(`{"account":"plainly-visible","password":"swordfish2","cards":[{"pin":"[secret]"}]}`)))
		}},
		"Resume's error": {func(p *leakProbe) {
			awaiting(p)
			p.cfg.Resume = func(_ context.Context, r ledger.Record) (context.Context, error) {
				p.keep(r)
				return nil, errors.New(note)
			}
		}, func(p *leakProbe) {
			require.NoError(p.t, p.layer.Approve(p.operator(), p.call(p.agent(), execlayer.AwaitingApproval, loginArgs), ""))
		}},
		"marked failed": {unknown, func(p *leakProbe) {
			seen := p.call(p.agent(), execlayer.Unknown, loginArgs)
			p.clock.Advance(time.Hour)
			require.NoError(p.t, p.layer.MarkFailed(p.operator(), seen, note))
		}},
		"marked succeeded, twice": {unknown, func(p *leakProbe) {
			seen := p.call(p.agent(), execlayer.Unknown, loginArgs)
			output, _ := json.Marshal(loginSession{Token: secretToken, Echo: note})
			require.NoError(p.t, p.layer.MarkSucceeded(p.operator(), seen, nil, note))
			require.NoError(p.t, p.layer.MarkSucceeded(p.operator(), seen, output, note+echo(secretToken)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireNoLeak(t, c.declare, c.story)
		})
	}
}

func TestNoSecretLeaksFromATransaction(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ declare, story func(*leakProbe) }{
		"a refused step": {func(p *leakProbe) { p.level(policy.Deny) }, func(p *leakProbe) { p.abort(execlayer.Denied, secretPassword) }},
		"a replayed step": {nil, func(p *leakProbe) {
			p.call(p.agent(), execlayer.Succeeded, loginArgs)
			p.abort(execlayer.Succeeded, secretPassword, secretToken)
		}},
		"Undo's error and a note": {func(p *leakProbe) {
			p.tool.Undo = func(_ context.Context, in login, out loginSession) error { return errors.New(echo(out.Token, in)) }
		}, func(p *leakProbe) {
			seen := p.abort(execlayer.Succeeded, secretToken, secretPassword)
			for undo, err := range p.layer.List(p.operator(), ledger.Query{Tool: "@undo:login"}) {
				require.NoError(p.t, err)
				p.clock.Advance(time.Hour)
				require.NoError(p.t, p.layer.MarkFailed(p.operator(), undo.Ref(), echo(secretToken, secretPassword)))
			}
			require.NoError(p.t, p.layer.ClearFlag(p.operator(), seen, echo(secretToken, secretPassword)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireNoLeak(t, c.declare, c.story)
		})
	}
}
