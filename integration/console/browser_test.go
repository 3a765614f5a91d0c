package console_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// browser is a window of the shared Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// newBrowser also fails the test if a page throws, or breaks its content security policy.
func newBrowser(t *testing.T) *browser {
	// A tab behind another is hidden, and would hardly poll.
	ctx, closeWindow := chromedp.NewContext(chromium, chromedp.WithNewWindow(true))
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeWindow()
		watching.Wait()
	})
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1000, 900)))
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

func try[T any](b *browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := try(b, action)
	require.NoError(b.t, err)
	return result
}

// script evaluates JavaScript, in which $ selects an element. It formats as [fmt.Sprintf] does.
func script[T any](format string, args ...any) chromedp.Action[T] {
	return chromedp.Evaluate[T]("{ const $ = (s) => document.querySelector(s); " + fmt.Sprintf(format, args...) + " }")
}

// until waits for a script to be true. An error is only a page that is on its way.
func (b *browser) until(format string, args ...any) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		ok, err := try(b, script[bool](format, args...))
		if ok {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("never true (%v): %s\nThe page says:\n%s", err, fmt.Sprintf(format, args...), b.text("body"))
		}
	}
}

// load does what leads to a new page, and returns that page's status.
func (b *browser) load(action func()) int {
	b.t.Helper()
	run(b, script[bool]("window.left = true"))
	action()
	// A search or a count has two seconds, which a busy machine can miss. The page says so, and is asked again.
	b.until(`const loaded = !window.left && document.readyState === "complete";
		const short = loaded && /view=/.test(location.search) && /stopped short|Stopped after/.test(document.body.innerText);
		if (short) { window.left = true; location.reload(); }
		loaded && !short`)
	return run(b, script[int](`performance.getEntriesByType("navigation")[0].responseStatus`))
}

func (b *browser) goTo(address string) int {
	b.t.Helper()
	return b.load(func() { run(b, chromedp.Navigate(address)) })
}

func (b *browser) open(address string) {
	b.t.Helper()
	require.Equal(b.t, http.StatusOK, b.goTo(address))
}

func (b *browser) reload() int {
	b.t.Helper()
	return b.load(func() { run(b, chromedp.Reload()) })
}

// aim returns the middle of an element. It skips the moment for which a new button ignores the pointer.
func (b *browser) aim(selector string) (x, y float64) {
	b.t.Helper()
	at := run(b, script[[2]float64](`$(%[1]q).scrollIntoView({block: "nearest"}); document.getAnimations().forEach((a) => a.finish());
		const box = $(%[1]q).getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2]`, selector))
	return at[0], at[1]
}

func (b *browser) click(selector string) {
	b.t.Helper()
	run(b, chromedp.MouseClickXY(b.aim(selector)))
}

// follow clicks what leads to a new page, and returns that page's status.
func (b *browser) follow(selector string) int {
	b.t.Helper()
	return b.load(func() { b.click(selector) })
}

func button(action string) string { return "button[value=" + action + "]" }

func (b *browser) press(action string) int {
	b.t.Helper()
	return b.follow(button(action))
}

func (b *browser) keys(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// write replaces what a field holds, as a paste does, and leaves the focus there.
func (b *browser) write(field, text string) {
	b.t.Helper()
	require.True(b.t, run(b, script[bool](`const box = $("[name=%s]"); box.focus(); box.select(); document.execCommand("insertText", false, %q)`, field, text)))
}

func (b *browser) value(field string) string {
	b.t.Helper()
	return run(b, script[string](`$("[name=%s]").value`, field))
}

// text returns what the elements of a selector show.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return run(b, script[string](shown, selector))
}

const shown = `[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility({visibilityProperty: true})).map((e) => e.innerText).join("\n")`

// sees waits until an element shows some text, with no reload.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.until(shown+`.includes(%q)`, selector, text)
}

// fitsAPhone checks that a page is no wider than a phone, and that none of a selector's elements is cut.
func (b *browser) fitsAPhone(selector string) {
	b.t.Helper()
	run(b, chromedp.EmulateViewport(390, 800))
	b.until(`const all = [...document.querySelectorAll(%q)];
		document.documentElement.scrollWidth <= 390 && all.length > 0 && all.every((e) => e.checkVisibility() && e.scrollWidth <= e.clientWidth)`, selector)
}
