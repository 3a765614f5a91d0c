package httpexec_test

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger/memledger"
)

// overBothProtocols runs test against an HTTP/1.1 server and an HTTP/2 one.
func overBothProtocols(t *testing.T, test func(t *testing.T, h2 bool)) {
	t.Helper()
	for name, h2 := range map[string]bool{"http1": false, "http2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, h2)
		})
	}
}

func serve(t *testing.T, h2 bool, h http.HandlerFunc) *httptest.Server {
	t.Helper()
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if s.EnableHTTP2 = h2; h2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

// testConfig fills in a fake clock and a quiet logger.
func testConfig(cfg execlayer.Config) (execlayer.Config, *execlayertest.Clock) {
	clock := execlayertest.NewClock()
	cfg.Clock, cfg.NoWorker, cfg.Logger = clock, true, slog.New(slog.DiscardHandler)
	return cfg, clock
}

func newLayer(t *testing.T, cfg execlayer.Config) (*execlayer.Layer, *execlayertest.Clock) {
	t.Helper()
	cfg, clock := testConfig(cfg)
	l, err := execlayer.New(memledger.New(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l, clock
}

func operator(t *testing.T) context.Context {
	return execlayer.WithActor(t.Context(), execlayer.Actor{ID: "operator"})
}
