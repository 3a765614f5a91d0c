package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/policy"
)

// This file reads the Field=value pairs of a script. It finds fields by
// reflection, so a new one needs no code here.

// constants are the names of each enumeration's values, from zero.
var constants = map[reflect.Type][]string{
	reflect.TypeFor[Verb]():         {"Rest", "Send", "Run", "Look", "Recheck", "Wait", "Watch"},
	reflect.TypeFor[Verdict]():      {"Begin", "Join", "Conflict"},
	reflect.TypeFor[Hold]():         {"Free", "Held", "Unsure"},
	reflect.TypeFor[mark.Kind]():    {"None", "NotApplied", "Refused", "RefusedUnderKey", "Accepted", "Partial"},
	reflect.TypeFor[policy.Level](): {"Deny", "Read", "Suggest", "Draft", "RequireApproval", "Execute"},
}

var words = regexp.MustCompile(`(?:"[^"]*"|\S)+`)

// eachPair calls do with the field of *target that each pair names.
func eachPair(target any, pairs string, do func(path string, field reflect.Value, text string) error) error {
	var errs []error
	for _, pair := range words.FindAllString(pairs, -1) {
		path, text, ok := strings.Cut(pair, "=")
		if !ok {
			text = "true"
		}
		field, err := find(reflect.ValueOf(target).Elem(), path)
		if err == nil {
			err = do(path, field, strings.Trim(text, `"`))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", pair, err))
		}
	}
	return errors.Join(errs...)
}

// find follows a path such as Approval.Approvers.0.Note. It copies the pointers
// and slices on the way, so that setting the field cannot change a saved record.
func find(v reflect.Value, path string) (reflect.Value, error) {
	for name := range strings.SplitSeq(path, ".") {
		if v.Kind() == reflect.Pointer {
			p := reflect.New(v.Type().Elem())
			if !v.IsNil() {
				p.Elem().Set(v.Elem())
			}
			v.Set(p)
			v = p.Elem()
		}
		switch i, err := strconv.Atoi(name); {
		case err == nil && v.Kind() == reflect.Slice:
			n := max(v.Len(), i+1)
			s := reflect.MakeSlice(v.Type(), n, n)
			reflect.Copy(s, v)
			v.Set(s)
			v = s.Index(i)
		case v.Kind() == reflect.Struct && v.FieldByName(name).IsValid():
			v = v.FieldByName(name)
		default:
			return v, fmt.Errorf("%s has no field %s", v.Type(), name)
		}
	}
	return v, nil
}

func (w *world) assign(target any, pairs string) error {
	return eachPair(target, pairs, func(_ string, field reflect.Value, text string) error { return w.parse(field, text) })
}

func (w *world) expect(out *outcome, pairs string) error {
	return eachPair(out, pairs, func(path string, got reflect.Value, text string) error {
		want := reflect.New(got.Type()).Elem()
		if err := w.parse(want, text); err != nil {
			return err
		}
		if reflect.DeepEqual(want.Interface(), got.Interface()) || path == "Error" && text != "" && strings.Contains(out.Error, text) {
			return nil
		}
		return errors.New("got " + show(got))
	})
}

func show(v reflect.Value) string {
	if t, ok := v.Interface().(time.Time); ok && !t.IsZero() {
		return t.Sub(start).String()
	}
	if names, ok := constants[v.Type()]; ok && int(v.Int()) < len(names) {
		return names[v.Int()]
	}
	return fmt.Sprintf("%+v", v)
}

// parse sets v to the value that text spells.
func (w *world) parse(v reflect.Value, text string) (err error) {
	v.SetZero()
	if text == "none" {
		return nil
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Duration:
		*p, err = time.ParseDuration(text)
	case *time.Time:
		var d time.Duration
		d, err = time.ParseDuration(text)
		*p = start.Add(d)
	case *Digest:
		copy(p[:], text)
	case *json.RawMessage:
		*p = []byte(text)
	case *[]byte:
		*p = []byte(text)
	case *Record:
		var ok bool
		if *p, ok = w.saved[text]; !ok {
			err = fmt.Errorf("no record was saved as %q", text)
		}
	default:
		err = w.parseByKind(v, text)
	}
	return err
}

func (w *world) parseByKind(v reflect.Value, text string) error {
	switch i := slices.Index(constants[v.Type()], text); {
	case i >= 0:
		v.SetInt(int64(i))
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return w.parse(v.Elem(), text)
	case v.Kind() == reflect.Slice:
		for item := range strings.SplitSeq(text, ",") {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			if err := w.parse(v.Index(v.Len()-1), item); err != nil {
				return err
			}
		}
	default: // a number or a bool
		return json.Unmarshal([]byte(text), v.Addr().Interface())
	}
	return nil
}
