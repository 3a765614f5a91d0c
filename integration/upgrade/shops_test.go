package upgrade_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// firstRelease is the commit of the oldest program that may share a ledger with this one.
const firstRelease = "498bb2f"

// build returns the shop as built against the first release, and against this tree.
func build(t *testing.T) (released, current string) {
	dir := t.TempDir()
	run := func(in, program string, args ...string) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = in
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s(the release comes from the repository's history, so a shallow clone needs `git fetch --unshallow`)", out)
	}
	released, current = filepath.Join(dir, "released"), filepath.Join(dir, "current")
	run("../..", "git", "archive", "--prefix=source/", "-o", filepath.Join(dir, "source.tar"), firstRelease)
	run(dir, "tar", "-xf", "source.tar")
	require.NoError(t, os.CopyFS(filepath.Join(dir, "source", "shop"), os.DirFS("shop")))
	run(filepath.Join(dir, "source"), "go", "build", "-buildvcs=false", "-o", released, "./shop")
	run(".", "go", "build", "-buildvcs=false", "-o", current, "./shop")
	return released, current
}

// world is a ledger, a bank and a time, which shops share.
type world struct {
	*bank
	t            *testing.T
	ledger, addr string
	ahead        time.Duration // of real time
	orders       int
}

func newWorld(t *testing.T, ledger string) *world {
	w := &world{bank: &bank{}, t: t, ledger: ledger}
	server := httptest.NewServer(w.bank)
	t.Cleanup(server.Close)
	w.addr = server.URL
	return w
}

// command and answer are the shop's own.
type command struct {
	Op, Actor, Request, Tool, ID, Named string
	Args                                json.RawMessage `json:",omitempty"`
	Steps                               []command
	Ahead                               time.Duration
}

type answer struct {
	Reply   execlayer.Reply
	Records []ledger.Record
	Events  int
	Error   string
}

// shop is one process.
type shop struct {
	*world
	binary string
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *json.Decoder
	log    *bytes.Buffer
}

func (w *world) start(binary string) *shop {
	s := &shop{world: w, binary: binary}
	s.boot()
	w.t.Cleanup(s.stop)
	return s
}

func (s *shop) boot() {
	s.cmd, s.log = exec.Command(s.binary, s.ledger, s.addr, s.ahead.String()), new(bytes.Buffer)
	s.cmd.Stderr = s.log
	var err error
	s.in, err = s.cmd.StdinPipe()
	require.NoError(s.t, err)
	out, err := s.cmd.StdoutPipe()
	require.NoError(s.t, err)
	s.out = json.NewDecoder(out)
	require.NoError(s.t, s.cmd.Start())
	s.do(command{Op: "outcome"}) // any answer shows that its tools are wrapped
}

// stop ends the shop. A value that its worker could not read would show only in its log.
func (s *shop) stop() {
	if s.cmd.ProcessState == nil {
		require.NoError(s.t, s.in.Close())
		require.NoError(s.t, s.cmd.Wait(), s.log.String())
	}
	require.Empty(s.t, s.log.String(), filepath.Base(s.binary))
}

func (s *shop) send(c command) {
	c.Ahead = s.ahead
	require.NoError(s.t, json.NewEncoder(s.in).Encode(c))
}

func (s *shop) receive() (a answer) {
	s.t.Helper()
	if err := s.out.Decode(&a); err != nil {
		_ = s.cmd.Wait()
		require.NoError(s.t, err, s.log.String())
	}
	require.Empty(s.t, a.Error, filepath.Base(s.binary))
	return a
}

func (s *shop) do(c command) answer {
	s.t.Helper()
	s.send(c)
	return s.receive()
}

// expect makes a call, which must end in status, and returns its intent.
func (s *shop) expect(status execlayer.Status, c command) (id string) {
	s.t.Helper()
	reply := s.do(c).Reply
	require.Equal(s.t, status, reply.Status, "%s: %s", filepath.Base(s.binary), reply.Message)
	return reply.IntentID
}

// as has a person give an order about an intent.
func (s *shop) as(person, op, id string) {
	s.t.Helper()
	s.do(command{Op: op, Actor: person, ID: id})
}

// work moves time on, and runs the worker.
func (s *shop) work(after time.Duration) {
	s.t.Helper()
	s.ahead += after
	s.as("worker", "work", "")
}

// dieIn kills the shop once the bank has served so many requests of c and applied
// the next. Then it starts it again, and lets the dead process's lease lapse.
func (s *shop) dieIn(c command, served int) {
	hung := make(chan struct{})
	script := make([]fault, served, served+1)
	for i := range script {
		script[i] = serve
	}
	s.next(append(script, fault{applies: true, hung: hung})...)
	s.send(c)
	select {
	case <-hung:
	case <-time.After(time.Minute):
		s.t.Fatal("the request never reached the bank")
	}
	require.NoError(s.t, s.cmd.Process.Kill())
	require.Error(s.t, s.cmd.Wait())
	s.stop()
	s.ahead += 2 * time.Minute
	s.boot()
}

// refund is a call for an order that nothing else uses, in a conversation of its own.
type refund struct {
	command
	order int
}

func (w *world) refund(tool string, cents int) refund {
	w.orders++
	return refund{command{Op: "call", Actor: "agent", Tool: tool, Request: fmt.Sprint("chat", w.orders, "/1")}, w.orders}.of(cents)
}

func (r refund) of(cents int) refund {
	r.Args = fmt.Appendf(nil, `{"order":%d,"cents":%d,"card":"4242"}`, r.order, cents)
	return r
}

// nextMessage returns the call as it comes in the conversation's next request.
func (r refund) nextMessage() refund {
	r.Request += "+"
	return r
}

// newChat returns the call as it comes in another conversation.
func (r refund) newChat() refund {
	r.Request = "new " + r.Request
	return r
}

// requirePaid checks the amounts that the bank has applied for r's order.
func (w *world) requirePaid(r refund, cents ...int) {
	w.t.Helper()
	require.Equal(w.t, cents, w.paid(r.Tool, r.order), "%s, order %d", r.Tool, r.order)
}

// requireSound has each shop read every record and event, and verify the ledger.
func requireSound(a, b *shop) {
	a.t.Helper()
	inspect := command{Op: "inspect", Actor: "auditor"}
	a.do(inspect) // this and the next store the events that wait in memory
	seenByB, seenByA := b.do(inspect), a.do(inspect)
	states := func(seen answer) map[string]ledger.State {
		all := map[string]ledger.State{}
		for _, r := range seen.Records {
			all[r.ID] = r.State
		}
		return all
	}
	require.Equal(a.t, states(seenByA), states(seenByB))
	require.Equal(a.t, seenByA.Events, seenByB.Events)
	require.NotZero(a.t, seenByA.Events)
}
