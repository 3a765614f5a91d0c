package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
)

// pastShop is an application whose clock stands two hours ago, so that to the
// command whatever it left unfinished is overdue.
type pastShop struct {
	*execlayer.Layer
	ctx    context.Context
	path   string
	undone int
}

func newPastShop(t *testing.T) *pastShop {
	t.Parallel()
	p := &pastShop{ctx: execlayer.WithActor(t.Context(), execlayer.Actor{ID: "agent"}), path: filepath.Join(t.TempDir(), "agent.db")}
	clock := execlayertest.NewClock()
	clock.Advance(time.Since(clock.Now()) - 2*time.Hour)
	var err error
	p.Layer, err = execlayer.Open(p.path, execlayer.Config{Clock: clock, NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	tool := execlayer.Tool[json.RawMessage, struct{}]{Name: "book", KeyFields: []string{"order"},
		Run:  func(context.Context, json.RawMessage) (struct{}, error) { return struct{}{}, nil },
		Undo: func(context.Context, json.RawMessage, struct{}) error { p.undone++; return nil }}
	execlayer.MustWrap(p.Layer, tool)
	tool.Name, tool.Run = "lose", func(context.Context, json.RawMessage) (struct{}, error) { return struct{}{}, errors.New("reset") }
	execlayer.MustWrap(p.Layer, tool)
	return p
}

func (p *pastShop) lose(order int) string {
	return p.Call(p.ctx, "lose", fmt.Appendf(nil, `{"order":%d}`, order)).IntentID
}

func (p *pastShop) command(args ...string) (code int, output string) {
	var out bytes.Buffer
	code = (&app{stdout: &out, stderr: &out}).run(p.ctx, append(args, "--ledger", p.path))
	return code, out.String()
}

func (p *pastShop) state(t *testing.T, id string) ledger.State {
	r, err := p.Get(p.ctx, id)
	require.NoError(t, err)
	return r.State
}

// reader is a person who takes so long over a preview that something happens meanwhile.
type reader struct{ meanwhile func() }

func (r reader) Write(b []byte) (int, error) {
	r.meanwhile()
	return len(b), nil
}

func TestHappenedDoesNotOverruleWhatAColleagueDidDuringThePreview(t *testing.T) {
	p := newPastShop(t)
	id := p.lose(1)
	a := &app{stdout: io.Discard, stderr: reader{sync.OnceFunc(func() {
		code, out := p.command("resolve", id, "--did-not-happen", "--yes")
		require.Equal(t, exitOK, code, out)
	})}}
	require.Equal(t, exitStale, a.run(p.ctx, []string{"resolve", id, "--happened", "--yes", "--ledger", p.path}))
	require.Equal(t, ledger.Failed, p.state(t, id))
}

func TestAnOrderNumberIsNotTakenForAnIDUnseen(t *testing.T) {
	p := newPastShop(t)
	id := p.lose(0)
	for order := 1; strings.Trim(id[:5], "0123456789") != ""; order++ {
		id = p.lose(order)
	}
	code, out := p.command("resolve", id[:5], "--happened", "--yes")
	require.Equal(t, exitUsage, code, out)
	require.Equal(t, ledger.Unknown, p.state(t, id))

	code, out = p.command("show", id[:5])
	require.Equal(t, exitOK, code)
	require.Contains(t, out, "use list --grep")
}

func TestANoteIsStoredWholeOrRefused(t *testing.T) {
	p := newPastShop(t)
	id, note := p.lose(1), strings.Repeat("x", 1024)
	code, _ := p.command("resolve", id, "--happened", "--yes", "--note", note+"x")
	require.Equal(t, exitUsage, code)
	p.command("resolve", id, "--happened", "--yes", "--note", note)
	_, out := p.command("show", id)
	require.Contains(t, out, note+"\n")
}

func TestAStalledRollbackShowsItsUndosAndCanBeEnded(t *testing.T) {
	for want, action := range map[ledger.State][]string{ledger.Undone: {"resolve", "--did-not-happen"}, ledger.Unknown: {"clear"}} {
		t.Run(action[0], func(t *testing.T) {
			p := newPastShop(t)
			var aborted *execlayer.Error
			require.ErrorAs(t, p.Transact(p.ctx, "trip", func(ctx context.Context) error {
				p.Call(ctx, "book", json.RawMessage(`{"order":1}`))
				return errors.Join(p.Pause(p.ctx, "book", ""), errors.New("no seats"))
			}), &aborted)
			id := aborted.Reply.IntentID

			_, out := p.command("show", id)
			require.Contains(t, out, "@undo:book")
			require.Contains(t, out, "execlayer "+action[0]+" "+id[:8])
			code, out := p.command(append(action, id, "--yes")...)
			require.Equal(t, exitOK, code, out)
			require.Equal(t, want, p.state(t, id))
			require.Zero(t, p.undone)
		})
	}
}
