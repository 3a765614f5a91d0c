package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/retry"
)

// agentVariable makes the test binary the agent that is killed. It holds an agentPlan.
const agentVariable = "EXECLAYER_TEST_AGENT"

// The agent's tools, one for each guarantee.
var crashTools = []string{"keyed", "searchable", "plain"}

// crashLag is the tools' LookupLag: far more than the bank takes to apply a request or to show it.
const crashLag = 10 * time.Minute

// agentPlan is one life of the agent.
type agentPlan struct {
	Ledger, Bank string
	Life         int
	Orders       int  // how many earlier lives have begun
	Settle       bool // repeat every order and exit, instead of working until killed
}

// report is a reply that the agent heard.
type report struct {
	Tool  string
	Order int
	Reply execlayer.Reply
}

type crashOrder struct {
	Order int `json:"order"`
}

// laterClock is real time, put forward. Each life starts at once and yet some
// minutes later, so that leases and lags pass with no waiting and no short margins.
type laterClock struct{ by time.Duration }

func (c laterClock) Now() time.Time { return time.Now().Add(c.by) } //nolint:forbidigo // this is a clock

func (laterClock) Sleep(ctx context.Context, d time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, d, io.EOF)
	defer cancel()
	if <-ctx.Done(); errors.Is(context.Cause(ctx), io.EOF) {
		return nil
	}
	return ctx.Err()
}

func (laterClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop //nolint:forbidigo // this is a clock
}

func agentMain(encoded string) error {
	var plan agentPlan
	if err := json.Unmarshal([]byte(encoded), &plan); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	clock := laterClock{time.Duration(plan.Life) * crashLag * 2 / 5}
	if plan.Settle {
		clock.by += 2 * crashLag
	}
	layer, err := execlayer.Open(plan.Ledger, execlayer.Config{Clock: clock})
	if err != nil {
		return err
	}
	var callers sync.WaitGroup
	for _, name := range crashTools {
		execlayer.MustWrap(layer, bankClient{plan.Bank, name, clock}.tool())
		callers.Go(func() { plan.work(layer, name) })
		if !plan.Settle { // a twin, which asks for the same things at the same time
			callers.Go(func() { plan.work(layer, name) })
		}
	}
	callers.Wait()
	return layer.Close()
}

// work repeats the latest orders and then begins new ones. Each order is a
// request of its own, so that its failure is final.
func (p agentPlan) work(layer *execlayer.Layer, tool string) {
	first := max(0, p.Orders-2)
	if p.Settle {
		first = 0
	}
	for order := first; !p.Settle || order < p.Orders; order++ {
		ctx := execlayer.WithRequest(context.Background(), execlayer.Request{ID: strconv.Itoa(order)})
		line, _ := json.Marshal(report{tool, order, layer.Call(ctx, tool, fmt.Appendf(nil, `{"order":%d}`, order))})
		fmt.Printf("%s\n", line) // one write, which a kill cannot cut short
	}
}

// bankClient is one tool's connection to the bank.
type bankClient struct {
	url, name string
	clock     laterClock
}

func (c bankClient) tool() execlayer.Tool[crashOrder, int] {
	tool := execlayer.Tool[crashOrder, int]{
		Name: c.name, KeyFields: []string{"order"}, Retry: retry.Policy{Attempts: 100, Initial: time.Millisecond},
		Expiry: 365 * 24 * time.Hour,
		Run:    func(ctx context.Context, in crashOrder) (int, error) { return c.ask(ctx, "/refund", in) },
	}
	switch c.name {
	case "keyed":
		tool.Run, tool.ServiceDedupes = nil, tool.Expiry
		tool.RunWithKey = func(ctx context.Context, in crashOrder, _ string) (int, error) { return c.ask(ctx, "/refund", in) }
	case "searchable":
		tool.LookupLag = crashLag
		tool.Lookup = func(ctx context.Context, in crashOrder) (int, bool, error) {
			receipt, err := c.ask(ctx, "/search", in)
			return receipt, receipt != 0, err
		}
	}
	return tool
}

// ask returns the receipt in the bank's reply. net/http never resends a POST that has no key in a header.
func (c bankClient) ask(ctx context.Context, path string, in crashOrder) (receipt int, err error) {
	query := url.Values{
		"tool": {c.name}, "order": {strconv.Itoa(in.Order)}, "key": {execlayer.AttemptFrom(ctx).IdempotencyKey},
		"now": {c.clock.Now().Format(time.RFC3339Nano)},
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path+"?"+query.Encode(), nil)
	if err != nil {
		return 0, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		return 0, retry.NotApplied(errors.New(resp.Status))
	case http.StatusForbidden:
		return 0, retry.Refused(errors.New(resp.Status))
	}
	err = json.NewDecoder(resp.Body).Decode(&receipt)
	return receipt, err
}
