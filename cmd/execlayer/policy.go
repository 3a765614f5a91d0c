package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/proxy"
	"example.com/execlayer/ledger/memledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/policy/policyfile"
)

func policyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Check a policy file, and see which rule decides a call",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(policyCheckCommand(a))
	return cmd
}

// trial is a call to try a policy on.
type trial struct {
	tool                 execlayer.Tool[json.RawMessage, struct{}]
	dedupes              bool
	within, separateFrom string
	source               string // of the arguments
	expect               string
}

func policyCheckCommand(a *app) *cobra.Command {
	var t trial
	cmd := &cobra.Command{
		Use:   "check FILE [TOOL]",
		Short: "Say which rule decides a call",
		Long: `Read a policy file, and say which rule decides a call of TOOL by the actor that --as, --role and --tenant describe.
With no TOOL, only check the file. No ledger is opened, and nothing is sent.

The command does not know your tools, so describe this one with --effect, --read-only and --irreversible.
FILE may be a proxy's file, which describes the tools that it declares.`,
		Example: `  execlayer policy check policy.yaml
  execlayer policy check policy.yaml create_refund --as agent-7 --args '{"order_id": 48291, "cents": 24900}'
  execlayer policy check policy.yaml create_refund --args large.json --expect require_approval`,
		Args: positional,
		RunE: func(cmd *cobra.Command, args []string) error {
			rules, file, err := loadRules(args[0])
			switch {
			case err != nil:
				return usageError(err)
			case len(args) == 2:
				t.describe(args[1], file)
				return t.run(cmd.Context(), a, rules)
			case cmd.Flags().Changed("args") || t.expect != "":
				return fail(exitUsage, "TOOL is missing: name the tool after the file")
			}
			return a.done(struct {
				Valid bool `json:"valid"`
			}{true}, "%s is a valid policy.", args[0])
		},
	}
	f := cmd.Flags()
	f.StringVar(&t.source, "args", "{}", "the call's arguments: a JSON `FILE`, - for standard input, or '{...}'")
	f.StringSliceVar(&t.tool.Effects, "effect", nil, "the tool declares this `EFFECT`; may be repeated")
	f.BoolVar(&t.tool.ReadOnly, "read-only", false, "the tool only reads")
	f.BoolVar(&t.tool.Irreversible, "irreversible", false, "the tool is irreversible")
	f.BoolVar(&t.dedupes, "service-dedupes", false, "the tool's service drops repeats of a key")
	f.StringVar(&t.within, "within", "", "the call is nested in this `TOOL`")
	f.StringVar(&t.separateFrom, "separate-from", "", "the call was confirmed to be separate from this `INTENT`")
	f.StringVar(&t.expect, "expect", "", fmt.Sprintf("exit with %d unless the rule gives this `LEVEL`", exitFound))
	suggest(cmd, "expect", "deny", "read", "suggest", "draft", "require_approval", "execute")
	return cmd
}

// loadRules reads a policy file, or a proxy's file, which also declares tools.
func loadRules(path string) (policy.Policy, proxy.File, error) {
	if proxy.IsFile(path) {
		file, err := proxy.CheckFile(path)
		return file, file, err
	}
	rules, err := policyfile.Load(path)
	return rules, proxy.File{}, err
}

// describe names the tool, and adds what a proxy's file declares of it to what the flags say.
func (t *trial) describe(name string, file proxy.File) {
	declared := file.Tool(name)
	t.tool.Name, t.tool.Effects = name, append(t.tool.Effects, declared.Effects...)
	t.tool.ReadOnly, t.tool.Irreversible = t.tool.ReadOnly || declared.ReadOnly, t.tool.Irreversible || declared.Irreversible
	t.dedupes = t.dedupes || declared.ServiceDedupes > 0
}

// verdict is the answer of policy check.
type verdict struct {
	Rule      string           `json:"rule"` // empty: none matched
	Level     policy.Level     `json:"level"`
	Reason    string           `json:"reason,omitempty"`
	Error     string           `json:"error,omitempty"` // why the rule could not be evaluated
	Approvers []string         `json:"approvers,omitempty"`
	Approvals int              `json:"approvals,omitempty"`
	Limits    []charge         `json:"limits,omitempty"`
	Version   string           `json:"policy_version"`
	Status    execlayer.Status `json:"status"` // what a first caller is told, if the tool succeeds
}

type charge struct {
	Name       string  `json:"name"`
	Amount     int64   `json:"amount"`
	Max        int64   `json:"max"`
	PerSeconds float64 `json:"per_seconds,omitempty"`
	per        time.Duration
}

func (t *trial) run(ctx context.Context, a *app, rules policy.Policy) error {
	var want policy.Level
	if err := want.UnmarshalText([]byte(cmp.Or(t.expect, "deny"))); err != nil {
		return fail(exitUsage, "--expect: %w", err)
	}
	args, err := a.readJSON("args", t.source, params.MaxArgs)
	if err != nil {
		return err
	}
	actor, err := a.actor()
	if err != nil {
		return err
	}
	v, err := t.decide(execlayer.WithActor(ctx, actor), rules, args)
	if err == nil {
		err = a.result(v, v.draw)
	}
	if err == nil && t.expect != "" && v.Level != want {
		return fail(exitFound, "the level is %s, not %s", v.Level, want)
	}
	return err
}

// decide makes the call through a real layer, in memory and with a tool that
// does nothing, so that the answer cannot drift from what an application gets.
func (t *trial) decide(ctx context.Context, rules policy.Policy, args json.RawMessage) (v verdict, err error) {
	watched := policy.Func(func(ctx context.Context, c policy.Call) (policy.Decision, error) {
		c.Within, c.SeparateFrom = t.within, t.separateFrom
		d, err := rules.Decide(ctx, c)
		v = verdictOf(d, err)
		return d, err
	})
	l, err := execlayer.New(memledger.New(), execlayer.Config{Policy: watched, NoWorker: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return v, err
	}
	tool := t.tool
	tool.Run = func(context.Context, json.RawMessage) (struct{}, error) { return struct{}{}, nil }
	if t.dedupes {
		tool.RunWithKey = func(context.Context, json.RawMessage, string) (struct{}, error) { return struct{}{}, nil }
		tool.Run, tool.ServiceDedupes = nil, 24*time.Hour
	}
	if _, err := execlayer.Wrap(l, tool); err != nil {
		return v, errors.Join(usageError(err), l.Close())
	}
	reply := l.Call(execlayer.WithIntent(ctx, "check"), tool.Name, args)
	if err := cmp.Or(l.Close(), ctx.Err()); err != nil {
		return v, err
	}
	if reply.Status == execlayer.Invalid {
		return v, fail(exitUsage, "%s", reply.Message)
	}
	v.Status = reply.Status
	return v, nil
}

func verdictOf(d policy.Decision, err error) verdict {
	v := verdict{Rule: d.Rule, Level: d.Level, Reason: d.Reason, Approvers: d.Approvers, Approvals: d.Approvals, Version: d.Version}
	if err != nil {
		v.Error = err.Error()
	}
	for _, m := range d.Limits {
		v.Limits = append(v.Limits, charge{m.Name, m.Amount, m.Max, m.Per.Seconds(), m.Per})
	}
	return v
}

func (v verdict) draw(s *screen) {
	s.field("Rule", cmp.Or(v.Rule, "(none matches)"))
	s.field("Level", v.Level.String())
	s.field("Reason", v.Reason)
	s.field("Error", v.Error)
	if v.Status == execlayer.AwaitingApproval {
		s.field("Approvals", fmt.Sprintf("%d, from %s", max(1, v.Approvals), cmp.Or(strings.Join(v.Approvers, " or "), "anyone but the requester")))
	}
	for _, c := range v.Limits {
		span := "in all"
		if c.per > 0 {
			span = "in " + c.per.String()
		}
		s.field("Limit", fmt.Sprintf("%s: charges %d of %d %s", c.Name, c.Amount, c.Max, span))
	}
	outcome := fmt.Sprintf("the caller is told %q", display.Words(v.Status))
	switch {
	case v.Status == execlayer.Succeeded:
		outcome = "it runs"
	case v.Status == execlayer.AwaitingApproval && v.Level == policy.Execute:
		outcome += ", because the tool is irreversible and the rule lacks allow_irreversible"
	}
	s.field("Outcome", outcome)
	s.field("Version", v.Version)
}
