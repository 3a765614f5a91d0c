// Package console_test drives the console with headless Chromium, beside a live
// application, and counts the effects at a bank. It tries both the built
// `execlayer console` and a console mounted in the application, on both ledgers.
package console_test

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"example.com/execlayer/internal/testkit/pgtest"
)

const patience = 90 * time.Second

// What every test shares.
var (
	command  string // the path of the built command
	postgres *pgtest.Server
	chromium context.Context
)

func TestMain(m *testing.M) {
	// The tests mostly wait for a page's next poll, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "5"); err != nil {
		log.Fatal(err)
	}
	if err := setUp(func() { m.Run() }); err != nil {
		log.Fatal(err, "; run .ci/setup")
	}
}

func setUp(tests func()) error {
	dir, err := os.MkdirTemp("", "execlayer-console-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	command = filepath.Join(dir, "execlayer")
	build := exec.Command("go", "build", "-C", "../..", "-o", command, "./cmd/execlayer")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return err
	}
	if postgres, err = pgtest.Start(); err != nil {
		return err
	}
	defer postgres.Close()

	path, err := exec.LookPath("chromium")
	if err != nil {
		return err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	defer stop()
	chromium, stop = chromedp.NewContext(allocator)
	defer stop()
	if err := chromedp.Do(chromium); err != nil {
		return err
	}
	tests()
	return nil
}

// setup is one way to run a console.
type setup struct{ mounted, postgres bool }

// everywhere runs a test against each kind of console on each kind of ledger.
func everywhere(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	for name, s := range map[string]setup{
		"command on bbolt": {}, "mounted on bbolt": {mounted: true},
		"command on PostgreSQL": {postgres: true}, "mounted on PostgreSQL": {mounted: true, postgres: true},
	} {
		t.Run(name, func(t *testing.T) { test(t, newApp(t, s)) })
	}
}
