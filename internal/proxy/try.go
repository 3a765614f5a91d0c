package proxy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger/memledger"
)

const (
	tryPace   = 250 * time.Millisecond
	tryLeast  = 30 * time.Second // that a trial looks for, whatever the lag
	tryErrors = 8                // lookups in a row that cannot tell, before it gives up
)

// CheckTrial reports whether [Try] could be run with these.
func (f File) CheckTrial(tool, args string) error {
	if !json.Valid([]byte(args)) || !rpc.Value(args).IsObject() {
		return errors.New(`--args must be a JSON object, such as '{"title": "A test"}'`)
	}
	if f.tools[tool].lookup == nil {
		return fmt.Errorf("the file gives %q no lookup, so there is nothing to try", tool)
	}
	return nil
}

// trial is one real write, made to test its lookup.
type trial struct {
	p    *Proxy
	tool string
	args json.RawMessage
	out  io.Writer
}

// Try makes one real call of a tool, and checks that the file's lookup finds its
// effect and no other. It reports to out, and uses neither a ledger nor the rules.
// A wrong lookup is worse than none: it can call a write absent, or another's its own.
func Try(ctx context.Context, cfg Config, tool, args string, out io.Writer) (err error) {
	if err := cfg.File.CheckTrial(tool, args); err != nil {
		return err
	}
	cfg.Guard, cfg.SealKeys = true, [][]byte{make([]byte, 32)} // nothing is stored
	p, err := New(memledger.New(), cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	s, err := p.newSession(clientSide{user: p.users[p.cfg.Actor.ID], other: func(*rpc.Message) error { return errLeft }})
	if err != nil {
		return err
	}
	defer s.close()
	defer context.AfterFunc(ctx, s.conn.Close)()
	meta, tools, err := meet(ctx, s.conn)
	if err != nil {
		return err
	}
	s.learn(tools, vintage{asked: p.now(), ttl: forever}, false)
	t := trial{p, p.cfg.File.short(tool), json.RawMessage(args), out}
	for _, name := range []string{t.tool, p.cfg.File.short(p.declared(t.tool).lookup.tool)} {
		if l, _ := s.user.catalog.get(name); !l.listed {
			return fmt.Errorf("the server does not list %q; nothing was sent", name)
		}
	}
	return t.run(context.WithValue(ctx, routeKey{}, route{s: s, meta: meta}))
}

// newRound returns the context of a round whose key has never been sent.
func (t trial) newRound(ctx context.Context) (_ context.Context, key string) {
	key = machine.IntentID("trial", "", t.tool, rand.Text())
	return scope.WithAttempt(ctx, scope.Attempt{IntentID: key, IdempotencyKey: key, Number: 1, FirstSent: t.p.now()}), key
}

func (t trial) run(ctx context.Context) error {
	d := t.p.declared(t.tool)
	round, key := t.newRound(ctx)
	output, err := t.p.runWrite(round, t.tool, t.args, key)
	if proof, _ := mark.Of(err); proof != mark.None {
		return fmt.Errorf("%s did not happen: %w", t.tool, err)
	} else if err != nil {
		fmt.Fprintf(t.out, "Called %s under the key %s. It may have gone through: %q\n", t.tool, key, machine.Brief(err.Error()))
	} else {
		fmt.Fprintf(t.out, "Called %s under the key %s. It gave %q\n", t.tool, key, machine.Brief(errorText(stored(nil, rpc.Value(output)))))
	}
	ended := t.p.now()
	found, lag, err := t.await(round, max(tryLeast, 2*d.LookupLag))
	if err != nil {
		return fmt.Errorf("%w. The call's effect is still there, if it had one", err)
	}
	fmt.Fprintf(t.out, "%s found it after %v: %q\n", d.lookup.tool, lag.Round(time.Millisecond), machine.Brief(rpc.Value(found[0]).Get("content").Items()[0].Get("text").Text()))
	if id := rpc.Value(found[0]).Get("_meta", metaRemoteID).Text(); id != "" {
		fmt.Fprintf(t.out, "Its remote id is %q.\n", id)
	}
	if len(found) > 1 {
		return fmt.Errorf("the lookup found %d effects of one call: narrow \"find\" to this round's key", len(found))
	}
	t.pause(ctx, time.Second-t.p.now().Sub(ended)) // for a lookup that goes by first_sent
	unsent, _ := t.newRound(ctx)
	others, err := t.p.newSearch(unsent, t.tool, t.args).effects(unsent)
	if proof, _ := mark.Of(err); len(others) > 0 || proof == mark.Partial {
		return errors.New(`the lookup finds an effect for a key that was never sent, so it would take an earlier call's effect for a lost one's: make "find" test the key`)
	} else if err != nil {
		return fmt.Errorf("the lookup cannot tell that a key was never sent, so it could never prove a call absent: %w", err)
	}
	fmt.Fprintln(t.out, "A key that was never sent finds nothing.")
	switch {
	case d.LookupLag == 0:
		fmt.Fprintln(t.out, `With no "lag", a call that is not found waits for a person. If nothing can later remove what the lookup finds, set it to the longest that a write could take to land and show, on a bad day.`)
	case lag > d.LookupLag:
		return fmt.Errorf(`that is longer than its "lag" of %v, so a call that had landed could be sent again: raise it`, d.LookupLag)
	}
	return nil
}

// await runs the lookup until it finds something, and returns when that lookup began.
func (t trial) await(round context.Context, limit time.Duration) ([]json.RawMessage, time.Duration, error) {
	start, failures := t.p.now(), 0
	for round.Err() == nil {
		lag := t.p.now().Sub(start)
		found, err := t.p.newSearch(round, t.tool, t.args).effects(round)
		if proof, _ := mark.Of(err); err != nil && proof != mark.Partial {
			failures++
		} else {
			failures = 0
		}
		switch {
		case len(found) > 0:
			return found, lag, nil
		case err != nil && (failures >= tryErrors || lag > limit):
			return nil, 0, fmt.Errorf("the lookup cannot tell: %w", err)
		case lag > limit:
			return nil, 0, fmt.Errorf(`the lookup found nothing in %v: check its "args" and "find", and that the server keeps the mark`, limit)
		}
		t.pause(round, max(tryPace, lag/10))
	}
	return nil, 0, round.Err()
}

func (t trial) pause(ctx context.Context, d time.Duration) {
	if clock := t.p.cfg.Clock; clock != nil {
		_ = clock.Sleep(ctx, d)
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
