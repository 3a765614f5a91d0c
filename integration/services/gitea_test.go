//go:build linux

package services_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

const giteaConfig = `RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %s
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 1000
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[actions]
ENABLED = false
[log]
LEVEL = warn
`

// gitea is a ticket tracker that ignores idempotency keys, and whose search lags its list.
type gitea struct{ addr, token string }

type ticketArgs struct {
	Title string `json:"title"`
	Body  string `json:"body"`
}

type ticket struct {
	Number int    `json:"number"`
	Body   string `json:"body"`
}

func startGitea(t *testing.T) gitea {
	h, g := newHome(t), gitea{addr: freeAddr(t)}
	h.dropRoot()
	_, port, _ := net.SplitHostPort(g.addr)
	config := filepath.Join(h.dir, "app.ini")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, giteaConfig, port), 0o600))
	if h.user != nil {
		require.NoError(t, os.Chown(config, nobody, nobody)) // Gitea adds its secrets to it
	}
	in := func(args ...string) []string {
		return append([]string{"--work-path", h.dir, "--config", config}, args...)
	}
	h.run("gitea", in("migrate")...)
	out := h.run("gitea", in("admin", "user", "create", "--username=agent", "--email=agent@example.com", "--random-password",
		"--must-change-password=false", "--access-token", "--access-token-name=test", "--access-token-scopes=all")...)
	words := strings.Fields(string(out))
	g.token = words[len(words)-1]
	h.serve([]string{g.addr}, "gitea", in("web")...)
	require.NoError(t, g.call(t.Context(), http.MethodPost, "/user/repos", "", map[string]string{"name": "desk"}, new(struct{})))
	return g
}

func (g gitea) call(ctx context.Context, method, path, key string, body, out any) error {
	header := http.Header{"Authorization": {"token " + g.token}}
	if key != "" {
		header.Set("Idempotency-Key", key)
	}
	return callJSON(ctx, method, "http://"+g.addr+"/api/v1"+path, header, body, out)
}

const issues = "/repos/agent/desk/issues"

// reference is a key as one word, which is what the search index matches.
func reference(key string) string { return "ref" + strings.ReplaceAll(key, "-", "") }

func (g gitea) tool() execlayer.Tool[ticketArgs, ticket] {
	return execlayer.Tool[ticketArgs, ticket]{
		Name: "create_ticket", Version: "1", ConfirmRepeats: 10 * time.Minute,
		RunWithKey: func(ctx context.Context, in ticketArgs, key string) (out ticket, err error) {
			in.Body += "\n\n" + reference(key)
			err = g.call(ctx, http.MethodPost, issues, key, in, &out)
			return out, err
		},
		Lookup: func(ctx context.Context, _ ticketArgs) (ticket, bool, error) {
			ref := reference(execlayer.AttemptFrom(ctx).IdempotencyKey)
			var hits []ticket
			err := g.call(ctx, http.MethodGet, issues+"?state=all&q="+ref, "", nil, &hits)
			for _, hit := range hits {
				if strings.Contains(hit.Body, ref) { // search is fuzzy
					return hit, true, nil
				}
			}
			return ticket{}, false, err
		},
		LookupLag: 30 * time.Second,
		RemoteID:  func(t ticket) string { return strconv.Itoa(t.Number) },
	}
}

// list comes from the database and not from the index.
func (g gitea) list(ctx context.Context) (all []ticket, err error) {
	err = g.call(ctx, http.MethodGet, issues+"?state=all&limit=1000", "", nil, &all)
	return all, err
}

func (g gitea) count(ctx context.Context) (int, error) {
	all, err := g.list(ctx)
	return len(all), err
}

func sampleTicket(n int) ticketArgs {
	return ticketArgs{Title: fmt.Sprintf("Printer %d is on fire", n), Body: "Smoke, then flames."}
}
