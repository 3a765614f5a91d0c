// Command faults counts the effects that scripted agents leave when faults come
// between an MCP server and its backend, with and without the proxy. It exits
// with 1 if the proxy breaks one of its promises.
//
// The faults follow the list in LIMBO (Jiapeng Li, github.com/jaxblack/limbo-bench).
// LIMBO measures models, and these agents are scripts, so this is no LIMBO score.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"text/tabwriter"
)

var trace = flag.String("trace", "", "print what the agent hears in the episodes whose name has this text, such as 'lookups/batch/half'")

func main() {
	// An episode lasts half an hour of simulated time, which only a *testing.T can start.
	run := func(t *testing.T) { benchmark(t, os.Stdout) }
	testing.Main(regexp.MatchString, []testing.InternalTest{{Name: "faults", F: run}}, nil, nil)
}

// tally counts episodes by how they ended.
type tally map[verdict]int

// benchmark plays every episode, prints the table, and fails t for each broken promise.
func benchmark(t *testing.T, out io.Writer) map[string]tally {
	tallies := map[string]tally{}
	for _, e := range episodes() {
		log := io.Discard
		if *trace != "" && strings.Contains(e.String(), *trace) {
			log = out
		}
		var got verdict
		var err error
		synctest.Test(t, func(t *testing.T) { got, err = e.play(t.Context(), t.TempDir(), log) })
		if err != nil {
			t.Fatalf("%v: %v", e, err)
		}
		if !e.promised(got) {
			t.Errorf("broken promise: %v: %s", e, got)
		}
		row := rowName(e.setup, e.fault == deliveredTwice)
		if tallies[row] == nil {
			tallies[row] = tally{}
		}
		tallies[row][got]++
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, v := range verdicts {
		fmt.Fprintf(w, "\t%s", v)
	}
	for _, redelivered := range []bool{false, true} {
		for _, s := range setups {
			row := rowName(s, redelivered)
			fmt.Fprintf(w, "\n%s", row)
			for _, v := range verdicts {
				fmt.Fprintf(w, "\t%d", tallies[row][v])
			}
		}
	}
	fmt.Fprintln(w)
	if err := w.Flush(); err != nil {
		t.Error(err)
	}
	return tallies
}

func rowName(s setup, redelivered bool) string {
	if redelivered {
		return string(s) + ", delivered twice"
	}
	return string(s)
}

// promised reports whether the proxy's manual allows an episode to end so.
func (e episode) promised(got verdict) bool {
	switch {
	case e.setup == noProxy || e.setup == unguarded || got == once:
		return true
	case got == falselyDone:
		return false
	case e.setup == guardAlone:
		return got == waits || e.fault == deliveredTwice
	case got == doubledFlagged:
		// No client can prevent these two. Any other second effect is the proxy's own doing.
		return e.fault == deliveredTwice || e.fault == laterThanDeclared
	case got == doubledUnseen:
		return e.service.read == "" && e.fault == deliveredTwice
	}
	return e.service.read == ""
}
