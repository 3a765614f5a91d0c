//go:build linux

package services_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// agentEnv holds the job of a test binary that is run as an agent.
const agentEnv = "EXECLAYER_TEST_AGENT"

func TestMain(m *testing.M) {
	encoded := os.Getenv(agentEnv)
	if encoded == "" {
		m.Run()
		return
	}
	var j job
	err := json.Unmarshal([]byte(encoded), &j)
	if err == nil {
		err = j.runAsAgent()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// job is one tool call, with all that a process needs to make it.
type job struct {
	Service string // "gitea", "mailpit", "mailpit with search" or "stripe"
	Addr    string // where writes go: a proxy
	Extra   string // Gitea's token, or the address of Mailpit's API
	Ledger  string
	Args    json.RawMessage
}

func (j job) open() (*execlayer.Layer, error) {
	layer, err := execlayer.Open(j.Ledger, execlayer.Config{Lease: 2 * time.Second})
	if err != nil {
		return nil, err
	}
	switch j.Service {
	case "gitea":
		execlayer.MustWrap(layer, gitea{j.Addr, j.Extra}.tool())
	case "mailpit":
		execlayer.MustWrap(layer, mailpit{j.Addr, j.Extra}.tool())
	case "mailpit with search":
		execlayer.MustWrap(layer, mailpit{j.Addr, j.Extra}.searchingTool())
	case "stripe":
		execlayer.MustWrap(layer, stripeMock{j.Addr}.tool())
	}
	return layer, nil
}

// call repeats the call, as a model is told to, until its outcome is known or a person is needed.
func (j job) call(layer *execlayer.Layer) execlayer.Reply {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "user"})
	ctx, cancel := context.WithTimeout(execlayer.WithRequest(ctx, execlayer.Request{ID: j.Ledger}), time.Minute)
	defer cancel()
	for {
		reply := layer.Call(ctx, layer.Tools()[0].Name, j.Args)
		if record, err := layer.Get(ctx, reply.IntentID); err != nil || record.NeedsPerson() || !reply.Status.Open() {
			return reply
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// runAsAgent makes the call from eight goroutines at once, and prints their replies.
func (j job) runAsAgent() error {
	layer, err := j.open()
	if err != nil {
		return err
	}
	defer layer.Close()
	replies := make([]execlayer.Reply, 8)
	var callers sync.WaitGroup
	for i := range replies {
		callers.Go(func() { replies[i] = j.call(layer) })
	}
	callers.Wait()
	return json.NewEncoder(os.Stdout).Encode(replies)
}

// agent is a process that runs a job.
type agent struct {
	*exec.Cmd
	out bytes.Buffer
}

func (j job) start(t *testing.T) *agent {
	self, err := os.Executable()
	require.NoError(t, err)
	a := &agent{Cmd: exec.CommandContext(t.Context(), self)}
	a.Env = append(os.Environ(), agentEnv+"="+string(mustJSON(t, j)))
	a.Stdout, a.Stderr = &a.out, os.Stderr
	require.NoError(t, a.Start())
	return a
}

func (a *agent) replies(t *testing.T) (replies []execlayer.Reply) {
	require.NoError(t, a.Wait())
	require.NoError(t, json.Unmarshal(a.out.Bytes(), &replies))
	require.NotEmpty(t, replies)
	return replies
}

func mustJSON(t *testing.T, v any) json.RawMessage {
	data, err := json.Marshal(v)
	require.NoError(t, err)
	return data
}

// target is a real service behind a proxy.
type target struct {
	service, extra string
	proxy          *proxy
	sample         func() any
	count          func(context.Context) (int, error)

	// After a lost reply: what the caller ends up hearing, and how many writes reach the service.
	status execlayer.Status
	writes int32
}

// scene is one test's view of a target.
type scene struct {
	job
	target
	effects func() int // since the test began
}

func (g target) scene(t *testing.T) scene {
	count := func() int {
		n, err := g.count(t.Context())
		require.NoError(t, err)
		return n
	}
	before := count()
	g.proxy.writes.Store(0)
	return scene{
		job{g.service, g.proxy.addr, g.extra, filepath.Join(t.TempDir(), "agent.db"), mustJSON(t, g.sample())},
		g, func() int { return count() - before },
	}
}

func await(t *testing.T, answered <-chan struct{}) {
	select {
	case <-answered:
	case <-time.After(time.Minute):
		t.Fatal("the service never answered a write")
	}
}

// requireOneEffect checks that the service has one effect, and every caller one answer.
func (s scene) requireOneEffect(t *testing.T, status execlayer.Status, writes int32, replies ...execlayer.Reply) {
	t.Helper()
	require.Equal(t, 1, s.effects())
	require.Equal(t, writes, s.proxy.writes.Load())
	for _, reply := range replies {
		require.Equal(t, status, reply.Status, reply.Message)
		require.Equal(t, replies[0].IntentID, reply.IntentID)
		require.Equal(t, replies[0].Output, reply.Output)
	}
}

// testFaults runs in order, since its tests share one count.
func (g target) testFaults(t *testing.T) {
	t.Run("a reply cut on the wire", func(t *testing.T) {
		s := g.scene(t)
		layer, err := s.open()
		require.NoError(t, err)
		defer layer.Close()
		answered := s.proxy.cutNext()
		first := s.call(layer)
		await(t, answered)
		s.requireOneEffect(t, s.status, s.writes, first, s.call(layer))
	})

	t.Run("kill -9 after the commit, and a restart", func(t *testing.T) {
		s := g.scene(t)
		answered := s.proxy.stallNext()
		doomed := s.start(t)
		await(t, answered)
		require.NoError(t, doomed.Process.Kill())
		require.Error(t, doomed.Wait())
		require.Equal(t, 1, s.effects(), "the service committed before the kill")
		s.requireOneEffect(t, s.status, s.writes, s.start(t).replies(t)...)
	})

	t.Run("concurrent repeats from two processes", func(t *testing.T) {
		s := g.scene(t)
		a, b := s.start(t), s.start(t)
		s.requireOneEffect(t, execlayer.Succeeded, 1, append(a.replies(t), b.replies(t)...)...)
	})

	t.Run("concurrent repeats from two processes, and a reply cut on the wire", func(t *testing.T) {
		s := g.scene(t)
		answered := s.proxy.cutNext()
		a, b := s.start(t), s.start(t)
		await(t, answered)
		s.requireOneEffect(t, s.status, s.writes, append(a.replies(t), b.replies(t)...)...)
	})
}

// What shows a write in each protocol.
const (
	httpWrite = "POST /"
	smtpWrite = "\r\n.\r\n"
)

func TestGiteaGetsOneTicket(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	target{
		service: "gitea", extra: g.token, proxy: newProxy(t, g.addr, httpWrite), count: g.count,
		sample: func() any { return sampleTicket(1) }, status: execlayer.Succeeded, writes: 1,
	}.testFaults(t)
}

func TestMailpitGetsOneMail(t *testing.T) {
	t.Parallel()
	for service, status := range map[string]execlayer.Status{"mailpit": execlayer.Unknown, "mailpit with search": execlayer.Succeeded} {
		t.Run(service, func(t *testing.T) {
			t.Parallel()
			m := startMailpit(t)
			target{
				service: service, extra: m.api, proxy: newProxy(t, m.smtp, smtpWrite), count: m.count,
				sample: func() any { return sampleMail(1) }, status: status, writes: 1,
			}.testFaults(t)
		})
	}
}

func TestStripeGetsOneRefund(t *testing.T) {
	t.Parallel()
	s := startStripe(t)
	target{
		service: "stripe", proxy: newProxy(t, s.addr, httpWrite), count: s.count,
		sample: func() any { return s.sampleRefund(t) }, status: execlayer.Succeeded, writes: 2,
	}.testFaults(t)
}

// Without this, the tests above could pass on a service that never pays twice.
func TestWithoutTheLayerALostReplyRefundsTwice(t *testing.T) {
	t.Parallel()
	s := startStripe(t)
	p := newProxy(t, s.addr, httpWrite)
	refund, in := stripeMock{p.addr}.tool().RunWithKey, s.sampleRefund(t)

	p.cutNext()
	_, err := refund(t.Context(), in, "first-try")
	require.Error(t, err)
	_, err = refund(t.Context(), in, "second-try")
	require.NoError(t, err)

	refunds, err := s.count(t.Context())
	require.NoError(t, err)
	require.Equal(t, 2, refunds)
}
