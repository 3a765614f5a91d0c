//go:build linux

package services_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// recheckingTool finds tickets in Gitea's list, which does not lag, and looks again after each write.
func (g gitea) recheckingTool() execlayer.Tool[ticketArgs, ticket] {
	tool := g.tool()
	tool.Lookup, tool.LookupLag, tool.Recheck = nil, time.Second, 2*time.Second
	tool.LookupAll = func(ctx context.Context, _ ticketArgs) ([]ticket, error) {
		all, err := g.list(ctx)
		ref := reference(execlayer.AttemptFrom(ctx).IdempotencyKey)
		return slices.DeleteFunc(all, func(t ticket) bool { return !strings.Contains(t.Body, ref) }), err
	}
	return tool
}

// behindGateway returns g as reached through a gateway that makes two writes of one.
// If late, it answers the first write with a 504 and delivers it along with the
// second, which the layer sends only after LookupLag. Otherwise it delivers the first twice.
func (g gitea) behindGateway(t *testing.T, late bool) gitea {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: g.addr})
	var held atomic.Pointer[http.Request]
	var writes atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && writes.Add(1) == 1 {
			body, _ := io.ReadAll(r.Body)
			twin := r.Clone(t.Context())
			r.Body, twin.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
			if held.Store(twin); late {
				w.WriteHeader(http.StatusGatewayTimeout)
				return
			}
		}
		if r.Method == http.MethodPost {
			if twin := held.Swap(nil); twin != nil {
				forward.ServeHTTP(httptest.NewRecorder(), twin)
			}
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return gitea{server.Listener.Addr().String(), g.token}
}

func TestASecondTicketInGiteaIsFlagged(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	for name, late := range map[string]bool{"a request delivered twice": false, "a request that lands after LookupLag": true} {
		t.Run(name, func(t *testing.T) {
			notices := make(chan ledger.Record, 1)
			layer, err := execlayer.Open(filepath.Join(t.TempDir(), "agent.db"), execlayer.Config{
				Notify: func(_ context.Context, r ledger.Record) error {
					if r.Flag != "" && len(notices) == 0 {
						notices <- r
					}
					return nil
				},
			})
			require.NoError(t, err)
			defer layer.Close()
			execlayer.MustWrap(layer, g.behindGateway(t, late).recheckingTool())
			call := job{Ledger: name, Args: mustJSON(t, ticketArgs{Title: "Printer on fire", Body: name})}
			call.call(layer)

			var flagged ledger.Record
			select {
			case flagged = <-notices:
			case <-time.After(time.Minute):
				t.Fatal("nobody was told")
			}
			require.Contains(t, call.call(layer).Message, "it was doubled")

			all, err := g.list(t.Context())
			require.NoError(t, err)
			var numbers []string
			for _, ticket := range all {
				if strings.HasPrefix(ticket.Body, name) {
					numbers = append(numbers, strconv.Itoa(ticket.Number))
				}
			}
			require.Len(t, numbers, 2)
			require.Equal(t, ledger.FlagDoubled, flagged.Flag)
			require.ElementsMatch(t, numbers, flagged.RemoteIDs)
		})
	}
}
