package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/records"
)

func checkpointCommand(a *app) *cobra.Command {
	var former []string
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Sign the audit trail, so that a later change to it shows",
		Long: `Add the audit trail's new events to its Merkle log, sign the log, and print the checkpoint.

Keep what it prints outside the ledger: only that shows a ledger that has been put back to an earlier day.
The application goes on meanwhile. If this is interrupted, the next run goes on from there.

To change keys, sign with the new one and give the old one's --public-key, once.`,
		Example: `  execlayer checkpoint --signing-key audit.key >> /mnt/elsewhere/checkpoints
  execlayer checkpoint --signing-key audit-2027.key --public-key audit.pub`,
		Args: a.wholeLedger,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			s := evidence.Signing{Now: time.Now}
			if _, s.Key, err = a.signingKey(); err != nil {
				return err
			}
			if _, s.Former, err = publicKeys("public-key", former); err != nil {
				return err
			}
			return a.withStore(cmd.Context(), func(store store) error { return a.checkpoint(cmd.Context(), store, s) })
		},
	}
	cmd.Flags().StringVar(&a.signingKeyFile, "signing-key", "", "sign with the key in `FILE`, from execlayer keygen")
	cmd.Flags().StringArrayVar(&former, "public-key", nil, "take the log over from the former key in `FILE`")
	_ = cmd.MarkFlagRequired("signing-key")
	return cmd
}

func (a *app) checkpoint(ctx context.Context, store store, s evidence.Signing) error {
	db, err := records.Open(ctx, store)
	if err != nil {
		return err
	}
	var signed evidence.Signed
	err = a.metered("Signing events", func(m *meter) (err error) {
		s.Progress = m.count
		signed, err = evidence.Checkpoint(ctx, db, s)
		return err
	})
	if _, stranger := errors.AsType[*evidence.StrangerError](err); stranger {
		return fail(exitUsage, "%w. Sign with that key or, to change keys, give its --public-key too. If it is not yours, someone has replaced the log", err)
	} else if err != nil {
		return err
	}
	if a.json {
		return a.result(struct {
			Checkpoint string `json:"checkpoint"`
			Events     int64  `json:"events"`
			Added      int    `json:"added"`
			Begun      bool   `json:"begun"`
		}{string(signed.Note), signed.Events, signed.Added, signed.Begun}, nil)
	}
	if signed.Begun {
		a.remark("Began a new log. If this ledger had one before, it has been removed.")
	}
	a.remark("Signed %s, of which %d are new.", plural(int(signed.Events), "event"), signed.Added)
	_, err = a.stdout.Write(signed.Note)
	return err
}

// verifiesLog gives verify the flags with which it checks the signed log too.
func (a *app) verifiesLog(cmd *cobra.Command) *cobra.Command {
	var keys, kept []string
	cmd.Long += fmt.Sprintf(`

With --public-key, also check the audit trail against its signed log, and the records against their signed events.
It exits with %d if an event was changed, removed or reordered, if a record disagrees with its events, or if the log
does not extend a --checkpoint. It says how much is not signed yet.`, exitDamaged)
	cmd.Example += "\n  execlayer verify --public-key audit.pub --checkpoint /mnt/elsewhere/checkpoints"
	cmd.Flags().StringArrayVar(&keys, "public-key", nil, "check the signed log with the key in `FILE`; may be repeated")
	cmd.Flags().StringArrayVar(&kept, "checkpoint", nil, "the log must extend the checkpoints kept in `FILE`")
	withoutLog := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case len(keys)+len(kept) == 0:
			return withoutLog(cmd, args)
		case len(keys) == 0:
			return fail(exitUsage, "--checkpoint needs the --public-key that signed it")
		}
		c := evidence.Checking{Now: time.Now()}
		if _, c.Keys, err = publicKeys("public-key", keys); err != nil {
			return err
		}
		for _, path := range kept {
			_, more, err := readKeyFile("checkpoint", path, c.Keys.OpenKept)
			if err != nil {
				return err
			}
			c.Kept = append(c.Kept, more...)
		}
		return a.withStore(cmd.Context(), func(s store) error { return a.verifyLog(cmd.Context(), s, c) })
	}
	return cmd
}

func (a *app) verifyLog(ctx context.Context, s store, c evidence.Checking) error {
	db, err := records.Open(ctx, s)
	if err != nil {
		return err
	}
	// The log comes first. An edit often breaks an index too, but the log says what was edited.
	var r evidence.Report
	err = a.metered("Checking the log", func(m *meter) (err error) {
		c.Progress = m.fraction
		r, err = evidence.Verify(ctx, db, c)
		return err
	})
	if err != nil {
		return err
	}
	n, err := a.verify(ctx, s)
	if err != nil {
		return err
	}
	return a.result(struct {
		Records  int       `json:"records"`
		Key      string    `json:"key"`
		Time     time.Time `json:"checkpoint_time"`
		Kept     int       `json:"kept_checkpoints"`
		Signed   int64     `json:"signed"`
		Unsigned int64     `json:"unsigned"`
		Erased   int64     `json:"erased"`
		Trimmed  int64     `json:"past_retention"`
		Pruned   int64     `json:"of_pruned_records"`
	}{n, r.Key, r.Time, len(c.Kept), r.Events, r.Unsigned, r.Erased, r.Trimmed, r.Pruned}, func(s *screen) {
		s.hang("", "", fmt.Sprintf("The ledger is sound: %s.", plural(n, "record")))
		s.proved(r, len(c.Kept))
	})
}

// proved says what a log that verifies proves, and what it leaves open.
func (s *screen) proved(r evidence.Report, kept int) {
	line := func(n int64, format string, args ...any) {
		if n > 0 {
			s.hang("  ", "", fmt.Sprint(n, " ")+fmt.Sprintf(format, args...))
		}
	}
	s.hang("", "", fmt.Sprintf("Signed: %s, by %s at %s.", plural(int(r.Events), "event"), r.Key, stamp(r.Time)))
	line(r.Erased, "with their text erased")
	line(r.Trimmed, "removed after their retention, which was %.4g days or more", r.Retention.Hours()/24)
	line(r.Pruned, "of records that have been pruned")
	if r.Unsigned == 0 {
		s.hang("", "", "Unsigned: 0 events.")
	} else {
		s.hang("", bold, fmt.Sprintf("Unsigned: %s, the first at %s. Nothing vouches for them until the next checkpoint.", plural(int(r.Unsigned), "event"), stamp(r.FirstUnsigned)))
	}
	if kept == 0 {
		s.hang("", "", "Without --checkpoint, this cannot tell whether the whole ledger was put back to an earlier day.")
	} else {
		s.hang("", "", fmt.Sprintf("The log extends %s.", plural(kept, "kept checkpoint")))
	}
}
