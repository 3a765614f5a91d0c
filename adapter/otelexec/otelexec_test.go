package otelexec_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"example.com/execlayer"
	"example.com/execlayer/adapter/otelexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
)

type args struct {
	Order int    `json:"order"`
	Note  string `json:"note,omitempty"`
}

type rig struct {
	t         *testing.T
	store     breakable
	clock     *execlayertest.Clock
	bank      *execlayertest.Service[args, string]
	layer     *execlayer.Layer
	telemetry *otelexec.Telemetry
	spans     *tracetest.SpanRecorder
	reader    *sdkmetric.ManualReader
}

func newRig(t *testing.T, opts otelexec.Options, cfg execlayer.Config) *rig {
	t.Helper()
	r := &rig{t: t, clock: execlayertest.NewClock(), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.bank = &execlayertest.Service[args, string]{Clock: r.clock}
	opts.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	opts.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	var err error
	r.telemetry, err = otelexec.New(opts)
	require.NoError(t, err)
	cfg.Clock, cfg.NoWorker, r.store.Store = r.clock, true, memledger.New()
	r.layer, err = execlayer.New(&r.store, r.telemetry.Configure(cfg))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(r.layer.Close(), r.telemetry.Close())) })
	r.telemetry.Observe(r.layer)
	execlayer.MustWrap(r.layer, execlayer.Tool[args, string]{
		Name: "refund", KeyFields: []string{"order"}, Run: r.bank.Run,
		Lookup: func(context.Context, args) (string, bool, error) { return "", false, errors.New("search is down") },
	})
	return r
}

func (r *rig) refund(arguments string) execlayer.Reply {
	return r.layer.Call(r.t.Context(), "refund", []byte(arguments))
}

// points returns a metric's values by their labels' values. A histogram's is its sum.
func (r *rig) points(name string) map[string]float64 {
	var all metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(r.t.Context(), &all))
	points := map[string]float64{}
	add := func(labels attribute.Set, value float64) {
		var values []string
		for _, kv := range labels.ToSlice() {
			values = append(values, kv.Value.AsString())
		}
		points[strings.Join(values, " ")] = value
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Sum)
				}
			}
		}
	}
	return points
}

func TestASpanFollowsTheGenAIConventionsAndEnclosesTheTool(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	var inside trace.SpanContext
	r.bank.Script(func(ctx context.Context, _ *execlayertest.Clock, _ func()) error {
		inside = trace.SpanContextFromContext(ctx)
		return nil
	})
	ctx := execlayer.WithRequest(t.Context(), execlayer.Request{ID: "m1", Conversation: "c1"})
	reply := r.layer.Call(ctx, "refund", []byte(`{"order":1,"note":"hunter2"}`))

	require.Len(t, r.spans.Ended(), 1)
	span := r.spans.Ended()[0]
	require.Equal(t, "execute_tool refund", span.Name())
	require.Equal(t, trace.SpanKindInternal, span.SpanKind())
	require.Equal(t, codes.Unset, span.Status().Code)
	require.Equal(t, span.SpanContext(), inside)
	require.ElementsMatch(t, []attribute.KeyValue{
		semconv.GenAIOperationNameExecuteTool, semconv.GenAIToolName("refund"), semconv.GenAIToolType("function"), semconv.GenAIConversationID("c1"),
		attribute.String("execlayer.status", "succeeded"), attribute.String("execlayer.intent.id", reply.IntentID), attribute.Bool("execlayer.replayed", false),
	}, span.Attributes())
}

func TestAnErrorSpanGivesTheStatusAndNotTheMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	r.bank.Script(execlayertest.Refuse("card hunter2 is blocked"), execlayertest.LoseReply)
	require.Contains(t, r.refund(`{"order":1}`).Message, "hunter2")
	r.refund(`{"order":2}`)
	for i, status := range []string{"failed", "unknown"} {
		span := r.spans.Ended()[i]
		require.Equal(t, codes.Error, span.Status().Code)
		require.Contains(t, span.Attributes(), semconv.ErrorTypeKey.String(status))
		require.NotContains(t, fmt.Sprint(span.Attributes(), span.Status(), span.Events()), "hunter2")
	}
}

func TestWaitingForAPersonIsNoError(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{Policy: policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
		return policy.Decision{Level: policy.RequireApproval}, nil
	})})
	reply := r.refund(`{"order":1}`)
	require.Equal(t, codes.Unset, r.spans.Ended()[0].Status().Code)
	require.Empty(t, r.points("execlayer.attempts"))

	boss := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "boss"})
	rec, err := r.layer.Get(boss, reply.IntentID)
	require.NoError(t, err)
	require.NoError(t, r.layer.Approve(boss, rec.Ref(), ""))
	require.NoError(t, r.layer.RunDue(t.Context()))
	require.Equal(t, map[string]float64{"refund": 1}, r.points("execlayer.attempts"), "the worker's attempt counts")
}

func TestArgumentsAreShownOnlyAsTheApplicationGivesThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{Arguments: func(c execlayer.Call) string {
		return strings.ReplaceAll(string(c.Args), "hunter2", "*")
	}}, execlayer.Config{})
	r.refund(`{"order":1,"note":"hunter2"}`)
	require.Contains(t, r.spans.Ended()[0].Attributes(), semconv.GenAIToolCallArgumentsKey.String(`{"order":1,"note":"*"}`))
}

func TestMetricsAgreeWithWhatTheServiceSaw(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	r.bank.Script(execlayertest.NotApplied, nil, execlayertest.Hang)
	for _, arguments := range []string{`{"order":1}`, `{"order":1}`, `{"order":1}`, `{"order":1,"note":"x"}`, `{"order":2}`, `{"order":2}`, `{}`} {
		r.refund(arguments)
	}
	require.Len(t, r.bank.Effects(), 2)
	require.Equal(t, map[string]float64{"refund": float64(len(r.bank.Requests()))}, r.points("execlayer.attempts"))
	require.Equal(t, map[string]float64{"succeeded refund": 3, "conflict refund": 1, "unknown refund": 2, "invalid refund": 1}, r.points("execlayer.calls"))
	require.Equal(t, map[string]float64{"succeeded refund": 2, "conflict refund": 1, "unknown refund": 1}, r.points("execlayer.duplicates.prevented"))
	require.InDelta(t, 30, r.points("gen_ai.execute_tool.duration")["unknown refund"], 1)
}

func TestInventedToolNamesMakeOneSeries(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 200 {
		name := fmt.Sprint(i, "\xff", strings.Repeat("é", 1000))
		r.layer.Call(t.Context(), name, nil)
		r.layer.Call(gone, name, nil)
	}
	require.Equal(t, map[string]float64{"invalid _OTHER": 200, "unavailable _OTHER": 200}, r.points("execlayer.calls"))
	require.Len(t, r.points("gen_ai.execute_tool.duration"), 2)
	for _, span := range r.spans.Ended() {
		require.Equal(t, "execute_tool", span.Name())
		for _, kv := range span.Attributes() {
			require.True(t, utf8.ValidString(kv.Value.AsString()))
			require.LessOrEqual(t, len(kv.Value.AsString()), 256)
		}
	}

	execlayer.MustWrap(r.layer, execlayer.Tool[args, string]{Name: "late", ReadOnly: true, Run: r.bank.Run})
	r.layer.Call(t.Context(), "late", []byte(`{"order":1}`))
	require.Contains(t, r.points("execlayer.calls"), "succeeded late")
}

func TestGaugesFollowTheOpenUnknownsOfEveryTenant(t *testing.T) {
	t.Parallel()
	r := newRig(t, otelexec.Options{}, execlayer.Config{})
	expect := func(open float64, oldest time.Duration) {
		t.Helper()
		require.Equal(t, map[string]float64{"refund": open}, r.points("execlayer.unknowns.open"))
		require.Equal(t, map[string]float64{"refund": oldest.Seconds()}, r.points("execlayer.unknowns.oldest_age"))
	}
	expect(0, 0)

	r.bank.Script(execlayertest.LoseReply, execlayertest.LoseReply)
	first := r.refund(`{"order":1}`)
	r.clock.Advance(time.Hour)
	r.layer.Call(execlayer.WithActor(t.Context(), execlayer.Actor{ID: "bob", Tenant: "acme"}), "refund", []byte(`{"order":2}`))
	r.clock.Advance(time.Minute)
	require.NoError(t, r.layer.RunDue(t.Context())) // failed lookups do not make them younger
	expect(2, time.Hour+time.Minute)

	boss := execlayer.WithActor(t.Context(), execlayer.Actor{ID: "boss"})
	rec, err := r.layer.Get(boss, first.IntentID)
	require.NoError(t, err)
	require.NoError(t, r.layer.MarkSucceeded(boss, rec.Ref(), nil, ""))
	expect(1, time.Minute)

	require.NoError(t, r.layer.Close())
	require.Empty(t, r.points("execlayer.unknowns.open"))
}

func TestTheApplicationsOwnHooksAreKept(t *testing.T) {
	t.Parallel()
	var sent, traced bool
	r := newRig(t, otelexec.Options{}, execlayer.Config{
		OnEvent: func(e ledger.Event) { sent = sent || e.Kind == ledger.EventSent },
		Middleware: []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
			return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
				traced = trace.SpanFromContext(ctx).IsRecording()
				return next(ctx, c)
			}
		}},
	})
	r.refund(`{"order":1}`)
	require.True(t, sent)
	require.True(t, traced)
}
