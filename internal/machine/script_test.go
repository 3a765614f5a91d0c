package machine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// scriptEvents are the events that a script can name. testdata/README.md describes the language.
var scriptEvents = []Event{
	Start{}, Repeat{}, Conflicted{}, Swept{}, Missed{}, HeldUp{},
	Claim{}, Forbidden{}, Postponed{}, Nudged{}, Renewed{}, Nesting{}, Returned{}, Looked{}, Rechecked{},
	Approve{}, Reject{}, Submit{}, MarkSucceeded{}, MarkFailed{}, MarkUndone{}, ClearFlag{}, Notifying{}, Notified{},
	Open{}, Enlist{}, Decide{}, RolledBack{}, Resolve{}, Reversed{}, Stranded{}, Released{}, Dropped{},
}

func TestScripts(t *testing.T) {
	t.Parallel()
	for _, s := range readScripts(t) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld()
			for _, l := range s.lines {
				require.NoError(t, w.run(l), l.where)
			}
		})
	}
}

type script struct {
	name  string
	lines []line
}

// A line is a step, which begins with a time, or a directive.
type line struct {
	where      string
	step       bool
	at         time.Duration
	verb       string
	args, want string
}

func readScripts(t *testing.T) (scripts []script) {
	t.Helper()
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		for i, text := range strings.Split(string(data), "\n") {
			text, _, _ = strings.Cut(text, "#")
			word, rest := firstWord(text)
			l := line{where: fmt.Sprintf("%s:%d", file, i+1), verb: word, args: rest}
			switch word {
			case "":
				continue
			case "==":
				scripts = append(scripts, script{name: filepath.Base(file) + "/" + rest})
				continue
			}
			require.NotEmpty(t, scripts, "%s: a script begins with == and its name", l.where)
			if l.at, err = time.ParseDuration(word); err == nil {
				rest, l.want, l.step = strings.Cut(rest, "->")
				require.NotEmpty(t, strings.TrimSpace(l.want), "%s: a step needs -> and what to expect", l.where)
				l.verb, l.args = firstWord(rest)
			}
			s := &scripts[len(scripts)-1]
			s.lines = append(s.lines, l)
		}
	}
	return scripts
}

func firstWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimSpace(text), " ")
	return word, strings.TrimSpace(rest)
}

// A world is the stored record, and what a driver would know beside it.
type world struct {
	record   Record
	claimed  Record // as of the latest claim
	saved    map[string]Record
	terms    Terms
	call     Record
	decision policy.Decision
	session  Session
	now      time.Time
}

func newWorld() *world {
	w := &world{
		saved: map[string]Record{},
		terms: Terms{Timeout: 10 * time.Second, Expiry: 24 * time.Hour, Retention: 720 * time.Hour, Attempts: 3, Initial: 1, Max: 1},
		call: Record{Digest: Digest{'a'}, Holds: true, Record: ledger.Record{
			ID: someID, Tool: "refund", Actor: policy.Actor{ID: "ann"}, RequestID: "r1", Args: []byte("1"),
		}},
		decision: policy.Decision{Level: policy.Execute},
	}
	w.session = w.sessions()["caller"]
	return w
}

func (w *world) sessions() map[string]Session {
	caller := &Caller{Actor: w.call.Actor.ID, Request: w.call.RequestID, Digest: w.call.Digest}
	return map[string]Session{
		"caller":   {Terms: &w.terms, Lease: time.Minute, Drives: true, Caller: caller},
		"worker":   {Terms: &w.terms, Lease: time.Minute, Drives: true},
		"operator": {},
	}
}

// An outcome is all that a step's expectations can name.
type outcome struct {
	Record
	Action
	Events  []ledger.EventKind
	Error   string
	Timers  Timers
	View    ledger.Record
	Verdict Verdict
	Hold    Hold
}

func (w *world) run(l line) error {
	if !l.step {
		return w.direct(l)
	}
	w.now = start.Add(l.at)
	out, err := w.step(l)
	if err != nil {
		return err
	}
	if out.Error != "" && !strings.Contains(l.want, "Error=") {
		return errors.New("the step was refused: " + out.Error)
	}
	out.Timers, out.View = out.Record.Timers(), View(out.Record, w.now)
	for _, e := range out.Change.Events {
		out.Events = append(out.Events, e.Kind)
	}
	return w.expect(&out, l.want)
}

func (w *world) direct(l line) error {
	word, rest := firstWord(l.args)
	switch l.verb {
	case "tool":
		return w.assign(&w.terms, l.args)
	case "call":
		return w.assign(&w.call, l.args)
	case "policy":
		return w.assign(&w.decision, l.args)
	case "record":
		return w.assign(&w.record, l.args)
	case "save":
		w.saved[word] = w.record
		return nil
	case "new":
		w.record = Record{}
		return nil
	case "load":
		return w.parse(reflect.ValueOf(&w.record).Elem(), word)
	case "as":
		if s, ok := w.sessions()[word]; ok {
			w.session = s
			return w.assign(&w.session, rest)
		}
	}
	return fmt.Errorf("unknown directive %q", l.verb+" "+word)
}

// step takes one step, and keeps its record only if it is dirty, as a driver does.
func (w *world) step(l line) (out outcome, err error) {
	if l.verb == "Admit" || l.verb == "Holding" {
		return w.ask(l.args)
	}
	e, err := w.event(l)
	if err != nil {
		return out, err
	}
	if looked, ok := e.(Looked); ok {
		w.session.Looked = looked.Before.Serial
	}
	var refusal error
	if out.Record, out.Action, refusal = Step(w.record, e, w.session, w.now); refusal != nil {
		out.Error = refusal.Error()
	} else if out.Change.Dirty {
		w.record = out.Record
	}
	if out.Do == Run {
		w.claimed = out.Record
		w.session.Sent++
	}
	return out, nil
}

// ask puts a call to Admit and Holding, which change nothing.
func (w *world) ask(args string) (out outcome, err error) {
	a := Ask{Proposal: w.proposal(), Arrived: w.now}
	if err := w.assign(&a, args); err != nil {
		return out, err
	}
	out.Record, _, err = Step(w.record, nil, Session{}, w.now)
	out.Verdict, out.Hold = Admit(&out.Record, a), Holding(&out.Record, a.Proposal, w.now)
	return out, err
}

func (w *world) proposal() *Record {
	p := w.call
	p.Terms = w.terms
	return &p
}

// event builds the line's event. "Tick" is no event: only time passes.
func (w *world) event(l line) (Event, error) {
	if l.verb == "Tick" {
		return nil, nil
	}
	for _, e := range scriptEvents {
		if typ := reflect.TypeOf(e); typ.Name() == l.verb {
			p := reflect.New(typ)
			w.fill(p.Elem())
			err := w.assign(p.Interface(), l.args)
			return p.Elem().Interface().(Event), err
		}
	}
	return nil, fmt.Errorf("unknown event %q: add it to scriptEvents", l.verb)
}

// fill gives an event the fields that a well-behaved driver would, so that a
// script spells out only what is special.
func (w *world) fill(event reflect.Value) {
	record, claimed := w.record, w.claimed
	var seen ledger.Ref
	if event.FieldByName("Seen").IsValid() {
		seen = View(record, w.now).Ref()
	}
	token := uint64(record.Serial + 1)
	if event.Type() == reflect.TypeFor[Renewed]() {
		token = cmp.Or(claimed.Token, token)
	}
	due := record.DueRecheck()
	for name, value := range map[string]any{
		"Of":       &due,
		"Proposal": w.proposal(), "Claim": Claim{Decision: w.decision, Token: token},
		"Decision": w.decision, "Token": token, "Seen": seen, "By": policy.Actor{ID: "olga"},
		"Claimed": &claimed, "Before": &record, "Began": w.now, "Notice": record.Notices, "Undo": UndoID(&record),
	} {
		if f := event.FieldByName(name); f.IsValid() {
			f.Set(reflect.ValueOf(value))
		}
	}
}
