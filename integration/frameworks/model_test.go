package frameworks_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"example.com/execlayer"
)

const lastWords = "That is all."

// toolCall is one turn of a scripted model.
type toolCall struct{ name, arguments string }

// truncated, as a call's arguments, makes the turn end at the limit on tokens before it has any.
const truncated = "truncated"

// outage, as a call's arguments, makes the API fail in place of that turn.
const outage = "outage"

// receipt, in a call's arguments, stands for the receipt in the last reply.
const receipt = "RECEIPT"

// offered is a tool as the provider got it.
type offered struct {
	Name, Description string
	Parameters        json.RawMessage
	Strict            bool
}

// scriptedModel speaks OpenAI's and Anthropic's protocols. It makes one tool call
// a turn, each under a new id, and then says lastWords.
type scriptedModel struct {
	url    string
	client *http.Client // it can reach nothing else

	mu      sync.Mutex
	script  []toolCall
	turn    int
	tools   []offered
	replies []execlayer.Reply // the tool results that it was sent
}

func newModel(t *testing.T, script ...toolCall) *scriptedModel {
	m := &scriptedModel{script: script}
	server := httptest.NewTLSServer(m)
	t.Cleanup(server.Close)
	m.url, m.client = server.URL, server.Client()
	m.client.Transport.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != server.Listener.Addr().String() {
			return nil, fmt.Errorf("the SDK asked for %s, and not for the scripted model", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return m
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.listen(r); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	anthropic, done := r.URL.Path == "/v1/messages", m.turn == len(m.script)
	if !done && m.turn > 0 {
		m.script[m.turn].arguments = strings.ReplaceAll(m.script[m.turn].arguments, receipt, m.replies[m.turn-1].Receipt)
	}
	switch {
	case !done && m.script[m.turn].arguments == outage:
		w.Header().Set("X-Should-Retry", "false")
		http.Error(w, `{"error":{"message":"overloaded"}}`, http.StatusInternalServerError)
	case done && anthropic:
		fmt.Fprintf(w, `{"type":"message","role":"assistant","stop_reason":"end_turn","content":[{"type":"text","text":%q}]}`, lastWords)
	case done:
		fmt.Fprintf(w, `{"choices":[{"finish_reason":"stop","message":{"role":"assistant","content":%q}}]}`, lastWords)
	case m.script[m.turn].arguments == truncated && anthropic:
		fmt.Fprintf(w, `{"type":"message","role":"assistant","stop_reason":"max_tokens","content":[{"type":"text","text":%q},{"type":"tool_use","id":"cut","name":%q,"input":{}}]}`,
			lastWords, m.script[m.turn].name)
	case m.script[m.turn].arguments == truncated:
		fmt.Fprintf(w, `{"choices":[{"finish_reason":"length","message":{"role":"assistant","content":%q,"tool_calls":[{"id":"cut","type":"function","function":{"name":%q,"arguments":""}}]}}]}`,
			lastWords, m.script[m.turn].name)
	case anthropic:
		fmt.Fprintf(w, `{"type":"message","role":"assistant","stop_reason":"tool_use","content":[{"type":"tool_use","id":"call_%d","name":%q,"input":%s}]}`,
			m.turn, m.script[m.turn].name, m.script[m.turn].arguments)
	default:
		fmt.Fprintf(w, `{"choices":[{"finish_reason":"tool_calls","message":{"role":"assistant","tool_calls":[{"id":"call_%d","type":"function","function":{"name":%q,"arguments":%q}}]}}]}`,
			m.turn, m.script[m.turn].name, m.script[m.turn].arguments)
	}
	m.turn++
}

// listen notes the tools on offer, and the result of the last turn's call.
func (m *scriptedModel) listen(r *http.Request) error {
	var request struct {
		Tools []struct {
			Name, Description string
			InputSchema       json.RawMessage `json:"input_schema"`
			Function          *offered
		}
		Messages []struct {
			CallID  string `json:"tool_call_id"`
			Content json.RawMessage
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	m.tools = nil
	for _, tool := range request.Tools {
		m.tools = append(m.tools, *cmp.Or(tool.Function, &offered{Name: tool.Name, Description: tool.Description, Parameters: tool.InputSchema}))
	}
	if err := refuse(m.tools); err != nil {
		return err
	}
	if m.turn == 0 {
		return nil
	}
	last := request.Messages[len(request.Messages)-1]
	var result string
	var blocks []struct {
		CallID  string `json:"tool_use_id"`
		Content []struct{ Text string }
	}
	if json.Unmarshal(last.Content, &blocks) == nil {
		last.CallID, result = blocks[0].CallID, blocks[0].Content[0].Text
	} else if err := json.Unmarshal(last.Content, &result); err != nil {
		return err
	}
	if last.CallID != fmt.Sprint("call_", m.turn-1) {
		return fmt.Errorf("turn %d has a result for %q", m.turn, last.CallID)
	}
	m.replies = append(m.replies, execlayer.Reply{})
	return json.Unmarshal([]byte(result), &m.replies[m.turn-1])
}

func (m *scriptedModel) statuses() (all []execlayer.Status) {
	for _, reply := range m.replies {
		all = append(all, reply.Status)
	}
	return all
}
