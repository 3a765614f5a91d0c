package yamlfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Node is one value in a file. The zero Node is a field that was left out: it
// reads as zero, without error.
type Node struct {
	file *file
	yaml *yaml.Node
	name string // what errors call it
	line int    // for an alias, where it is used
}

// Entry is a key of a mapping, with its value.
type Entry struct{ Key, Value Node }

func (f *file) node(name string, y *yaml.Node) Node {
	n := Node{file: f, yaml: y, name: name, line: y.Line}
	if y.Kind == yaml.AliasNode {
		n.yaml = y.Alias
	}
	if f.read += 1 + len(n.yaml.Value); f.read > maxRead {
		n.Failf("aliases expand the file past %d MiB", maxRead>>20)
	}
	return n
}

// Present reports whether the value is in the file.
func (n Node) Present() bool { return n.yaml != nil }

// Err returns the first error of the file that holds n.
func (n Node) Err() error {
	if !n.Present() {
		return nil
	}
	return n.file.err
}

// Pos returns the file's name and n's line, as errors begin. n must be present.
func (n Node) Pos() string { return fmt.Sprintf("%s:%d", n.file.name, n.line) }

// Failf records an error at n's line. It does nothing for a node that was left
// out: use [Node.Require] on its parent.
func (n Node) Failf(format string, args ...any) {
	if n.Present() {
		_ = n.file.fail(n.line, fmt.Sprintf(format, args...))
	}
}

// is reports whether n can be read as kind, and records why not.
func (n Node) is(kind yaml.Kind, want string) bool {
	switch {
	case !n.Present() || n.Err() != nil:
	case n.yaml.Tag == "!!null":
		n.Failf("%s has no value: it must be %s", n.name, want)
	case n.yaml.Kind != kind:
		n.Failf("%s must be %s", n.name, want)
	default:
		return true
	}
	return false
}

// Entries reads a mapping whose keys are the user's own, in the file's order.
func (n Node) Entries() []Entry {
	if !n.is(yaml.MappingNode, `a mapping ("key: value")`) {
		return nil
	}
	var entries []Entry
	lines := map[string]int{}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		key := n.file.node("a key", pair[0])
		name := key.Text()
		if first, repeated := lines[name]; repeated {
			key.Failf("%s is already set on line %d: remove one", n.file.quote(name, "this key"), first)
		}
		lines[name] = key.line
		entries = append(entries, Entry{key, n.file.node(n.file.quote(name, "this entry"), pair[1])})
	}
	return entries
}

// Fields reads a mapping that may hold only the known keys.
func (n Node) Fields(known ...string) map[string]Node {
	fields := map[string]Node{}
	for _, e := range n.Entries() {
		name := e.Key.Text()
		if !slices.Contains(known, name) {
			e.Key.Failf("unknown field %s: the fields here are %s", n.file.quote(name, "on this line"), strings.Join(known, ", "))
			continue
		}
		e.Value.name = strconv.Quote(name)
		fields[name] = e.Value
	}
	return fields
}

// Require records an error for a key that n's fields lack.
func (n Node) Require(fields map[string]Node, keys ...string) {
	for _, key := range keys {
		if !fields[key].Present() {
			n.Failf("%s needs the field %q", n.name, key)
		}
	}
}

// List reads a list.
func (n Node) List() []Node {
	if !n.is(yaml.SequenceNode, `a list ("- item" lines, or [a, b])`) {
		return nil
	}
	items := make([]Node, len(n.yaml.Content))
	for i, y := range n.yaml.Content {
		items[i] = n.file.node("an item of "+n.name, y)
	}
	return items
}

// Text reads a scalar as it is written, less surrounding space: 007 and no are
// not turned into 7 and false.
func (n Node) Text() string {
	if !n.is(yaml.ScalarNode, `a single value (in quotes, if it starts with a bracket)`) {
		return ""
	}
	text := strings.TrimSpace(n.yaml.Value)
	if text == "" {
		n.Failf("%s is blank: give it a value, or remove it", n.name)
	}
	return text
}

// Texts reads a list of scalars that is not empty, or one scalar as a list.
func (n Node) Texts() []string {
	if n.Present() && n.yaml.Kind == yaml.ScalarNode {
		text := n.Text()
		if strings.ContainsAny(text, ",; \t\n") {
			n.Failf("%s could be one name or several: write it as a list, such as [a, b]", n.name)
		}
		return []string{text}
	}
	var texts []string
	for _, item := range n.List() {
		texts = append(texts, item.Text())
	}
	if len(texts) == 0 {
		n.Failf("%s is an empty list: name something, or remove it", n.name)
	}
	return texts
}

// Int reads a decimal integer, in which underscores may group digits. It refuses
// 10.00, whose unit is in doubt, and 010, which some readers take for octal.
func (n Node) Int() int64 {
	text := n.Text()
	i, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil || len(text) > 1 && text[0] == '0' {
		n.Failf("%s is %q: write a whole number that fits 64 bits, with no point, comma or leading zero", n.name, text)
	}
	return i
}

// Bool reads true or false, or yes or no, in any case.
func (n Node) Bool() bool {
	text := strings.ToLower(n.Text())
	if !slices.Contains([]string{"true", "yes", "false", "no"}, text) {
		n.Failf("%s is %q: write true or false", n.name, text)
	}
	return text == "true" || text == "yes"
}

// DurationOrZero is [Node.Duration] for a setting that 0 turns off.
func (n Node) DurationOrZero() time.Duration {
	if d, err := time.ParseDuration(n.Text()); err == nil && d == 0 {
		return 0
	}
	return n.Duration()
}

// Duration reads a positive duration as Go spells it, or a number of days: 7d.
func (n Node) Duration() time.Duration {
	const day = 24 * time.Hour
	text := n.Text()
	d, err := time.ParseDuration(text)
	if count, ok := strings.CutSuffix(text, "d"); ok {
		if days, bad := strconv.ParseUint(count, 10, 64); bad == nil && days <= uint64(math.MaxInt64/day) {
			d, err = time.Duration(days)*day, nil
		}
	}
	if err != nil || d <= 0 {
		n.Failf("%s is %q: write a duration above zero, such as 30s, 15m, 24h or 7d", n.name, text)
	}
	return d
}
