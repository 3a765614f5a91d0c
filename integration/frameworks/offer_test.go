package frameworks_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
)

// refuse returns the error with which a provider would reject these tools.
func refuse(tools []offered) error {
	names := map[string]bool{}
	for _, tool := range tools {
		if names[tool.Name] || !regexp.MustCompile(`^[a-zA-Z_][\w-]{0,63}$`).MatchString(tool.Name) {
			return fmt.Errorf("the name %q is invalid or repeated", tool.Name)
		}
		names[tool.Name] = true
		root, err := compile(tool.Parameters)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", tool.Name, err)
		case root.DraftVersion != 2020 || root.Types == nil || root.Properties == nil:
			return fmt.Errorf("%s is not an object with properties, in draft 2020-12", tool.Name)
		case len(root.AllOf)+len(root.AnyOf)+len(root.OneOf) > 0 || root.Not != nil || root.Ref != nil:
			return fmt.Errorf("%s has a union at its root", tool.Name)
		case tool.Strict && !isStrict(root, map[*jsonschema.Schema]bool{}):
			return fmt.Errorf("%s is not strict: %s", tool.Name, tool.Parameters)
		}
	}
	return nil
}

func compile(schema json.RawMessage) (*jsonschema.Schema, error) {
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	if err := c.AddResource("tool:///offered", doc); err != nil {
		return nil, err
	}
	return c.Compile("tool:///offered")
}

func isStrict(s *jsonschema.Schema, seen map[*jsonschema.Schema]bool) bool {
	if s == nil || seen[s] {
		return true
	}
	seen[s] = true
	inside := append(slices.Clone(s.AnyOf), s.Ref, s.Items2020)
	for _, property := range s.Properties {
		inside = append(inside, property)
	}
	object := s.Types != nil && slices.Contains(s.Types.ToStrings(), "object")
	return (s.Types != nil || s.Ref != nil || s.AnyOf != nil) && s.OneOf == nil && s.AllOf == nil &&
		(!object || s.AdditionalProperties == false && len(s.Required) == len(s.Properties)) &&
		!slices.ContainsFunc(inside, func(sub *jsonschema.Schema) bool { return !isStrict(sub, seen) })
}

// raw adds a tool that takes JSON, and returns the arguments of its effects.
func (a agent) raw(name, schema string) *[]string {
	effects := new([]string)
	execlayer.MustWrap(a.layer, execlayer.Tool[json.RawMessage, string]{Name: name, Schema: json.RawMessage(schema),
		Run: func(_ context.Context, in json.RawMessage) (string, error) {
			*effects = append(*effects, string(in))
			return "done", nil
		}})
	return effects
}

func requireAllows(t *testing.T, tool offered, arguments string, allowed bool) {
	t.Helper()
	schema, err := compile(tool.Parameters)
	require.NoError(t, err)
	v, err := jsonschema.UnmarshalJSON(strings.NewReader(arguments))
	require.NoError(t, err)
	require.Equal(t, allowed, schema.Validate(v) == nil, "%s against %s", arguments, tool.Parameters)
}

func TestEveryToolHasANameThatProvidersTake(t *testing.T) {
	t.Parallel()
	withEachAgent(t, func(t *testing.T, a agent) {
		var effects []*[]string
		for _, name := range []string{"3ds check", "billing refund", "billing.refund", "billing_refund", "mail.send", strings.Repeat("x", 100)} {
			effects = append(effects, a.raw(name, ""))
		}
		var script []toolCall
		for i, tool := range a.answer("message-1").tools {
			script = append(script, toolCall{tool.Name, fmt.Sprintf(`{"n":%d}`, i)})
		}
		require.Equal(t, []string{"billing_refund", "mail_send"}, []string{script[3].name, script[4].name})
		a.answer("message-2", script...)
		for i, made := range effects {
			require.Equal(t, []string{script[i].arguments}, *made)
		}
	})
}

func TestAUnionAtTheRootIsDescribedAndStillEnforced(t *testing.T) {
	t.Parallel()
	type contact struct {
		Email string `json:"email,omitempty" jsonschema:"oneof_required=mail"`
		Phone string `json:"phone,omitempty" jsonschema:"oneof_required=sms"`
	}
	withEachAgent(t, func(t *testing.T, a agent) {
		var sent []contact
		execlayer.MustWrap(a.layer, execlayer.Tool[contact, string]{Name: "notify", Run: func(_ context.Context, in contact) (string, error) {
			sent = append(sent, in)
			return "sent", nil
		}})
		m := a.answer("message-1", toolCall{"notify", `{"email":"a","phone":"b"}`}, toolCall{"notify", `{"email":"a","phone":null}`})
		require.Equal(t, []execlayer.Status{execlayer.Invalid, execlayer.Succeeded}, m.statuses())
		require.Equal(t, []contact{{Email: "a"}}, sent)
		require.Contains(t, m.tools[0].Description, `"required":["phone"]`)
	})
}

func TestSchemasOfOtherDialectsMeanTheSameToAProvider(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ schema, good, bad string }{
		"definitions": {`{"$schema":"http://json-schema.org/draft-07/schema#","$ref":"#/definitions/order","definitions":{
			"order":{"type":"object","required":["line"],"properties":{"line":{"$ref":"#/definitions/line"}}},
			"line":{"type":"object","required":["definitions"],"properties":{"definitions":{"type":"integer"}}}}}`,
			`{"line":{"definitions":1}}`, `{"line":{"definitions":"x"}}`},
		"draft-04": {`{"$schema":"http://json-schema.org/draft-04/schema#","properties":{
			"at":{"type":"array","items":[{"type":"number","minimum":0,"exclusiveMinimum":true}]}}}`, `{"at":[1]}`, `{"at":[0]}`},
		"nullable": {`{"type":"object","required":["a"],"properties":{"a":{"type":"string","nullable":true}}}`, `{"a":null}`, `{"a":1}`},
		"branches": {`{"anyOf":[{"properties":{"by":{"const":"card"},"n":{"type":"integer"}}},
			{"properties":{"by":{"const":"bank"},"m":{"$ref":"#/anyOf/0/properties/n"}}}]}`, `{"by":"bank","m":1}`, `{"by":"bank","m":"x"}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withEachAgent(t, func(t *testing.T, a agent) {
				effects := a.raw("act", c.schema)
				m := a.answer("message-1", toolCall{"act", c.good})
				requireAllows(t, m.tools[0], c.good, true)
				requireAllows(t, m.tools[0], c.bad, false)
				require.Equal(t, []string{c.good}, *effects)
			})
		})
	}
}

func TestStrictModeLetsAModelLeaveAnOptionalMemberOut(t *testing.T) {
	t.Parallel()
	a := newAgent(t, recipes[strictMode])
	effects := a.raw("act", `{"type":"object","required":["id"],"properties":{"id":{"type":"integer","minimum":1},
		"speed":{"type":"string","enum":["fast"]}, "lines":{"type":"array","items":{"type":"object","properties":{"note":{"type":"string"}}}}}}`)
	a.raw("null_clears_it", `{"properties":{"note":{"type":["string","null"]}}}`)
	a.raw("takes_a_map", `{"properties":{"labels":{"type":"object","additionalProperties":{"type":"string"}}}}`)
	a.raw("takes_anything", "")

	const sent = `{"id":1,"speed":null,"lines":[{"note":null}]}`
	m := a.answer("message-1", toolCall{"act", sent})
	for _, tool := range m.tools {
		require.Equal(t, tool.Name == "act", tool.Strict, tool.Name)
	}
	requireAllows(t, m.tools[0], sent, true)
	require.Equal(t, []string{`{"id":1,"lines":[{}]}`}, *effects)
}

func TestACallThatWasCutShortDoesNotRun(t *testing.T) {
	t.Parallel()
	withEachAgent(t, func(t *testing.T, a agent) {
		effects := a.raw("delete_drafts", `{"properties":{"older_than":{"type":"string"}}}`)
		a.answer("message-1", toolCall{"delete_drafts", truncated})
		require.Empty(t, *effects)
	})
}
