package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// mail returns a round of ann's keyless tool, which has ConfirmRepeats, begun at minute n.
func mail(args byte, request string, n time.Duration, state ledger.State) *Record {
	at := start.Add(n * time.Minute)
	r := &Record{Digest: Digest{args}, Holds: true, ConfirmRepeats: time.Hour, Place: at, Asked: at, HoldEnd: at.Add(24 * time.Hour)}
	r.Record = ledger.Record{
		ID: request, IdempotencyKey: request, Tool: "mail", Actor: policy.Actor{ID: "ann"},
		RequestID: request, Conversation: "c", Round: 1, State: state,
	}
	if state == ledger.Succeeded {
		r.Known, r.RepeatsUntil = true, at.Add(time.Hour)
	}
	return r
}

func TestQuestioning(t *testing.T) {
	t.Parallel()
	keyed := func(r *Record) *Record { r.KeyDigest = r.Digest; return r }
	for name, c := range map[string]struct {
		earlier, call *Record
		after         time.Duration
		want          Hold
	}{
		"a twin that was heard":       {mail('a', "1", 0, ledger.Succeeded), mail('a', "2", 0, ""), time.Hour - 1, Held},
		"until its window ends":       {mail('a', "1", 0, ledger.Succeeded), mail('a', "2", 0, ""), time.Hour, Free},
		"a twin that waits":           {mail('a', "1", 0, ledger.Draft), mail('a', "2", 0, ""), 2 * time.Hour, Held},
		"a twin that failed":          {mail('a', "1", 0, ledger.Failed), mail('a', "2", 0, ""), 0, Free},
		"another call that was heard": {mail('a', "1", 0, ledger.Succeeded), mail('b', "2", 0, ""), 0, Free},
		"another key, in doubt":       {keyed(mail('a', "1", 0, ledger.Unknown)), keyed(mail('b', "2", 0, "")), time.Hour - 1, Held},
		"only within the window":      {keyed(mail('a', "1", 0, ledger.Unknown)), keyed(mail('b', "2", 0, "")), time.Hour, Free},
	} {
		require.Equal(t, c.want, Questioning(c.earlier, c.call, start.Add(c.after)), name)
	}
}

func TestAReceiptClearsItsRoundsAndTheirOlderTwinsOnly(t *testing.T) {
	t.Parallel()
	older, named, newer := mail('a', "1", 0, ledger.Succeeded), mail('a', "2", 1, ledger.Succeeded), mail('a', "3", 2, ledger.Succeeded)
	call := mail('a', "2", 3, "")
	c := Clearance{}.With(named, "2", start)
	require.True(t, c.Clears(named, call, start))
	require.True(t, c.Clears(older, call, start))
	require.False(t, c.Clears(newer, call, start))
	require.False(t, c.Clears(mail('b', "1", 0, ledger.Succeeded), call, start))
	require.False(t, c.Clears(mail('a', "1", 0, ledger.Unknown), call, start))

	// A later receipt keeps the twin in the caller's own request, which gives the call its identity.
	c = c.With(newer, "2", start)
	twin, found := c.InRequest(call)
	require.True(t, found)
	require.Equal(t, "2", twin.ID)
	_, found = c.InRequest(mail('a', "4", 3, ""))
	require.False(t, found)
	require.Len(t, c.With(newer, "4", start), 1)
}

func TestARoundIsListedOnlyWhileItCanHoldACall(t *testing.T) {
	t.Parallel()
	done := mail('a', "1", 0, ledger.Succeeded)
	require.Equal(t, []Hint{{done.TwinScope(), done.RepeatsUntil}}, done.Hints())
	done.Latest = done.RepeatsUntil
	require.Empty(t, done.Hints())
	require.Len(t, mail('a', "1", 0, ledger.Draft).Hints(), 1, "what waits for a person is not listed for the calls near it")
	require.Len(t, mail('a', "1", 0, ledger.Unknown).Hints(), 3)
	require.True(t, PlaceAfter(start.Add(time.Hour), start).After(start.Add(time.Hour)))
}
