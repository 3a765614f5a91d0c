// Package soak races real processes on one ledger and kills them at random. A
// service in the parent, which outlives them all, counts the effects and judges
// what every caller was told.
package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

const (
	processes = 4
	// patience bounds every wait for progress. It is long, since only a hang should reach it.
	patience = 2 * time.Minute
)

// Plan describes one soak.
type Plan struct {
	Store   ledger.Store // the parent's own view of the ledger
	Address string       // what each child opens: see [Child]
	Kills   int
	Seed    uint64 // picks the victims, the moments and the faults; the scheduler does the rest

	// IgnoreKeys makes the service break its promise to drop repeats, to show that the soak notices.
	IgnoreKeys bool
}

// Run starts the running executable as four children, and kills and replaces one
// of them p.Kills times. It then lets the workers finish, and returns every
// promise that was broken as an error.
func Run(ctx context.Context, p Plan) (Figures, error) {
	layer, err := execlayer.New(p.Store, execlayer.Config{NoWorker: true})
	if err != nil {
		return Figures{}, err
	}
	ctx = execlayer.WithActor(ctx, execlayer.Actor{ID: "auditor"})
	f := &fleet{address: p.Address, service: newService(p)}
	stopWebhooks := f.service.sendWebhooks(ctx, layer)
	err = f.harass(ctx, p)
	f.service.heal()
	if err == nil {
		err = awaitRest(ctx, layer, f.service)
	}
	if err == nil {
		err = awaitRechecks(ctx, layer, f.service)
	}
	err = errors.Join(err, stopWebhooks(), f.close())
	records, listErr := list(ctx, layer, ledger.Query{})
	figures, broken := f.service.judge(records)
	figures.Kills = f.kills
	return figures, errors.Join(err, listErr, broken, layer.Verify(ctx, nil), layer.Close())
}

// awaitRest waits until every call has returned, and every record is settled or,
// if nothing can settle it, flagged.
func awaitRest(ctx context.Context, layer *execlayer.Layer, s *Service) error {
	unsettled := ledger.Query{States: []ledger.State{ledger.Due, ledger.Running, ledger.Unknown, ledger.Accepted}}
	// A listing is not one instant, and can miss a record that moves. So rest must
	// last, and for as long as a dead process's request can still land.
	for start, quiet := time.Now(), 0; quiet < 4; time.Sleep(timeout / 3) {
		idle := s.allIdle()
		records, err := list(ctx, layer, unsettled)
		if err != nil {
			return err
		}
		records = slices.DeleteFunc(records, s.atRest)
		if quiet++; idle && len(records) == 0 {
			continue
		}
		if quiet = 0; time.Since(start) > patience {
			return fmt.Errorf("the work did not end: all callers idle: %t; unsettled: %+v", idle, records)
		}
	}
	return nil
}

// awaitRechecks gives the workers time to list every stray copy. The judge names any that they have not.
func awaitRechecks(ctx context.Context, layer *execlayer.Layer, s *Service) error {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(recheck / 4) {
		flagged, err := list(ctx, layer, ledger.Query{Flagged: true, Tool: rechecked})
		if err != nil || len(s.unlisted(flagged)) == 0 {
			return err
		}
	}
	return nil
}

func list(ctx context.Context, layer *execlayer.Layer, q ledger.Query) (records []ledger.Record, _ error) {
	for r, err := range layer.List(ctx, q) {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

// fleet is the children, each of which reaches the service over its standard input and output.
type fleet struct {
	address  string
	service  *Service
	children [processes]*process
	serving  sync.WaitGroup
	kills    int
}

type process struct {
	cmd    *exec.Cmd
	stderr bytes.Buffer
}

// harass paces the kills by calls and not by time, so a slow machine tests as much as a fast one.
func (f *fleet) harass(ctx context.Context, p Plan) (err error) {
	for i := range f.children {
		if f.children[i], err = f.start(); err != nil {
			return err
		}
	}
	for r := rand.New(rand.NewPCG(p.Seed, 1)); f.kills < p.Kills; f.kills++ {
		for range r.IntN(60) {
			select {
			case <-f.service.called:
			case <-time.After(patience):
				return errors.New("no process is making calls")
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		time.Sleep(time.Duration(r.Int64N(int64(20 * time.Millisecond))))
		victim := r.IntN(processes)
		if err := f.kill(victim); err != nil {
			return err
		}
		if f.children[victim], err = f.start(); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) start() (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	server := rpc.NewServer()
	if err := server.Register(f.service); err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(self)}
	p.cmd.Env = append(os.Environ(), addressVariable+"="+f.address)
	requests, stdout := io.Pipe()
	p.cmd.Stdout, p.cmd.Stderr = stdout, &p.stderr
	replies, err := p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	f.serving.Go(func() { server.ServeConn(pipes{requests, replies}) })
	return p, nil
}

// kill sends SIGKILL. What the child had already asked of the service still goes ahead.
func (f *fleet) kill(i int) error {
	p := f.children[i]
	if p == nil {
		return nil
	}
	f.children[i] = nil
	_ = p.cmd.Process.Kill() // a child that has ended by itself has said why
	_ = p.cmd.Wait()
	_ = p.cmd.Stdout.(io.Closer).Close()
	if p.stderr.Len() > 0 {
		return fmt.Errorf("a child failed: %s", &p.stderr)
	}
	return nil
}

func (f *fleet) close() (err error) {
	for i := range f.children {
		err = errors.Join(err, f.kill(i))
	}
	f.serving.Wait()
	return err
}

type pipes struct {
	io.Reader
	io.WriteCloser
}
