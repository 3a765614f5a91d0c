package execlayertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

// trial runs one check, on a ledger and in a namespace of its own. Its methods
// that can end the check are for the check's own goroutine.
type trial[In, Out any] struct {
	*subject[In, Out]
	ctx      context.Context
	name     string // unique, so that the service has seen none of its keys
	clock    *hurried
	store    ledger.Store
	apps     []*Process // calls go to the last
	baseline int        // the service's count when it began
	guarded  bool       // every call needs approval, and the check gives it by hand

	mu      sync.Mutex
	check   Check
	faults  []hazard[Out] // for the next attempts
	reached int           // attempts that got to the tool
	last    delivery[In, Out]
	jobs    map[string]bool // that the service accepted, and so owes an effect for
}

// hazard stands between the layer and the tool for one attempt.
type hazard[Out any] func(ctx context.Context, send func(context.Context) (Out, error)) (Out, error)

// delivery is an attempt that got to the tool.
type delivery[In, Out any] struct {
	ctx          context.Context // its values only
	in           In
	out          Out
	accepted     bool      // so out is zero
	began, ended time.Time // on the service's clock
}

// concluded is the panic that ends a check early, as FailNow does a test.
type concluded struct{}

func (s *subject[In, Out]) run(ctx context.Context, p plan[In, Out]) Check {
	check := Check{Name: p.name, Expected: p.expected, Verdict: Untested, Note: p.gap}
	if p.gap != "" {
		return check
	}
	t := &trial[In, Out]{subject: s, ctx: ctx, name: rand.Text()[:10], clock: &hurried{Clock: s.world}, store: memledger.New(), check: check, jobs: map[string]bool{}}
	t.check.Verdict = Passed
	t.check.Versions = map[string]string{"application": "", "model": "", "policy": ""}
	maps.Copy(t.check.Versions, s.Config.Versions)
	t.check.Versions["tool"] = s.Tool.Version
	defer func() {
		for _, app := range t.apps {
			_ = app.Close() // the ledger is in memory
		}
	}()
	untilConcluded(func() {
		t.baseline = t.count()
		t.start()
		p.run(t)
	})
	untilConcluded(t.gather)
	return t.check
}

func untilConcluded(f func()) {
	defer func() {
		if v := recover(); v != nil && v != (concluded{}) {
			panic(v)
		}
	}()
	f()
}

// gather adds the service's count and the ledger's records to the check.
func (t *trial[In, Out]) gather() {
	if len(t.apps) == 0 {
		return
	}
	t.check.Intents = t.records()
	for _, r := range t.check.Intents {
		for _, e := range r.History {
			if e.Kind == ledger.EventSent {
				t.check.Attempts++
			}
		}
	}
	t.check.Effects = t.count()
}

// fail ends the check. The first failure stands.
func (t *trial[In, Out]) fail(f Failure) {
	t.check.Verdict, t.check.Failure = Failed, cmp.Or(t.check.Failure, &f)
	panic(concluded{})
}

// giveUp ends the check as a coverage gap.
func (t *trial[In, Out]) giveUp(format string, args ...any) {
	t.check.Verdict, t.check.Note = Untested, fmt.Sprintf(format, args...)
	panic(concluded{})
}

// must ends the check on an error of the layer's own.
func (t *trial[In, Out]) must(err error) {
	if err != nil {
		t.fail(layerFault(noTransition, "The layer returned "+t.quote(err)+"."))
	}
}

// quote returns the text of an error that no layer has scrubbed of secrets.
func (t *trial[In, Out]) quote(err error) string {
	if len(t.Tool.SecretFields)+len(t.Tool.SecretOutput) > 0 {
		return "an error (not shown, since the tool has secret fields)"
	}
	return fmt.Sprintf("%.500q", err)
}

// effects returns how many objects the service has gained, once it has finished
// the jobs that it accepted. Counting sooner would miss a duplicate still in its queue.
func (t *trial[In, Out]) effects() int {
	t.mu.Lock()
	owed := len(t.jobs)
	t.mu.Unlock()
	for began := t.world.Now(); ; {
		if n := t.count(); n >= owed {
			return n
		}
		if !t.pause(began, t.Patience) {
			t.giveUp("The service accepted a job, and had not finished it after %v. Raise Patience to wait longer.", t.Patience)
		}
	}
}

// count returns how many objects the service has gained so far.
func (t *trial[In, Out]) count() int {
	n, err := t.Count(t.ctx)
	if err != nil {
		t.fail(Failure{
			Cause: "Nothing can be judged, because Count returned " + t.quote(err) + ".", Transition: noTransition,
			Owner: ownerTest, Remedy: "Check that the test service is up, and that Count can reach it.",
		})
	}
	return n - t.baseline
}

func (t *trial[In, Out]) sample() In {
	t.samples++
	return t.Sample(t.samples)
}

// start adds a process on the trial's ledger.
func (t *trial[In, Out]) start() {
	cfg, tool := t.Config, t.Tool
	cfg.Namespace, cfg.Clock, cfg.Policy = cfg.Namespace+"/assessment-"+t.name, t.clock, policy.Func(t.decide)
	if tool.Run != nil {
		tool.Run = t.attempt
	} else {
		tool.RunWithKey = func(ctx context.Context, in In, _ string) (Out, error) { return t.attempt(ctx, in) }
	}
	app, err := Start(t.store, cfg, func(l *execlayer.Layer) { execlayer.MustWrap(l, tool) })
	t.must(err)
	t.apps = append(t.apps, app)
}

func (t *trial[In, Out]) app() *Process { return t.apps[len(t.apps)-1] }

func (t *trial[In, Out]) decide(ctx context.Context, c policy.Call) (d policy.Decision, err error) {
	if d.Level = policy.Execute; t.Config.Policy != nil {
		d, err = t.Config.Policy.Decide(ctx, c)
	}
	if t.guarded && d.Level == policy.Execute {
		d.Level = policy.RequireApproval
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.check.Versions["policy"] = cmp.Or(d.Version, t.check.Versions["policy"])
	return d, err
}

func (t *trial[In, Out]) inject(h hazard[Out]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = append(t.faults, h)
}

// attempt is what the layer runs in place of the tool.
func (t *trial[In, Out]) attempt(ctx context.Context, in In) (Out, error) {
	send := func(ctx context.Context) (Out, error) { return t.send(ctx, in) }
	t.mu.Lock()
	if len(t.faults) == 0 {
		t.mu.Unlock()
		return send(ctx)
	}
	h := t.faults[0]
	t.faults = t.faults[1:]
	t.mu.Unlock()
	return h(ctx, send)
}

// send runs the tool itself, under the key of the attempt in ctx.
func (t *trial[In, Out]) send(ctx context.Context, in In) (out Out, err error) {
	began := t.world.Now()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.reached, t.last = t.reached+1, delivery[In, Out]{context.WithoutCancel(ctx), in, out, accepted(err), began, t.world.Now()}
		if !accepted(err) {
			return
		}
		t.accepts.Store(true)
		job := cmp.Or(mark.RemoteID(err), execlayer.AttemptFrom(ctx).IdempotencyKey)
		if t.Tool.Idempotent {
			job = "" // any number of its jobs may leave one object
		}
		t.jobs[job] = true
	}()
	if t.Tool.Run != nil {
		return t.Tool.Run(ctx, in)
	}
	return t.Tool.RunWithKey(ctx, in, execlayer.AttemptFrom(ctx).IdempotencyKey)
}

func marked(err error, kind mark.Kind) bool {
	got, _ := mark.Of(err)
	return got == kind
}

// accepted reports whether err says that the service has the request, and will finish it later.
func accepted(err error) bool { return marked(err, mark.Accepted) }

// deliveries returns how many attempts got to the tool, and the last of them.
func (t *trial[In, Out]) deliveries() (int, delivery[In, Out]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reached, t.last
}
