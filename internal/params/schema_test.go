package params_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/params"
)

type tagged struct {
	Order  int64    `json:"order" jsonschema:"required,minimum=1" jsonschema_description:"The order"`
	Unit   string   `json:"unit" jsonschema:"enum=eur,enum=usd,default=eur,description=Euros, or dollars"`
	Email  string   `json:"email,omitempty" jsonschema:"format=email"`
	Reason string   `json:"reason,omitempty" jsonschema:"why, in words (a = b is fine)"`
	Codes  []string `json:"codes" jsonschema:"minItems=1,uniqueItems=true,pattern=^[a-z]{1\\,3}$"`
	Cents  int      `json:"cents,string,omitempty" jsonschema:"maximum=100"`
	Ratio  *float64 `json:"ratio" jsonschema:"nullable,exclusiveMaximum=0.5" jsonschema_extras:"x-unit=share"`
	Admin  bool     `json:"admin" jsonschema:"-"`
}

func TestBothTagDialectsAreInferred(t *testing.T) {
	t.Parallel()
	s := spec[tagged](t, "", params.Fields{})
	require.JSONEq(t, `{"type":"object","additionalProperties":false,"required":["order","unit","codes"],"properties":{
		"order":{"type":"integer","minimum":1,"description":"The order"},
		"unit":{"type":"string","enum":["eur","usd"],"default":"eur","description":"Euros, or dollars"},
		"email":{"type":"string","format":"email"},
		"reason":{"type":"string","description":"why, in words (a = b is fine)"},
		"codes":{"type":"array","minItems":1,"uniqueItems":true,"items":{"type":"string","pattern":"^[a-z]{1,3}$"}},
		"cents":{"type":"string","maximum":100},
		"ratio":{"anyOf":[{"type":"number","exclusiveMaximum":0.5,"x-unit":"share"},{"type":"null"}]}}}`, string(s.Schema()))

	parse(t, s, `{"order":1,"unit":"eur","codes":["a"],"cents":"100","ratio":null,"admin":false}`)
	require.Equal(t, `admin is not a field; leave it out; cents must be at most 100; codes[1] must match the pattern ^[a-z]{1,3}$; `+
		`email must be a valid email; order must be at least 1; ratio must be less than 0.5; unit must be one of ["eur","usd"]`,
		refusal(t, s, `{"unit":"gbp","order":0,"email":"x","codes":["a","B"],"cents":"101","ratio":0.5,"admin":true}`))
	require.Equal(t, "codes must have at least 1 item; order is required; unit is required", refusal(t, s, `{"codes":null}`))
}

func TestBoundsHoldForADecimalType(t *testing.T) {
	t.Parallel()
	s := spec[struct {
		Amount money `json:"amount" jsonschema:"minimum=0.01"`
	}](t, "", params.Fields{})
	parse(t, s, `{"amount":"0.01"}`)
	require.Equal(t, "amount must be at least 0.01", refusal(t, s, `{"amount":-5}`))
	require.Equal(t, "amount must be at least 0.01", refusal(t, s, `{"amount":"-5"}`))
	require.Equal(t, "amount is required, and must not be null", refusal(t, s, `{"amount":null}`))
}

func TestGroupsOfRequiredFields(t *testing.T) {
	t.Parallel()
	s := spec[struct {
		Email string `json:"email,omitempty" jsonschema:"oneof_required=mail"`
		Phone string `json:"phone,omitempty" jsonschema:"oneof_required=sms"`
	}](t, "", params.Fields{})
	parse(t, s, `{"email":"a","phone":null}`)
	require.Contains(t, refusal(t, s, `{}`), `it needs ["email"], or it needs ["phone"]`)
	require.Contains(t, refusal(t, s, `{"email":"a","phone":"b"}`), "more than one")
}

type (
	tree struct {
		Size     int    `json:"size" jsonschema:"minimum=0"`
		Children []tree `json:"children,omitempty"`
	}
	nest   map[string]nest
	forest struct {
		Left, Right tree
		Nest        nest `json:",omitempty"`
	}
)

func TestRecursiveTypesGiveAWorkingSchema(t *testing.T) {
	t.Parallel()
	inferred := spec[forest](t, "", params.Fields{Ignore: []string{"Left.children.children.size"}})
	for _, s := range []*params.Spec{inferred, spec[json.RawMessage](t, string(inferred.Schema()), params.Fields{})} {
		parse(t, s, `{"Left":{"size":1},"Right":{"size":1,"children":[{"size":"2"}]},"Nest":{"a":{"b":{}}}}`)
		require.Equal(t, "Nest.a.b must be an object, not a number; Right.children[0].size must be at least 0",
			refusal(t, s, `{"Left":{"size":1},"Right":{"size":1,"children":[{"size":-1}]},"Nest":{"a":{"b":1}}}`))
	}
}

func declare[In any](schema string, f params.Fields) error {
	_, err := params.New[In](json.RawMessage(schema), f)
	return err
}

type loop *loop

func TestWrongDeclarationsNameTheField(t *testing.T) {
	t.Parallel()
	var none params.Fields
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
	for want, err := range map[string]error{
		".token is unexported": declare[struct{ Lines []struct{ token string } }]("", none),
		`.Token is tagged json:"-"`: declare[struct {
			Token string `json:"-"`
		}]("", none),
		".Done has type chan int":      declare[struct{ Done chan int }]("", none),
		".Body has the interface type": declare[struct{ Body io.Reader }]("", none),
		".M has map keys":              declare[struct{ M map[float64]int }]("", none),
		"points only to itself":        declare[struct{ L loop }]("", none),
		`share the JSON name "sku"`: declare[struct {
			line
			Code string `json:"sku"`
		}]("", none),
		"from the embedded Time": declare[struct {
			time.Time
			Cents int `json:"cents"`
		}]("", none),
		`"minimun" is not a known keyword`: declare[struct {
			N int `jsonschema:"minimun=1"`
		}]("", none),
		"minimum applies to a number, not a string": declare[struct {
			S string `jsonschema:"minimum=1"`
		}]("", none),
		".S has a bad jsonschema tag": declare[struct {
			S string `jsonschema:"pattern=("`
		}]("", none),
		"make it a field of a struct":                       declare[string]("", none),
		`"SKU" is not one of the JSON names ["note" "sku"]`: declare[line]("", params.Fields{Key: []string{"SKU"}}),
		`ignored field "sku.x"`:                             declare[line]("", params.Fields{Ignore: []string{"sku.x"}}),
		`secret field "a.pin"`: declare[json.RawMessage](`{"properties":{"a":{"items":{"properties":{"PIN":{}}}}}}`,
			params.Fields{Secret: []string{"a.pin"}}),
		"leads through an array":      declare[everything]("", params.Fields{Key: []string{"lines.sku"}}),
		"overlaps":                    declare[everything]("", params.Fields{Key: []string{"nested"}, Ignore: []string{"nested.by"}}),
		"schema cannot be read":       declare[line](`{`, none),
		"schema is not valid":         declare[line](`{"type":"thing"}`, none),
		`must allow "type": "object"`: declare[line](`{"type":"array"}`, none),
		"never loads a URL or a file": declare[line](fmt.Sprintf(`{"$ref":"file://%s"}`, filepath.ToSlash(file)), none),
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestAStringBecomesANumberOnlyWhereTheSchemaDemands(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, `{"$schema":"http://json-schema.org/draft-07/schema#","definitions":{"n":{"type":"integer"}},"properties":{
		"n":{"$ref":"#/definitions/n"}, "list":{"items":{"anyOf":[{"type":"number"},{"type":"null"}]}},
		"level":{"enum":[1,2]}, "either":{"type":["string","integer"]}}}`, params.Fields{})
	require.JSONEq(t, `{"n":249,"list":[1.5,null],"level":2,"either":"007","other":"1"}`,
		string(parse(t, s, `{"n":"249.00","list":["1.50",null],"level":"2","either":"007","other":"1"}`).JSON))
	require.JSONEq(t, `{"either":"7"}`, string(parse(t, s, `{"either":"7"}`).JSON))
	require.Contains(t, refusal(t, s, `{"n":"1.5"}`), "n must be an integer")
}

func TestNilsPassAGivenSchema(t *testing.T) {
	t.Parallel()
	type in struct {
		Tags, More []string
		Limit      *int
	}
	s := spec[in](t, `{"required":["Tags"],"properties":{
		"Tags":{"type":"array"},"More":{"type":"array","minItems":1},"Limit":{"type":"integer"}}}`, params.Fields{})
	roundTrip(t, s, in{})
	require.Equal(t, "Tags is required", refusal(t, s, `{}`))
	requireClasses(t, s, [][]string{{`{"Tags":[]}`, `{"Tags":null,"unseen":1}`}})
}

func TestFaultsReadTheSameEveryTime(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, `{"required":["id"],"additionalProperties":false,"properties":{
		"id":{}, "max":{"maximum":9007199254740992}, "note":{"anyOf":[{"type":"string","maxLength":1},{"type":"null"}]},
		"pay":{"oneOf":[{"properties":{"by":{"const":"card"}},"required":["pan"]},{"properties":{"by":{"const":"bank"}},"required":["iban"]}]},
		"many":{"additionalProperties":{"type":"string"}}}}`, params.Fields{})
	var many strings.Builder
	for i := range 1200 {
		fmt.Fprintf(&many, `"k%d":1,`, i)
	}
	flood := `{"id":1,"many":{` + many.String() + `"z":1}}`
	first := refusal(t, s, flood)
	for range 10 {
		require.Equal(t, "id is required; max must be at most 9007199254740992; note must have at most 1 character; "+
			"pay.iban is required; x is not a field; leave it out",
			refusal(t, s, `{"x":1,"max":9007199254740993,"note":"ab","pay":{"by":"bank"}}`))
		require.Equal(t, first, refusal(t, s, flood))
	}
}

func TestASchemaThatBranchesAtEveryLevelCannotHangACall(t *testing.T) {
	t.Parallel()
	s := spec[json.RawMessage](t, `{"oneOf":[
		{"properties":{"op":{"const":"and"},"of":{"items":{"$ref":"#"}}}},
		{"properties":{"op":{"const":"or"},"of":{"items":{"$ref":"#"}}}}]}`, params.Fields{})
	nested := func(n int) string { return strings.Repeat(`{"op":"or","of":[`, n) + strings.Repeat(`]}`, n) }
	parse(t, s, nested(8))
	require.Contains(t, refusal(t, s, nested(31)), "too deeply nested to check")
}
