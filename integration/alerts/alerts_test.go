// Package alerts checks otelexec's alert rules with promtool, against what a real
// layer gives OpenTelemetry's Prometheus exporter.
package alerts

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"example.com/execlayer"
	"example.com/execlayer/adapter/otelexec"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/retry"
)

type order struct {
	N int `json:"n"`
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	require.NoError(t, err)
	telemetry, err := otelexec.New(otelexec.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	require.NoError(t, err)
	store, err := boltledger.Open(filepath.Join(t.TempDir(), "ledger.db"))
	require.NoError(t, err)
	clock := execlayertest.NewClock()
	layer, err := execlayer.New(store, telemetry.Configure(execlayer.Config{Clock: clock, NoWorker: true, Logger: slog.New(slog.DiscardHandler)}))
	require.NoError(t, err)
	telemetry.Observe(layer)
	bank := &execlayertest.Service[order, string]{Clock: clock}
	refund := execlayer.MustWrap(layer, execlayer.Tool[order, string]{Name: "refund", KeyFields: []string{"n"}, Run: bank.Run})
	wire := execlayer.MustWrap(layer, execlayer.Tool[order, string]{Name: "wire", KeyFields: []string{"n"}, Run: bank.Run, Irreversible: true})
	expect := func(alerts ...string) {
		t.Helper()
		page := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		require.Equal(t, http.StatusOK, page.Code)
		requireFiring(t, page.Body.String(), alerts)
	}
	call := func(tool func(context.Context, order) (string, error), n int) {
		_, err := tool(t.Context(), order{n})
		require.Error(t, err)
	}
	expect()

	bank.Script(execlayertest.Fail(retry.After(retry.NotApplied(os.ErrDeadlineExceeded), time.Minute)), execlayertest.LoseReply)
	call(refund, 1)
	call(wire, 1)
	clock.Advance(3 * time.Minute)
	expect()
	clock.Advance(4 * time.Minute)
	expect("ExeclayerWorkIsLate")

	require.NoError(t, layer.RunDue(t.Context())) // the reply is lost
	expect("ExeclayerNeedsAPerson")
	clock.Advance(4 * time.Hour)
	expect("ExeclayerNeedsAPerson", "ExeclayerApprovalIsWaiting")

	mail := execlayer.MustWrap(layer, execlayer.Tool[order, string]{
		Name: "mail", KeyFields: []string{"n"}, Run: bank.Run, Recheck: time.Minute,
		Lookup: func(context.Context, order) (string, bool, error) { return "", false, nil },
	})
	_, err = mail(t.Context(), order{1})
	require.NoError(t, err)
	clock.Advance(time.Minute)
	require.NoError(t, layer.RunDue(t.Context()))
	expect("ExeclayerNeedsAPerson", "ExeclayerApprovalIsWaiting", "ExeclayerLookupMissesEffects")

	require.NoError(t, store.Close())
	expect("ExeclayerNeedsAPerson", "ExeclayerApprovalIsWaiting", "ExeclayerLookupMissesEffects", "ExeclayerLedgerDown")
	_ = layer.Close() // its ledger has gone
	expect("ExeclayerNotReporting", "ExeclayerLookupMissesEffects")
}

// requireFiring requires that exactly these alerts fire after ten minutes of scrapes
// that all read the same, but for counters, which begin at zero.
func requireFiring(t *testing.T, scrape string, alerts []string) {
	t.Helper()
	rules, err := filepath.Abs("../../adapter/otelexec/alerts.yml")
	require.NoError(t, err)
	series, firing := []string{}, []string{}
	for line := range strings.Lines(scrape) {
		if strings.HasPrefix(line, "execlayer_") {
			i := strings.LastIndex(line, " ")
			name, err := json.Marshal(line[:i])
			require.NoError(t, err)
			values := strings.TrimSpace(line[i:]) + "+0x10"
			if strings.Contains(line, "_total{") {
				values = "0 " + values
			}
			series = append(series, fmt.Sprintf(`{series: %s, values: %q}`, name, values))
		}
	}
	for _, name := range alerts {
		firing = append(firing, fmt.Sprintf(`{labels: '{alertname=%q}', value: 1}`, name))
	}
	file := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
rule_files: [%q]
tests:
  - interval: 1m
    input_series: [%s]
    promql_expr_test:
      - expr: group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [%s]
`, rules, strings.Join(series, ", "), strings.Join(firing, ", ")), 0o600))
	out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", file).CombinedOutput()
	require.NoError(t, err, "%s\n%s", out, scrape)
}
