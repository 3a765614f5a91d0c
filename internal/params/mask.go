package params

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"example.com/execlayer/internal/canon"
)

const placeholder = "[secret]"

// readDocument parses stored arguments or a stored output.
func readDocument(doc []byte) (canon.Value, error) {
	return canon.Parse(doc, canon.Limits{Bytes: MaxOutput, Depth: 1000, Values: 4 * MaxValues})
}

// Mask replaces the value at each path with the string "[secret]", and returns
// the text of every string and number that it hid. Paths lead
// through arrays and ignore case. A null hides nothing and stays.
//
// A document that cannot be read is hidden whole, since nobody can tell where
// its secrets are. With no paths, or no document, the result is doc itself.
func Mask(doc []byte, paths []string) (masked json.RawMessage, secrets []string) {
	if len(paths) == 0 || len(doc) == 0 {
		return doc, nil
	}
	v, err := readDocument(doc)
	if err != nil {
		return canon.AppendString(nil, placeholder), nil
	}
	secrets = mask(&v, paths, nil)
	return v.Append(make([]byte, 0, len(doc))), secrets
}

func mask(v *canon.Value, paths, secrets []string) []string {
	for i := range v.Items {
		item, rest, hit := &v.Items[i], paths, false
		if v.Kind == canon.Object {
			rest, hit = below(paths, item.Name, strings.EqualFold)
		}
		switch {
		case hit && item.Kind != canon.Null:
			secrets = appendTexts(secrets, item)
			*item = canon.Value{Kind: canon.String, Name: item.Name, Text: placeholder}
		case len(rest) > 0:
			secrets = mask(item, rest, secrets)
		}
	}
	return secrets
}

func appendTexts(texts []string, v *canon.Value) []string {
	if v.Kind != canon.Bool && v.Text != "" {
		texts = append(texts, v.Text)
	}
	for i := range v.Items {
		texts = appendTexts(texts, &v.Items[i])
	}
	return texts
}

// Unmask puts the original value back wherever an edit of a masked document
// still holds "[secret]" at one of the paths.
//
// An array's element is found by its content, so removing or reordering
// elements never moves a secret to a neighbour. An edited element is found by
// its place, if it is the only one edited and nothing has moved. Any other
// placeholder is an error, and the person types the value again.
func Unmask(edited, original []byte, paths []string) (json.RawMessage, error) {
	if len(paths) == 0 {
		return edited, nil
	}
	v, err := readDocument(edited)
	if err != nil {
		return nil, fmt.Errorf("reading the edit: %w", err)
	}
	was, err := readDocument(original)
	if err != nil {
		return nil, fmt.Errorf("reading the original: %w", err)
	}
	if err := unmask(&v, &was, paths); err != nil {
		return nil, err
	}
	return v.Append(nil), nil
}

// unmask restores v from was, which is nil if v has no counterpart.
func unmask(v, was *canon.Value, paths []string) error {
	if v.Kind == canon.Array {
		for i, counterpart := range pair(v, was, paths) {
			if err := unmask(&v.Items[i], counterpart, paths); err != nil {
				return err
			}
		}
		return nil
	}
	for i := range v.Items {
		item := &v.Items[i]
		switch rest, hit := below(paths, item.Name, strings.EqualFold); {
		case hit && item.Kind == canon.String && item.Text == placeholder:
			secret := was.Member(item.Name)
			if secret == nil {
				return fmt.Errorf("cannot tell which value %s stands for in %.64q; type the value itself", placeholder, item.Name)
			}
			*item = *secret
		case !hit && len(rest) > 0:
			if err := unmask(item, was.Member(item.Name), rest); err != nil {
				return err
			}
		}
	}
	return nil
}

// pair returns the counterpart in was, or nil, of each element of v.
func pair(v, was *canon.Value, paths []string) []*canon.Value {
	pairs := make([]*canon.Value, len(v.Items))
	if was == nil || was.Kind != canon.Array {
		return pairs
	}
	places := make(map[string][]int)
	for i := range was.Items {
		look := appearance(was.Items[i], paths)
		places[look] = append(places[look], i)
	}
	changed := 0
	for i := range v.Items {
		found := places[appearance(v.Items[i], paths)]
		if len(found) == 1 {
			pairs[i] = &was.Items[found[0]]
		}
		if _, stayed := slices.BinarySearch(found, i); !stayed {
			changed++
		}
	}
	if len(v.Items) == len(was.Items) && changed <= 1 {
		for i := range pairs {
			if pairs[i] == nil {
				pairs[i] = &was.Items[i]
			}
		}
	}
	return pairs
}

// appearance is the meaning of v as a person who sees it masked can tell it.
func appearance(v canon.Value, paths []string) string {
	v = clone(v)
	mask(&v, paths, nil)
	v.Normalize()
	return string(v.Append(nil))
}

func clone(v canon.Value) canon.Value {
	v.Items = slices.Clone(v.Items)
	for i := range v.Items {
		v.Items[i] = clone(v.Items[i])
	}
	return v
}
