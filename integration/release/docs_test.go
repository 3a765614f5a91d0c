package release_test

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	markdown "github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// page is what is checked of a Markdown file.
type page struct {
	name    string
	code    []string // each begins with a line directive, so that an error points into the page
	links   []string
	anchors []string
}

// notInAnchor matches what is dropped from a heading to make its anchor.
var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

func readPage(t *testing.T, files fs.FS, name string) page {
	t.Helper()
	source, err := fs.ReadFile(files, name)
	require.NoError(t, err)
	p := page{name: name}
	require.NoError(t, markdown.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(n markdown.Node, entering bool) (markdown.WalkStatus, error) {
		if !entering {
			return markdown.WalkContinue, nil
		}
		switch n := n.(type) {
		case *markdown.FencedCodeBlock:
			if string(n.Language(source)) == "go" {
				line := 2 + bytes.Count(source[:n.Info.Segment.Start], []byte("\n"))
				p.code = append(p.code, fmt.Sprintf("//line %s:%d\n%s", name, line, n.Lines().Value(source)))
			}
		case *markdown.Link:
			p.links = append(p.links, string(n.Destination))
		case *markdown.Image:
			p.links = append(p.links, string(n.Destination))
		case *markdown.Heading:
			title := strings.ToLower(string(n.Lines().Value(source)))
			p.anchors = append(p.anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(title, ""), " ", "-"))
		}
		return markdown.WalkContinue, nil
	}))
	return p
}

func manual(t *testing.T) (pages []page) {
	t.Helper()
	files := os.DirFS(checkout)
	for _, pattern := range []string{"*.md", "*/*.md", "examples/*/*.md"} {
		names, err := fs.Glob(files, pattern)
		require.NoError(t, err)
		for _, name := range names {
			pages = append(pages, readPage(t, files, name))
		}
	}
	require.NotEmpty(t, pages)
	return pages
}

func (p page) brokenLinks(t *testing.T, files fs.FS) (broken []string) {
	t.Helper()
	for _, link := range p.links {
		u, err := url.Parse(link)
		require.NoError(t, err, p.name)
		if u.IsAbs() {
			continue
		}
		target := p.name
		if u.Path != "" {
			target = path.Join(path.Dir(p.name), u.Path)
		}
		_, err = fs.Stat(files, target)
		if err != nil || u.Fragment != "" && path.Ext(target) == ".md" && !slices.Contains(readPage(t, files, target).anchors, u.Fragment) {
			broken = append(broken, p.name+": "+link)
		}
	}
	return broken
}

// preludes declare what fragments take for granted: common.go for every page,
// and NAME.go for NAME.md. A fragment's own declarations hide its page's, and
// those hide the common ones.
const preludes = "testdata/preludes/"

// fragmentHead gives a fragment its imports.
func fragmentHead(t *testing.T) string {
	head := "package docs\n"
	for _, path := range append(publicPackages(t),
		"context", "encoding/json", "errors", "fmt", "io", "log", "log/slog", "net/http", "os", "strings", "testing", "time",
		"github.com/jackc/pgx/v5", "github.com/modelcontextprotocol/go-sdk/mcp", "github.com/stretchr/testify/require",
	) {
		head += fmt.Sprintf("import %q\n", path)
	}
	return head
}

// parseFragment takes code as an expression, as declarations, or as the body of a function that returns an error.
func parseFragment(fset *token.FileSet, head, code string) (file *ast.File, err error) {
	for _, form := range []string{"var _ =\n%s", "%s", "func _() error {\n%s\npanic(0) }"} {
		if file, err = parser.ParseFile(fset, "", head+fmt.Sprintf(form, code), 0); err == nil {
			break
		}
	}
	return file, err
}

// compileErrors type-checks p's code. A fragment need not use all that it declares; a whole file must.
func (p page) compileErrors(t *testing.T, imports types.Importer, head string) (faults []string) {
	t.Helper()
	fset := token.NewFileSet()
	var given []*ast.File
	for _, name := range []string{strings.TrimSuffix(path.Base(p.name), ".md") + ".go", "common.go"} {
		if _, err := os.Stat(preludes + name); err == nil {
			file, err := parseFragment(fset, head, "//line "+preludes+name+":1\n"+strings.Replace(read(t, preludes+name), "package docs", "", 1))
			require.NoError(t, err)
			given = append(given, file)
		}
	}
	for _, code := range p.code {
		file, err := parser.ParseFile(fset, "", code, 0)
		files, fragment := []*ast.File{file}, !file.Package.IsValid()
		if fragment {
			file, err = parseFragment(fset, head, code)
			files = append([]*ast.File{file}, given...)
		}
		if err != nil {
			faults = append(faults, err.Error())
			continue
		}
		config := types.Config{Importer: imports, Error: func(err error) {
			if !fragment || !harmless.MatchString(err.Error()) {
				faults = append(faults, err.Error())
			}
		}}
		_, _ = config.Check("docs", fset, files, nil) // Error has seen them all
	}
	return faults
}

var harmless = regexp.MustCompile(`and not used|^` + preludes + `.* redeclared in this block|other declaration of`)

func TestTheDocsCodeCompiles(t *testing.T) {
	t.Parallel()
	imports, head := compiled(t), fragmentHead(t)
	var faults []string
	blocks := 0
	for _, p := range manual(t) {
		if p.name == tutorial {
			continue // its files are built together, and run
		}
		faults, blocks = append(faults, p.compileErrors(t, imports, head)...), blocks+len(p.code)
	}
	t.Logf("%d blocks", blocks)
	require.Positive(t, blocks)
	require.Empty(t, strings.Join(faults, "\n"), "mend the page, or declare what it assumes in integration/release/%s", preludes)
}

func TestTheDocsLinksResolve(t *testing.T) {
	t.Parallel()
	var broken []string
	for _, p := range manual(t) {
		broken = append(broken, p.brokenLinks(t, os.DirFS(checkout))...)
	}
	require.Empty(t, strings.Join(broken, "\n"))
}

func TestWrongCodeAndBrokenLinksAreCaught(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{"docs/wrong.md": {Data: []byte(strings.ReplaceAll(`# The ~Tool~ type
[a](#the-tool-type) [b](wrong.md#gone) [c](../gone.md)
~~~go
reply := layer.Invoke(ctx)
~~~
~~~go
execlayer.Config{Lease: "15s"}
~~~
~~~go
package main
func main() { unused := 1 }
~~~
~~~go
if err != nil {)
~~~
`, "~", "`"))}}
	p := readPage(t, files, "docs/wrong.md")
	require.Equal(t, []string{"docs/wrong.md: wrong.md#gone", "docs/wrong.md: ../gone.md"}, p.brokenLinks(t, files))
	faults := p.compileErrors(t, compiled(t), fragmentHead(t))
	require.Len(t, faults, 4)
	for i, line := range []int{4, 7, 11, 14} {
		require.Contains(t, faults[i], fmt.Sprintf("docs/wrong.md:%d:", line))
	}
}
