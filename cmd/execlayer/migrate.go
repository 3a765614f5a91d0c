package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

const envDestination = "EXECLAYER_MIGRATE_TO"

// movedNote marks the pause with which migrate retires its source. Ledgers store
// it, so it never changes.
const movedNote = "migrated to another ledger; do not resume"

func migrateCommand(a *app) *cobra.Command {
	var to string
	var yes bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move the ledger to PostgreSQL, or to a file",
		Long: `Move the ledger to a new PostgreSQL schema, or to a new file. Stop the application first, and start it on the
new ledger afterwards.

Two ledgers in use would repeat each other's effects, so the old one is paused for good: a process that you missed
sends nothing. A ledger that is busy is refused before it is paused. If anything writes during the copy, the move
fails, the old ledger goes on as before, and the unfinished copy cannot be opened. Run the same command again.`,
		Example: `  execlayer migrate --ledger agent.db --to postgres://app@db.internal/shop`,
		Args:    a.wholeLedger,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if to = cmp.Or(to, os.Getenv(envDestination)); to == "" {
				return fail(exitUsage, "no destination is named; give --to PATH_OR_URL, or set %s", envDestination)
			}
			return a.withStoreAndLayer(cmd.Context(), func(ctx context.Context, src store, l *execlayer.Layer) error {
				return (&move{app: a, src: src, layer: l}).run(ctx, to, yes)
			})
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the new ledger's `PATH_OR_URL` (default $"+envDestination+")")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// move is one migration.
type move struct {
	*app
	src   store
	layer *execlayer.Layer // on src

	prior     ledger.Pause // of every tool, before the move
	wasPaused bool
}

func (m *move) run(ctx context.Context, to string, yes bool) (err error) {
	pauses, err := m.layer.Pauses(ctx)
	if err != nil {
		return err
	}
	m.prior, m.wasPaused = pauseOf(pauses, "", "")
	if m.prior.Note == movedNote {
		return fail(exitStale, "this ledger was migrated by %s at %s, and a second copy would lack what has happened since; "+
			"if that move never finished, run resume --all --force first", display.Line(m.prior.Actor), stamp(m.prior.Time))
	}
	if err := cmp.Or(checkLocation(to), m.checkIdle(ctx)); err != nil {
		return err
	}
	err = m.confirm(ctx, yes, "Is the application stopped, and should the ledger move?", func(s *screen) {
		s.hang("", "", "Every record will be copied to "+display.Line(describeLedger(to))+", and checked there.")
		s.hang("", bold, "This ledger will be paused for good: nothing that still uses it can send a write.")
	})
	if err != nil {
		return err
	}
	if err := m.checkQuiet(ctx); err != nil {
		return err
	}
	dst, err := openStoreAt(ctx, to, mayCreate)
	if err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	defer func() { err = errors.Join(err, dst.Close()) }()

	if err := m.copyPaused(ctx, dst); err != nil {
		return err
	}
	records, err := m.verify(ctx, dst)
	if err == nil {
		err = m.withLayerOn(ctx, dst, m.restorePause)
	}
	if err != nil {
		return stopped(err, "the copy is whole, and both ledgers are paused; run verify on the new one, and then resume --all --force there")
	}
	return m.done(struct {
		Records int `json:"records"`
	}{records}, "Moved %s to %s. Start the application on it; the old ledger stays paused.", plural(records, "record"), describeLedger(to))
}

// describeLedger names a ledger, without its password.
func describeLedger(where string) string {
	if !strings.Contains(where, "://") {
		return "the file " + where
	}
	// In a URL whose password is not escaped, part of it can be parsed as the host or path.
	if u, err := url.Parse(where); err == nil && (u.User != nil || !strings.Contains(where, "@")) && strings.Count(where, "@") <= 1 {
		return "PostgreSQL at " + u.Host + u.Path
	}
	return "PostgreSQL"
}

// checkIdle refuses while an attempt runs, since its outcome would reach only the source.
func (m *move) checkIdle(ctx context.Context) error {
	for r, err := range m.layer.List(ctx, ledger.Query{States: []ledger.State{ledger.Running}}) {
		if err != nil {
			return err
		}
		if !display.IsTransaction(r) {
			return fail(exitRunning, "an application is running %s (%s); stop it, and migrate again", display.Line(r.Tool), display.ShortID(r.ID))
		}
	}
	return nil
}

// quietTime is how long a ledger that was used lately must go unchanged before it is paused.
const quietTime = time.Second

// latest returns the record that changed last, which is zero if there is none.
func (m *move) latest(ctx context.Context) (ledger.Record, error) {
	for r, err := range m.layer.List(ctx, ledger.Query{NewestFirst: true}) {
		return r, err
	}
	return ledger.Record{}, nil
}

// checkUnchanged refuses if any record has changed since before was the latest.
func (m *move) checkUnchanged(ctx context.Context, before ledger.Record, when string) error {
	now, err := m.latest(ctx)
	if err != nil || now.ID == before.ID && now.Updated.Equal(before.Updated) {
		return err
	}
	return fail(exitRunning, "an application is using the ledger: %s (%s) changed %s; stop it, and migrate again",
		display.Line(now.Tool), display.ShortID(now.ID), when)
}

// checkQuiet refuses a ledger whose calls are too brief for checkIdle to catch.
// Pausing it would turn those calls away for as long as the copy takes.
func (m *move) checkQuiet(ctx context.Context) error {
	before, err := m.latest(ctx)
	if err != nil || time.Since(before.Updated) > time.Minute {
		return err
	}
	for end := time.Now().Add(quietTime); err == nil && time.Now().Before(end); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(quietTime / 10):
			err = m.checkUnchanged(ctx, before, "just now")
		}
	}
	return err
}

// copyWatching is [ledger.Copy], which finds a change only at its end, but gives
// up as soon as a record changes, so that the pause is lifted sooner.
func (m *move) copyWatching(ctx context.Context, dst store, progress func(int)) error {
	before, err := m.latest(ctx)
	if err != nil {
		return err
	}
	copying, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var checked time.Time
	var changed error
	err = ledger.Copy(copying, dst, m.src, func(entries int) {
		if progress(entries); changed == nil && time.Since(checked) >= quietTime {
			if changed, checked = m.checkUnchanged(ctx, before, "during the copy"), time.Now(); changed != nil {
				giveUp()
			}
		}
	})
	return cmp.Or(changed, err)
}

// copyPaused pauses the source and copies it, pause and all. So at no instant can
// both ledgers send: the source is resumed only while the copy cannot be opened.
func (m *move) copyPaused(ctx context.Context, dst store) error {
	if err := m.layer.Pause(ctx, "", movedNote); err != nil {
		return err
	}
	err := m.checkIdle(ctx)
	if err == nil {
		err = m.metered("Copying entries", func(meter *meter) error { return m.copyWatching(ctx, dst, meter.count) })
	}
	if err == nil {
		return nil
	}
	// Should Copy's last write have landed after all, the copy is paused, and says not to resume it.
	if undo := m.restorePause(context.WithoutCancel(ctx), m.layer); undo != nil {
		return stopped(err, "nothing was moved, and the ledger is still paused (%v), so run resume --all --force", undo)
	}
	return stopped(err, "nothing was moved")
}

// restorePause puts the pause of every tool back as it was before the move.
func (m *move) restorePause(ctx context.Context, l *execlayer.Layer) error {
	if m.wasPaused {
		return l.Pause(ctx, "", m.prior.Note)
	}
	return l.Unpause(ctx, "", "the end of a migration")
}
