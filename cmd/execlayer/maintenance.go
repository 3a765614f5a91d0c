package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// wholeLedger is the Args of a command that cannot keep to one tenant.
func (a *app) wholeLedger(cmd *cobra.Command, args []string) error {
	if a.tenant != "" {
		return fmt.Errorf("%s works on the whole ledger; leave --tenant out", cmd.Name())
	}
	return positional(cmd, args)
}

// withFile runs f on a ledger that is a file. Of PostgreSQL, it says what to do instead.
func (a *app) withFile(ctx context.Context, instead string, f func(*boltledger.Store) error) error {
	return a.withStore(ctx, func(s store) error {
		if file, ok := s.(*boltledger.Store); ok {
			return f(file)
		}
		return fail(exitUsage, "this ledger is in PostgreSQL: %s", instead)
	})
}

// sizeOf returns the size of a file that has just been read or written.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

func backupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a file ledger, as of one instant, to a new file",
		Long: `Copy a file ledger, as of one instant, to a new file, which appears only once it is complete and verified.
The application goes on meanwhile, but for a short pause at the end. For PostgreSQL, use pg_dump.

A restored backup forgets every intent that came after it, and would let those calls run again.`,
		Example: `  execlayer backup /var/backups/agent-$(date +%F).db`,
		Args:    a.wholeLedger,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, path := cmd.Context(), args[0]
			return a.withFile(ctx, "back it up with pg_dump, or with the rest of the database", func(s *boltledger.Store) error {
				err := a.metered("Backing up", func(m *meter) error { return s.Backup(ctx, path, m.fraction) })
				if errors.Is(err, fs.ErrExist) {
					return fail(exitUsage, "%s exists, and a backup never overwrites; name a new file", path)
				} else if err != nil {
					return err
				}
				size := sizeOf(path)
				return a.done(struct {
					Path  string `json:"path"`
					Bytes int64  `json:"bytes"`
				}{path, size}, "Backed up to %s (%s).", path, mebibytes(size))
			})
		},
	}
}

func verifyCommand(a *app) *cobra.Command {
	return a.verifiesLog(&cobra.Command{
		Use:   "verify",
		Short: "Check the whole ledger for damage",
		Long: fmt.Sprintf(`Check that every record can be read and agrees with the indexes and, in a file, that every page is sound.
Damage exits with %d.

The application goes on meanwhile. In a file, its writes pause at the start, while the free pages are counted.`, exitDamaged),
		Example: `  execlayer verify
  execlayer verify --ledger /var/backups/agent-2026-03-01.db`,
		Args: a.wholeLedger,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withStore(cmd.Context(), func(s store) error {
				n, err := a.verify(cmd.Context(), s)
				if err != nil {
					return err
				}
				return a.done(struct {
					Records int `json:"records"`
				}{n}, "The ledger is sound: %s.", plural(n, "record"))
			})
		},
	})
}

// verify checks s, and returns how many records it holds.
func (a *app) verify(ctx context.Context, s store) (records int, err error) {
	if file, ok := s.(*boltledger.Store); ok {
		if err := a.metered("Checking pages", func(m *meter) error { return file.Verify(ctx, m.fraction) }); err != nil {
			return 0, err
		}
	}
	err = a.withLayerOn(ctx, s, func(ctx context.Context, l *execlayer.Layer) error {
		return a.metered("Checking records", func(m *meter) error {
			return l.Verify(ctx, func(n int) {
				records = n
				m.count(n)
			})
		})
	})
	return records, err
}

func compactCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "compact",
		Short: "Give a file ledger's unused space back to the disk",
		Long: `Rewrite a file ledger with no unused space and no trace of what was erased or pruned. Nothing is forgotten.

It needs room for a second copy. The application goes on meanwhile, but for a pause at the end, which is short
unless it writes faster than the copy can catch up.`,
		Example: `  execlayer compact`,
		Args:    a.wholeLedger,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withFile(cmd.Context(), "autovacuum reuses its space, and VACUUM FULL gives it back", func(s *boltledger.Store) error {
				path, _ := a.location() // it has just been opened
				before := sizeOf(path)
				if err := a.metered("Compacting", func(m *meter) error { return s.Compact(cmd.Context(), m.fraction) }); err != nil {
					return err
				}
				after := sizeOf(path)
				return a.done(struct {
					Before int64 `json:"bytes_before"`
					After  int64 `json:"bytes_after"`
				}{before, after}, "Compacted from %s to %s.", mebibytes(before), mebibytes(after))
			})
		},
	}
}

func pruneCommand(a *app) *cobra.Command {
	var before moment
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Forget old intents, and give up their protection",
		Long: `Delete the intents that ended before a time and need nobody.

A repeat of a pruned call is a new call, and has its effect again. Retention already erases old arguments and
outputs without giving that up, so prune only what nothing can ask for any more.

` + momentHelp,
		Example: `  execlayer prune --before 400d --dry-run
  execlayer prune --before 2025-01-01 --tenant acme`,
		Args: positional,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if before.IsZero() || before.After(time.Now()) {
				return fail(exitUsage, "--before must be a time in the past")
			}
			return a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) error {
				return a.prune(ctx, l, before.Time, yes, dryRun)
			})
		},
	}
	cmd.Flags().Var(&before, "before", "prune what was last updated before this time")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "count, and delete nothing")
	_ = cmd.MarkFlagRequired("before")
	return cmd
}

func (a *app) prune(ctx context.Context, l *execlayer.Layer, before time.Time, yes, dryRun bool) error {
	var answer struct {
		Eligible int `json:"eligible"` // at most: a step of an open transaction stays
		Pruned   int `json:"pruned"`
	}
	err := a.metered("Counting", func(m *meter) error {
		for r, err := range counted(l.List(ctx, ledger.Query{UpdatedBefore: before}), m) {
			if err != nil {
				return err
			}
			if r.State.Settled() && !r.NeedsPerson() {
				answer.Eligible++
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("%s ended before %s.", plural(answer.Eligible, "intent"), stamp(before))
	if dryRun || answer.Eligible == 0 {
		return a.done(answer, "%s Nothing was pruned.", summary)
	}
	err = a.confirm(ctx, yes, "Prune for good?", func(s *screen) {
		s.hang("", "", summary)
		s.hang("", bold, "The ledger will forget them. A repeat of any of those calls will have its effect again.")
	})
	if err != nil {
		return err
	}
	err = a.metered("Pruning", func(m *meter) (err error) {
		answer.Pruned, err = l.Prune(ctx, before, func(n int) { m.fraction(float64(n) / float64(max(n, answer.Eligible))) })
		return err
	})
	if err != nil {
		return stopped(err, "stopped after pruning %s", plural(answer.Pruned, "intent"))
	}
	return a.done(answer, "Pruned %s.", plural(answer.Pruned, "intent"))
}
