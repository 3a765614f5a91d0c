// Package cli runs the command's test scripts on PostgreSQL, and tries the
// built command on a terminal and against the Standard Webhooks library.
package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/testkit/clitest"
	"example.com/execlayer/internal/testkit/pgtest"
)

const scripts = "../../cmd/execlayer/testdata/script/"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"shop": clitest.Shop})
}

func TestCommand(t *testing.T) {
	bin := t.TempDir()
	build := exec.Command("go", "build", "-C", "../..", "-o", bin+string(filepath.Separator), "./cmd/execlayer")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Setenv("PATH", bin+string(filepath.ListSeparator)+os.Getenv("PATH"))

	t.Run("a prompt acts only on what it showed", testPrompt)
	t.Run("the reference library verifies a webhook", testWebhook)

	server := pgtest.New(t)
	postgres := func(string) (string, error) { return server.CreateDatabase() }
	t.Run("on PostgreSQL", func(t *testing.T) {
		testscript.Run(t, clitest.Params(scripts+"*.txtar", postgres, clitest.File))
	})
	t.Run("from a file to PostgreSQL", func(t *testing.T) {
		testscript.Run(t, clitest.Params(scripts+"migrate.txtar", clitest.File, postgres))
	})
}
