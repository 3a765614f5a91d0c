package rpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`

func TestWithChangesNothingElse(t *testing.T) {
	t.Parallel()
	for _, test := range [][2]string{
		{`{ "z":1.0, "a" : {"b":"}\"" } }`, `{ "z":1.0, "a" : {"b":7 } }`},
		{`{"\u0061":{"c":[1,{"b":2}]}}`, `{"\u0061":{"c":[1,{"b":2}],"b":7}}`},
		{`{"a":null}`, `{"a":{"b":7}}`},
		{`{ }`, `{"a":{"b":7}}`},
	} {
		require.Equal(t, test[1], string(Value(test[0]).With(Value("7"), "a", "b")))
	}
}

func TestOversizedMessageIsAnsweredByItsID(t *testing.T) {
	t.Parallel()
	big := `{"text":"` + strings.Repeat(`}\"x`, 1<<19) + `"}`
	r := NewReader(strings.NewReader(`{"result":` + big + `,"id":7}` + "\n" + `{"id":"q","method":"m","params":` + big + "}\n" + ping))
	r.limit = 1 << 20
	for _, want := range []Fault{{ID: Value("7"), IsResponse: true}, {ID: Value(`"q"`)}} {
		_, err := r.Line()
		want.Code, want.Reason = CodeInvalidRequest, "the message is over the limit of 1 MiB"
		require.Equal(t, &want, err)
	}
	m, err := r.Line()
	require.NoError(t, err)
	require.Equal(t, "ping", m.Method)
}

func TestLinesAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	r := NewReader(strings.NewReader("\ufeff" + ping + "\r\n\r\n  " + ping))
	for range 2 {
		m, err := r.Line()
		require.NoError(t, err)
		require.Equal(t, Value(ping), m.Raw)
	}
	_, err := r.Line()
	require.ErrorIs(t, err, io.EOF)
}

func TestEvents(t *testing.T) {
	t.Parallel()
	r := NewReader(strings.NewReader(": hi\n\nid: 1\nretry: 250\ndata:\n\nevent: other\ndata: x\n\n" +
		"event: message\r\nid: 2\r\ndata: {\"id\":1,\r\ndata:\"result\":{}}\r\n\r\nid: 3\ndata: " + ping + "\n"))
	m, err := r.Event()
	require.NoError(t, err)
	require.JSONEq(t, `{"id":1,"result":{}}`, string(m.Raw))
	_, err = r.Event()
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, "2", r.LastEventID, "an event that was cut short must be sent again")
	require.Equal(t, 250*time.Millisecond, r.Retry)
}

func TestHeaderValuesSurvive(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"plain", " padded", "line\r\nX: y", "Zürich", "=?base64?x?="} {
		require.True(t, Mirrors(EncodeHeader(text), text))
		require.Equal(t, text == "plain", EncodeHeader(text) == text)
	}
}

// FuzzFraming checks, for any bytes, that both framings read to the end, give
// only one-line JSON that encoding/json reads as they do, and recover.
func FuzzFraming(f *testing.F) {
	for _, seed := range []string{
		ping, "data: " + ping + "\n\n", `{"id":"\"","result":[{"a":"\\"}] , "x":null}`, `[` + ping + `]`, "\ufeff{}\r\n",
		`{"method":"tools/call","id":-1e3,"params":{"name":"a","arguments":{"n":NaN}}}`, `{"id":1,"METHOD":"x","result":1}`,
		`{"result":"` + strings.Repeat("x", 300) + `","id":1}`, "data:{\ndata:\"method\":\"m\"}\n\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for end, next := range map[string]func(*Reader) (*Message, error){
			"\n" + ping + "\n": (*Reader).Line, "\n\ndata: " + ping + "\n\n": (*Reader).Event,
		} {
			r := NewReader(iotest.HalfReader(io.MultiReader(bytes.NewReader(data), strings.NewReader(end))))
			r.limit = 256
			var last *Message
			for m, err := next(r); !errors.Is(err, io.EOF); m, err = next(r) {
				if bad, ok := errors.AsType[*Fault](err); ok {
					require.True(t, json.Valid(bad.Response().Raw))
					continue
				}
				require.NoError(t, err)
				checkMessage(t, m)
				last = m
			}
			require.Equal(t, Value(ping), last.Raw)
		}
	})
}

func checkMessage(t *testing.T, m *Message) {
	require.False(t, bytes.ContainsAny(m.Raw, "\r\n"))
	var loose struct{ ID, Method, Params json.RawMessage } // it ignores case, and takes the last of two
	require.NoError(t, json.Unmarshal(m.Raw, &loose))
	require.Equal(t, []string{string(loose.ID), Value(loose.Method).Text(), string(loose.Params)}, []string{string(m.ID), m.Method, string(m.Params)})

	edited := m.With(Value("7"), "params", "_meta", "x")
	require.True(t, json.Valid(edited.Raw))
	require.Equal(t, "7", string(edited.Params.Get("_meta", "x")))
	require.Equal(t, m.Params.Get("name"), edited.Params.Get("name"))
}
