package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
)

// runner is an open contender, with its counts.
type runner struct {
	*opened
	name    string
	path    string
	calls   atomic.Int64 // distinct messages so far
	effects atomic.Int64
}

func start(e *env, c contender) (*runner, error) {
	place, err := c.place(e)
	if err != nil {
		return nil, err
	}
	return startAt(place, c)
}

func startAt(place string, c contender) (r *runner, err error) {
	r = &runner{name: c.name, path: place}
	r.opened, err = c.open(place, func(ctx context.Context, m message) (message, error) {
		r.effects.Add(1)
		return noop(ctx, m)
	})
	return r, err
}

// drive makes calls from n goroutines while more says so, and returns how many a second.
func (r *runner) drive(n int, next func() int64, more func() bool) (float64, error) {
	var wg sync.WaitGroup
	var done atomic.Int64
	errs, began := make([]error, n), time.Now()
	for i := range n {
		wg.Go(func() {
			for errs[i] == nil && more() {
				in := newMessage(next())
				out, err := r.call(context.Background(), in)
				if errs[i] = err; err == nil && out != in {
					errs[i] = errors.New("wrong output")
				}
				done.Add(1)
			}
		})
	}
	wg.Wait()
	rate := float64(done.Load()) / time.Since(began).Seconds()
	if effects, calls := r.effects.Load(), r.calls.Load(); effects != calls {
		errs = append(errs, fmt.Errorf("%d effects for %d intents", effects, calls))
	}
	if err := errors.Join(errs...); err != nil {
		return 0, fmt.Errorf("%s: %w", r.name, err)
	}
	return rate, nil
}

func (r *runner) fresh() int64 { return r.calls.Add(1) }

func forATurn() func() bool {
	end := time.Now().Add(*turn)
	return func() bool { return time.Now().Before(end) }
}

func (r *runner) newCalls(n int) (float64, error) { return r.drive(n, r.fresh, forATurn()) }

// fill makes new calls until there have been total.
func (r *runner) fill(callers int, total int64) error {
	var left atomic.Int64
	left.Store(total - r.calls.Load())
	_, err := r.drive(callers, r.fresh, func() bool { return left.Add(-1) >= 0 })
	return err
}

func (r *runner) repeatCalls(n int) (float64, error) {
	const distinct = 1000
	if err := r.fill(16, distinct); err != nil {
		return 0, err
	}
	var i atomic.Int64
	return r.drive(n, func() int64 { return 1 + i.Add(1)%distinct }, forATurn())
}

func median(xs []float64) float64 { return slices.Sorted(slices.Values(xs))[len(xs)/2] }

// results are the rates of each turn, by contender and callers.
type results map[string]map[int][]float64

// race gives the runners their turns, one after another, round after round.
func race(runners []*runner, counts []int, measure func(*runner, int) (float64, error)) (results, error) {
	res := results{}
	for _, r := range runners {
		res[r.name] = map[int][]float64{}
	}
	for range *rounds {
		for _, n := range counts {
			for _, r := range runners {
				rate, err := measure(r, n)
				if err != nil {
					return nil, err
				}
				res[r.name][n] = append(res[r.name][n], rate)
			}
		}
	}
	return res, nil
}

// print shows each runner's median rate, and for each pair the median of its rounds' ratios.
func (res results) print(title string, runners []*runner, counts []int, pairs [][2]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(label string, cell func(n int) string) {
		for _, n := range counts {
			label += "\t" + cell(n)
		}
		fmt.Fprintln(w, label)
	}
	row(title+", by callers", func(n int) string { return fmt.Sprint(n) })
	for _, r := range runners {
		row(r.name, func(n int) string { return fmt.Sprintf("%.0f", median(res[r.name][n])) })
	}
	for _, p := range pairs {
		if a, b := res[p[0]], res[p[1]]; a != nil && b != nil {
			row(p[0]+" / "+p[1], func(n int) string {
				ratios := slices.Clone(a[n])
				for i := range ratios {
					ratios[i] /= b[n][i]
				}
				return fmt.Sprintf("%.2fx", median(ratios))
			})
		}
	}
	return w.Flush()
}

func compare(e *env, title string, cs []contender, counts []int, measure func(*runner, int) (float64, error), pairs ...[2]string) (err error) {
	if *callers > 0 {
		counts = []int{*callers}
	}
	var runners []*runner
	for _, c := range cs {
		if !slices.ContainsFunc(strings.Split(*only, ","), func(text string) bool { return strings.Contains(c.name, text) }) {
			continue
		}
		r, err := start(e, c)
		if err != nil {
			return err
		}
		defer r.close() //nolint:errcheck // its data is thrown away
		runners = append(runners, r)
	}
	res, err := race(runners, counts, measure)
	if err != nil {
		return err
	}
	return res.print(title, runners, counts, pairs)
}

func over(a, b contender) [2]string { return [2]string{a.name, b.name} }

func rates(e *env) error {
	return compare(e, "New calls a second", []contender{floor, plainBolt, onBolt, plainPGX, onPostgres, onDBOS},
		[]int{1, 16, 64, 256}, (*runner).newCalls,
		over(onBolt, floor), over(onBolt, plainBolt), over(onBolt, onDBOS), over(onPostgres, plainPGX), over(onPostgres, onDBOS))
}

// brief is the part of rates that says most, in about a minute.
func brief(e *env) error {
	return compare(e, "New calls a second", []contender{plainBolt, onBolt, plainPGX, onPostgres, onDBOS}, []int{1, 64}, (*runner).newCalls,
		over(onBolt, plainBolt), over(onBolt, onDBOS), over(onPostgres, plainPGX), over(onPostgres, onDBOS))
}

func replays(e *env) error {
	return compare(e, "Replays a second", []contender{onBolt, onPostgres, onDBOS}, []int{1, 64}, (*runner).repeatCalls,
		over(onBolt, onDBOS), over(onPostgres, onDBOS))
}

func limits(e *env) error {
	return compare(e, "New calls a second", []contender{onBolt, withLimit}, []int{64}, (*runner).newCalls, over(withLimit, onBolt))
}
