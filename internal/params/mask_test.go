package params_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/params"
)

func TestMaskHidesOnlyTheSecrets(t *testing.T) {
	t.Parallel()
	masked, secrets := params.Mask(
		[]byte(`{"id":9007199254740993,"TOKEN":"t0k","cards":[{"pin":1234,"n":1.50},{"pin":null}],"a.b":{"x":["longest",true,""]}}`),
		[]string{"token", "cards.pin", "a.b"})
	//nolint:testifylint // JSONEq would round the digits
	require.Equal(t, `{"id":9007199254740993,"TOKEN":"[secret]","cards":[{"pin":"[secret]","n":1.50},{"pin":null}],"a.b":"[secret]"}`, string(masked))
	require.ElementsMatch(t, []string{"longest", "1234", "t0k"}, secrets)

	masked, _ = params.Mask([]byte(`{"token":"t0k",`), []string{"token"})
	require.Equal(t, `"[secret]"`, string(masked))
}

func TestUnmaskNeverMovesASecretToANeighbour(t *testing.T) {
	t.Parallel()
	original := []byte(`{"token":"t","to":[{"n":"a","pin":1},{"n":"b","pin":2}]}`)
	paths := []string{"token", "to.pin"}
	for edited, want := range map[string]string{
		`{"token":"[secret]","note":"[secret]"}`:                         `{"token":"t","note":"[secret]"}`,
		`{"token":"new"}`:                                                `{"token":"new"}`,
		`{"to":[{"pin":"[secret]","n":"b"}]}`:                            `{"to":[{"n":"b","pin":2}]}`,
		`{"to":[{"n":"b","pin":"[secret]"},{"n":"a","pin":"[secret]"}]}`: `{"to":[{"n":"b","pin":2},{"n":"a","pin":1}]}`,
		`{"to":[{"n":"a","pin":"[secret]"},{"n":"B","pin":"[secret]"}]}`: `{"to":[{"n":"a","pin":1},{"n":"B","pin":2}]}`,
		`{"to":[{"n":"B","pin":"[secret]"}]}`:                            "",
		`{"to":[{"n":"b","pin":"[secret]"},{"n":"c","pin":"[secret]"}]}`: "",
	} {
		got, err := params.Unmask([]byte(edited), original, paths)
		if want == "" {
			require.ErrorContains(t, err, "type the value itself", edited)
			continue
		}
		require.NoError(t, err)
		require.JSONEq(t, want, string(got))
	}
}

func TestCheckFieldsToleratesWhatOutputsMayHold(t *testing.T) {
	t.Parallel()
	type out struct {
		*audit
		Lines []line `json:"lines"`
		Extra map[string]any
		Conn  chan int `json:"-"`
	}
	require.NoError(t, params.CheckFields[[]*out]([]string{"by", "lines.note", "Extra.a.b"}))
	require.NoError(t, params.CheckFields[json.RawMessage]([]string{"any.thing"}))
	require.ErrorContains(t, params.CheckFields[out]([]string{"lines.notes"}), `"lines.notes" names no field`)
	require.ErrorContains(t, params.CheckFields[string]([]string{"token"}), `"token" names no field`)
}
