// Package otelexec reports a layer's calls to OpenTelemetry: an execute_tool
// span for each, by the GenAI semantic conventions, and metrics of calls,
// attempts, duplicates and what is waiting in the ledger.
//
// Arguments, outputs, messages and actors are not recorded.
package otelexec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

const (
	scope     = "execlayer"
	operation = "execute_tool"
	otherTool = "_OTHER" // stands for every name that is not a tool's

	// The GenAI conventions are in development, and the Go module has stopped
	// generating them, so their names are spelled out here.
	keyOperation    = attribute.Key("gen_ai.operation.name")
	keyTool         = attribute.Key("gen_ai.tool.name")
	keyToolType     = attribute.Key("gen_ai.tool.type")
	keyArguments    = attribute.Key("gen_ai.tool.call.arguments")
	keyConversation = attribute.Key("gen_ai.conversation.id")
	keyError        = attribute.Key("error.type")

	keyStatus    = attribute.Key("execlayer.status")
	keyEvent     = attribute.Key("execlayer.event")
	keyFlag      = attribute.Key("execlayer.flag")
	keyIntent    = attribute.Key("execlayer.intent.id")
	keyReplayed  = attribute.Key("execlayer.replayed")
	keyRequested = attribute.Key("execlayer.tool.requested")
)

// Options adjusts [New]. The zero value uses the global providers.
type Options struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Arguments returns what a span may show of a call's arguments, which it gets
	// unchecked and with secrets in the clear. Nil, or an empty result, shows none.
	Arguments func(execlayer.Call) string
}

// Telemetry instruments one layer. Open the layer with the Config from
// [Telemetry.Configure], and then give it to [Telemetry.Observe].
type Telemetry struct {
	arguments func(execlayer.Call) string
	tracer    trace.Tracer
	now       func() time.Time // the layer's

	duration                    metric.Float64Histogram
	calls, attempts, duplicates metric.Int64Counter
	events, missed              metric.Int64Counter
	gauges                      gauges
	registration                metric.Registration

	mu    sync.Mutex
	layer *execlayer.Layer
	tools map[string]bool
}

// New creates the instruments.
func New(opts Options) (*Telemetry, error) {
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	t := &Telemetry{arguments: opts.Arguments, tracer: opts.TracerProvider.Tracer(scope), now: time.Now, tools: map[string]bool{}}
	m := opts.MeterProvider.Meter(scope)
	var errs [6]error
	t.duration, errs[0] = m.Float64Histogram("gen_ai.execute_tool.duration", metric.WithUnit("s"),
		metric.WithDescription("How long a call kept its caller waiting."),
		metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92))
	t.calls, errs[1] = m.Int64Counter("execlayer.calls", metric.WithUnit("{call}"),
		metric.WithDescription("Calls, by what their callers were told."))
	t.attempts, errs[2] = m.Int64Counter("execlayer.attempts", metric.WithUnit("{attempt}"),
		metric.WithDescription("Attempts at writes, the worker's too."))
	t.duplicates, errs[3] = m.Int64Counter("execlayer.duplicates.prevented", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that sent nothing because of an earlier intent."))
	t.events, errs[4] = m.Int64Counter("execlayer.events", metric.WithUnit("{event}"),
		metric.WithDescription("Changes that this process made to intents, by kind."))
	t.missed, errs[5] = m.Int64Counter("execlayer.rechecks.missed", metric.WithUnit("{recheck}"),
		metric.WithDescription("Rechecks that found nothing for a known success."))
	observed, err := t.gauges.create(m)
	if err = errors.Join(err, errors.Join(errs[:]...)); err == nil {
		t.registration, err = m.RegisterCallback(t.observe, observed...)
	}
	if err != nil {
		return nil, fmt.Errorf("otelexec: cannot create the instruments: %w", err)
	}
	return t, nil
}

// Configure returns cfg with t as its outermost middleware, and counting its
// events. The middleware and OnEvent that cfg has are kept.
func (t *Telemetry) Configure(cfg execlayer.Config) execlayer.Config {
	if cfg.Clock != nil {
		t.now = cfg.Clock.Now
	}
	cfg.Middleware = slices.Concat([]execlayer.Middleware{t.middleware}, cfg.Middleware)
	next := cfg.OnEvent
	cfg.OnEvent = func(e ledger.Event) {
		t.count(e)
		if next != nil {
			next(e)
		}
	}
	return cfg
}

// count counts an event of an intent. Other events may name a tool that someone made up.
func (t *Telemetry) count(e ledger.Event) {
	if e.IntentID == "" || e.Kind == ledger.EventCalled {
		return
	}
	ctx, tool := context.Background(), keyTool.String(e.Tool)
	t.events.Add(ctx, 1, metric.WithAttributes(tool, keyEvent.String(string(e.Kind))))
	switch e.Kind {
	case ledger.EventSent:
		t.attempts.Add(ctx, 1, metric.WithAttributes(tool))
		t.missed.Add(ctx, 0, metric.WithAttributes(tool)) // a series that began at 1 would show no increase
	case ledger.EventRecheckMissed:
		t.missed.Add(ctx, 1, metric.WithAttributes(tool))
	default:
	}
}

// Observe gives t the layer to ask for its gauges and its tools' names.
// Until then there are no gauges, and every call's tool is reported as _OTHER.
// Tools may be wrapped before or after.
func (t *Telemetry) Observe(l *execlayer.Layer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.layer = l
}

// Close stops the gauges. It closes neither the layer nor the providers.
func (t *Telemetry) Close() error { return t.registration.Unregister() }

// isTool keeps the names that a model invents out of labels and span names.
func (t *Telemetry) isTool(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.tools[name] && t.layer != nil {
		for _, info := range t.layer.Tools() {
			t.tools[info.Name] = true
		}
	}
	return t.tools[name]
}

func (t *Telemetry) middleware(next execlayer.Handler) execlayer.Handler {
	return func(ctx context.Context, call execlayer.Call) execlayer.Reply {
		began := t.now()
		ctx, span, tool := t.start(ctx, call)
		defer span.End()

		reply := next(ctx, call)

		status := keyStatus.String(string(reply.Status))
		span.SetAttributes(status, keyReplayed.Bool(reply.Replayed))
		if reply.IntentID != "" {
			span.SetAttributes(keyIntent.String(reply.IntentID))
		}
		timed := []attribute.KeyValue{tool}
		if isError(reply.Status) {
			kind := keyError.String(string(reply.Status))
			timed = append(timed, kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, "") // the message may quote the arguments
		}
		t.duration.Record(ctx, t.now().Sub(began).Seconds(), metric.WithAttributes(timed...))
		labels := metric.WithAttributes(tool, status)
		t.calls.Add(ctx, 1, labels)
		if reply.Replayed || reply.Status == execlayer.Held || reply.Status == execlayer.Conflict {
			t.duplicates.Add(ctx, 1, labels)
		}
		return reply
	}
}

// start begins a call's span, and returns its tool's label too.
func (t *Telemetry) start(ctx context.Context, call execlayer.Call) (context.Context, trace.Span, attribute.KeyValue) {
	name, tool := operation, keyTool.String(otherTool)
	attrs := []attribute.KeyValue{keyOperation.String(operation), keyToolType.String("function")}
	if t.isTool(call.Tool) {
		name, tool = operation+" "+call.Tool, keyTool.String(call.Tool)
	} else {
		attrs = append(attrs, keyRequested.String(text(call.Tool, 256)))
	}
	if c := execlayer.RequestFrom(ctx).Conversation; c != "" {
		attrs = append(attrs, keyConversation.String(text(c, 1<<10)))
	}
	ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindInternal), trace.WithAttributes(append(attrs, tool)...))
	if t.arguments != nil && span.IsRecording() {
		if args := t.arguments(call); args != "" {
			span.SetAttributes(keyArguments.String(text(args, 16<<10)))
		}
	}
	return ctx, span, tool
}

// text returns at most limit bytes of s as valid UTF-8, without which OTLP refuses a whole batch.
func text(s string, limit int) string { return strings.ToValidUTF8(s[:min(len(s), limit)], "") }

func isError(s execlayer.Status) bool {
	return s == execlayer.Unknown || !s.Done() && !s.Open() && s != execlayer.Suggested
}
