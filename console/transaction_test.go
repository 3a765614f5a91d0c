package console_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// transact runs a transaction of one refund and then last, and returns the IDs of both.
func (a *app) transact(tool string, last func(context.Context) error) (txn, step string) {
	require.Error(a, a.layer.Transact(a.asAgent(), "exchange-7", func(ctx context.Context) error {
		step = a.askIn(ctx, tool, refund{Order: 1}).IntentID
		return last(ctx)
	}))
	return a.intent(step).part("steps").rows()[0], step
}

func TestTransactionLeftOpenIsCommittedOrAborted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		action, label, status string
		undos                 int64
	}{{"happened", "Commit", "Succeeded", 0}, {"did-not-happen", "Abort", "Undone", 1}} {
		t.Run(c.label, func(t *testing.T) {
			a := newApp(t)
			txn, step := a.transact("undoable", func(ctx context.Context) error {
				require.Equal(t, execlayer.AwaitingApproval, a.askIn(ctx, "approved", refund{Order: 2}).Status)
				return nil
			})
			require.NotContains(t, a.intent(txn).html, `id="act"`, "its caller may yet come back")

			a.clock.Advance(25 * time.Hour)
			seen := a.intent(txn)
			require.Contains(t, seen.html, ">"+c.label+"</button>")
			require.Equal(t, http.StatusOK, seen.press(c.action).status)
			require.Equal(t, []refund{{Order: 1}}, a.effects())
			require.Equal(t, c.undos, a.undos.Load())
			require.Equal(t, c.status, a.intent(txn).part("status").text())
			require.Equal(t, c.status, a.intent(step).part("status").text())
			require.Empty(t, a.get("").rows())

			for _, action := range []string{"happened", "did-not-happen"} {
				require.Equal(t, action == c.action, seen.press(action).status == http.StatusOK, "only a repeat is a success")
			}
		})
	}
}

func TestReversedByHandSendsNothing(t *testing.T) {
	a := newApp(t)
	txn, step := a.transact("plain", func(context.Context) error { return errors.New("out of stock") })
	seen := a.intent(txn)
	require.Contains(t, seen.html, ">Reversed by hand</button>")
	require.Contains(t, seen.press("did-not-happen").part("done").text(), "maya confirmed that its effects were reversed by hand")
	require.Equal(t, "Undone", a.intent(step).part("status").text())
	require.Len(t, a.effects(), 1)
	require.Empty(t, a.get("").rows())
}

func TestStalledRollbackThatAPersonEndsIsNotUndoneAsWell(t *testing.T) {
	t.Parallel()
	for action, status := range map[string]string{"did-not-happen": "Undone", "clear": "Succeeded"} {
		t.Run(action, func(t *testing.T) {
			a := newApp(t)
			txn, step := a.transact("undoable", func(context.Context) error {
				require.NoError(t, a.layer.Pause(a.asPerson(), "undoable", ""))
				return errors.New("out of stock")
			})
			require.NotContains(t, a.intent(txn).html, `id="act"`, "it is not overdue yet")

			a.clock.Advance(time.Hour)
			require.Equal(t, http.StatusOK, a.intent(txn).press(action).status)
			require.NoError(t, a.layer.Unpause(a.asPerson(), "undoable", ""))
			a.clock.Advance(time.Hour)
			require.Len(t, a.effects(), 1)
			require.Zero(t, a.undos.Load())
			require.Equal(t, status, a.intent(step).part("status").text())
			require.Empty(t, a.get("").rows())
		})
	}
}

func TestRollbackCannotBeEndedWhileAnUndoRuns(t *testing.T) {
	a := newApp(t)
	began, release, ran := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	execlayer.MustWrap(a.layer, execlayer.Tool[refund, receipt]{Name: "slow", Run: a.bank.Run, KeyFields: []string{"order"},
		Undo: func(context.Context, refund, receipt) error {
			close(began)
			<-release
			a.undos.Add(1)
			return nil
		}})
	txn, step := a.transact("slow", func(context.Context) error {
		require.NoError(t, a.layer.Pause(a.asPerson(), "slow", ""))
		return errors.New("out of stock")
	})
	a.clock.Advance(time.Hour)
	require.NoError(t, a.layer.Unpause(a.asPerson(), "slow", ""))
	go func() { ran <- a.layer.RunDue(a.Context()) }()
	<-began
	func() {
		defer close(release)
		for _, action := range []string{"did-not-happen", "clear"} {
			require.Contains(t, a.intent(txn).press(action).part("problem").text(), "too early")
		}
	}()
	require.NoError(t, <-ran)
	require.EqualValues(t, 1, a.undos.Load())
	require.Equal(t, "Undone", a.intent(step).part("status").text())
}
