package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"
)

// sharerVar names the ledger of a sharer, which is this program run again.
const sharerVar = "BENCH_SHARER"

// spell asks a sharer for new calls, numbered from First, by so many callers for so long.
type spell struct {
	First   int64
	Callers int
	Length  time.Duration
}

// sharer is a process that answers each spell with how long each call took.
type sharer struct {
	asks    *json.Encoder
	answers *json.Decoder
	stop    func() error
}

// shared compares one process with several that keep one bbolt file busy, with
// the same number of callers in all.
func shared(e *env) error {
	const processes = 8
	path, err := onBolt.place(e)
	if err != nil {
		return err
	}
	var sharers []sharer
	for range processes {
		s, err := startSharer(path)
		if err != nil {
			return err
		}
		defer s.stop() //nolint:errcheck // its data is thrown away
		sharers = append(sharers, s)
	}
	fmt.Println("Processes that share a bbolt file")
	var first int64
	for _, callers := range []int{8, 64} {
		rates, slow := map[int][]float64{}, map[int][]float64{}
		for range *rounds {
			for _, n := range []int{1, processes} {
				began := time.Now()
				took, err := callTogether(sharers[:n], &first, callers/n)
				if err != nil {
					return err
				}
				rates[n] = append(rates[n], float64(len(took))/time.Since(began).Seconds())
				slow[n] = append(slow[n], 1e3*took[len(took)*99/100].Seconds())
			}
		}
		for _, n := range []int{1, processes} {
			fmt.Printf("%2d callers in %d: %5.0f new calls a second, p99 %.0f ms\n", callers, n, median(rates[n]), median(slow[n]))
		}
	}
	return nil
}

// callTogether gives every sharer a turn at once, and returns how long the calls took, in order.
func callTogether(sharers []sharer, first *int64, callers int) (all []time.Duration, err error) {
	for _, s := range sharers {
		*first += 1 << 32
		err = errors.Join(err, s.asks.Encode(spell{*first, callers, *turn}))
	}
	for _, s := range sharers {
		var took []time.Duration
		err = errors.Join(err, s.answers.Decode(&took))
		all = append(all, took...)
	}
	slices.Sort(all)
	return all, err
}

func startSharer(path string) (sharer, error) {
	self, err := os.Executable()
	if err != nil {
		return sharer{}, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), sharerVar+"="+path), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return sharer{}, err
	}
	return sharer{json.NewEncoder(in), json.NewDecoder(out), func() error { return errors.Join(in.Close(), cmd.Wait()) }}, cmd.Start()
}

func runSharer(path string) error {
	r, err := startAt(path, onBolt)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var took []time.Duration
	call := r.call
	r.call = func(ctx context.Context, in message) (message, error) {
		began := time.Now()
		out, err := call(ctx, in)
		mu.Lock()
		defer mu.Unlock()
		took = append(took, time.Since(began))
		return out, err
	}
	for asks := json.NewDecoder(os.Stdin); ; took = nil {
		var s spell
		if err := asks.Decode(&s); errors.Is(err, io.EOF) {
			return r.close()
		} else if err != nil {
			return err
		}
		*turn = s.Length
		if _, err := r.drive(s.Callers, func() int64 { return s.First + r.fresh() }, forATurn()); err != nil {
			return err
		}
		if err := json.NewEncoder(os.Stdout).Encode(took); err != nil {
			return err
		}
	}
}
