// Package release_test checks what a release promises beyond behaviour: that its
// API stays compatible, that it installs, and that its docs are right.
package release_test

import (
	"bytes"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module   = "example.com/execlayer"
	checkout = "../.."
)

// shell runs programs in a directory, with additions to the environment.
type shell struct {
	dir string
	env []string
}

// run requires success, and returns the standard output.
func (s shell) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

// publicPackages returns the paths that another module can import.
func publicPackages(t *testing.T) []string {
	t.Helper()
	all := shell{dir: checkout}.run(t, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	return slices.DeleteFunc(strings.Fields(all), func(path string) bool { return strings.Contains(path+"/", "/internal/") })
}

// compiled imports the standard library, the checkout's packages and all that those import.
func compiled(t *testing.T) types.Importer {
	t.Helper()
	files := map[string]string{}
	list := func(patterns ...string) {
		args := append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, patterns...)
		for line := range strings.SplitSeq(shell{dir: checkout}.run(t, "go", args...), "\n") {
			path, file, _ := strings.Cut(line, " ")
			files[path] = file
		}
	}
	list(publicPackages(t)...)
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		if first, _, _ := strings.Cut(path, "/"); files[path] == "" && !strings.Contains(first, ".") {
			list(path)
		}
		if files[path] == "" {
			return nil, fs.ErrNotExist
		}
		return os.Open(files[path])
	})
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}
