package machine

import (
	"math/bits"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// recordFields returns the fields of Record and of the ledger.Record in it.
func recordFields() (fields []reflect.StructField) {
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Record]()) {
		if !f.Anonymous {
			fields = append(fields, f)
		}
	}
	return fields
}

// makeNonZero gives v some value other than its zero.
func makeNonZero(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("x")
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Array:
		makeNonZero(v.Index(0))
	case reflect.Struct:
		if v.Type() == reflect.TypeOf(start) {
			v.Set(reflect.ValueOf(start))
		} else {
			makeNonZero(v.Field(0))
		}
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

func TestEveryFieldHasOneLifetime(t *testing.T) {
	t.Parallel()
	const spans = perAttempt | perRound | perIntent
	for _, f := range recordFields() {
		var from Record
		makeNonZero(reflect.ValueOf(&from).Elem().FieldByIndex(f.Index))
		var life lifetime
		for bit := lifetime(1); bit != 0; bit <<= 1 {
			var to Record
			if to.take(&from, bit); !reflect.ValueOf(to).IsZero() {
				require.Equal(t, from, to, "a line in Record.take copies %s to another field", f.Name)
				life |= bit
			}
		}
		require.Equal(t, 1, bits.OnesCount(uint(life&spans)), "%s needs one line in Record.take, with one of perAttempt, perRound and perIntent", f.Name)
		require.LessOrEqual(t, bits.OnesCount(uint(life&^spans)), 1, "%s has two rules for erasure", f.Name)
	}
}

func TestResettingFieldsDoesNotAllocate(t *testing.T) {
	var r Record
	require.Zero(t, testing.AllocsPerRun(100, func() { r.reset(perAttempt | erased) }))
}
