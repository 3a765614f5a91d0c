package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
	"example.com/execlayer/retry"
)

const envWebhook = "EXECLAYER_WEBHOOK"

func watchCommand(a *app) *cobra.Command {
	w := &watcher{app: a, backoff: retry.Policy{Initial: time.Second, Max: 5 * time.Minute}}
	var target string
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Report each record that needs a person, here or to a webhook",
		Long: `Report each record that needs a person, now and as more come, until interrupted.

With --webhook, post each one too, signed as Standard Webhooks lays down with the secret in ` + envWebhookSecret + `.
A post is tried again for as long as the record needs a person. Redirects are not followed. After a restart, what
still waits is posted again, with the same webhook-id.`,
		Example: `  execlayer watch
  export ` + envWebhookSecret + `="whsec_$(openssl rand -base64 32)"
  execlayer watch --webhook https://ops.example.com/hooks/execlayer`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if w.interval < 10*time.Millisecond {
				return fail(exitUsage, "--interval must be at least 10ms")
			}
			if target = cmp.Or(target, os.Getenv(envWebhook)); target != "" || cmd.Flags().Changed("webhook") {
				if w.hook, err = newWebhook(target, os.Getenv(envWebhookSecret)); err != nil {
					return usageError(err)
				}
			}
			return a.withLayer(cmd.Context(), w.run)
		},
	}
	cmd.Flags().StringVar(&target, "webhook", "", "post to this `URL` (default $"+envWebhook+")")
	cmd.Flags().StringVarP(&w.tool, "tool", "t", "", "only of this `TOOL`")
	cmd.Flags().DurationVar(&w.interval, "interval", time.Second, "look at the ledger this `OFTEN`")
	cmd.Flags().BoolVar(&w.once, "once", false, "report what waits now, and exit: with 1 if a post failed")
	return cmd
}

// notice is the body of a webhook, and a line of watch --json.
type notice struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"` // when the need began
	Data      struct {
		ID    string          `json:"id"`
		Ref   ledger.Ref      `json:"ref"`
		Tool  string          `json:"tool"`
		State ledger.State    `json:"state"`
		Flag  ledger.Flag     `json:"flag,omitempty"`
		Actor execlayer.Actor `json:"actor"`
		Args  json.RawMessage `json:"args,omitempty"` // left out if large

		RemoteID  string   `json:"remote_id,omitempty"`
		RemoteIDs []string `json:"remote_ids,omitempty"` // of a doubled effect
		Partial   bool     `json:"partial,omitempty"`
		display.Advice
	} `json:"data"`

	id string // the same for as long as this need lasts, in any process
}

// maxNoticeArgs keeps a notice near the 20 kB that Standard Webhooks recommends.
const maxNoticeArgs = 16 << 10

func noticeOf(r ledger.Record, related ...ledger.Record) notice {
	n := notice{Type: "intent.needs_person", Timestamp: display.NeedSince(r)}
	d := &n.Data
	d.ID, d.Ref, d.Tool, d.State, d.Flag, d.Actor, d.Advice = r.ID, r.Ref(), r.Tool, r.State, r.Flag, r.Actor, display.Advise(r, related...)
	d.RemoteID, d.RemoteIDs, d.Partial = r.RemoteID, r.RemoteIDs, r.Partial
	if len(r.Args) <= maxNoticeArgs {
		d.Args = r.Args
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %d", r.ID, r.Round, cmp.Or(string(r.Flag), string(r.State)), n.Timestamp.UnixNano()))
	n.id = fmt.Sprintf("msg_%x", sum[:16])
	return n
}

// watcher reports each need once, and posts it until that works.
type watcher struct {
	*app
	hook     *webhook // nil: only print
	tool     string
	interval time.Duration
	once     bool
	backoff  retry.Policy

	seen    map[string]*delivery // by notice, of the needs that last
	resting time.Time            // until when the receiver asked for quiet
}

type delivery struct {
	done     bool
	failures int
	next     time.Time
}

func (w *watcher) run(ctx context.Context, l *execlayer.Layer) error {
	if !w.once && terminalWidth(w.stderr) > 0 {
		w.remark("Watching for what needs a person. Press Ctrl-C to stop.")
	}
	for troubled := false; ; {
		notices, err := w.look(ctx, l)
		switch {
		case ctx.Err() != nil && !w.once:
			return nil
		case err == nil:
			if err := w.announce(ctx, notices); err != nil || w.once {
				return err
			}
		case w.once || errors.Is(err, ledger.ErrDamaged):
			return err
		case !troubled:
			w.remark("Cannot read the ledger, and will keep trying: %v", err)
		}
		if troubled = err != nil; !pauseFor(ctx, w.interval) {
			return nil
		}
	}
}

func (w *watcher) look(ctx context.Context, l *execlayer.Layer) (notices []notice, _ error) {
	for r, err := range l.List(ctx, ledger.Query{NeedsPerson: true, Tool: w.tool}) {
		if err != nil {
			return nil, err
		}
		related, err := display.Related(ctx, l, r)
		if err != nil {
			return nil, err
		}
		notices = append(notices, noticeOf(r, related...))
	}
	return notices, nil
}

// announce prints the notices that are new, and posts those that are due.
func (w *watcher) announce(ctx context.Context, notices []notice) error {
	lasting := make(map[string]*delivery, len(notices))
	for _, n := range notices {
		if lasting[n.id] = w.seen[n.id]; lasting[n.id] == nil {
			lasting[n.id] = &delivery{done: w.hook == nil}
			if err := w.print(n); err != nil {
				return err
			}
		}
	}
	w.seen = lasting
	left := 0
	for _, n := range notices {
		d := w.seen[n.id]
		if now := time.Now(); ctx.Err() == nil && !d.done && now.After(d.next) && now.After(w.resting) {
			if err := w.deliver(ctx, n, d); err != nil {
				return err
			}
		}
		if !d.done {
			left++
		}
	}
	if w.once && left > 0 {
		return fmt.Errorf("%d of %s could not be posted", left, plural(len(notices), "notice"))
	}
	return nil
}

func (w *watcher) print(n notice) error {
	if w.json {
		return writeJSON(w.stdout, n)
	}
	s, d := newScreen(w.stdout), n.Data
	s.table("", [][]cell{{{n.Timestamp.UTC().Format(time.DateTime) + "Z", faint}, {display.ShortID(d.ID), bold},
		{fmt.Sprintf("%-12s", d.Need), toned(d.Tone)}, {text: display.Line(d.Tool) + " " + display.Brief(d.Args, max(s.width, 100))}}})
	return s.Flush()
}

// deliver posts n once. It returns an error only if the watch must end.
func (w *watcher) deliver(ctx context.Context, n notice, d *delivery) error {
	body, err := jsonLine(n)
	if err != nil {
		return err
	}
	failure := w.hook.post(ctx, n.id, body)
	if d.done = failure == nil; d.done || errors.Is(failure.error, context.Canceled) {
		return nil
	}
	if failure.gone {
		return fmt.Errorf("stopped posting: %w", failure.error)
	}
	d.failures++
	d.next = time.Now().Add(w.backoff.Backoff(d.failures, rand.Uint64()))
	if failure.overload {
		w.resting = time.Now().Add(max(failure.wait, w.interval))
	}
	w.remark("Could not post %s (try %d): %v", display.ShortID(n.Data.ID), d.failures, failure.error)
	return nil
}
