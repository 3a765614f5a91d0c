package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/memledger"
)

const needsApproval = "rules: [{name: r, level: require_approval}]"

func TestPersonAtAnSDKClientDecidesAnApproval(t *testing.T) {
	t.Parallel()
	for _, version := range []string{legacyVersion, modernVersion} {
		for _, test := range []struct {
			action, decision, want string
			effects                int32
		}{
			{"accept", "approve", "effect 1", 1},
			{"accept", "reject", "rejected by a person", 0},
			{"accept", "decide later", "needs approval", 0},
			{"decline", "", "needs approval", 0},
		} {
			t.Run(fmt.Sprint(version, test), func(t *testing.T) {
				t.Parallel()
				file, err := proxy.ReadFile(writeFile(t, needsApproval))
				require.NoError(t, err)
				s, asked := newShop(), make(chan string, 8)
				p := proxyWith(t, memledger.New(), proxy.Config{Server: s, File: file, Person: execlayer.Actor{ID: "pat"}})
				session, err := mcp.NewClient(&mcp.Implementation{Name: "host"}, &mcp.ClientOptions{
					ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
						asked <- r.Params.Message
						if test.decision == "" {
							return &mcp.ElicitResult{Action: test.action}, nil
						}
						return &mcp.ElicitResult{Action: test.action, Content: map[string]any{"decision": test.decision}}, nil
					},
				}).Connect(t.Context(), overStdio(t, p), &mcp.ClientSessionOptions{ProtocolVersion: version})
				require.NoError(t, err)
				defer session.Close()

				got, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "write", Arguments: json.RawMessage(`{"region":"a\u202eb"}`)})
				require.NoError(t, err)
				require.Contains(t, got.Content[0].(*mcp.TextContent).Text, test.want)
				require.Equal(t, test.effects, s.effects.Load())
				require.Len(t, asked, 1)
				require.Contains(t, <-asked, `"region": "a\u202eb"`)
			})
		}
	}
}

func askingRig(t *testing.T, file string, roles ...string) *rig {
	r := newRig(t, file)
	r.cfg.Person, r.capabilities = execlayer.Actor{ID: "pat", Roles: roles}, `{"elicitation":{}}`
	return r
}

func decides(decision string) string {
	return fmt.Sprintf(`{"action":"accept","content":{"decision":%q}}`, decision)
}

func TestPersonApprovesUnderTheirOwnNameAndRoles(t *testing.T) {
	r := askingRig(t, "rules: [{name: r, level: require_approval, approvers: manager}]", "manager")
	c := r.start()
	c.reply(c.try("edit", a), decides("approve"))
	c.server.reply(c.server.next(), says("edited"))
	require.Equal(t, "edited", textOf(c.next()))
	require.Equal(t, "pat", r.await(ledger.Succeeded).Approval.Approvers[0].Actor.ID)
	r.requireEffects(a)
}

func TestNobodyIsAskedWhoCannotAnswer(t *testing.T) {
	for name, test := range map[string]struct{ file, capabilities string }{
		"no role":   {"rules: [{name: r, level: require_approval, approvers: manager}]", `{"elicitation":{}}`},
		"no forms":  {needsApproval, `{}`},
		"only URLs": {needsApproval, `{"elicitation":{"url":{}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			r := askingRig(t, test.file)
			r.cfg.Actor.Roles, r.capabilities = []string{"manager"}, test.capabilities
			requireStatus(t, execlayer.AwaitingApproval, r.start().try("edit", a))
			r.requireEffects()
		})
	}
}

func TestAnswerCountsOnlyForTheArgumentsThatWereShown(t *testing.T) {
	r := askingRig(t, "tools: {edit: {key: path}}\n"+needsApproval)
	c := r.start()
	first, second := c.try("edit", a), c.try("edit", b)
	c.reply(first, decides("approve"))
	require.Contains(t, textOf(c.next()), "was not recorded")
	c.reply(second, decides("reject"))
	requireStatus(t, execlayer.Denied, c.next())
	r.requireEffects()
}

func TestQuestionIsWithdrawnWithItsCall(t *testing.T) {
	r := askingRig(t, needsApproval)
	c := r.start()
	id := c.call("edit", a)
	asked := c.next()
	c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`)
	require.Equal(t, asked.ID, c.next().Params.Get("requestId"))
	c.reply(asked, decides("approve"))
	c.sync()
	r.await(ledger.AwaitingApproval)
	require.Empty(t, c.server.inbox)
	r.requireEffects()
}

func TestMadeUpAnswerApprovesNothing(t *testing.T) {
	r := askingRig(t, needsApproval)
	got := r.start().try("edit", a, modern, `"requestState":"execlayer-guess","inputResponses":{"execlayer":`+decides("approve")+`}`)
	requireStatus(t, execlayer.AwaitingApproval, got)
	r.requireEffects()
}

func TestPersonSettlesAnUnknown(t *testing.T) {
	doubt := func(t *testing.T) (*rig, *client, *rpc.Message) {
		r := askingRig(t, "tools: {edit: {key: path}}")
		c := r.start()
		asked := c.do("edit", a, complains("the backend hung up"))
		require.Contains(t, asked.Params.Get("message").Text(), `"text": "A"`)
		return r, c, asked
	}
	t.Run("it happened", func(t *testing.T) {
		r, c, asked := doubt(t)
		c.reply(asked, decides("it happened"))
		requireStatus(t, execlayer.AlreadyDone, c.next())
		requireStatus(t, execlayer.AlreadyDone, c.try("edit", a))
		r.requireEffects(a)
	})
	t.Run("it did not", func(t *testing.T) {
		r, c, asked := doubt(t)
		c.reply(asked, decides("it did not happen"))
		requireStatus(t, execlayer.Unknown, c.next()) // the request could still land

		r.clock.Advance(5*time.Minute + time.Second)
		c.reply(c.try("edit", a), decides("it did not happen"))
		requireStatus(t, execlayer.Failed, c.next())
		c.do("edit", a, says("edited"))
		r.requireEffects(a, a)
	})
}
