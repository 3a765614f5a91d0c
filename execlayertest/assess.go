package execlayertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger/memledger"
)

// Assessment describes a tool and the test service behind it, for [Assess].
// Tool, Sample and Count are required.
type Assessment[In, Out any] struct {
	// Tool is the application's own declaration, pointed at a test service.
	// Assess makes about thirty real effects there, and does not remove them.
	Tool execlayer.Tool[In, Out]

	// Sample returns the input of the nth operation, counted from 1. Each must
	// be a different operation that makes one object. It may prepare the
	// service: create the charge to refund, say.
	Sample func(n int) In

	// Change returns the same operation as in with a material difference, such
	// as another amount for that order. Nil leaves a coverage gap.
	Change func(in In) In

	// Count returns how many objects the service holds. It must read the source
	// of truth, not an index that lags, and see nobody else's writes.
	Count func(context.Context) (int, error)

	// LoseReply makes the service apply its next write and give no reply, to
	// see how the tool marks its own error. A tool that gives its context to
	// net/http does not need it. For any other, nil leaves a coverage gap.
	LoseReply func()

	// FailAfterCommit makes the service apply its next write and then answer as it
	// does when it breaks, with a 500 say. It shows whether the service remembers the
	// key of such a request. With ServiceDedupes, nil leaves a coverage gap.
	FailAfterCommit func()

	// StopHalfway is for a tool whose write has parts, such as a batch. It makes the
	// service apply only some of its next write, to see that the lookup reports
	// that. Count must take the whole write for one object, and a repeated part for another.
	StopHalfway func()

	// Config is the application's own. Leave its Clock nil for a real service;
	// for a [Service], give that one's clock. Its Versions go into the report.
	// Its Notify and OnEvent are not called, and its SealKeys may be left out.
	Config execlayer.Config

	// Actor makes the calls. An empty ID means "user".
	Actor execlayer.Actor

	// Patience is the longest wait for any one thing, such as a lagging search.
	// What needs longer is a coverage gap. Zero means a minute of real time, or
	// 90 days on a [Clock].
	Patience time.Duration

	// ReportDir is where the report is written, as JSON and as HTML. Empty means
	// the test's ArtifactDir, which go test keeps when it is given -artifacts.
	ReportDir string
}

// Assess runs a tool through lost replies, crashes and repeats, and tests what
// it declares of its service. Each check is judged by the objects counted there,
// and each that fails is an error of t. A coverage gap is logged, and is not.
func Assess[In, Out any](t testing.TB, a Assessment[In, Out]) Report {
	t.Helper()
	s, err := newSubject(a)
	if err != nil {
		t.Fatalf("execlayertest: cannot assess tool %q: %v", a.Tool.Name, err)
	}
	report := Report{Tool: a.Tool.Name, Started: time.Now().UTC(), RealTime: a.Config.Clock == nil, Declared: s.declared()}
	for i, p := range slices.Concat(s.scenarios(), s.duplicates(), s.declarations()) {
		if i > 0 && report.Checks[0].Verdict != Passed {
			p.gap = cmp.Or(p.gap, "It was not run, because a normal request does not work.")
		}
		check := s.run(t.Context(), p)
		report.Checks = append(report.Checks, check)
		if f := check.Failure; f != nil {
			t.Errorf("%s: %s: %s\n\ttransition: %s\n\towner:      %s\n\tremedy:     %s", report.Tool, check.Name, f.Cause, f.Transition, f.Owner, f.Remedy)
		} else if check.Verdict == Untested {
			t.Logf("%s: %s: not tested. %s", report.Tool, check.Name, check.Note)
		}
	}
	dir := a.ReportDir
	if dir == "" {
		dir = t.ArtifactDir()
	}
	if path, err := report.save(dir); err != nil {
		t.Errorf("execlayertest: cannot write the report; set ReportDir to a writable directory: %v", err)
	} else {
		t.Logf("%s: %d passed, %d failed, %d not tested: %s", report.Tool,
			len(report.with(Passed)), len(report.with(Failed)), len(report.with(Untested)), path)
	}
	return report
}

// subject is an Assessment that has been checked and given its defaults.
type subject[In, Out any] struct {
	Assessment[In, Out]
	world   execlayer.Clock // the time on which the service runs
	spec    *params.Spec
	samples int
	accepts atomic.Bool // the tool has returned retry.Accepted
}

// plan is one check before it has run.
type plan[In, Out any] struct {
	name, expected string
	run            func(*trial[In, Out])
	gap            string // why it cannot be run
}

func newSubject[In, Out any](a Assessment[In, Out]) (*subject[In, Out], error) {
	switch {
	case a.Sample == nil:
		return nil, errors.New("Assessment.Sample is nil; give a function that returns a different input for each n")
	case a.Count == nil:
		return nil, errors.New("Assessment.Count is nil; give a function that counts the objects in the test service")
	case a.Tool.ReadOnly:
		return nil, errors.New("it is ReadOnly, and has no effects to count; assess the tools that write")
	case a.Patience < 0:
		return nil, errors.New("Assessment.Patience is negative; zero means the default")
	}
	s := &subject[In, Out]{Assessment: a, world: a.Config.Clock}
	if s.world == nil {
		s.world = realTime{}
	} else if _, fake := s.world.(*Clock); fake {
		s.Patience = cmp.Or(s.Patience, 90*24*time.Hour)
	}
	s.Patience, s.Actor.ID = cmp.Or(s.Patience, time.Minute), cmp.Or(s.Actor.ID, "user")

	cfg, tool := &s.Config, &s.Tool
	cfg.NoWorker, cfg.Notify, cfg.OnEvent = true, nil, nil
	if len(cfg.SealKeys) == 0 {
		cfg.SealKeys = [][]byte{[]byte(rand.Text()[:16])}
	}
	// The checks reason about these, so they cannot be left to the layer's defaults.
	cfg.Lease = cmp.Or(cfg.Lease, 15*time.Second)
	tool.Timeout, tool.Expiry = cmp.Or(tool.Timeout, 30*time.Second), cmp.Or(tool.Expiry, 24*time.Hour)

	layer, err := execlayer.New(memledger.New(), *cfg)
	if err != nil {
		return nil, err
	}
	defer layer.Close()
	if _, err := execlayer.Wrap(layer, *tool); err != nil {
		return nil, err
	}
	s.spec, err = params.New[In](tool.Schema, params.Fields{Key: tool.KeyFields, Ignore: tool.IgnoreFields, Secret: tool.SecretFields})
	return s, err
}

// declared lists the tool's declarations of identity and of guarantees.
func (s *subject[In, Out]) declared() map[string]string {
	t, all := s.Tool, map[string]string{}
	add := func(name string, set bool, value any) {
		if set {
			all[name] = fmt.Sprint(value)
		}
	}
	add("KeyFields", len(t.KeyFields) > 0, t.KeyFields)
	add("IgnoreFields", len(t.IgnoreFields) > 0, t.IgnoreFields)
	add("PerRequest", t.PerRequest, true)
	add("RepeatAfter", t.RepeatAfter > 0, t.RepeatAfter)
	add("ConfirmRepeats", t.ConfirmRepeats > 0, t.ConfirmRepeats)
	add("Irreversible", t.Irreversible, true)
	add("ServiceDedupes", t.ServiceDedupes > 0, t.ServiceDedupes)
	add("DedupesSuccessOnly", t.DedupesSuccessOnly, true)
	add("Idempotent", t.Idempotent, true)
	add("Lookup", t.Lookup != nil, true)
	add("LookupAll", t.LookupAll != nil, true)
	add("LookupLag", t.LookupLag > 0, t.LookupLag)
	add("Recheck", t.Recheck > 0, t.Recheck)
	add("Timeout", true, t.Timeout)
	return all
}

// resends reports whether the declarations let the layer send again while in doubt.
func (s *subject[In, Out]) resends() bool {
	return s.Tool.ServiceDedupes > 0 && !s.Tool.DedupesSuccessOnly || s.Tool.Idempotent
}

// dropsCopies reports whether they promise that a second copy of a request does no harm.
func (s *subject[In, Out]) dropsCopies() bool { return s.Tool.ServiceDedupes > 0 || s.Tool.Idempotent }

func (s *subject[In, Out]) looksUp() bool { return s.Tool.Lookup != nil || s.Tool.LookupAll != nil }

// recoversReply reports whether they promise to settle a lost reply with no person.
func (s *subject[In, Out]) recoversReply() bool {
	return s.resends() || s.looksUp() && s.Tool.LookupLag > 0
}

// recoversRequest reports whether they promise to send a dropped request again.
func (s *subject[In, Out]) recoversRequest() bool {
	return s.resends() || s.recoversReply() && !s.Tool.Irreversible && s.Tool.Retry.Attempts != 1
}
