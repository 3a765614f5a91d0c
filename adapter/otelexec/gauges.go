package otelexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// readTimeout is under Prometheus's default scrape timeout. A ledger that hangs
// would otherwise fail the scrape, and take with it the gauge that says so.
const readTimeout = 5 * time.Second

// flags are those that are reported even at zero.
var flags = []ledger.Flag{
	ledger.FlagUnknown, ledger.FlagOverdue, ledger.FlagClock, ledger.FlagContradicted,
	ledger.FlagDoubled, ledger.FlagLeftOpen, ledger.FlagNotUndone, ledger.FlagStaleArgs,
}

// gauges are read from the ledger, so they cover every process and tenant.
type gauges struct {
	up, flagged                        metric.Int64ObservableGauge
	unknowns, accepted, approvals, due queueGauges

	mu   sync.Mutex
	last map[string]*census // by tool, as of the last read that worked
}

// queueGauges report how many intents are waiting for something, and the longest wait.
type queueGauges struct {
	count metric.Int64ObservableGauge
	age   metric.Float64ObservableGauge
}

// census is one tool's open records.
type census struct {
	unknowns, accepted, approvals, due queue
	flagged                            map[ledger.Flag]int64
}

type queue struct {
	n     int64
	since time.Time
}

func (q *queue) add(since time.Time) {
	if q.n++; q.n == 1 || since.Before(q.since) {
		q.since = since
	}
}

// create makes the instruments, and returns them for a callback.
func (g *gauges) create(m metric.Meter) ([]metric.Observable, error) {
	var all []metric.Observable
	var errs []error
	count := func(name, unit, description string) metric.Int64ObservableGauge {
		gauge, err := m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, gauge), append(errs, err)
		return gauge
	}
	waiting := func(prefix, name, what string) queueGauges {
		age, err := m.Float64ObservableGauge(prefix+".oldest_age", metric.WithUnit("s"),
			metric.WithDescription("The longest wait among the intents "+what+"."))
		all, errs = append(all, age), append(errs, err)
		return queueGauges{count(prefix+"."+name, "{intent}", "Intents in the ledger "+what+"."), age}
	}
	g.up = count("execlayer.ledger.up", "", "1 if this process can read and write its ledger, and otherwise 0.")
	g.flagged = count("execlayer.flagged", "{intent}", "Intents in the ledger that are flagged for a person.")
	g.unknowns = waiting("execlayer.unknowns", "open", "whose outcome is unknown")
	g.accepted = waiting("execlayer.accepted", "open", "that a service has accepted and not finished")
	g.approvals = waiting("execlayer.approvals", "waiting", "that await approval")
	g.due = waiting("execlayer.work", "due", "that are due for a worker")
	return all, errors.Join(errs...)
}

// observe reports the gauges. While the ledger cannot be read they keep their last
// counts, and their ages go on growing: a gauge that vanished would end its alert.
func (t *Telemetry) observe(ctx context.Context, o metric.Observer) error {
	t.mu.Lock()
	l, g := t.layer, &t.gauges
	t.mu.Unlock()
	if l == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(execlayer.WithActor(ctx, execlayer.Actor{ID: "otelexec"}), readTimeout)
	defer cancel()
	unready := l.Ready(ctx)
	if errors.Is(unready, execlayer.ErrClosed) {
		return nil
	}
	fresh, unread := takeCensus(ctx, l)
	if err := cmp.Or(unready, unread); err != nil {
		// Returned, the error would make some readers drop the whole collection.
		otel.Handle(fmt.Errorf("otelexec: %w", err))
	}
	var up int64
	if unready == nil {
		up = 1
	}
	o.ObserveInt64(g.up, up)

	g.mu.Lock()
	defer g.mu.Unlock()
	if unread == nil {
		g.last = fresh
	}
	now := t.now()
	for name, c := range g.last {
		tool := metric.WithAttributes(keyTool.String(name))
		g.unknowns.observe(o, c.unknowns, now, tool)
		g.accepted.observe(o, c.accepted, now, tool)
		g.approvals.observe(o, c.approvals, now, tool)
		g.due.observe(o, c.due, now, tool)
		for flag, n := range c.flagged {
			o.ObserveInt64(g.flagged, n, metric.WithAttributes(keyTool.String(name), keyFlag.String(string(flag))))
		}
	}
	return nil
}

func (g queueGauges) observe(o metric.Observer, q queue, now time.Time, tool metric.ObserveOption) {
	o.ObserveInt64(g.count, q.n, tool)
	o.ObserveFloat64(g.age, max(0, now.Sub(cmp.Or(q.since, now)).Seconds()), tool)
}

// takeCensus counts the open records, by tool.
func takeCensus(ctx context.Context, l *execlayer.Layer) (map[string]*census, error) {
	byTool := map[string]*census{}
	of := func(tool string) *census {
		if byTool[tool] == nil {
			byTool[tool] = &census{flagged: map[ledger.Flag]int64{}}
			for _, f := range flags {
				byTool[tool].flagged[f] = 0
			}
		}
		return byTool[tool]
	}
	for _, info := range l.Tools() {
		if !info.ReadOnly {
			of(info.Name) // so that it reports zero, and not nothing
		}
	}
	backlog, err := l.Backlog(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range backlog {
		of(b.Tool).due = queue{int64(b.Due), b.Since}
	}
	for r, err := range l.List(ctx, ledger.Query{NeedsPerson: true}) {
		if err != nil {
			return nil, err
		}
		if r.Flag != "" {
			of(r.Tool).flagged[r.Flag]++
		}
		if r.State == ledger.AwaitingApproval {
			of(r.Tool).approvals.add(since(r, ledger.EventApprovalRequested))
		}
	}
	for r, err := range l.List(ctx, ledger.Query{States: []ledger.State{ledger.Unknown, ledger.Accepted}}) {
		if err != nil {
			return nil, err
		}
		if r.State == ledger.Accepted {
			of(r.Tool).accepted.add(since(r, ledger.EventAccepted))
		} else {
			of(r.Tool).unknowns.add(since(r, ledger.EventInDoubt, ledger.EventLapsed, ledger.EventLookupFailed, ledger.EventNotFound))
		}
	}
	return byTool, nil
}

// since returns when r's round first had an event of one of these kinds. Updated
// would not do: every lookup and resend moves it.
func since(r ledger.Record, kinds ...ledger.EventKind) time.Time {
	for _, e := range r.History {
		if e.Round == r.Round && slices.Contains(kinds, e.Kind) {
			return e.Time
		}
	}
	return r.Updated
}
