package frameworks_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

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

// recipe answers one user message.
type recipe func(context.Context, *scriptedModel, *execlayer.Layer) (string, error)

func (m *scriptedModel) openAI() openai.Client {
	return openai.NewClient(openaioption.WithBaseURL(m.url), openaioption.WithHTTPClient(m.client), openaioption.WithAPIKey("test"))
}

const strictMode = "openai-go, strict"

var recipes = map[string]recipe{
	"openai-go": func(ctx context.Context, m *scriptedModel, l *execlayer.Layer) (string, error) {
		return frameworks.OpenAI(ctx, m.openAI(), "scripted", l, prompt)
	},
	strictMode: func(ctx context.Context, m *scriptedModel, l *execlayer.Layer) (string, error) {
		return frameworks.OpenAIStrict(ctx, m.openAI(), "scripted", l, prompt)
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
}

// agent is a layer and the recipe that drives it.
type agent struct {
	t      *testing.T
	layer  *execlayer.Layer
	clock  *execlayertest.Clock
	recipe recipe
}

func newAgent(t *testing.T, r recipe) agent {
	clock := execlayertest.NewClock()
	l, err := execlayer.Open(filepath.Join(t.TempDir(), "agent.db"), execlayer.Config{Clock: clock, NoWorker: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return agent{t, l, clock, r}
}

func withEachAgent(t *testing.T, test func(*testing.T, agent)) {
	for name, r := range recipes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newAgent(t, r))
		})
	}
}

// answer takes a user's message through a model that follows script.
func (a agent) answer(message string, script ...toolCall) *scriptedModel {
	m := newModel(a.t, script...)
	said, err := a.recipe(execlayer.WithRequest(a.t.Context(), execlayer.Request{ID: message, Conversation: "chat"}), m, a.layer)
	require.NoError(a.t, err)
	require.Equal(a.t, lastWords, said)
	return m
}

// wrap adds the tool "act".
func (a agent) wrap(declare func(*service) tool) *service {
	s := &service{Clock: a.clock, Output: func(n int, _ args) string { return fmt.Sprint("effect ", n) }}
	declared := declare(s)
	declared.Name, declared.Run = "act", s.Run
	execlayer.MustWrap(a.layer, declared)
	return s
}

func withEachSDK(t *testing.T, test func(*testing.T, run)) {
	withEachAgent(t, func(t *testing.T, a agent) {
		test(t, func(declare func(*service) tool, script ...toolCall) (*service, *scriptedModel) {
			s, m := a.wrap(declare), a.answer("message-1", script...)
			if !m.tools[0].Strict {
				require.JSONEq(t, string(a.layer.Tools()[0].Schema), string(m.tools[0].Parameters))
			}
			return s, m
		})
	})
}

func TestAnEmailThatTimesOutAndIsRewordedIsSentOnce(t *testing.T) {
	t.Parallel()
	withEachSDK(t, func(t *testing.T, run run) {
		mail, model := run(func(s *service) tool {
			s.Script(execlayertest.Hang)
			return tool{ConfirmRepeats: 10 * time.Minute}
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
		bank, model := run(func(*service) tool { return tool{ConfirmRepeats: 10 * time.Minute} },
			toolCall{"invented", `{}`}, toolCall{"act", `{"order":1,"order":2,"text":""}`}, toolCall{"act", `{"order":9007199254740993,"text":""}`})
		require.Equal(t, []execlayer.Status{execlayer.Invalid, execlayer.Invalid, execlayer.Succeeded}, model.statuses())
		require.Contains(t, string(model.tools[0].Parameters), "9007199254740993")
		require.Len(t, bank.Effects(), 1)
		require.Equal(t, int64(9007199254740993), bank.Effects()[0].In.Order)
	})
}
