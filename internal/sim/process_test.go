package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// process is one life of an application: a real layer, whose ledger and clock are faulty.
type process struct {
	w      *world
	name   string
	faulty bool
	layer  *execlayer.Layer
	skew   atomic.Int64
	births atomic.Int32 // calls under way that may create a record
	dead   atomic.Bool
	died   chan struct{}
}

var (
	errDead   = errors.New("the process is dead")
	errLedger = errors.New("the ledger failed")
)

const setBack = -time.Hour

// start returns a new process, or nil if it died or failed while starting. Only
// a faulty one has the tools.
func (w *world) start(name string, faulty bool) *process {
	p := &process{w: w, name: name, faulty: faulty, died: make(chan struct{})}
	p.skew.Store(int64(w.dice(name).upTo(slack / 10)))
	cfg := execlayer.Config{
		Policy: rules, Clock: p, Lease: lease, NoWorker: !faulty, Logger: slog.New(slog.DiscardHandler),
		OnEvent: func(e ledger.Event) {
			if e.Kind != ledger.EventCalled {
				w.watchDoubt(e)
				w.note("event "+string(e.Kind), name, e.Tool, e.IntentID, e.Round, e.Attempt, e.State, e.Detail)
			}
		},
	}
	if faulty {
		cfg.Notify = func(context.Context, ledger.Record) error { return nil }
	}
	var err error
	if p.layer, err = execlayer.New(p, cfg); err != nil {
		return nil
	}
	for _, k := range w.tools() {
		if faulty && err == nil {
			_, err = execlayer.Wrap(p.layer, k.tool(p))
		}
	}
	if err != nil {
		p.close()
		return nil
	}
	return p
}

// supervise keeps one host running until the storm is over.
func (w *world) supervise(host int) {
	for life := 0; ; life++ {
		name := fmt.Sprintf("host%d.%d", host, life)
		p := w.start(name, true)
		if p != nil {
			w.mu.Lock()
			w.hosts[host] = p
			w.mu.Unlock()
			if !p.weather() {
				return
			}
			p.close()
		}
		time.Sleep(w.dice(name).upTo(2 * time.Second))
	}
}

// weather waits for the end of the storm, and reports whether p died first.
func (p *process) weather() (died bool) {
	for p.w.now() < stormLasts+8*timeout { // a fault drawn in the storm can strike after two stalls
		d := p.w.dice(p.name, "weather")
		skew := p.skew.Load()
		if p.w.faults.clockBack && d.fault(300) && p.births.Load() == 0 && p.w.now() > time.Second {
			p.w.note("fault: clock set back", p.name)
			p.skew.Store(int64(setBack))
		}
		select {
		case <-p.died:
			return true
		case <-time.After(d.upTo(3 * time.Second)):
			p.skew.Store(skew)
		}
	}
	return p.dead.Load()
}

// holdClock keeps p's clock right during a call that may create a record, and
// reports whether it is. A clock that is wrong then gives the record wrong
// deadlines, which nothing can detect.
func (p *process) holdClock() bool {
	if p.skew.Load() == int64(setBack) {
		return false
	}
	p.births.Add(1)
	return true
}

// host returns a live process, or nil.
func (w *world) host(d dice) *process {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.hosts[d.IntN(len(w.hosts))]; p != nil && !p.dead.Load() {
		return p
	}
	return nil
}

// mayCrash reports whether p is dead, and may make it so.
func (p *process) mayCrash(d dice, chance int) bool {
	if p.faulty && d.fault(chance) && p.dead.CompareAndSwap(false, true) {
		p.w.note("crash", p.name)
		close(p.died)
	}
	return p.dead.Load()
}

func (p *process) close() { p.w.closing.Go(func() { _ = p.layer.Close() }) }

func (p *process) Now() time.Time {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	return time.Now().Add(p.w.leap + time.Duration(p.skew.Load()))
}

func (p *process) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d + p.w.dice(p.name, "sleep", d.String()).upTo(10*time.Microsecond)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AfterFunc runs a little late, so that no two timers fall on one instant and race.
func (p *process) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d+p.w.dice(p.name, d.String()).upTo(10*time.Microsecond), f).Stop
}

type callerKey struct{}

// receiptPrefix begins the keys of receipts in the ledger.
const receiptPrefix = "q"

// access performs one ledger operation, with the faults that may come before and after it.
func (p *process) access(ctx context.Context, verb, key string, do func() error) error {
	if strings.HasPrefix(key, receiptPrefix) {
		key = receiptPrefix // receipts are random
	}
	caller, _ := ctx.Value(callerKey{}).(string)
	if key != "" && key[0] == 'e' {
		key = "" // the audit trail's keys are random
	}
	d, f := p.w.dice(p.name, verb, key, caller), p.w.faults
	if !p.faulty {
		f = faults{}
	}
	// The worker's polls are most operations, and faults are wasted on them.
	if verb == "scan" {
		f.crash, f.ledgerStall = 0, 0
	}
	pause := func() {
		if d.fault(f.ledgerStall) {
			p.w.note("fault: stall", p.name, verb)
			time.Sleep(d.upTo(3 * timeout))
		}
	}
	pause()
	time.Sleep(d.upTo(2 * time.Millisecond))
	switch {
	case p.mayCrash(d, f.crash):
		return errDead
	case d.fault(f.ledgerError):
		p.w.note("fault: ledger error", p.name, verb)
		return errLedger
	}
	err := do()
	pause()
	switch {
	case p.mayCrash(d, f.crash):
		return errDead
	case verb == "swap" && err == nil && d.fault(f.ledgerError):
		p.w.note("fault: committed but failed", p.name)
		return errLedger
	}
	return err
}

func (p *process) Get(ctx context.Context, keys ...string) (got []ledger.Entry, err error) {
	err = p.access(ctx, "get", keys[0], func() (err error) {
		got, err = p.w.store.Get(context.Background(), keys...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return got, nil
}

func (p *process) Scan(ctx context.Context, r ledger.Range) (got []ledger.Entry, err error) {
	err = p.access(ctx, "scan", r.From, func() (err error) {
		got, err = p.w.store.Scan(context.Background(), r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return got, nil
}

func (p *process) Swap(ctx context.Context, changes ...ledger.Change) (v ledger.Version, err error) {
	key := changes[0].Key
	if changes[0].Expect == ledger.AnyVersion {
		key = "" // it may be one of the audit trail's
	}
	err = p.access(ctx, "swap", key, func() (err error) {
		v, err = p.w.store.Swap(context.Background(), changes...)
		return err
	})
	if err != nil {
		return 0, err
	}
	return v, nil
}
