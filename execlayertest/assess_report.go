package execlayertest

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

// Report is what [Assess] found. Secret fields are masked.
type Report struct {
	Tool     string            `json:"tool"`
	Started  time.Time         `json:"started"`
	RealTime bool              `json:"real_time"` // false: it ran on the clock in its Config
	Declared map[string]string `json:"declared"`  // the tool's identity and guarantees, by field name
	Checks   []Check           `json:"checks"`    // later releases may add some
}

// Check is one scenario, or one test of a declaration, with its evidence.
type Check struct {
	Name     string   `json:"name"`
	Expected string   `json:"expected"`
	Verdict  Verdict  `json:"verdict"`
	Note     string   `json:"note,omitempty"`    // a measurement, or why it is Untested
	Failure  *Failure `json:"failure,omitempty"` // set if it Failed

	Attempts int              `json:"attempts"`          // that the layer began
	Effects  int              `json:"effects"`           // objects that the service gained
	Status   execlayer.Status `json:"status,omitempty"`  // the last that the user saw; empty if nothing was called
	Message  string           `json:"message,omitempty"` // which came with it

	// Versions has the model, tool, policy and application, empty where not
	// given, and whatever else is in Config.Versions.
	Versions map[string]string `json:"versions,omitempty"`
	// Calls has each call's request, arguments and reply.
	Calls []ledger.Event `json:"calls,omitempty"`
	// Intents has the records, with their approvals and histories.
	Intents []ledger.Record `json:"intents,omitempty"`
	// Probes has the requests that tested a declaration. They bypass the layer,
	// so they are in no intent's history.
	Probes []Probe `json:"probes,omitempty"`
}

// Probe is a request that an assessment made of the tool directly, or a run of
// them that were alike and ended alike.
type Probe struct {
	Time           time.Time       `json:"time"` // when the last of them began, on the layer's clock
	Func           string          `json:"func"` // "Run", "Lookup" or "LookupAll"
	IdempotencyKey string          `json:"idempotency_key"`
	Args           json.RawMessage `json:"args"`
	Result         string          `json:"result"` // in words
	Times          int             `json:"times"`
}

// probed notes, from any goroutine, a request that was made outside the layer.
func (t *trial[In, Out]) probed(p Probe, in In, err error) {
	if p.Times = 1; err != nil {
		p.Result = "returned " + t.quote(err)
	}
	args, _ := t.spec.Encode(in) // a sample that cannot be encoded has failed the first check
	p.Args, _ = params.Mask(args, t.Tool.SecretFields)
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.check.Probes); n > 0 {
		last := &t.check.Probes[n-1]
		if last.Func == p.Func && last.IdempotencyKey == p.IdempotencyKey && last.Result == p.Result {
			last.Time, last.Times = p.Time, last.Times+1
			return
		}
	}
	t.check.Probes = append(t.check.Probes, p)
}

// Verdict is how a [Check] ended.
type Verdict string

const (
	// Passed means that it ran, and the service's count bore out what the user was told.
	Passed Verdict = "passed"
	// Failed comes with a [Failure].
	Failed Verdict = "failed"
	// Untested is a coverage gap: nothing was shown either way.
	Untested Verdict = "untested"
)

// Failure is a diagnosis.
type Failure struct {
	Cause string `json:"cause"`
	// Transition is the change of state that did the harm, or that relies on the
	// false declaration, as in "unknown → running (sent)".
	Transition string `json:"transition"`
	// Owner is whose fix it is: "tool" for its code and declarations,
	// "application" for the Config, "test" for the Assessment, or "execlayer".
	Owner  string `json:"owner"`
	Remedy string `json:"remedy"`
}

func (r Report) with(v Verdict) []Check {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Verdict != v })
}

//go:embed assess_report.html
var reportPage string

// save writes both forms of r into dir, and returns the page's path.
func (r Report) save(dir string) (string, error) {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return "", err
	}
	var page bytes.Buffer
	funcs := template.FuncMap{"having": r.with, "fixes": r.fixes, "requests": requestIDs, "transition": transition, "calls": tally, "text": visible, "owner": explainOwner}
	if err := template.Must(template.New("").Funcs(funcs).Parse(reportPage)).Execute(&page, r); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	name := strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || c == '-' {
			return c
		}
		return '_'
	}, r.Tool)
	path := filepath.Join(dir, fmt.Sprintf("assessment-%.50s", name))
	return path + ".html", errors.Join(os.WriteFile(path+".json", append(data, '\n'), 0o666), os.WriteFile(path+".html", page.Bytes(), 0o666))
}

// fix is one diagnosis, with the checks that led to it by their place in the report.
type fix struct {
	Failure
	Checks map[int]string
}

func (r Report) fixes() (all []fix) {
	for i, c := range r.Checks {
		if c.Failure == nil {
			continue
		}
		at := slices.IndexFunc(all, func(f fix) bool { return f.Remedy == c.Failure.Remedy && f.Transition == c.Failure.Transition })
		if at < 0 {
			at, all = len(all), append(all, fix{*c.Failure, map[int]string{}})
		}
		all[at].Checks[i] = c.Name
	}
	return all
}

// explainOwner says what a [Failure.Owner] has to change.
func explainOwner(owner string) string {
	return map[string]string{
		ownerTool:        "the tool's code, or what it declares of its service",
		ownerApplication: "the Config: its policy, middleware or Resume, or the Actor",
		ownerTest:        "the Assessment's Sample or Count, or the test service",
		ownerLayer:       "nothing of yours: report it, with the JSON report",
	}[owner]
}

func requestIDs(calls []ledger.Event) (ids []string) {
	for _, c := range calls {
		if !slices.Contains(ids, c.RequestID) {
			ids = append(ids, c.RequestID)
		}
	}
	return ids
}

// repeats is a run of calls that were alike and answered alike.
type repeats struct {
	ledger.Event
	Times int
}

func tally(calls []ledger.Event) (runs []repeats) {
	for _, c := range calls {
		if i := len(runs) - 1; i >= 0 && runs[i].RequestID == c.RequestID && runs[i].Status == c.Status &&
			runs[i].Replayed == c.Replayed && bytes.Equal(runs[i].Args, c.Args) {
			runs[i].Times++
		} else {
			runs = append(runs, repeats{c, 1})
		}
	}
	return runs
}

// visible returns JSON for the page, cut short, with any character that could
// hide or reorder its neighbours spelled out.
func visible(doc json.RawMessage) string {
	const limit = 2000
	var b strings.Builder
	for _, c := range string(doc) {
		switch {
		case b.Len() >= limit:
			return b.String() + "… (the JSON report has the rest)"
		case unicode.IsGraphic(c):
			b.WriteRune(c)
		default:
			fmt.Fprintf(&b, `\u%04x`, c)
		}
	}
	return b.String()
}
