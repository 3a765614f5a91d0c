package console_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

type refund struct {
	Order  int64  `json:"order"`
	Cents  int64  `json:"cents"`
	Reason string `json:"reason,omitempty"`
	Card   string `json:"card,omitempty"`
	// Fault is "lose" for a lost reply, "drop" for a lost request, "refuse", "accept" for an
	// outcome that comes later, "twice" for a request that is delivered twice, "half", or "half later",
	// which no lookup can see until the bank is searchable.
	Fault string `json:"fault,omitempty"`
}

type receipt struct {
	ID string `json:"id"`
}

// bank is the service behind every tool.
type bank struct {
	mu   sync.Mutex
	paid []refund

	searchable atomic.Bool
}

func (b *bank) pay(_ context.Context, in refund) (receipt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch in.Fault {
	case "refuse":
		return receipt{}, retry.Refused(errors.New("the card is closed"))
	case "drop":
		return receipt{}, errors.New("connection reset")
	}
	switch b.paid = append(b.paid, in); in.Fault {
	case "accept":
		return receipt{}, retry.Accepted(fmt.Sprint("job_", in.Order))
	case "twice":
		b.paid = append(b.paid, in)
		fallthrough
	case "lose", "half", "half later":
		return receipt{}, errors.New("connection reset")
	}
	return receipt{fmt.Sprint("re_", len(b.paid))}, nil
}

func (b *bank) find(_ context.Context, in refund) (found []receipt, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if in.Fault == "half later" && !b.searchable.Load() {
		return nil, errors.New("the search is down")
	}
	if strings.HasPrefix(in.Fault, "half") {
		return nil, retry.Partial(errors.New("1 of 2 transfers is there"))
	}
	for i, paid := range b.paid {
		if paid == in {
			found = append(found, receipt{fmt.Sprint("re_", i+1)})
		}
	}
	return found, nil
}

// app is a running application. Its tools are named for what sets them apart.
type app struct {
	setup
	t      *testing.T
	ledger string
	store  ledger.Store
	bank   *bank
	layer  *execlayer.Layer
	clock  *execlayertest.Clock // only in the past

	signedOut  *atomic.Bool // of a mounted console
	signInPage *atomic.Bool // the application sends those who are signed out to one
}

func newApp(t *testing.T, s setup) *app {
	t.Parallel()
	a := &app{setup: s, t: t, bank: new(bank), signedOut: new(atomic.Bool), signInPage: new(atomic.Bool)}
	var err error
	if s.postgres {
		a.ledger = postgres.Database(t)
		a.store, err = pgledger.Open(t.Context(), a.ledger)
	} else {
		a.ledger = filepath.Join(t.TempDir(), "agent.db")
		a.store, err = boltledger.Open(a.ledger)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.store.(io.Closer).Close()) })
	return a
}

// timeout is how long after an attempt "it did not happen" is refused as too early.
const timeout = 10 * time.Minute

func (a *app) open(cfg execlayer.Config) {
	var err error
	cfg.SealKeys = [][]byte{make([]byte, 32)}
	cfg.Policy, err = policy.New("v1",
		policy.Rule{Name: "never", Tools: []string{"denied"}, Level: policy.Deny},
		policy.Rule{Name: "large", Tools: []string{"approved"}, Level: policy.RequireApproval, Approvers: []string{"manager"}},
		policy.Rule{Name: "huge", Tools: []string{"approved_twice"}, Level: policy.RequireApproval, Approvals: 2},
		policy.Rule{Name: "review", Tools: []string{"drafted"}, Actors: []string{"agent"}, Level: policy.Draft},
		policy.Rule{Name: "routine", Level: policy.Execute})
	require.NoError(a.t, err)
	a.layer, err = execlayer.New(a.store, cfg)
	require.NoError(a.t, err)
	for _, name := range []string{"plain", "denied", "approved", "approved_twice", "drafted", "repeated", "undoable", "undo_fails", "searchable", "confirmed"} {
		tool := execlayer.Tool[refund, receipt]{Name: name, Run: a.bank.pay, KeyFields: []string{"order"}, SecretFields: []string{"card"},
			Timeout: timeout, RemoteID: func(r receipt) string { return r.ID }}
		switch name {
		case "repeated":
			tool.RepeatAfter = time.Minute
		case "searchable":
			tool.LookupAll, tool.LookupLag, tool.Retry.Attempts = a.bank.find, time.Millisecond, 1
		case "confirmed":
			tool.PerRequest, tool.ConfirmRepeats = true, time.Hour
		case "undoable":
			tool.Undo = func(context.Context, refund, receipt) error { return nil }
		case "undo_fails":
			tool.Undo = func(context.Context, refund, receipt) error { return retry.Refused(errors.New("it has been paid out")) }
		}
		execlayer.MustWrap(a.layer, tool)
	}
}

// live starts the application, on the real clock, unless it is running.
func (a *app) live() *execlayer.Layer {
	if a.layer == nil {
		a.open(execlayer.Config{})
		a.t.Cleanup(func() { require.NoError(a.t, a.layer.Close()) })
	}
	return a.layer
}

// ago runs the application for a while as it ran some time ago.
func (a *app) ago(d time.Duration, cfg execlayer.Config, f func(*app)) {
	past := *a
	past.clock = execlayertest.NewClock()
	past.clock.Set(time.Now().Add(-d))
	cfg.Clock, cfg.NoWorker = past.clock, true
	past.open(cfg)
	f(&past)
	require.NoError(a.t, past.layer.Close())
}

func (a *app) asAgent() context.Context {
	return execlayer.WithActor(a.t.Context(), execlayer.Actor{ID: "agent", Tenant: "acme"})
}

func (a *app) asOperator() context.Context {
	return execlayer.WithActor(a.t.Context(), execlayer.Actor{ID: "sam", Roles: []string{"manager"}})
}

func (a *app) ask(tool string, in refund) execlayer.Reply {
	return a.askIn(execlayer.WithRequest(a.asAgent(), execlayer.Request{Conversation: "chat", Text: in.Reason}), tool, in)
}

func (a *app) askIn(ctx context.Context, tool string, in refund) execlayer.Reply {
	args, err := json.Marshal(in)
	require.NoError(a.t, err)
	return a.live().Call(ctx, tool, args)
}

// transact calls each of tools for an order in a transaction, ends that with last, and returns its ID.
func (a *app) transact(order int64, last error, tools ...string) string {
	var step string
	require.Error(a.t, a.live().Transact(a.asAgent(), fmt.Sprint("exchange-", order), func(ctx context.Context) error {
		for _, tool := range tools {
			step = a.askIn(ctx, tool, refund{Order: order}).IntentID
		}
		return last
	}))
	return a.record(step).Transaction
}

func (a *app) record(id string) ledger.Record {
	r, err := a.live().Get(a.asOperator(), id)
	require.NoError(a.t, err)
	return r
}

// effects finishes all that is due, and returns what the bank has done.
func (a *app) effects() []refund {
	require.NoError(a.t, a.live().RunDue(a.t.Context()))
	a.bank.mu.Lock()
	defer a.bank.mu.Unlock()
	return slices.Clone(a.bank.paid)
}

// console serves a console to a manager, and returns its address and a way to stop it.
func (a *app) console(as string, flags ...string) (address string, stop func()) {
	a.live()
	if a.mounted {
		return a.mount(as)
	}
	cmd := exec.Command(command, append([]string{"console", "--ledger", a.ledger, "--as", as, "--role", "manager"}, flags...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(a.t, err)
	require.NoError(a.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		require.NoError(a.t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()), &stderr)
	})
	a.t.Cleanup(stop)
	address, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(a.t, err)
	require.Regexp(a.t, `^http://127\.0\.0\.1:\d+/\w{26}/\n$`, address)
	return strings.TrimSpace(address), stop
}

func (a *app) mount(as string) (address string, stop func()) {
	pages, err := console.New(a.layer, console.Config{Identify: func(*http.Request) (execlayer.Actor, error) {
		if a.signedOut.Load() {
			return execlayer.Actor{}, errors.New("the session has expired")
		}
		return execlayer.Actor{ID: as, Roles: []string{"manager"}}, nil
	}})
	require.NoError(a.t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("/sign-in", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><h1>Sign in</h1>") })
	mux.HandleFunc("/ops/", func(w http.ResponseWriter, r *http.Request) {
		if a.signedOut.Load() && a.signInPage.Load() {
			http.Redirect(w, r, "/sign-in", http.StatusSeeOther)
			return
		}
		pages.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	a.t.Cleanup(server.Close)
	return server.URL + "/ops/", server.Close
}

// visit returns a tab on a page of a new console, and that console's address.
func (a *app) visit(as, query string) (b *browser, address string) {
	address, _ = a.console(as)
	b = newBrowser(a.t)
	b.open(address + query)
	return b, address
}
