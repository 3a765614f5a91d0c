package wire

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"
)

type kind uint8

const (
	kindBool kind = iota
	kindInt
	kindUint
	kindDuration
	kindTime
	kindString
	kindBytes
	kindArray
	kindSlice
	kindMap
	kindPointer
	kindStruct
)

// plan is how one type is stored.
type plan struct {
	kind   kind
	elem   *plan   // of a slice or pointer
	fields []field // of a struct, by number
}

type field struct {
	*plan
	index int // in the Go struct
	slot  int // the tag's number less one
}

// plans maps a reflect.Type to its *plan: a memo of a pure function, not state.
var plans sync.Map

func planFor(t reflect.Type) (*plan, error) {
	if p, ok := plans.Load(t); ok {
		return p.(*plan), nil
	}
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("wire: %s is not a struct", t)
	}
	p, err := planStruct(t, nil)
	if err != nil {
		return nil, fmt.Errorf("wire: %w", err)
	}
	plans.Store(t, p)
	return p, nil
}

// planType refuses a type that is among its own parents, so that the type and
// not the data bounds the decoder's depth.
func planType(t reflect.Type, parents []reflect.Type) (*plan, error) {
	if slices.Contains(parents, t) {
		return nil, fmt.Errorf("%s contains itself", t)
	}
	switch k := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return &plan{kind: kindTime}, nil
	case t == reflect.TypeFor[time.Duration]():
		return &plan{kind: kindDuration}, nil
	case k == reflect.Bool:
		return &plan{kind: kindBool}, nil
	case reflect.Int <= k && k <= reflect.Int64:
		return &plan{kind: kindInt}, nil
	case reflect.Uint <= k && k <= reflect.Uint64:
		return &plan{kind: kindUint}, nil
	case k == reflect.String:
		return &plan{kind: kindString}, nil
	case k == reflect.Struct:
		return planStruct(t, parents)
	case k == reflect.Map && t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		return &plan{kind: kindMap}, nil
	case k == reflect.Array && t.Elem().Kind() == reflect.Uint8 && t.Len() > 0:
		return &plan{kind: kindArray}, nil
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return &plan{kind: kindBytes}, nil
	case k == reflect.Slice && t.Elem().Kind() != reflect.Bool && t.Elem().Kind() != reflect.Pointer:
		elem, err := planType(t.Elem(), append(parents, t))
		return &plan{kind: kindSlice, elem: elem}, err
	case k == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		elem, err := planType(t.Elem(), append(parents, t))
		return &plan{kind: kindPointer, elem: elem}, err
	}
	return nil, fmt.Errorf("%s cannot be stored", t)
}

func planStruct(t reflect.Type, parents []reflect.Type) (*plan, error) {
	p := &plan{kind: kindStruct}
	for i := range t.NumField() {
		f := t.Field(i)
		tag, ok := f.Tag.Lookup("wire")
		if !ok {
			continue
		}
		n, err := strconv.Atoi(tag)
		switch {
		case err != nil || n < 1 || n > maxField:
			return nil, fmt.Errorf("%s.%s: tag %q is not a number from 1 to %d", t, f.Name, tag, maxField)
		case slices.ContainsFunc(p.fields, func(f field) bool { return f.slot == n-1 }):
			return nil, fmt.Errorf("%s.%s: number %d is taken", t, f.Name, n)
		case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
			return nil, fmt.Errorf("%s.%s is not exported", t, f.Name)
		}
		sub, err := planType(f.Type, append(parents, t))
		if err != nil {
			return nil, fmt.Errorf("%s.%s: %w", t, f.Name, err)
		}
		p.fields = append(p.fields, field{sub, i, n - 1})
	}
	if len(p.fields) == 0 && t.NumField() > 0 {
		return nil, fmt.Errorf("%s has no field with a wire tag, so all of it would be lost", t)
	}
	slices.SortFunc(p.fields, func(a, b field) int { return a.slot - b.slot })
	return p, nil
}
