// Package yamlfile reads configuration files strictly: whatever is unknown,
// repeated, empty or ambiguous is an error that gives the file, line and cause.
//
// A file keeps its first error, so a caller reads all that it wants and then
// checks [Node.Err] once. Nothing read is to be trusted before that.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize = 256 << 10
	// maxRead bounds what is read through aliases, which can multiply a file.
	maxRead = 16 * maxSize
)

var (
	// linePattern ends lines where the YAML scanner does.
	linePattern  = regexp.MustCompile(`[^\r\n\x{85}\x{2028}\x{2029}]*(\r\n|(?s:.)|$)`)
	errorPrefix  = regexp.MustCompile(`^yaml: (line \d+: )?`)
	startsTagged = regexp.MustCompile(`^(&\S+\s+)?!`)
)

type file struct {
	name  string
	lines []string
	read  int
	err   error
	// secret keeps the file's text out of errors. Even a key may be a secret that has slipped out of place.
	secret bool
}

// Read parses the file at path and returns its root.
func Read(path string) (Node, error) { return (&file{name: path}).load() }

// ReadSecret is [Read] for a file of credentials: its errors give the line, and
// never quote the text. Read only text and lists of it from such a file.
func ReadSecret(path string) (Node, error) { return (&file{name: path, secret: true}).load() }

func (f *file) load() (Node, error) {
	in, err := os.Open(f.name)
	if err != nil {
		return Node{}, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxSize+1))
	if err != nil {
		return Node{}, err
	}
	return f.parse(data)
}

// Parse returns the root of the one document in data. Errors begin with name.
func Parse(name string, data []byte) (Node, error) { return (&file{name: name}).parse(data) }

func (f *file) parse(data []byte) (Node, error) {
	if len(data) > maxSize {
		return Node{}, fmt.Errorf("%s: the file is over the limit of %d KiB", f.name, maxSize>>10)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return Node{}, fmt.Errorf("%s: %w", f.name, err)
	}
	f.lines = linePattern.FindAllString(string(data), -1)
	for i, line := range f.lines {
		if !utf8.ValidString(line) {
			return Node{}, f.fail(i+1, "the text is not UTF-8: save the file as UTF-8")
		}
	}
	docs, err := documents(f.lines)
	switch {
	case err != nil:
		return Node{}, f.failSyntax(err)
	case len(docs) == 0:
		return Node{}, f.fail(1, "the file is empty")
	case len(docs) > 1:
		return Node{}, f.fail(docs[1].Line, "a second document would be ignored: remove the --- before it")
	}
	f.refuseTags(docs[0])
	return f.node("the file", docs[0]), f.err
}

// documents returns the root of each document that has content.
func documents(lines []string) ([]*yaml.Node, error) {
	dec := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "")))
	var roots []*yaml.Node
	for {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := doc.Content[0]; root.Tag != "!!null" {
			roots = append(roots, root)
		}
	}
}

func (f *file) fail(line int, cause string) error {
	if f.err == nil {
		f.err = fmt.Errorf("%s:%d: %s", f.name, line, cause)
	}
	return f.err
}

// quote returns a key as an error may give it or, in a secret file, otherwise.
func (f *file) quote(key, otherwise string) string {
	if f.secret {
		return otherwise
	}
	return strconv.Quote(key)
}

// failSyntax finds the line at which the file first fails this way. The
// parser's own line is often only where the enclosing block begins.
func (f *file) failSyntax(err error) error {
	line := sort.Search(len(f.lines), func(n int) bool {
		_, early := documents(f.lines[:n])
		return early != nil && early.Error() == err.Error()
	})
	remedy := `check the indentation, and quote a value that holds ": " or starts with punctuation`
	if line > 0 && strings.ContainsAny(f.lines[line-1], "\t\u00a0") {
		remedy = "replace the tabs or no-break spaces on this line with spaces"
	} else if line > 1 && strings.Contains(f.lines[line-2], ":\u00a0") { // which makes that line a value, and this one its rest
		remedy = "replace the no-break space on the line before with a space"
	}
	if f.secret { // the parser quotes an anchor's name, which is what it takes a token that starts with * for
		return f.fail(line, "not valid YAML: "+remedy)
	}
	return f.fail(line, "not valid YAML: "+errorPrefix.ReplaceAllString(err.Error(), "")+"; "+remedy)
}

// refuseTags looks at the source because the parser drops a lone "!" without
// trace, which would turn the condition `! allowed` into its opposite.
func (f *file) refuseTags(root *yaml.Node) {
	var line int // the one in runes: a file may be a single long line
	var runes []rune
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		if n.Line != line && n.Line <= len(f.lines) {
			line, runes = n.Line, []rune(f.lines[n.Line-1])
		}
		at := runes[min(n.Column-1, len(runes)):]
		at = at[:min(len(at), len(n.Anchor)+32)]
		if n.Style&yaml.TaggedStyle != 0 || startsTagged.MatchString(string(at)) {
			_ = f.fail(n.Line, `YAML takes a leading "!" for a tag: put the whole value in quotes`)
		}
		for _, child := range n.Content {
			walk(child)
		}
	}
	walk(root)
}
