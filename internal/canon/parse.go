package canon

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Limits bounds the time and memory that Parse spends.
type Limits struct {
	Bytes  int // the length of the input
	Depth  int // arrays and objects inside one another
	Values int // values of every kind, at every depth
}

// Step leads from a value to one of its Items.
type Step struct {
	Name  string
	Index int // negative for a member of an object
}

// Error says why Parse refused its input. It never quotes a value.
type Error struct {
	Path   []Step // the value at fault; empty for the whole input
	Reason string // reads on from that value's name: "is given twice"
}

func (e *Error) Error() string {
	if n := len(e.Path); n > 0 && e.Path[n-1].Index < 0 {
		return fmt.Sprintf("the member %.64q %s", e.Path[n-1].Name, e.Reason)
	}
	return "the JSON " + e.Reason
}

const byteOrderMark = "\uFEFF"

// Blank reports whether data holds nothing that Parse would read.
func Blank(data []byte) bool {
	if len(data) >= len(byteOrderMark) && string(data[:len(byteOrderMark)]) == byteOrderMark {
		data = data[len(byteOrderMark):]
	}
	return !slices.ContainsFunc(data, func(c byte) bool { return !isSpace(c) })
}

// Parse reads one JSON value, which may follow a byte order mark. The result
// shares no memory with data. Any error is an *Error.
func Parse(data []byte, limits Limits) (Value, error) {
	if len(data) > limits.Bytes {
		return Value{}, &Error{Reason: fmt.Sprintf("is %d bytes long; the limit is %d", len(data), limits.Bytes)}
	}
	p := parser{src: strings.TrimPrefix(string(data), byteOrderMark), limits: limits}
	v, err := p.value(0)
	if p.skipSpace(); err == nil && p.pos < len(p.src) {
		err = p.expected("nothing after the value")
	}
	if err != nil {
		slices.Reverse(err.Path)
		return Value{}, err
	}
	return v, nil
}

type parser struct {
	src    string
	pos    int
	values int
	limits Limits
	spent  bool // a limit on the whole input was passed, so no one value is at fault
}

func (p *parser) value(depth int) (Value, *Error) {
	if p.values++; p.values > p.limits.Values {
		p.spent = true
		return Value{}, &Error{Reason: fmt.Sprintf("holds more than the limit of %d values", p.limits.Values)}
	}
	switch {
	case p.accept('"'):
		s, err := p.string()
		return Value{Kind: String, Text: s}, err
	case p.accept('{'):
		return p.container(Object, depth+1)
	case p.accept('['):
		return p.container(Array, depth+1)
	case p.word("null"):
		return Value{}, nil
	case p.word("true"):
		return Value{Kind: Bool, Text: "true"}, nil
	case p.word("false"):
		return Value{Kind: Bool, Text: "false"}, nil
	}
	n, ok := scanNumber(p.src[p.pos:])
	if !ok {
		return Value{}, p.expected("a JSON value, with no code fence, comment, NaN or trailing comma")
	}
	text := p.src[p.pos : p.pos+n.length]
	p.pos += n.length
	if _, ok := n.canonical(text); !ok {
		return Value{}, &Error{Reason: fmt.Sprintf("is a number past the limit of %d digits or 1e±%d", MaxDigits, MaxExponent)}
	}
	return Value{Kind: Number, Text: text}, nil
}

func (p *parser) container(kind Kind, depth int) (Value, *Error) {
	if depth > p.limits.Depth {
		p.spent = true
		return Value{}, &Error{Reason: fmt.Sprintf("is nested deeper than the limit of %d levels", p.limits.Depth)}
	}
	_, closing := kind.Brackets()
	if p.accept(closing) {
		return Value{Kind: kind}, nil
	}
	items := make([]Value, 0, 16) // stays on the stack, so a small container costs one exact allocation
	for {
		step := Step{Index: len(items)}
		if kind == Object {
			name, err := p.name()
			if err != nil {
				return Value{}, err
			}
			step = Step{Name: name, Index: -1}
		}
		item, err := p.value(depth)
		if err != nil {
			if !p.spent {
				err.Path = append(err.Path, step)
			}
			return Value{}, err
		}
		item.Name = step.Name
		if len(items) == cap(items) {
			items = slices.Grow(items, len(items)) // append alone grows a long slice by only a quarter
		}
		items = append(items, item)
		if p.accept(closing) {
			break
		}
		if !p.accept(',') {
			return Value{}, p.expected("',' or '" + string(closing) + "'")
		}
	}
	v := Value{Kind: kind, Items: make([]Value, len(items))}
	copy(v.Items, items)
	return v, duplicate(v)
}

func duplicate(v Value) *Error {
	if v.Kind != Object {
		return nil
	}
	seen := make(map[string]struct{}, len(v.Items))
	for i, m := range v.Items {
		if seen[m.Name] = struct{}{}; len(seen) == i {
			return &Error{Path: []Step{{Name: m.Name, Index: -1}}, Reason: "is given twice; give it once"}
		}
	}
	return nil
}

func (p *parser) name() (string, *Error) {
	if !p.accept('"') {
		return "", p.expected("a member name in double quotes, with no comment or trailing comma")
	}
	name, err := p.string()
	if err == nil && !p.accept(':') {
		err = p.expected("':'")
	}
	return name, err
}

// string reads on from an opening quote.
func (p *parser) string() (string, *Error) {
	var buf []byte // used only once an escape is met
	for start := p.pos; p.pos < len(p.src); {
		switch c := p.src[p.pos]; {
		case c == '"':
			s := p.src[start:p.pos]
			if buf != nil {
				s = string(append(buf, s...))
			}
			if !utf8.ValidString(s) {
				return "", &Error{Reason: "holds text that is not valid UTF-8"}
			}
			p.pos++
			return s, nil
		case c == '\\':
			buf = append(buf, p.src[start:p.pos]...)
			r, ok := p.escape()
			if !ok {
				return "", p.expected("a valid escape, with surrogates in pairs")
			}
			buf, start = utf8.AppendRune(buf, r), p.pos
		case c < ' ':
			return "", p.expected(`an escape such as \n in place of a control character`)
		default:
			p.pos++
		}
	}
	return "", p.expected("a closing quote")
}

func (p *parser) escape() (rune, bool) {
	if p.pos+1 < len(p.src) {
		if n := strings.IndexByte(escapes, p.src[p.pos+1]); n >= 0 {
			p.pos += 2
			return rune(escaped[n]), true
		}
	}
	r, ok := p.codeUnit()
	if !ok || !utf16.IsSurrogate(r) {
		return r, ok
	}
	low, ok := p.codeUnit()
	r = utf16.DecodeRune(r, low)
	return r, ok && r != utf8.RuneError
}

func (p *parser) codeUnit() (rune, bool) {
	hex, ok := strings.CutPrefix(p.src[p.pos:], `\u`)
	if !ok || len(hex) < 4 {
		return 0, false
	}
	n, err := strconv.ParseUint(hex[:4], 16, 16)
	if err != nil {
		return 0, false
	}
	p.pos += len(`\u0000`)
	return rune(n), true
}

func (p *parser) accept(c byte) bool {
	p.skipSpace()
	found := p.pos < len(p.src) && p.src[p.pos] == c
	if found {
		p.pos++
	}
	return found
}

func (p *parser) word(w string) bool {
	found := strings.HasPrefix(p.src[p.pos:], w)
	if found {
		p.pos += len(w)
	}
	return found
}

func (p *parser) skipSpace() {
	for p.pos < len(p.src) && isSpace(p.src[p.pos]) {
		p.pos++
	}
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func (p *parser) expected(what string) *Error {
	if p.pos == len(p.src) {
		return &Error{Reason: "is cut short: expected " + what}
	}
	return &Error{Reason: fmt.Sprintf("is malformed at byte %d: expected %s", p.pos+1, what)}
}
