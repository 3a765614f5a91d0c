// Package clitest runs the command's test scripts against a live application, on
// any backend. The test binary must offer [Shop] as the program "shop".
//
// Beyond testscript's own commands, a script has these:
//
//	app start|stop|kill       the application
//	call [FLAGS] TOOL JSON    a call in it; prints the reply, and sets $ID to the start of the intent's ID
//	effects N                 the world has exactly N effects, within two seconds
//	exits CODE ARGS...        execlayer ARGS... exits with CODE
//	eventually ARGS...        execlayer ARGS... succeeds, sooner or later
//	capture NAME REGEXP       sets $NAME to the first group's match in the last output
package clitest

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/execlayer"
)

// Place returns the path or URL of a ledger that does not exist yet. It is given
// a path that a file could have.
type Place func(path string) (string, error)

// File is the Place of bbolt ledgers.
func File(path string) (string, error) { return path, nil }

type shopKey struct{}

// Params runs the scripts that match pattern with $EXECLAYER_LEDGER from first, and
// $OTHER, for a migration, from second.
func Params(pattern string, first, second Place) testscript.Params {
	files, _ := filepath.Glob(pattern)
	return testscript.Params{
		Files: files,
		Setup: func(env *testscript.Env) error {
			ledger, err1 := first(filepath.Join(env.WorkDir, "agent.db"))
			other, err2 := second(filepath.Join(env.WorkDir, "other.db"))
			env.Setenv("EXECLAYER_LEDGER", ledger)
			env.Setenv("OTHER", other)
			env.Setenv("KEY", sealKey)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			app := &application{dir: env.WorkDir}
			env.Values[shopKey{}] = app
			env.Defer(func() { _ = app.end(true) })
			return errors.Join(err1, err2, os.WriteFile(filepath.Join(env.WorkDir, effectsFile), nil, 0o600))
		},
		Condition: func(name string) (bool, error) {
			if name != "file" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			where, err := first("file")
			return where == "file", err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"app": control, "call": call, "effects": effects, "exits": exits, "eventually": eventually, "capture": capture,
		},
	}
}

// application is a script's shop.
type application struct {
	dir     string
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	replies *json.Decoder
}

func (a *application) start(ledger string) error {
	a.cmd = exec.Command("shop")
	a.cmd.Dir, a.cmd.Stderr = a.dir, os.Stderr
	a.cmd.Env = append(os.Environ(), "EXECLAYER_LEDGER="+ledger, "GORACE=atexit_sleep_ms=0")
	stdin, err1 := a.cmd.StdinPipe()
	stdout, err2 := a.cmd.StdoutPipe()
	if err := errors.Join(err1, err2, a.cmd.Start()); err != nil {
		return err
	}
	a.stdin, a.replies = stdin, json.NewDecoder(stdout)
	return a.replies.Decode(new(execlayer.Reply))
}

func (a *application) end(kill bool) error {
	cmd := a.cmd
	if a.cmd = nil; cmd == nil || cmd.Process == nil {
		return nil
	}
	if kill {
		defer func() { _ = cmd.Wait() }()
		return cmd.Process.Kill()
	}
	return errors.Join(a.stdin.Close(), cmd.Wait())
}

func control(ts *testscript.TestScript, _ bool, args []string) {
	app := ts.Value(shopKey{}).(*application)
	if args[0] == "start" {
		ts.Check(app.start(ts.Getenv("EXECLAYER_LEDGER")))
	} else {
		ts.Check(app.end(args[0] == "kill"))
	}
}

func call(ts *testscript.TestScript, _ bool, args []string) {
	var r request
	flags := flag.NewFlagSet("call", flag.ContinueOnError)
	flags.StringVar(&r.Actor.ID, "as", "agent", "")
	flags.StringVar(&r.Actor.Tenant, "tenant", "", "")
	flags.StringVar(&r.Request, "request", "", "")
	flags.BoolVar(&r.Abort, "abort", false, "")
	flags.BoolVar(&r.Detach, "detach", false, "")
	ts.Check(flags.Parse(args))
	r.Tool, r.Args = flags.Arg(0), json.RawMessage(flags.Arg(1))

	app := ts.Value(shopKey{}).(*application)
	var reply execlayer.Reply
	ts.Check(json.NewEncoder(app.stdin).Encode(r))
	ts.Check(app.replies.Decode(&reply))
	ts.Check(json.NewEncoder(ts.Stdout()).Encode(reply))
	start, _, _ := strings.Cut(reply.IntentID, "-")
	ts.Setenv("ID", start)
}

func effects(ts *testscript.TestScript, _ bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		late := time.Now().After(deadline)
		world, err := os.ReadFile(ts.MkAbs(effectsFile))
		ts.Check(err)
		switch got := bytes.Count(world, []byte("\n")); {
		case got == want:
			return
		case got > want || late:
			ts.Fatalf("the world has %d effects, not %d:\n%s", got, want, world)
		}
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec("execlayer", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("it exited with %d", code)
	}
}

func eventually(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(30 * time.Second); ts.Exec("execlayer", args...) != nil; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("it never succeeded")
		}
	}
}

func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match in the output")
	}
	ts.Setenv(args[0], match[1])
}
