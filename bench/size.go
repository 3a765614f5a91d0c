package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// disk measures a bbolt ledger's bytes for each intent, the audit trail included.
func disk(e *env) error {
	n := int64(*large / 10)
	r, err := start(e, onBolt)
	if err != nil {
		return err
	}
	if err := errors.Join(r.fill(256, n), r.close()); err != nil {
		return err
	}
	report := func(when string) error {
		info, err := os.Stat(r.path)
		if err == nil {
			fmt.Printf("%-42s %d\n", when, info.Size()/n)
		}
		return err
	}
	fmt.Printf("Bytes of file an intent, with %d intents\n", n)
	return errors.Join(
		report("as written"),
		compact(r.path), report("compacted"),
		outliveRetention(r.path), compact(r.path), report("after Retention, compacted"),
	)
}

func compact(path string) error {
	store, err := boltledger.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(store.Compact(context.Background(), nil), store.Close())
}

func outliveRetention(path string) error {
	clock := execlayertest.NewClock()
	clock.Set(time.Now().Add(31 * 24 * time.Hour))
	layer, err := execlayer.Open(path, execlayer.Config{Clock: clock, NoWorker: true})
	if err != nil {
		return err
	}
	return errors.Join(layer.RunDue(context.Background()), layer.Close())
}

// needingPeople is how many unknown intents each ledger of the scale test has.
const needingPeople = 100

// scale compares a large bbolt ledger with one a tenth of its size.
func scale(e *env) error {
	var runners []*runner
	for _, n := range []int{*large / 10, *large} {
		r, err := start(e, onBolt)
		if err != nil {
			return err
		}
		defer func() { _ = r.close() }()
		r.name = fmt.Sprintf("%d intents", n)
		if err := errors.Join(r.fill(256, int64(n)), leaveUnknowns(r.layer)); err != nil {
			return err
		}
		runners = append(runners, r)
	}
	counts := []int{1, 64}
	res, err := race(runners, counts, (*runner).newCalls)
	if err != nil {
		return err
	}
	if err := res.print("New calls a second", runners, counts, [][2]string{{runners[1].name, runners[0].name}}); err != nil {
		return err
	}
	var mem runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&mem)
	fmt.Printf("Live heap with both open: %.1f MB\n", float64(mem.HeapAlloc)/1e6)
	for _, r := range runners {
		if err := errors.Join(r.close(), timeReopening(r)); err != nil {
			return err
		}
	}
	return nil
}

func leaveUnknowns(layer *execlayer.Layer) error {
	call, err := execlayer.Wrap(layer, execlayer.Tool[message, message]{Name: "silent", KeyFields: []string{"id"},
		Run: func(context.Context, message) (message, error) { return message{}, errors.New("no reply") }})
	for i := int64(0); err == nil && i < needingPeople; i++ {
		if _, err := call(context.Background(), newMessage(i)); execlayer.StatusOf(err) != execlayer.Unknown {
			return fmt.Errorf("expected an unknown outcome: %w", err)
		}
	}
	return err
}

func timeReopening(r *runner) error {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: "operator"})
	var opens, lists []float64
	for range 21 {
		began := time.Now()
		layer, err := execlayer.Open(r.path, execlayer.Config{})
		if err != nil {
			return err
		}
		opened, found := time.Now(), 0
		for _, err := range layer.List(ctx, ledger.Query{NeedsPerson: true}) {
			if err == nil {
				found++
			}
		}
		opens, lists = append(opens, opened.Sub(began).Seconds()), append(lists, time.Since(opened).Seconds())
		if err := layer.Close(); err != nil {
			return err
		}
		if found != needingPeople {
			return fmt.Errorf("listed %d records that need a person, not %d", found, needingPeople)
		}
	}
	fmt.Printf("%s: %.2f ms to open, %.2f ms to list the %d that need a person\n", r.name, 1e3*median(opens), 1e3*median(lists), needingPeople)
	return nil
}
