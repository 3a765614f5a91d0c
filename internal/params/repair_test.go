package params_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/params"
)

type shipment struct {
	Unit   string            `json:"unit" jsonschema:"enum=eur,enum=usd"`
	Notify bool              `json:"notify,omitempty"`
	Cents  int               `json:"cents,omitempty"`
	Speed  string            `json:"speed,omitempty" jsonschema:"enum=fast,enum=slow"`
	At     *time.Time        `json:"at"`
	Email  string            `json:"email,omitempty" jsonschema:"format=email"`
	Filter string            `json:"filter,omitempty" jsonschema:"minLength=1"`
	Note   string            `json:"note,omitempty"`
	Lines  []parcel          `json:"lines,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

type parcel struct {
	Gift bool `json:"gift"`
}

// eachWay gives one tool as a struct, with its schema inferred or given, as a map and as raw JSON.
func eachWay(t *testing.T) map[string]*params.Spec {
	inferred := spec[shipment](t, "", params.Fields{})
	schema := string(inferred.Schema())
	return map[string]*params.Spec{
		"inferred": inferred,
		"given":    spec[shipment](t, schema, params.Fields{}),
		"map":      spec[map[string]any](t, schema, params.Fields{}),
		"raw":      spec[json.RawMessage](t, schema, params.Fields{}),
	}
}

func TestAValueWithOneReadingIsTheSameCallAsThatReading(t *testing.T) {
	t.Parallel()
	for way, s := range eachWay(t) {
		for sent, meant := range map[string]string{
			`"notify":"false"`:                         `"notify":false`,
			`"notify":"True","cents":"249"`:            `"notify":true,"cents":249`,
			`"speed":"","at":"","email":"","note":""`:  `"note":""`,
			`"lines":"[{\"gift\":\"true\"}]"`:          `"lines":[{"gift":true}]`,
			`"lines":["{\"gift\":false}"],"speed":""`:  `"lines":[{"gift":false}]`,
			`"labels":"{\"a\":\"true\"}","note":"[1]"`: `"labels":{"a":"true"},"note":"[1]"`,
		} {
			require.Equal(t, parse(t, s, `{"unit":"eur",`+meant+`}`), parse(t, s, `{"unit":"eur",`+sent+`}`), "%s: %s", way, sent)
		}
		plain := parse(t, s, `{"unit":"eur"}`)
		require.Equal(t, plain.Digest, parse(t, s, `{"unit":"eur","notify":null,"speed":null,"at":null,"lines":null}`).Digest, way)
		require.Equal(t, plain, parse(t, s, `"{\"unit\":\"eur\"}"`), way)
	}
}

func TestAValueWithNoSureReadingIsRefused(t *testing.T) {
	t.Parallel()
	for way, s := range eachWay(t) {
		for sent, want := range map[string]string{
			`"notify":"yes"`:                      "notify must be a boolean, not a string",
			`"notify":1`:                          "notify must be a boolean, not a number",
			`"cents":""`:                          "cents must be an integer, not a string",
			`"note":1.0`:                          "note must be a string, not a number",
			`"filter":""`:                         "filter must have at least 1 character",
			`"labels":{"a":null}`:                 "labels.a must be a string, not null",
			`"lines":[null]`:                      "lines[0] must be an object, not null",
			`"lines":"{}"`:                        "lines must be an array, not a string",
			`"lines":"[{\"gift\":1,\"gift\":2}]"`: "lines must be an array, not a string",
			`"lines":"[{\"GIFT\":true}]"`:         `write "gift"`,
		} {
			require.Contains(t, refusal(t, s, `{"unit":"eur",`+sent+`}`), want, way)
		}
		require.Regexp(t, "^unit (is required|must be one of)", refusal(t, s, `{"unit":""}`), way)
		require.Regexp(t, "^unit is required", refusal(t, s, `{"unit":null}`), way)
	}
}

func TestOptionalMembersOfTypedMapsAndOfTypesThatDecodeThemselves(t *testing.T) {
	t.Parallel()
	require.JSONEq(t, `{"b":"x"}`, string(parse(t, spec[map[string]string](t, "", params.Fields{}), `{"a":null,"b":"x"}`).JSON))
	s := spec[struct {
		ID     uuid.UUID `json:"id,omitzero"`
		Amount money     `json:"amount,omitzero"`
	}](t, "", params.Fields{})
	require.JSONEq(t, `{}`, string(parse(t, s, `{"id":""}`).JSON))
	require.Contains(t, refusal(t, s, `{"amount":""}`), "amount is not valid")
}

func TestAUnionIsRepairedOnlyIfItsBranchesAgree(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, `{"properties":{
		"flag":{"anyOf":[{"type":"boolean"},{"type":"null"}]}, "mode":{"anyOf":[{"enum":["auto"]},{"type":"boolean"}]},
		"speed":{"anyOf":[{"enum":["fast"]},{"type":"null"}]}, "either":{"type":["string","boolean"]},
		"pair":{"anyOf":[
			{"properties":{"a":{"type":"boolean"},"b":{"type":"string"}}},
			{"properties":{"a":{"type":"string"},"b":{"type":"boolean"}}}]},
		"number":{"anyOf":[
			{"properties":{"a":{"type":"integer"},"b":{"type":"string"}}},
			{"properties":{"a":{"type":"string"},"b":{"type":"boolean"}}}]}}}`, params.Fields{})
	require.JSONEq(t, `{"flag":false,"mode":true,"either":"true"}`,
		string(parse(t, s, `{"flag":"false","mode":"true","speed":"","either":"true"}`).JSON))
	require.JSONEq(t, `{"flag":null}`, string(parse(t, s, `{"flag":null}`).JSON))
	require.Equal(t, "pair matches none of the allowed forms (a must be a boolean, not a string, or b must be a boolean, not a string)",
		refusal(t, s, `{"pair":{"a":"true","b":"true"}}`))
	// Ledgers hold intents that were read this way.
	require.JSONEq(t, `{"number":{"a":1,"b":"true"}}`, string(parse(t, s, `{"number":{"a":"1","b":"true"}}`).JSON))
}

func TestKeyFieldsAndLimitsApplyToWhatAStringHeld(t *testing.T) {
	t.Parallel()
	s := spec[everything](t, "", params.Fields{Key: []string{"nested.by"}})
	require.Equal(t, parse(t, s, `{"nested":{"by":"a"}}`), parse(t, s, `{"nested":"{\"by\":\"a\"}"}`))
	deep := strings.Repeat(`{\"next\":`, params.MaxDepth-1) + "{}" + strings.Repeat("}", params.MaxDepth-1)
	require.Contains(t, refusal(t, s, `{"next":"`+deep+`"}`), "limit of 64 levels")
}

func TestAReceiptSurvivesRepair(t *testing.T) {
	t.Parallel()
	const sent = `{"unit":"eur","speed":"","notify":"true","execlayer_separate_from":"4be1"}`
	for way, s := range eachWay(t) {
		args, err := s.Parse([]byte(sent))
		require.NoError(t, err)
		require.Equal(t, "4be1", args.Receipt, way)
		require.JSONEq(t, `{"unit":"eur","notify":true}`, string(args.JSON), way)
		require.Contains(t, string(params.NewLenient(s.Schema()).Read([]byte(sent))), `"notify":true,"execlayer_separate_from":"4be1"`)
	}
}

func TestNullableAllowsNull(t *testing.T) {
	t.Parallel()
	const schema = `{"required":["a/b c","unit","ref"],"$defs":{"n":{"type":"integer"}},"properties":{
		"a/b c":{"type":"string","nullable":true}, "unit":{"type":"string","enum":["eur"],"nullable":true},
		"ref":{"allOf":[{"$ref":"#/$defs/n"}],"nullable":true}, "list":{"items":{"$ref":"#/$defs/n"}}}}`
	type in struct {
		A    *string `json:"a/b c"`
		Unit *string `json:"unit"`
		Ref  *int    `json:"ref"`
		List []any   `json:"list,omitempty"`
	}
	for _, s := range []*params.Spec{spec[json.RawMessage](t, schema, params.Fields{}), spec[in](t, schema, params.Fields{})} {
		const nulls = `{"a/b c":null,"unit":null,"ref":null}`
		require.JSONEq(t, nulls, string(parse(t, s, nulls).JSON))
		require.Equal(t, `list[0] must be an integer, not null; unit must be one of ["eur"]`,
			refusal(t, s, `{"a/b c":"","unit":"gbp","ref":"1","list":[null]}`))
		require.JSONEq(t, schema, string(s.Schema()))
	}
	// Read as OpenAPI, null would match both branches. Ledgers hold such calls.
	s := spec[json.RawMessage](t, `{"properties":{"a":{"oneOf":[{"type":"string","nullable":true},{"type":"null"}]}}}`, params.Fields{})
	require.JSONEq(t, `{"a":null}`, string(parse(t, s, `{"a":null}`).JSON))
}

func TestLenientReadsAsAServerWillAndRefusesNothing(t *testing.T) {
	t.Parallel()
	l := params.NewLenient([]byte(`{"type":"object","required":["absent"],"additionalProperties":false,"properties":{
		"id":{"type":"integer"}, "force":{"anyOf":[{"type":"boolean"},{"type":"null"}]}, "name":{"type":"string"},
		"speed":{"enum":["fast"]}, "rows":{"type":"array","items":{"properties":{"n":{"type":"number","maximum":1}}}}}}`))
	for sent, want := range map[string]string{
		`{"id":"48291","force":"true","name":48291}`:    `{"id":48291,"force":true,"name":"48291"}`,
		`{"id":" +048_291 ","force":"Yes"}`:             `{"id":48291,"force":true}`,
		`{"force":1,"ID":1.50,"speed":"","id":null}`:    `{"force":true,"ID":1.50,"speed":"","id":null}`,
		`{"rows":"[{\"n\":\"-02.50\"},{\"n\":\"7\"}]"}`: `{"rows":[{"n":-2.5},{"n":7}]}`,
	} {
		require.Equal(t, want, string(l.Read([]byte(sent))))
	}
	for _, sent := range []string{``, `null`, `[1]`, `{"id":`, `{ "id": 1.0, "force": "maybe", "name": "7" }`, `{"id":"1","id":"2"}`} {
		require.Equal(t, sent, string(l.Read([]byte(sent))))
	}
	for _, schema := range []string{``, `{`, `{"type":"thing"}`, `{"$ref":"https://example.com/schema"}`} {
		require.JSONEq(t, `{"id":"1"}`, string(params.NewLenient([]byte(schema)).Read([]byte(`{"id":"1"}`))))
	}
}
