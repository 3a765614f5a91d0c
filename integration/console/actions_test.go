package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

var errAbort = errors.New("out of stock")

// deed is an action, with a way to make a record that offers it.
type deed struct {
	action  string
	event   ledger.EventKind
	effects int // that the order ends with
	arrange func(a *app, order int64) (id string)
}

func deeds() map[string]deed {
	asked := func(tool, fault string) func(*app, int64) string {
		return func(a *app, order int64) string { return a.ask(tool, refund{Order: order, Fault: fault}).IntentID }
	}
	leftOpen := func(a *app, order int64) string {
		id := a.transact(order, nil, "undoable", "approved")
		a.clock.Advance(25 * time.Hour)
		return id
	}
	leftBehind := func(a *app, order int64) string { return a.transact(order, errAbort, "plain") }
	stuckRollback := func(a *app, order int64) string { // the live application does not have this tool
		execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "retired", Run: a.bank.pay, KeyFields: []string{"order"},
			Undo: func(context.Context, refund, receipt) error { return nil }})
		id := a.transact(order, nil, "retired", "approved")
		a.clock.Advance(25 * time.Hour)
		require.NoError(a.t, a.layer.MarkFailed(a.asOperator(), a.record(id).Ref(), ""))
		return id
	}
	contradicted := func(a *app, order int64) string {
		id := asked("plain", "lose")(a, order)
		a.clock.Advance(2 * timeout)
		require.NoError(a.t, a.layer.MarkFailed(a.asOperator(), a.record(id).Ref(), ""))
		require.NoError(a.t, a.layer.MarkSucceeded(a.asOperator(), a.record(id).Ref(), nil, ""))
		return id
	}
	return map[string]deed{
		"give up the rollback": {"clear", ledger.EventFlagCleared, 1, stuckRollback},
		"clear, settled":       {"clear", ledger.EventFlagCleared, 1, contradicted},
		"erase":                {"erase", ledger.EventErased, 1, asked("plain", "")},
		"approve":              {"approve", ledger.EventApproved, 1, asked("approved", "")},
		"approve, 1 of 2":      {"approve", ledger.EventApproved, 0, asked("approved_twice", "")},
		"reject":               {"reject", ledger.EventRejected, 0, asked("approved", "")},
		"submit":               {"submit", ledger.EventSubmitted, 1, asked("drafted", "")},
		"it happened":          {"happened", ledger.EventMarkedSucceeded, 1, asked("plain", "lose")},
		"it did not happen":    {"did-not-happen", ledger.EventMarkedFailed, 0, asked("plain", "drop")},
		"it was taken back":    {"taken-back", ledger.EventMarkedUndone, 1, asked("plain", "")},
		"commit":               {"happened", ledger.EventCommitted, 1, leftOpen},
		"abort":                {"did-not-happen", ledger.EventAborted, 1, leftOpen},
		"reversed by hand":     {"did-not-happen", ledger.EventMarkedFailed, 1, leftBehind},
		"clear":                {"clear", ledger.EventFlagCleared, 1, leftBehind},
	}
}

// doubleClick clicks twice in one place, and reports whether the machine was quick enough for that to be a double click.
func (b *browser) doubleClick(selector string, gap time.Duration) (quick bool) {
	b.load(func() {
		x, y := b.aim(selector)
		first := time.Now()
		run(b, chromedp.MouseClickXY(x, y))
		time.Sleep(gap - time.Since(first))
		_, _ = try(b, chromedp.MouseClickXY(x, y, chromedp.ClickCount(2))) // it may fall between two pages
		quick = time.Since(first) < 750*time.Millisecond
	})
	return quick
}

func TestDoubleClickActsOnceAndThePageSaysSo(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		gaps := []time.Duration{100, 300, 500} // each kind of console gets all five
		if a.postgres {
			gaps = []time.Duration{200, 400}
		}
		type trial struct {
			deed
			name, id string
			gap      time.Duration
		}
		var trials []trial
		for name, d := range deeds() {
			for _, gap := range gaps {
				age := time.Hour
				switch name {
				case "commit", "abort":
					age += 25 * time.Hour
				case "give up the rollback":
					age += 50 * time.Hour
				}
				a.ago(age, execlayer.Config{}, func(a *app) {
					trials = append(trials, trial{d, name, d.arrange(a, int64(len(trials))), gap * time.Millisecond})
				})
			}
		}
		b, address := a.visit("maya", "")
		for _, c := range trials {
			page, says, want := "?intent=", "#done", "maya"
			if c.action == "erase" {
				page, says, want = "?erase=", "#timeline", "erased"
			}
			b.open(address + page + c.id)
			run(b, script[bool](`if ($("#fold")) $("#fold").open = true; true`))
			if b.doubleClick(button(c.action), c.gap) {
				require.Contains(t, b.text(says), want, "%s, %v apart", c.name, c.gap)
				require.Empty(t, b.text("#problem"))
			}
		}
		for order, c := range trials {
			var hers []ledger.EventKind
			for e, err := range a.layer.Audit(a.asOperator(), ledger.AuditQuery{IntentID: c.id}) { // an erased record has no history
				require.NoError(t, err)
				if e.Actor == "maya" {
					hers = append(hers, e.Kind)
				}
			}
			require.Equal(t, []ledger.EventKind{c.event}, hers, "%s, %v apart", c.name, c.gap)
			require.Eventually(t, func() bool {
				return len(slices.DeleteFunc(a.effects(), func(r refund) bool { return r.Order != int64(order) })) == c.effects
			}, patience, 50*time.Millisecond, c.name)
		}
	})
}

func TestButtonThatHasJustAppearedIgnoresThePointer(t *testing.T) {
	a := newApp(t, setup{mounted: true})
	b, _ := a.visit("maya", "?intent="+a.ask("approved", refund{Order: 1}).IntentID)
	x, y := b.aim(button("approve"))
	// Hold the page as it is 500 ms after it appeared, however slow this machine is.
	run(b, script[bool](`$(".choices").replaceWith($(".choices").cloneNode(true));
		document.getAnimations().forEach((a) => { a.pause(); a.currentTime = 500; }); true`))
	run(b, chromedp.MouseClickXY(x, y))
	require.Equal(t, http.StatusOK, b.press("reject"))
	require.Empty(t, a.effects())
}

func TestRefusedEditIsExplainedAndKept(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		b, _ := a.visit("maya", "?intent="+a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID)
		const edit = `{"order": 1, "cents": 25.50}`
		b.click("#edit summary")
		require.Contains(t, b.text("#edit"), "These key fields cannot change: order")
		b.write("args", edit)
		b.write("note", "less postage")
		b.press("submit")
		require.NotContains(t, b.text("#done"), "Recorded")
		b.sees("#problem", "cents")
		require.Equal(t, edit, b.value("args"))
		require.Equal(t, "less postage", b.value("note"))
		require.Empty(t, a.effects())

		b.write("args", `{"order": 1, "cents": 2550}`)
		b.press("submit")
		b.sees("#status", "Succeeded")
		require.Empty(t, b.text("#typed, #problem"))
		require.Equal(t, []refund{{Order: 1, Cents: 2550}}, a.effects())
	})
}

func TestEditOutlivesAnExpiredSignIn(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		query := "?intent=" + a.ask("drafted", refund{Order: 1, Cents: 8000}).IntentID
		address, stop := a.console("maya")
		b := newBrowser(t)
		const edit = `{"order": 1, "cents": 6000}`
		b.open(address + query)
		b.click("#edit summary")
		b.write("args", edit)
		b.write("note", "less postage")
		kept := func() {
			require.Equal(t, edit, b.value("args"))
			require.Equal(t, "less postage", b.value("note"))
			require.Empty(t, a.effects())
		}
		if a.mounted {
			a.signedOut.Store(true)
			require.Equal(t, http.StatusForbidden, b.press("submit"))
			b.sees("h1", "You are not signed in")
			a.signedOut.Store(false)
			b.reload()
			kept()

			a.signInPage.Store(true)
			a.signedOut.Store(true)
			b.press("submit")
			b.sees("h1", "Sign in")
			a.signedOut.Store(false)
		} else { // the command's sign-in is its token, which a restart changes
			stop()
			u, err := url.Parse(address)
			require.NoError(t, err)
			address, _ = a.console("maya", "--port", u.Port())
			require.Equal(t, http.StatusForbidden, b.press("submit"))
		}
		b.open(address + query)
		kept()
		b.press("submit")
		b.sees("#status", "Succeeded")
		require.Equal(t, []refund{{Order: 1, Cents: 6000}}, a.effects())
	})
}

func TestReloadDoesNotCarryOutWhatWasRefused(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		b, address := a.visit("maya", "")
		var id string
		var allowed time.Time
		// On a busy machine the click may come too late to be too early. Then it is given longer.
		for order, window := int64(1), 2*time.Second; ; order, window = order+1, 2*window {
			a.ago(timeout-window, execlayer.Config{}, func(a *app) { id = a.ask("plain", refund{Order: order, Fault: "drop"}).IntentID })
			allowed = time.Now().Add(window)
			b.open(address + "?intent=" + id)
			b.write("note", "not at the bank")
			if b.press("did-not-happen") != http.StatusOK {
				break
			}
			require.Less(t, window, patience)
		}
		b.sees("#problem", "too early to tell")
		time.Sleep(time.Until(allowed))
		b.reload()
		require.Equal(t, ledger.Unknown, a.record(id).State)

		require.Equal(t, http.StatusOK, b.press("did-not-happen"))
		b.sees("#timeline", "not at the bank")
		require.Empty(t, a.effects())
	})
}

func TestOfTwoOperatorsAtOnceOneIsToldThatItHasChanged(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		query := "?intent=" + a.ask("plain", refund{Order: 1, Fault: "lose"}).IntentID
		tabs := map[string]*browser{}
		for _, name := range []string{"maya", "omar"} {
			tabs[name], _ = a.visit(name, query)
			tabs[name].write("note", name+"'s note")
		}
		var pressing sync.WaitGroup
		for _, b := range tabs {
			pressing.Go(func() { b.press("happened") })
		}
		pressing.Wait()

		won, lost := "maya", "omar"
		if tabs[won].text("#done") == "" {
			won, lost = lost, won
		}
		require.Contains(t, tabs[won].text("#timeline"), won+"'s note")
		require.Contains(t, tabs[lost].text("#problem"), fmt.Sprintf("Since you opened it, %s confirmed that it happened", won))
		tabs[lost].until(`[...document.querySelectorAll("textarea")].some((box) => box.checkVisibility() && box.value === %q)`, lost+"'s note")
		require.Len(t, a.effects(), 1)
	})
}

func TestNoteIsShownAsTyped(t *testing.T) {
	everywhere(t, func(t *testing.T, a *app) {
		b, _ := a.visit("maya", "?intent="+a.ask("approved", refund{Order: 1}).IntentID)
		const note = "asked the bank 👩\u200d💻\nمی\u200cخواهم"
		run(b, script[string](`$("[name=note]").value = "%s"`, `asked the bank 👩\u200d💻\nمی\u200cخواهم \u202e`))
		b.press("reject")
		require.Contains(t, b.text("#timeline"), note+` \u202e`)
		require.Contains(t, b.text(".standing"), note)
	})
}
