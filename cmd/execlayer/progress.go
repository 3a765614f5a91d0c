package main

import (
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"time"
)

// meter shows on a terminal how long work is going, and elsewhere does nothing.
// Work that ends quickly shows nothing either.
type meter struct {
	stop    chan struct{}
	drawing sync.WaitGroup

	mu     sync.Mutex
	status string
}

const meterTick = 120 * time.Millisecond

// startMeter returns a running meter. End it before writing anything else.
func (a *app) startMeter(label string) *meter {
	m := &meter{stop: make(chan struct{})}
	if width := terminalWidth(a.stderr); width > 0 {
		m.drawing.Go(func() { m.draw(a.stderr, width, label) })
	}
	return m
}

func (m *meter) draw(w io.Writer, width int, label string) {
	const eraseLine = "\r\x1b[K"
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	tick := time.NewTicker(meterTick)
	defer tick.Stop()
	for frame := -1; ; frame++ {
		select {
		case <-m.stop:
			if frame > 0 {
				fmt.Fprint(w, eraseLine)
			}
			return
		case <-tick.C:
		}
		if frame >= 0 {
			m.mu.Lock()
			line := fmt.Sprintf("%c %s %s", spinner[frame%len(spinner)], label, m.status)
			m.mu.Unlock()
			fmt.Fprint(w, eraseLine, fitting(line, width-1))
		}
	}
}

func (m *meter) set(status string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status = status
}

// fraction reports that a share of the work, from 0 to 1, is done.
func (m *meter) fraction(done float64) {
	const cells = 24
	full := min(max(int(done*cells), 0), cells)
	m.set(fmt.Sprintf("%s%s %3.0f%%", strings.Repeat("█", full), strings.Repeat("░", cells-full), done*100))
}

// count reports how many things are done, where nobody knows the total.
func (m *meter) count(n int) { m.set(fmt.Sprint(n)) }

// end erases the meter.
func (m *meter) end() {
	close(m.stop)
	m.drawing.Wait()
}

// metered runs work under a meter.
func (a *app) metered(label string, work func(*meter) error) error {
	m := a.startMeter(label)
	defer m.end()
	return work(m)
}

// counted yields items, and counts them on m.
func counted[T any](items iter.Seq2[T, error], m *meter) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		n := 0
		for item, err := range items {
			if n++; n%64 == 0 {
				m.count(n)
			}
			if !yield(item, err) {
				return
			}
		}
	}
}
