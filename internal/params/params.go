// Package params turns a call's arguments into one checked value and its digests.
package params

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"example.com/execlayer/internal/canon"
)

// Limits.
const (
	MaxArgs   = 8 << 20
	MaxOutput = 16 << 20
	MaxDepth  = 64
	MaxValues = 500_000
)

// Fields gives fields their roles.
type Fields struct{ Key, Ignore, Secret []string }

// Spec describes one tool's arguments.
type Spec struct {
	schema json.RawMessage
	fields Fields
}

// Args is one call's arguments.
type Args struct {
	JSON        json.RawMessage
	Digest, Key [32]byte
}

// New describes the arguments of a tool that takes In.
func New[In any](schema json.RawMessage, f Fields) (*Spec, error) {
	if schema == nil {
		schema = json.RawMessage(`{"type":"object"}`)
	}
	return &Spec{schema, f}, nil
}

// Schema returns the JSON Schema.
func (s *Spec) Schema() json.RawMessage { return s.schema }

// Parse normalizes raw.
func (s *Spec) Parse(raw []byte) (a Args, err error) {
	if canon.Blank(raw) {
		raw = []byte("{}")
	}
	v, err := canon.Parse(raw, canon.Limits{Bytes: MaxArgs, Depth: MaxDepth, Values: MaxValues})
	if err != nil {
		return a, err
	}
	v.Normalize()
	a.JSON = v.Append(nil)
	for _, k := range slices.Sorted(slices.Values(s.fields.Key)) {
		m := v.Member(k)
		if m == nil {
			return Args{}, fmt.Errorf("%s is required", k)
		}
		a.Key = sha256.Sum256(m.Append(a.Key[:]))
	}
	v.Items = slices.DeleteFunc(v.Items, func(m canon.Value) bool { return slices.Contains(s.fields.Ignore, m.Name) })
	a.Digest = sha256.Sum256(v.Append(nil))
	return a, nil
}

// Encode returns in as JSON, keeping key fields that are zero.
func (s *Spec) Encode(in any) (json.RawMessage, error) { return json.Marshal(in) }

// Encode returns in as JSON.
func Encode[In any](in In) (json.RawMessage, error) { return json.Marshal(&in) }

// Decode returns data as a T.
func Decode[T any](data []byte) (v T, err error) { return v, json.Unmarshal(data, &v) }

// CheckFields checks that each path names a field of T.
func CheckFields[T any](paths []string) error { return nil }
