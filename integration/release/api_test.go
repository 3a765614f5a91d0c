package release_test

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
)

const (
	regenerate  = "go test -C integration/release -run TestTheAPI -update"
	baselineDir = "api"
)

var update = flag.Bool("update", false, "write the API's baseline afresh")

// baseline is the stub of each package, by import path.
type baseline map[string]string

func stubs(t *testing.T, current types.Importer) baseline {
	t.Helper()
	b := baseline{}
	for _, path := range publicPackages(t) {
		pkg, err := current.Import(path)
		require.NoError(t, err)
		source, err := stub(pkg)
		require.NoError(t, err, path)
		b[path] = string(source)
	}
	return b
}

// The stub of ledger/boltledger is in execlayer.ledger.boltledger.txt.
func (b baseline) write(t *testing.T) {
	t.Helper()
	require.NoError(t, os.RemoveAll(baselineDir))
	require.NoError(t, os.Mkdir(baselineDir, 0o755))
	for path, source := range b {
		name := "execlayer" + strings.ReplaceAll(strings.TrimPrefix(path, module), "/", ".") + ".txt"
		require.NoError(t, os.WriteFile(filepath.Join(baselineDir, name), []byte(source), 0o644))
	}
}

func readBaseline(t *testing.T) baseline {
	t.Helper()
	files, err := os.ReadDir(baselineDir)
	require.NoError(t, err)
	b := baseline{}
	for _, f := range files {
		name := strings.TrimPrefix(strings.TrimSuffix(f.Name(), ".txt"), "execlayer")
		b[module+strings.ReplaceAll(name, ".", "/")] = read(t, filepath.Join(baselineDir, f.Name()))
	}
	return b
}

// stubImporter imports a baseline's packages from their stubs.
type stubImporter struct {
	baseline
	others  types.Importer
	checked map[string]*types.Package
}

func (b baseline) importer(others types.Importer) types.Importer {
	return stubImporter{b, others, map[string]*types.Package{}}
}

func (s stubImporter) Import(path string) (*types.Package, error) {
	if s.baseline[path] == "" {
		return s.others.Import(path)
	}
	if s.checked[path] != nil {
		return s.checked[path], nil
	}
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, path, s.baseline[path], 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: s, IgnoreFuncBodies: true}
	s.checked[path], err = config.Check(path, fset, []*ast.File{file}, nil)
	return s.checked[path], err
}

// changes returns what apidiff finds between b and now.
func (b baseline) changes(t *testing.T, now types.Importer) (breaking, compatible []string) {
	t.Helper()
	then := b.importer(now)
	for _, path := range slices.Sorted(maps.Keys(b)) {
		was, err := then.Import(path)
		require.NoError(t, err)
		is, err := now.Import(path)
		require.NoError(t, err, "package %s is gone", path)
		for _, c := range apidiff.Changes(was, is).Changes {
			if c.Compatible {
				compatible = append(compatible, was.Name()+"."+c.Message)
			} else {
				breaking = append(breaking, was.Name()+"."+c.Message)
			}
		}
	}
	return breaking, compatible
}

func TestTheAPIIsCompatibleWithItsBaseline(t *testing.T) {
	t.Parallel()
	current := compiled(t)
	if *update {
		stubs(t, current).write(t)
	}
	b := readBaseline(t)
	breaking, compatible := b.changes(t, current)
	require.Empty(t, strings.Join(breaking, "\n"), "these changes break programs; if that is meant, run: %s", regenerate)
	require.ElementsMatch(t, publicPackages(t), slices.Collect(maps.Keys(b)), "add the new package: %s", regenerate)
	for _, c := range compatible {
		t.Logf("not yet in the baseline: %s", c)
	}
}

func TestStubsAreFaithfulAndABreakingChangeIsCaught(t *testing.T) {
	t.Parallel()
	current := compiled(t)
	b := stubs(t, current)
	breaking, compatible := b.changes(t, current)
	require.Empty(t, breaking)
	require.Empty(t, compatible)

	for _, c := range []struct{ path, old, new, want string }{
		{module, "func WithIntent(", "func withIntent(", "execlayer.WithIntent: removed"},
		{module, "func (*Layer) Close() error", "func (*Layer) Close()", "execlayer.(*Layer).Close: changed from func() error to func()"},
		{module, "\tKeyFields ", "\tKeys ", "KeyFields: removed"},
		{module, `Status = "held"`, `Status = "on_hold"`, "execlayer.Held: value changed"},
		{module + "/ledger", "type Store interface {", "type Store interface { Close() error;", "ledger.Store.Close: added"},
	} {
		edited := maps.Clone(b)
		edited[c.path] = strings.Replace(b[c.path], c.old, c.new, 1)
		breaking, _ := b.changes(t, edited.importer(current))
		require.Contains(t, strings.Join(breaking, "\n"), c.want)
	}
}
