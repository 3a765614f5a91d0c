package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

// submission is the state of one submit command.
type submission struct {
	deed
	app    *app
	source string // of the edited arguments
	edit   bool

	edited json.RawMessage // nil: as drafted
	saved  string          // the file that the editor wrote
}

func submitCommand(a *app) *cobra.Command {
	s := &submission{app: a, deed: deed{action: display.Submit, past: "Submitted"}}
	s.prepare = s.readEdit
	s.do = func(ctx context.Context, l *execlayer.Layer, seen ledger.Ref) error {
		return l.Submit(scope.WithNote(ctx, s.note), seen, s.edited)
	}
	cmd := s.command(a, &cobra.Command{
		Use:   "submit ID",
		Short: "Send a draft on, as it is or edited",
		Long: `Send a draft on, as it is or edited. You become its requester: the application authorizes and validates it as
your own call, with your --role, and runs it. If it does not pass, it is the same draft again.

An edit replaces all the arguments. It cannot change a key field. A field left as "[secret]" keeps its value.`,
		Example: `  execlayer submit 3f2a
  execlayer submit 3f2a --edit
  execlayer show 3f2a --json | jq '.args | .cents = 5000' | execlayer submit 3f2a --args - --yes`,
	})
	cmd.Flags().BoolVarP(&s.edit, "edit", "e", false, "edit the arguments in $VISUAL or $EDITOR")
	cmd.Flags().StringVar(&s.source, "args", "", "the edited arguments: a JSON `FILE`, - for standard input, or '{...}'")
	cmd.MarkFlagsMutuallyExclusive("edit", "args")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		if cmd.Flags().Changed("args") {
			s.edited, err = a.readJSON("args", s.source, params.MaxArgs)
		}
		return err
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch err := run(cmd, args); {
		case s.saved == "":
			return err
		case err != nil:
			return fmt.Errorf("%w\nYour edit is kept. To use it: execlayer submit %s --args %s", err, display.Line(args[0]), s.saved)
		}
		return os.Remove(s.saved)
	}
	return cmd
}

func (s *submission) readEdit(ctx context.Context, r ledger.Record, terms machine.Terms) (_ func(*screen), err error) {
	if s.edit {
		if s.edited, err = s.fromEditor(ctx, r); err != nil {
			return nil, err
		}
	}
	shown, secrets := params.Mask(s.edited, terms.SecretArgs)
	secrets = slices.DeleteFunc(secrets, func(value string) bool { return value == "[secret]" })
	changes := differences(r.Args, shown)
	if len(changes) == 0 && len(secrets) == 0 {
		s.edited = nil
		return func(out *screen) { out.payload("Arguments, as drafted", r.Args) }, nil
	}
	if len(secrets) > 0 {
		changes = append(changes, "A secret field is set anew.")
	}
	return func(out *screen) {
		out.payload("Arguments, as edited", shown)
		out.heading("Changes")
		for _, change := range changes {
			out.hang("  ", toned(display.Doubt), change)
		}
	}, s.app.needKeys(secrets, `the edit sets a secret field, which you can leave as "[secret]"`)
}

// fromEditor lets the person edit r's masked arguments in a private file.
func (s *submission) fromEditor(ctx context.Context, r ledger.Record) (json.RawMessage, error) {
	editor := strings.Fields(cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR")))
	if len(editor) == 0 {
		return nil, fail(exitUsage, "--edit needs an editor: set EDITOR, or give a file with --args")
	}
	f, err := os.CreateTemp("", "execlayer-"+display.ShortID(r.ID)+"-*.json")
	if err != nil {
		return nil, err
	}
	_, err = fmt.Fprintln(f, display.JSON(r.Args))
	cmd := exec.CommandContext(context.WithoutCancel(ctx), editor[0], append(editor[1:], f.Name())...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.app.stdin, s.app.stderr, s.app.stderr // standard output may be a pipe
	if err = errors.Join(err, f.Close()); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the editor: %w", err), os.Remove(f.Name()))
	}
	s.saved = f.Name()
	if err := cmd.Wait(); err != nil {
		return nil, fail(exitDeclined, "nothing was changed: the editor ended with %w", err)
	}
	return s.app.readJSON("edit", s.saved, params.MaxArgs)
}

// differences says, member by member, how after differs in meaning from before.
func differences(before, after json.RawMessage) (changes []string) {
	if after == nil {
		return nil
	}
	limits := canon.Limits{Bytes: params.MaxOutput, Depth: params.MaxDepth, Values: params.MaxValues}
	was, err1 := canon.Parse(before, limits)
	is, err2 := canon.Parse(after, limits)
	if err1 != nil || err2 != nil || was.Kind != canon.Object || is.Kind != canon.Object {
		return []string{"The arguments are replaced as a whole."}
	}
	was.Normalize()
	is.Normalize()
	brief := func(value string) string { return display.Clip(display.Line(cmp.Or(value, "(none)")), 60) }
	note := func(name, from, to string) {
		if from != to {
			changes = append(changes, display.Line(name)+": "+brief(from)+" → "+brief(to))
		}
	}
	old := map[string]string{}
	for _, m := range was.Items {
		old[m.Name] = string(m.Append(nil))
	}
	for _, m := range is.Items {
		note(m.Name, old[m.Name], string(m.Append(nil)))
		delete(old, m.Name)
	}
	for _, m := range was.Items {
		note(m.Name, old[m.Name], "")
	}
	return changes
}
