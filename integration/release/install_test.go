package release_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	modules "golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const version = "v0.1.0"

// publish commits the checkout, as it is now, to a new repository, and returns that one's URL.
func publish(t *testing.T) string {
	t.Helper()
	repository := filepath.Join(t.TempDir(), "execlayer.git")
	git := shell{checkout, []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=.", "GIT_CONFIG_GLOBAL=" + os.DevNull}}
	git.run(t, "git", "init")
	git.run(t, "git", "add", ".")
	git.run(t, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", version)
	return "file://" + repository
}

// serve puts the module in dir on a file proxy, and returns the proxy's URL.
func serve(t *testing.T, dir string) string {
	t.Helper()
	var zipped bytes.Buffer
	require.NoError(t, zip.CreateFromDir(&zipped, modules.Version{Path: module, Version: version}, dir))
	proxy := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(proxy, module, "@v"), fstest.MapFS{
		"list":            {Data: []byte(version)},
		version + ".info": {Data: []byte(`{"Version":"` + version + `"}`)},
		version + ".mod":  {Data: []byte(read(t, filepath.Join(dir, "go.mod")))},
		version + ".zip":  {Data: zipped.Bytes()},
	}))
	return "file://" + proxy
}

// newcomer is someone outside the checkout, with an empty module cache and a program of their own.
type newcomer struct {
	shell
	bin string
}

// arrive serves other modules from this machine's cache, which the go command has
// checked already, so nothing reaches the network. With -trimpath, newcomers share their builds.
func arrive(t *testing.T, proxies string) newcomer {
	t.Helper()
	here := shell{dir: checkout}
	here.run(t, "go", "mod", "download")
	home := t.TempDir()
	n := newcomer{bin: filepath.Join(home, "bin")}
	n.shell = shell{filepath.Join(home, "app"), []string{
		"GOPROXY=" + proxies + "file://" + here.run(t, "go", "env", "GOMODCACHE") + "/cache/download", "GOSUMDB=off", "GONOPROXY=none",
		"GOMODCACHE=" + filepath.Join(home, "modules"), "GOBIN=" + n.bin, "GOFLAGS=-modcacherw -trimpath", "GOWORK=off", "CGO_ENABLED=0",
	}}
	require.NoError(t, os.CopyFS(n.dir, os.DirFS("testdata/app")))
	n.run(t, "go", "mod", "init", "app")
	return n
}

func (n newcomer) requireAllRuns(t *testing.T) {
	t.Helper()
	require.Contains(t, n.run(t, filepath.Join(n.bin, "refund")), "with execlayer:    1, 249.00 paid out")

	app := filepath.Join(n.bin, "app")
	n.run(t, "go", "build", "-ldflags=-s -w", "-o", app)
	require.Equal(t, "sent\nre_1 <nil>", n.run(t, app))
	require.Equal(t, "re_1 <nil>", n.run(t, app))
	require.Contains(t, n.run(t, filepath.Join(n.bin, "execlayer"), "export", "--ledger", "agent.db"), "create_refund")

	info, err := os.Stat(app)
	require.NoError(t, err)
	t.Logf("a stripped program that imports only the root is %.2f MB", float64(info.Size())/1e6)
	require.Less(t, info.Size(), int64(8e6))
	linked := n.run(t, "go", "version", "-m", app)
	require.Contains(t, linked, "go.etcd.io/bbolt")
	for _, heavy := range []string{"jackc/", "modelcontextprotocol/", "opentelemetry", "cel.dev/", "/cel-go"} {
		require.NotContains(t, linked, heavy)
	}
}

// The subtests run in turn, so that the second finds its dependencies built.
func TestTheModuleInstallsAndRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	url := publish(t)
	t.Run("from a git URL", func(t *testing.T) {
		n := arrive(t, "")
		n.run(t, "git", "clone", url, "../execlayer")
		n.run(t, "go", "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"=../execlayer")
		n.run(t, "go", "get", module+"@v0.0.0")
		n.run(t, "go", "install", "-C", "../execlayer", "./cmd/execlayer", "./examples/refund")
		n.requireAllRuns(t)
	})
	t.Run("from a module zip", func(t *testing.T) {
		clone := t.TempDir()
		shell{}.run(t, "git", "clone", url, clone)
		n := arrive(t, serve(t, clone)+",")
		n.run(t, "go", "get", module+"@"+version)
		n.run(t, "go", "install", module+"/cmd/execlayer@"+version, module+"/examples/refund@"+version)
		n.requireAllRuns(t)
		require.Contains(t, n.run(t, filepath.Join(n.bin, "execlayer"), "--version"), version)
	})
}
