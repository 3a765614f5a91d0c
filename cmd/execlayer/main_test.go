package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/execlayer/internal/testkit/clitest"
)

// TestMain puts this binary on the PATH as each of these programs.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"execlayer": main, "shop": clitest.Shop})
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, clitest.Params("testdata/script/*.txtar", clitest.File, clitest.File))
}
