package main

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

// minPrefix keeps a slip of the finger from naming an intent.
const minPrefix = 4

// find returns the record that name stands for: an ID, a unique start of one, an
// idempotency key, a remote ID, or a ref, whose record it is as it stands now.
func find(ctx context.Context, l *execlayer.Layer, name string) (ledger.Record, error) {
	name = strings.TrimSpace(name)
	if len(name) < minPrefix {
		return ledger.Record{}, fail(exitUsage, "%q is too short for an ID; give at least its first %d characters, or use list --remote-id", name, minPrefix)
	}
	found, more, err := candidates(ctx, l, name)
	switch {
	case err != nil:
		return ledger.Record{}, err
	case len(found) == 0:
		return ledger.Record{}, fail(exitNotFound, "no intent's ID starts with %q; to search arguments, notes and every remote ID, use list --grep", name)
	case len(found) == 1:
		return found[0], nil
	}
	var b strings.Builder
	for _, r := range found {
		fmt.Fprintf(&b, "\n  %s  %s  %s", r.ID, display.Line(r.Tool), display.Words(r.State))
	}
	if more {
		b.WriteString("\n  and more")
	}
	return ledger.Record{}, fail(exitUsage, "several intents answer to %q; give more of one's ID:%s", name, b.String())
}

// candidates returns a few of the records that name could stand for, and whether there are more.
func candidates(ctx context.Context, l *execlayer.Layer, name string) (found []ledger.Record, more bool, err error) {
	const shown = 5
	if id, _, _ := strings.Cut(strings.ToLower(name), "."); len(id) >= minPrefix {
		for _, q := range []ledger.Query{{IDPrefix: id}, {IdempotencyKey: id}} {
			if found, more, err = collect(l.List(ctx, q), shown); err != nil || len(found) > 0 {
				return found, more, err
			}
		}
	}
	// Only accepted and doubled rounds have their remote IDs indexed. A mistyped ID must not read a large ledger whole.
	timed, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if found, more, err = collect(l.List(timed, ledger.Query{RemoteID: name}), shown); timed.Err() != nil {
		return nil, false, ctx.Err()
	}
	return found, more, err
}

// mayBeNumber reports whether name is all digits, and shorter than the IDs that
// list prints. Of a million IDs, one is likely to start with any order number of five.
func mayBeNumber(name string) bool {
	name = strings.TrimSpace(name)
	return len(name) < len("3f2a1b9c") && strings.Trim(name, "0123456789") == ""
}

// collect returns up to limit items, or all if that is zero, and whether there are more.
func collect[T any](items iter.Seq2[T, error], limit int) (got []T, more bool, err error) {
	for item, err := range items {
		if err != nil {
			return nil, false, err
		}
		if limit > 0 && len(got) == limit {
			return got, true, nil
		}
		got = append(got, item)
	}
	return got, false, nil
}

// recentTools returns the tools of the latest records.
func recentTools(ctx context.Context, l *execlayer.Layer) ([]string, error) {
	recent, _, err := collect(l.List(ctx, ledger.Query{NewestFirst: true}), 256)
	tools := map[string]bool{}
	for _, r := range recent {
		if !strings.HasPrefix(r.Tool, "@") {
			tools[display.Line(r.Tool)] = true
		}
	}
	return slices.Sorted(maps.Keys(tools)), err
}

// completer completes a word from the ledger. If that cannot be read, it offers nothing.
func (a *app) completer(words func(context.Context, *execlayer.Layer) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (got []string, _ cobra.ShellCompDirective) {
		_ = a.withLayer(cmd.Context(), func(ctx context.Context, l *execlayer.Layer) (err error) {
			got, err = words(ctx, l)
			return err
		})
		return got, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeID offers the records that need a person and, if actions are given, one of those.
func (a *app) completeID(actions ...display.Action) cobra.CompletionFunc {
	return a.completer(func(ctx context.Context, l *execlayer.Layer) (ids []string, _ error) {
		waiting, _, err := collect(l.List(ctx, ledger.Query{NeedsPerson: true}), defaultLimit)
		for _, r := range waiting {
			offered := func(act display.Action) bool { return slices.Contains(display.Actions(r), act) }
			if len(actions) == 0 || slices.ContainsFunc(actions, offered) {
				ids = append(ids, cobra.CompletionWithDesc(display.ShortID(r.ID), display.Line(r.Tool)+" "+display.Brief(r.Args, 50)))
			}
		}
		return ids, err
	})
}
