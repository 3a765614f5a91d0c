// Command bench measures execlayer beside its floor, plain storage and DBOS.
// Everything runs with its defaults and syncs on, and takes turns, so that the
// ratios hold on a machine whose speed drifts. It starts its own PostgreSQL.
package main

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/testkit/pgtest"
)

var (
	parts   = flag.String("parts", "rates,replay,limit,confirm,shared,disk,scale,fault", "what to measure; brief is a minute of rates")
	only    = flag.String("only", "", "run only the contenders whose name has one of these texts, split at commas")
	callers = flag.Int("callers", 0, "run with only this many callers")
	rounds  = flag.Int("rounds", 5, "turns for each contender; the median counts")
	turn    = flag.Duration("turn", time.Second, "the length of a turn")
	large   = flag.Int("large", 1_000_000, "intents in the large ledger; the small one has a tenth")
	base    = flag.String("dir", "", "where to keep the files (default: the temporary directory); it must be a real disk")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

// env is where contenders keep their data.
type env struct {
	dir string
	pg  *pgtest.Server
}

func main() {
	log.SetFlags(0)
	if agent := os.Getenv(agentVar); agent != "" {
		log.Fatal(runAgent(agent))
	}
	if path := os.Getenv(sharerVar); path != "" {
		if err := runSharer(path); err != nil {
			log.Fatal(err)
		}
		return
	}
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	all := map[string]func(*env) error{
		"brief":   brief,
		"rates":   rates,
		"replay":  replays,
		"limit":   limits,
		"confirm": confirm,
		"shared":  shared,
		"disk":    disk,
		"scale":   scale,
		"fault":   fault,
	}
	chosen := strings.Split(*parts, ",")
	if slices.ContainsFunc(chosen, func(p string) bool { return all[p] == nil }) || *rounds < 1 || *large < 100 {
		return fmt.Errorf("-parts takes %s; -rounds is at least 1, and -large at least 100", strings.Join(slices.Sorted(maps.Keys(all)), ", "))
	}
	e := &env{}
	if e.dir, err = os.MkdirTemp(*base, "execlayer-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(e.dir)
	if e.pg, err = pgtest.Start(); err != nil {
		return err
	}
	defer e.pg.Close()
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for _, p := range chosen {
		if err := all[p](e); err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
		fmt.Println()
	}
	return nil
}
