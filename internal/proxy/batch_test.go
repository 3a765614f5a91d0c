package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/rpc"
)

func TestMembersOfABatchGoThroughTheLayerOneByOne(t *testing.T) {
	r := newRig(t, "tools: {put: {irreversible: true}}")
	r.version = "2025-03-26"
	c := r.start()
	c.send(`[{"id":"e","method":"tools/call","params":{"name":"edit","arguments":` + a + `}},` +
		`{"id":"p","method":"tools/call","params":{"name":"put"}}]`)
	edit := c.server.next()
	requireStatus(t, execlayer.AwaitingApproval, c.next())
	c.cancel(`"e"`)
	c.server.reply(edit, says("edited"))
	requireCollected(t, "edited", c.try("edit", a))

	for _, line := range []string{
		`[]`, `[null]`, `[[` + editCall + `]]`, `[{"method":"tools/call","params":{"name":"edit"}}]`,
		`[` + strings.Repeat(editCall+",", 5000) + editCall + `]`,
	} {
		c.send(line)
		require.Equal(t, rpc.CodeInvalidRequest, c.next().Code())
		c.sync()
	}
	r.requireEffects(a)
}

func TestBatchOverHTTPIsAnsweredOnOneStream(t *testing.T) {
	r := newRig(t, "")
	r.version = "2025-03-26"
	url := listen(t, newProxy(t, r.store, r), "")
	session := request(t, http.MethodPost, url, initialize).session
	server := receive(t, r.servers)
	post := func(body string) *http.Response {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
		require.NoError(t, err)
		req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, rpc.HeaderSession: {session}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		return resp
	}
	accepted := post(`[{"jsonrpc":"2.0","method":"notifications/initialized"}]`)
	defer accepted.Body.Close()
	require.Equal(t, http.StatusAccepted, accepted.StatusCode)

	resp := post(`[` + editCall + `,{"jsonrpc":"2.0","id":2,"method":"ping"}]`)
	defer resp.Body.Close()
	server.reply(server.next(), says("edited"))
	var ids []string
	for events := rpc.NewReader(resp.Body); ; {
		m, err := events.Event()
		if err != nil {
			break
		}
		ids = append(ids, string(m.ID))
	}
	require.Equal(t, []string{"2", "1"}, ids)
	r.requireEffects("{}")
}
