package console_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// browser is a Chromium of its own, with one tab.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// newBrowser also fails the test if a page throws, or breaks its content security policy.
func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err, "run .ci/setup")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 1400),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		watching.Wait()
	})
	require.NoError(t, chromedp.Do(ctx))
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" { // which reports each 4xx
				t.Errorf("the browser's console says: %s (%s)", m, m.URL)
			}
		}
	})
	return &browser{t, ctx}
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	for staleNode(err) && ctx.Err() == nil {
		result, err = chromedp.Run(ctx, action)
	}
	require.NoError(b.t, err)
	return result
}

// staleNode reports whether an action did nothing because the browser renumbered
// the page's nodes, as it does while a load ends, between finding one and using it.
func staleNode(err error) bool {
	return err != nil && strings.Contains(strings.ToLower(err.Error()), "node with given id")
}

// load does what leads to a new page, and returns that page's status.
func (b *browser) load(action chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	resp, err := chromedp.RunResponse(ctx, action)
	for staleNode(err) && ctx.Err() == nil {
		resp, err = chromedp.RunResponse(ctx, action)
	}
	require.NoError(b.t, err)
	return int(resp.Status)
}

func (b *browser) open(address string) {
	b.t.Helper()
	require.Equal(b.t, http.StatusOK, b.load(chromedp.Navigate(address)))
}

// press clicks the button of an action, and returns the next page's status.
func (b *browser) press(action string) int {
	b.t.Helper()
	return b.load(chromedp.Click(chromedp.CSS("button[value=" + action + "]")))
}

func (b *browser) write(field, text string) {
	b.t.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS("[name="+field+"]"), text))
}

func (b *browser) value(field string) string {
	b.t.Helper()
	return run(b, chromedp.Value(chromedp.CSS("[name="+field+"]")))
}

// sees waits until an element shows some text, with no reload.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	run(b, chromedp.Poll[bool](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text)))
}
