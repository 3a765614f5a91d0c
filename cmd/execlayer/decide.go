package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

func approveCommand(a *app) *cobra.Command {
	d := &deed{action: display.Approve, past: "Approved"}
	d.do = func(ctx context.Context, l *execlayer.Layer, seen ledger.Ref) error {
		return l.Approve(ctx, seen, d.note)
	}
	return a.signsApprovals(d.command(a, &cobra.Command{
		Use:   "approve ID",
		Short: "Approve a call, which the application then runs",
		Long: `Approve a call. Once it has enough approvals, the application runs exactly the arguments that you were shown.
The requester cannot approve. If the rule names roles, give yours with --role.`,
		Example: `  execlayer approve 3f2a --role manager --note "customer sent photos"
  execlayer approve "$ref" --as ada --yes --json`,
	}))
}

func rejectCommand(a *app) *cobra.Command {
	d := &deed{action: display.Reject, past: "Rejected"}
	d.do = func(ctx context.Context, l *execlayer.Layer, seen ledger.Ref) error {
		return l.Reject(ctx, seen, d.note)
	}
	return d.command(a, &cobra.Command{
		Use:     "reject ID",
		Short:   "Stop a call that has had no effect",
		Long:    "Stop a call that is a draft, awaiting approval or due. The caller is shown your note.",
		Example: `  execlayer reject 3f2a --note "already refunded by phone"`,
	})
}

func clearCommand(a *app) *cobra.Command {
	d := &deed{action: display.Clear, past: "Cleared"}
	d.do = func(ctx context.Context, l *execlayer.Layer, seen ledger.Ref) error {
		return l.ClearFlag(ctx, seen, d.note)
	}
	return d.command(a, &cobra.Command{
		Use:   "clear ID",
		Short: "Clear a flag that you have dealt with",
		Long: `Clear the flag of a record that has ended, once you have dealt with it. On a transaction whose rollback is
overdue or left effects behind, this accepts them. An unknown outcome is not cleared but resolved.`,
		Example: `  execlayer clear 3f2a --note "two refunds; reversed re_92"`,
	})
}

func resolveCommand(a *app) *cobra.Command {
	var happened, didNot, takenBack bool
	var source string
	var output json.RawMessage
	d := &deed{action: display.Happened, past: "Recorded"}
	cmd := d.command(a, &cobra.Command{
		Use:   "resolve ID",
		Short: "Record whether a call happened, or was taken back",
		Long: `Record what you found at the service: that a call's effect happened, or that it did not. Nothing is sent.

Say --did-not-happen only if you are sure, since the call can then be made again. It is refused for as long as the
request could still be on its way. If you cannot tell, leave the record as it is.

A call that the service has accepted is settled the same way, at once. Say --taken-back of a success that the
service has since reversed, such as a payment that bounced: the caller is shown your note, and can ask again.

With --output, a repeat of the call gets that output; without, it is told that the call is already done.
On a transaction that was left open, --happened commits and --did-not-happen aborts.
On a rollback that is overdue or left effects behind, --did-not-happen says that you reversed them by hand.`,
		Example: `  execlayer resolve 3f2a --happened --output refund.json --note "re_91 in the dashboard"
  execlayer resolve 3f2a --did-not-happen --note "support confirmed, ticket 7731"
  execlayer resolve po_118 --taken-back --note "returned by the bank: account closed"`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch hasOutput := cmd.Flags().Changed("output"); {
			case happened == (didNot || takenBack), didNot && takenBack:
				return usageError(errors.New("say which it was: give one of --happened, --did-not-happen and --taken-back"))
			case !happened && hasOutput:
				return usageError(errors.New("--output goes only with --happened"))
			case takenBack:
				d.action = display.TakenBack
			case didNot:
				d.action = display.DidNotHappen
			case hasOutput:
				output, err = a.readJSON("output", source, params.MaxOutput)
			}
			return err
		},
	})
	d.prepare = func(_ context.Context, r ledger.Record, terms machine.Terms) (func(*screen), error) {
		shown, secrets := params.Mask(output, terms.SecretOutput)
		if output != nil && display.IsTransaction(r) {
			return nil, fail(exitUsage, "a transaction has no output; leave --output out")
		}
		return func(s *screen) {
			s.payload("Arguments", r.Args)
			s.payload("Output to store", shown)
		}, a.needKeys(secrets, "the output has secret fields")
	}
	d.do = func(ctx context.Context, l *execlayer.Layer, seen ledger.Ref) error {
		switch {
		case didNot:
			return l.MarkFailed(ctx, seen, d.note)
		case takenBack:
			return l.MarkUndone(ctx, seen, d.note)
		}
		return l.MarkSucceeded(ctx, seen, output, d.note)
	}
	cmd.ValidArgsFunction = a.completeID(display.Happened, display.DidNotHappen)
	cmd.Flags().BoolVar(&happened, "happened", false, "the effect is there")
	cmd.Flags().BoolVar(&didNot, "did-not-happen", false, "the effect is not there, and cannot still arrive")
	cmd.Flags().BoolVar(&takenBack, "taken-back", false, "the effect was there, and the service has reversed it")
	cmd.Flags().StringVar(&source, "output", "", "the tool's output: a JSON `FILE`, - for standard input, or '{...}'")
	return cmd
}

// needKeys refuses secrets that there is no key to seal.
func (a *app) needKeys(secrets []string, why string) error {
	keys, err := a.sealKeys()
	if err == nil && len(keys) == 0 && len(secrets) > 0 {
		return fail(exitUsage, "nothing was changed: %s; give the application's keys in %s or with --seal-keys FILE", why, envSealKeys)
	}
	return err
}
