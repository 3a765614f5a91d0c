package frameworks_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

func TestTryAgainAfterATurnThatDiedMakesOneEffect(t *testing.T) {
	t.Parallel()
	withEachAgent(t, func(t *testing.T, a agent) {
		mail := a.wrap(func(*service) tool { return tool{ConfirmRepeats: 10 * time.Minute} })
		send := toolCall{"act", `{"order":7,"text":"It has shipped."}`}

		dying := newModel(t, send, toolCall{arguments: outage})
		_, err := a.recipe(execlayer.WithRequest(t.Context(), execlayer.Request{ID: "message-1", Conversation: "chat"}), dying, a.layer)
		require.Error(t, err)
		require.Equal(t, []execlayer.Status{execlayer.Succeeded}, dying.statuses())

		// Under strict mode a model must write the argument, and writes null.
		again := a.answer("try again", send, toolCall{"act", `{"order":7,"text":"It has shipped.","execlayer_separate_from":null}`})
		require.Equal(t, []execlayer.Status{execlayer.Held, execlayer.Held}, again.statuses())
		require.Contains(t, again.replies[0].Message, "effect 1")
		require.Len(t, mail.Effects(), 1)

		another := a.answer("send it once more", send, toolCall{"act", `{"order":7,"text":"It has shipped.","execlayer_separate_from":"` + receipt + `"}`})
		require.Equal(t, []execlayer.Status{execlayer.Held, execlayer.Succeeded}, another.statuses())
		require.Len(t, mail.Effects(), 2)
	})
}

func TestEveryProviderIsOfferedTheReceipt(t *testing.T) {
	t.Parallel()
	const closed = `{"type":"object","additionalProperties":false,"required":["n"],"properties":{"n":{"type":"integer"}}}`
	for name, schema := range map[string]string{
		"closed":      closed,
		"a union":     `{"oneOf":[` + closed + `,{"required":["m"]}]}`,
		"a reference": `{"$schema":"http://json-schema.org/draft-07/schema#","$ref":"#/definitions/a","definitions":{"a":` + closed + `}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withEachAgent(t, func(t *testing.T, a agent) {
				var effects []string
				execlayer.MustWrap(a.layer, execlayer.Tool[json.RawMessage, string]{Name: "act", Schema: json.RawMessage(schema), ConfirmRepeats: time.Minute,
					Run: func(_ context.Context, in json.RawMessage) (string, error) {
						effects = append(effects, string(in))
						return "done", nil
					}})
				confirmed := `{"n":1,"execlayer_separate_from":"` + receipt + `"}`
				m := a.answer("two, please", toolCall{"act", `{"n":1}`}, toolCall{"act", `{"n":1}`}, toolCall{"act", confirmed})
				require.Equal(t, []string{`{"n":1}`, `{"n":1}`}, effects)

				requireAllows(t, m.tools[0], confirmed, true)
				requireAllows(t, m.tools[0], `{"n":1,"execlayer_separate_from":1}`, false)
				if m.tools[0].Strict {
					requireAllows(t, m.tools[0], `{"n":1,"execlayer_separate_from":null}`, true)
				} else {
					requireAllows(t, m.tools[0], `{"n":1}`, true)
				}
			})
		})
	}
}
