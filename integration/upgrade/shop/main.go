// Shop is an application for the upgrade tests, which build it against the first
// release and against this tree. So it must use only what that release exports.
// It reads one command at a time from its input, and answers each, both in JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/pgledger"
	"example.com/execlayer/policy"
)

type command struct {
	Op, Actor, Request, Tool, ID string
	Named                        string // for WithIntent
	Args                         json.RawMessage
	Steps                        []command
	Ahead                        time.Duration // of real time, from now on
}

type answer struct {
	Reply   execlayer.Reply
	Records []ledger.Record
	Events  int
	Error   string
}

// clock is real time, which the test can move on while nothing is running.
type clock struct{ ahead atomic.Int64 }

func (c *clock) Now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (*clock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

func (*clock) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Its arguments are the ledger, the bank, and how far ahead the clock starts.
func main() {
	var now clock
	ahead, err := time.ParseDuration(os.Args[3])
	check(err)
	now.ahead.Store(int64(ahead))
	l, err := open(os.Args[1], execlayer.Config{
		Clock: &now, Lease: time.Minute, NoWorker: true, Policy: policy.Func(decide),
		SealKeys: [][]byte{[]byte("a key of 16 char")}, Versions: map[string]string{"application": "1"},
		Notify: func(context.Context, ledger.Record) error { return nil },
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	check(err)
	bank(os.Args[2]).wrap(l)
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var c command
		err := in.Decode(&c)
		if errors.Is(err, io.EOF) {
			check(l.Close())
			return
		}
		check(err)
		now.ahead.Store(int64(c.Ahead))
		var a answer
		if err := c.run(l, now.Now(), &a); err != nil {
			a.Error = err.Error()
		}
		check(out.Encode(a))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func open(where string, cfg execlayer.Config) (*execlayer.Layer, error) {
	if !strings.HasPrefix(where, "postgres") {
		return execlayer.Open(where, cfg)
	}
	store, err := pgledger.Open(context.Background(), where)
	if err != nil {
		return nil, err
	}
	return execlayer.New(store, cfg)
}

func (c command) run(l *execlayer.Layer, now time.Time, a *answer) (err error) {
	ctx := execlayer.WithActor(context.Background(), execlayer.Actor{ID: c.Actor, Roles: []string{"finance"}})
	conversation, _, _ := strings.Cut(c.Request, "/")
	ctx = execlayer.WithRequest(ctx, execlayer.Request{ID: c.Request, Conversation: conversation, Text: "Please refund me.", Model: "m"})
	if c.Named != "" {
		ctx = execlayer.WithIntent(ctx, c.Named)
	}
	switch c.Op {
	case "call":
		a.Reply = l.Call(ctx, c.Tool, c.Args)
	case "outcome":
		a.Reply = l.Outcome(ctx, c.ID)
	case "transact":
		a.Reply.Status = execlayer.StatusOf(l.Transact(ctx, c.Request, func(ctx context.Context) error {
			for _, step := range c.Steps {
				if r := l.Call(ctx, step.Tool, step.Args); !r.Status.Done() {
					return errors.New(r.Message)
				}
			}
			return nil
		}))
	case "work":
		return l.RunDue(ctx)
	case "pause":
		return l.Pause(ctx, c.Tool, "a note")
	case "unpause":
		return l.Unpause(ctx, c.Tool, "a note")
	case "unhear":
		return l.MarkUnheard(ctx, c.ID)
	case "prune":
		_, err = l.Prune(ctx, now.Add(-time.Hour), nil)
	case "inspect":
		var listErr, auditErr error
		var events []ledger.Event
		a.Records, listErr = collect(l.List(ctx, ledger.Query{}))
		events, auditErr = collect(l.Audit(ctx, ledger.AuditQuery{}))
		a.Events = len(events)
		return errors.Join(listErr, auditErr, l.Verify(ctx, nil))
	default:
		return c.order(ctx, l)
	}
	return err
}

// order does to one intent what a person may.
func (c command) order(ctx context.Context, l *execlayer.Layer) error {
	r, err := l.Get(ctx, c.ID)
	if err != nil {
		return err
	}
	switch c.Op {
	case "approve":
		return l.Approve(ctx, r.Ref(), "a note")
	case "reject":
		return l.Reject(ctx, r.Ref(), "a note")
	case "submit":
		return l.Submit(ctx, r.Ref(), c.Args)
	case "it happened":
		return l.MarkSucceeded(ctx, r.Ref(), json.RawMessage(`"re_by_hand"`), "a note")
	case "it did not happen":
		return l.MarkFailed(ctx, r.Ref(), "a note")
	case "clear":
		return l.ClearFlag(ctx, r.Ref(), "a note")
	}
	return errors.New("no such command: " + c.Op)
}

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
