package params

import (
	"encoding/json"
	"reflect"
)

// Encode is Spec.Encode for a type with no key fields, which New need not accept.
func Encode[In any](in In) (json.RawMessage, error) { return encode(reflect.ValueOf(&in)) }
