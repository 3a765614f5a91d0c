package display_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

type payment struct {
	Order int `json:"order"`
	Cents int `json:"cents"` // refused if negative
}

// topUps wraps a tool that can pay one order again, and returns a way to call it an hour later and the payments made.
func (d *desk) topUps() (pay func(cents int) ledger.Record, paid *[]int) {
	paid = new([]int)
	execlayer.MustWrap(d.Layer, execlayer.Tool[payment, string]{Name: "top_up", KeyFields: []string{"order"}, RepeatAfter: time.Minute,
		RemoteID: func(id string) string { return id },
		Run: func(_ context.Context, p payment) (string, error) {
			if p.Cents < 0 {
				return "", retry.Refused(errors.New("over the order's total"))
			}
			*paid = append(*paid, p.Cents)
			return fmt.Sprint("re_", len(*paid)), nil
		}})
	return func(cents int) ledger.Record {
		d.clock.Advance(time.Hour)
		r, err := d.Get(d.operator, d.Call(d.as("execute"), "top_up", fmt.Appendf(nil, `{"order":1,"cents":%d}`, cents)).IntentID)
		require.NoError(d.t, err)
		return r
	}, paid
}

func centsOf(t *testing.T, r ledger.Record) (cents []int) {
	for _, e := range display.Effects(display.Rounds(r)) {
		var p payment
		require.NoError(t, json.Unmarshal(e.Args, &p))
		cents = append(cents, p.Cents)
	}
	return cents
}

func TestEveryRoundThatHadAnEffectIsDatedOnce(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	pay, paid := d.topUps()
	first := pay(4000).Updated
	pay(-1)
	pay(700)
	r := pay(-1500)

	require.Equal(t, *paid, centsOf(t, r))
	require.Regexp(t, `^2 earlier requests happened, the last on .* \(re_2\)\. .* \(round 4\): It did not happen`, display.Advise(r).Why)
	day := display.Filter{States: []ledger.State{ledger.Succeeded}, From: first, To: first.Add(time.Hour)}.Rounds(r)
	require.Len(t, day, 1)
	require.Equal(t, 1, day[0].Round)
	require.Equal(t, r.ID, day[0].IdempotencyKey)
}

func TestRoundsThatHistoryOmitsComeFromTheTrail(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	pay, paid := d.topUps()
	var r ledger.Record
	for cents := range 30 {
		r = pay(cents)
	}
	require.True(t, display.Forgetful(r))
	whole, err := display.Restore(d.operator, d.Layer, r)
	require.NoError(t, err)
	require.False(t, display.Forgetful(whole))
	require.Equal(t, *paid, centsOf(t, whole))
}

func TestAnErasedFailureDoesNotSpeakForEarlierRounds(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	pay, _ := d.topUps()
	pay(4000)
	id := pay(-1500).ID
	d.clock.Advance(31 * 24 * time.Hour)
	r, err := d.Get(d.operator, id)
	require.NoError(t, err)
	require.Contains(t, display.Advise(r).Why, "no longer says whether earlier requests happened")
}

func TestALateSuccessThatReplacesANewerRoundIsOneEffect(t *testing.T) {
	t.Parallel()
	r := ledger.Record{State: ledger.Succeeded, Round: 2, History: []ledger.Event{
		{Kind: ledger.EventMarkedFailed, Round: 1, State: ledger.Failed}, {Kind: ledger.EventSuperseded, Round: 1, State: ledger.Failed},
		{Kind: ledger.EventRequested, Round: 2, State: ledger.Draft}, {Kind: ledger.EventSuperseded, Round: 2, State: ledger.Draft},
		{Kind: ledger.EventSucceeded, Round: 1, State: ledger.Succeeded, Time: time.Unix(1, 0)},
		{Kind: ledger.EventFound, Round: 1, State: ledger.Succeeded, Time: time.Unix(2, 0)},
	}}
	effects := display.Effects(display.Rounds(r))
	require.Len(t, effects, 1)
	require.Equal(t, time.Unix(1, 0), effects[0].Time)
}

func (d *desk) lastDay() *display.Tally {
	end := d.clock.Now().Add(time.Second)
	tally, err := display.Count(d.operator, d.Layer, ledger.AuditQuery{After: end.Add(-24 * time.Hour), Before: end})
	require.NoError(d.t, err)
	return tally
}

func TestAnOutputAddedToAnOldSuccessIsNotCountedAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for id := range 2 {
		_, _ = d.pay(d.as("execute"), order{ID: id, Lose: true})
	}
	old, unknown := d.inbox()[0], d.inbox()[1]
	require.NoError(t, d.do(display.Happened, old))
	d.clock.Advance(72 * time.Hour)

	require.NoError(t, d.MarkSucceeded(d.operator, old.Ref(), json.RawMessage("7"), "webhook"))
	require.Zero(t, d.lastDay().Total)
	require.NoError(t, d.MarkSucceeded(d.operator, unknown.Ref(), json.RawMessage("8"), "webhook"))
	require.Equal(t, display.Counts{Succeeded: 1}, d.lastDay().Total)
	require.Empty(t, d.lastDay().Warning())
}

func TestAServersErrorThatWasStoredAsASuccessIsShownAsAnError(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	execlayer.MustWrap(d.Layer, execlayer.Tool[json.RawMessage, json.RawMessage]{Name: "billing/refund", KeyFields: []string{"n"},
		Run: func(_ context.Context, answer json.RawMessage) (json.RawMessage, error) { return answer, nil }})
	for answer, want := range map[string]string{
		`{"n":1,"isError":true}`: "server error", `{"n":2,"execlayer/error":{"code":-32603}}`: "server error",
		`{"n":3,"isError":false}`: "succeeded", `{"n":4,"quoted":{"isError":true}}`: "succeeded",
	} {
		r, err := d.Get(d.operator, d.Call(d.as("execute"), "billing/refund", json.RawMessage(answer)).IntentID)
		require.NoError(t, err)
		require.Equal(t, want, display.State(r))
		require.Equal(t, want == "succeeded", display.Advise(r).Why == "It happened.")
		require.Equal(t, want == "succeeded", display.Latest(r).Effect)
	}
	require.Equal(t, display.Counts{Calls: 4, Succeeded: 2, Failed: 2}, d.lastDay().Total)
}

func TestAdviceNamesEveryDoubledRoundSinceTheFlagWasCleared(t *testing.T) {
	t.Parallel()
	doubled := func(round int, detail string) ledger.Event {
		return ledger.Event{Kind: ledger.EventDoubled, Round: round, Detail: detail}
	}
	advice := fmt.Sprint(display.Advise(ledger.Record{
		State: ledger.Succeeded, Round: 3, Flag: ledger.FlagDoubled, RemoteIDs: []string{"re_5", "re_6"},
		History: []ledger.Event{
			doubled(1, "2 effects: re_1, re_2"), {Kind: ledger.EventFlagCleared},
			doubled(2, "2 effects: re_3, re_4"), doubled(3, "2 effects: re_5, re_6"),
		},
	}))
	require.Contains(t, advice, "re_5, re_6")
	require.Contains(t, advice, "Round 2 was doubled too (2 effects: re_3, re_4)")
	require.NotContains(t, advice, "re_1")
}
