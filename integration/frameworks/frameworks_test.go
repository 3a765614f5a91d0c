package frameworks_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	einoopenai "github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/integration/frameworks"
)

type args struct {
	Order int64  `json:"order" jsonschema:"minimum=1,maximum=9007199254740993"`
	Text  string `json:"text"`
}

type (
	service = execlayertest.Service[args, string]
	tool    = execlayer.Tool[args, string]
	// run answers one user message with one tool, "act", and a model that follows script.
	run func(declare func(*service) tool, script ...toolCall) (*service, *scriptedModel)
)

const prompt = "Sort out my order."

func withEachSDK(t *testing.T, test func(*testing.T, run)) {
	for name, recipe := range map[string]func(context.Context, *scriptedModel, *execlayer.Layer) (string, error){
		"openai-go": func(ctx context.Context, m *scriptedModel, l *execlayer.Layer) (string, error) {
			client := openai.NewClient(openaioption.WithBaseURL(m.url), openaioption.WithHTTPClient(m.client), openaioption.WithAPIKey("test"))
			return frameworks.OpenAI(ctx, client, "scripted", l, prompt)
		},
		"anthropic-sdk-go": func(ctx context.Context, m *scriptedModel, l *execlayer.Layer) (string, error) {
			client := anthropic.NewClient(anthropicoption.WithoutEnvironmentDefaults(),
				anthropicoption.WithBaseURL(m.url), anthropicoption.WithHTTPClient(m.client), anthropicoption.WithAPIKey("test"))
			return frameworks.Anthropic(ctx, client, "scripted", l, prompt)
		},
		"eino": func(ctx context.Context, m *scriptedModel, l *execlayer.Layer) (string, error) {
			chat, err := einoopenai.NewChatModel(ctx, &einoopenai.ChatModelConfig{BaseURL: m.url, HTTPClient: m.client, APIKey: "test", Model: "scripted"})
			if err != nil {
				return "", err
			}
			return frameworks.Eino(ctx, chat, l, prompt)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(declare func(*service) tool, script ...toolCall) (*service, *scriptedModel) {
				clock := execlayertest.NewClock()
				l, err := execlayer.Open(filepath.Join(t.TempDir(), "agent.db"), execlayer.Config{Clock: clock, NoWorker: true})
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, l.Close()) })
				s := &service{Clock: clock, Output: func(n int, _ args) string { return fmt.Sprint("effect ", n) }}
				declared := declare(s)
				declared.Name, declared.Run = "act", s.Run
				execlayer.MustWrap(l, declared)

				m := newModel(t, script...)
				said, err := recipe(execlayer.WithRequest(t.Context(), execlayer.Request{ID: "message-1"}), m, l)
				require.NoError(t, err)
				require.Equal(t, lastWords, said)
				require.JSONEq(t, string(l.Tools()[0].Schema), string(m.schema))
				return s, m
			})
		})
	}
}

func TestAnEmailThatTimesOutAndIsRewordedIsSentOnce(t *testing.T) {
	t.Parallel()
	withEachSDK(t, func(t *testing.T, run run) {
		mail, model := run(func(s *service) tool {
			s.Script(execlayertest.Hang)
			return tool{}
		}, toolCall{"act", `{"order":7,"text":"It has shipped."}`}, toolCall{"act", `{"order":7,"text":"It is on its way!"}`})
		require.Equal(t, []execlayer.Status{execlayer.Unknown, execlayer.Held}, model.statuses())
		require.Contains(t, model.replies[0].Message, "Do not say that it failed")
		require.Len(t, mail.Effects(), 1)
	})
}

func TestARefundThatTimesOutAndIsRewordedGetsItsResult(t *testing.T) {
	t.Parallel()
	withEachSDK(t, func(t *testing.T, run run) {
		bank, model := run(func(s *service) tool {
			s.Script(execlayertest.Hang)
			return tool{KeyFields: []string{"order"}, IgnoreFields: []string{"text"},
				Lookup: func(ctx context.Context, in args) (string, bool, error) {
					out, found, err := s.Lookup(ctx, in)
					return out, found && s.Lookups() > 1, err // the search lags
				}}
		}, toolCall{"act", `{"order":7,"text":"damaged"}`}, toolCall{"act", `{"text":"arrived broken","order":7}`})
		require.Equal(t, []execlayer.Status{execlayer.Unknown, execlayer.Succeeded}, model.statuses())
		require.JSONEq(t, `"effect 1"`, string(model.replies[1].Output))
		require.Len(t, bank.Effects(), 1)
	})
}

func TestArgumentsReachTheLayerAsTheModelWroteThem(t *testing.T) {
	t.Parallel()
	withEachSDK(t, func(t *testing.T, run run) {
		bank, model := run(func(*service) tool { return tool{} },
			toolCall{"invented", `{}`}, toolCall{"act", `{"order":1,"order":2,"text":""}`}, toolCall{"act", `{"order":9007199254740993,"text":""}`})
		require.Equal(t, []execlayer.Status{execlayer.Invalid, execlayer.Invalid, execlayer.Succeeded}, model.statuses())
		require.Contains(t, string(model.schema), "9007199254740993")
		require.Len(t, bank.Effects(), 1)
		require.Equal(t, int64(9007199254740993), bank.Effects()[0].In.Order)
	})
}
