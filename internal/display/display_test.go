package display_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

const hostile = "\x1b[2J\u009b\u202e\u2066\u200b\U000e0041\r\n"

func TestInvisibleCharactersAreSpeltOut(t *testing.T) {
	t.Parallel()
	require.Equal(t, `\u001b[2J\u009b\u202e\u2066\u200b\udb40\udc41\u000d\n\xff`, display.Line(hostile+"\xff"))
	require.Equal(t, "a\nb\\u000dc", display.Text("a\r\nb\rc"))
	const everyday = "Müller 返金 مرحبا 👍❤️ C:\\new"
	require.Equal(t, everyday, display.Line(everyday))
}

func TestJoinersAreKeptOnlyWhereTheyAreSeen(t *testing.T) {
	t.Parallel()
	const scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
	for _, typed := range []string{"👩\u200d💻", "👩🏽\u200d🚀", "❤\ufe0f\u200d🔥", "🙂\u200d↔\ufe0f", "می\u200cخواهم", "ශ්\u200dරී", "☺\ufe0e", scotland} {
		require.Equal(t, typed, display.Line(typed))
	}
	for typed, want := range map[string]string{
		"ad\u200dmin": `ad\u200dmin`, "48\u200c291": `48\u200c291`, "۴۸\u200c۲": `۴۸\u200c۲`, "👩\u200dx": `👩\u200dx`,
		"می\u200c\u200d\u200cخ": "می\u200c" + `\u200d\u200cخ`, "🏴\U000e0041\U000e007f": `🏴\udb40\udc41\udb40\udc7f`,
	} {
		require.Equal(t, want, display.Line(typed))
	}
}

func TestJSONKeepsOrderAndDigits(t *testing.T) {
	t.Parallel()
	raw := json.RawMessage(`{"z":9007199254740993,"a":249.00,"s":"R\u0026D` + "\u202e" + `"}`)
	require.Equal(t, []string{`{`, `  "z": 9007199254740993,`, `  "a": 249.00,`, `  "s": "R&D\u202e"`, `}`}, strings.Split(display.JSON(raw), "\n"))
	require.Equal(t, `z=9007199254740993 a=249.00 s="R&D\u202e"`, display.Brief(raw, 80))
	require.Equal(t, "z=90…", display.Brief(raw, 5))
	require.Equal(t, `"cents=1 x"=2`, display.Brief(json.RawMessage(`{"cents=1 x":2}`), 80))

	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	require.Equal(t, deep, display.JSON(json.RawMessage(deep)), "indenting it would take 50 MB")
}

func FuzzDisplayedJSONMeansTheSame(f *testing.F) {
	f.Add(hostile)
	f.Add(`\u202e"`)
	f.Fuzz(func(t *testing.T, s string) {
		raw, err := json.Marshal(map[string]string{s: s})
		require.NoError(t, err)
		require.JSONEq(t, string(raw), display.JSON(raw))
		for _, shown := range []string{display.CompactJSON(raw), display.Line(s), display.Brief(raw, 40)} {
			shown = regexp.MustCompile(`[^\p{Cf}\x00-\xff][\x{200c}\x{200d}]|\x{1f3f4}\p{Cf}{6}`).ReplaceAllString(shown, "") // spelling, and flags
			require.NotRegexp(t, `[\p{Cc}\p{Cf}]`, shown)
		}
	})
}

// constants returns the values of package ledger's constants of one type.
func constants(t *testing.T, file, typ string) (values []string) {
	source, err := os.ReadFile("../../ledger/" + file)
	require.NoError(t, err)
	for _, m := range regexp.MustCompile(typ+` += "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
		values = append(values, m[1])
	}
	require.NotEmpty(t, values)
	return values
}

func TestEveryKindOfEventHasASafeSentence(t *testing.T) {
	t.Parallel()
	for _, kind := range constants(t, "event.go", "EventKind") {
		e := ledger.Event{Kind: ledger.EventKind(kind), Actor: hostile, Tool: hostile, Rule: hostile, Status: hostile, Detail: hostile}
		require.NotEqual(t, display.Words(kind), display.Headline(e))
		if display.ByPerson(e) {
			e.Detail = strings.TrimSpace(hostile) // a note keeps its lines
		}
		require.NotRegexp(t, `[\p{Cc}\p{Cf}]`, display.Sentence(e))
	}
	require.Equal(t, "from later.", display.Sentence(ledger.Event{Kind: "from_later"}))
}

func TestEveryFlagHasAdviceAndAPlaceInTheRunbook(t *testing.T) {
	t.Parallel()
	runbook, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	later := display.Advise(ledger.Record{Flag: "from_later"})
	for _, flag := range constants(t, "record.go", "Flag") {
		a := display.Advise(ledger.Record{State: ledger.Unknown, Flag: ledger.Flag(flag), Reason: hostile})
		require.NotEqual(t, later.Why, a.Why)
		require.NotEmpty(t, a.Next)
		require.NotRegexp(t, `[\p{Cc}\p{Cf}]`, a.Why)
		require.Contains(t, strings.ToLower(string(runbook)), "\n### "+a.Need+"\n")
	}
}

func TestASearchFindsWordsButNotPiecesOfIDs(t *testing.T) {
	t.Parallel()
	r := ledger.Record{ID: "3f2a1b9c-0042-8000-8000-000000000000", Tool: "refund", Args: json.RawMessage(`{"order":48291,"to":"R\u0026D M\u00fcller"}`),
		History: []ledger.Event{{Kind: ledger.EventRejected, Detail: "ticket 7731"}}}
	for query, want := range map[string]bool{
		"": true, "48291": true, " r&d  MÜLLER ": true, "7731 refund": true, "3F2A1B9C": true, "48291 wire": false, "0042": false, ".*": false,
	} {
		require.Equal(t, want, display.Match(r, query), query)
	}
	for query, want := range map[string]display.Fit{
		"#48291": display.WholeFit, `("48291"),`: display.WholeFit, "8291": display.PartFit, "48291 773": display.PartFit, "#": display.NoFit,
	} {
		require.Equal(t, want, display.RecordFit(r, query), query)
	}
}

type order struct {
	ID   int  `json:"id"`
	Lose bool `json:"lose"`
}

// desk is a layer whose policy gives each actor the level that its ID names.
type desk struct {
	*execlayer.Layer
	t        *testing.T
	clock    *execlayertest.Clock
	operator context.Context
	pay      func(context.Context, order) (int, error)
}

func newDesk(t *testing.T) *desk {
	d := &desk{t: t, clock: execlayertest.NewClock(), operator: execlayer.WithActor(t.Context(), execlayer.Actor{ID: "ada"})}
	var err error
	d.Layer, err = execlayer.New(memledger.New(), execlayer.Config{Clock: d.clock, NoWorker: true,
		Policy: policy.Func(func(_ context.Context, c policy.Call) (p policy.Decision, _ error) {
			return p, p.Level.UnmarshalText([]byte(c.Actor.ID))
		})})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	d.pay = execlayer.MustWrap(d.Layer, execlayer.Tool[order, int]{Name: "pay", KeyFields: []string{"id"}, Expiry: 100 * time.Hour,
		Run: func(_ context.Context, o order) (int, error) {
			if o.Lose {
				return 0, errors.New("reset")
			}
			return o.ID, nil
		}})
	return d
}

func (d *desk) as(level string) context.Context {
	return execlayer.WithActor(d.t.Context(), execlayer.Actor{ID: level})
}

func (d *desk) inbox() (rs []ledger.Record) {
	for r, err := range d.List(d.operator, ledger.Query{NeedsPerson: true}) {
		require.NoError(d.t, err)
		rs = append(rs, r)
	}
	return rs
}

func (d *desk) do(a display.Action, r ledger.Record) error {
	switch a {
	case display.Submit:
		return d.Submit(d.as("execute"), r.Ref(), nil)
	case display.Happened:
		return d.MarkSucceeded(d.operator, r.Ref(), nil, "")
	default:
		return map[display.Action]func(context.Context, ledger.Ref, string) error{
			display.Approve: d.Approve, display.Reject: d.Reject, display.DidNotHappen: d.MarkFailed, display.Clear: d.ClearFlag,
			display.TakenBack: d.MarkUndone,
		}[a](d.operator, r.Ref(), "")
	}
}

func TestTheLayerTakesEveryActionThatIsOffered(t *testing.T) {
	t.Parallel()
	for need, arrange := range map[string]func(*desk){
		"approval": func(d *desk) { _, _ = d.pay(d.as("require_approval"), order{}) },
		"draft":    func(d *desk) { _, _ = d.pay(d.as("draft"), order{}) },
		"unknown":  func(d *desk) { _, _ = d.pay(d.as("execute"), order{Lose: true}) },
		"overdue": func(d *desk) {
			_, _ = d.pay(d.as("require_approval"), order{})
			require.NoError(t, d.do(display.Approve, d.inbox()[0]))
		},
		"not undone": func(d *desk) {
			_ = d.Transact(d.as("execute"), "t", func(ctx context.Context) error {
				_, _ = d.pay(ctx, order{})
				return errors.New("abort")
			})
		},
	} {
		for record, action := 0, 0; ; {
			d := newDesk(t)
			arrange(d)
			d.clock.Advance(time.Hour)
			inbox := d.inbox()
			require.NotEmpty(t, inbox, need)
			r := inbox[record]
			require.Equal(t, need, display.Advise(r).Need)
			offered := display.Actions(r)
			require.NoError(t, d.do(offered[action], r), "%s on %s", offered[action], need)
			if action = (action + 1) % len(offered); action == 0 {
				if record++; record == len(inbox) {
					break
				}
			}
		}
	}
}

func TestARoundCountsOnceUnderItsLastOutcome(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	from := d.clock.Now().Add(-time.Second)
	for _, o := range []order{{ID: 1}, {ID: 1}, {ID: 1}, {ID: 1, Lose: true}, {ID: 2, Lose: true}, {ID: 3, Lose: true}} {
		_, _ = d.pay(d.as("execute"), o)
	}
	d.clock.Advance(5 * time.Hour)
	require.NoError(t, d.do(display.Happened, d.inbox()[0]))

	tally, err := display.Count(d.operator, d.Layer, ledger.AuditQuery{After: from, Before: from.Add(24 * time.Hour)})
	require.NoError(t, err)
	require.Equal(t, display.Counts{Calls: 6, Succeeded: 2, Unknown: 1, Prevented: 2, Refused: 1}, tally.Total)
	require.Equal(t, tally.Total, *tally.Tools["pay"])
	var busy []display.Counts
	for _, b := range tally.Buckets {
		if b.Counts != (display.Counts{}) {
			busy = append(busy, b.Counts)
		}
	}
	require.Equal(t, []display.Counts{{Calls: 6, Succeeded: 1, Unknown: 1, Prevented: 2, Refused: 1}, {Succeeded: 1}}, busy)
}
