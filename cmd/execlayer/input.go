package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
)

// readText returns all of r, which may start with a byte-order mark, as UTF-8.
func readText(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	return data, err
}

// readJSON returns, compact, the value that a flag gives: a file's name, "-"
// for standard input, or an object written in place. No error quotes a value.
func (a *app) readJSON(flag, source string, limit int) (json.RawMessage, error) {
	name, r := source, a.stdin
	switch {
	case source == "":
		return nil, fail(exitUsage, "--%s is empty; give a file's name, or - for standard input", flag)
	case source == "-":
		name = "standard input"
	case strings.HasPrefix(strings.TrimSpace(source), "{"):
		name, r = "--"+flag, strings.NewReader(source)
	default:
		f, err := os.Open(source)
		if err != nil {
			return nil, fail(exitUsage, "--%s: %w", flag, err)
		}
		defer f.Close()
		r = f
	}
	data, err := readText(r, limit)
	if err != nil {
		return nil, fail(exitUsage, "%s: %w", name, err)
	}
	if canon.Blank(data) {
		return nil, fail(exitUsage, "%s is empty; it must hold one JSON value", name)
	}
	v, err := canon.Parse(data, canon.Limits{Bytes: limit, Depth: params.MaxDepth, Values: params.MaxValues})
	if err == nil {
		return v.Append(nil), nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fail(exitUsage, "%s:%d: %w", name, line, err)
	}
	return nil, fail(exitUsage, "%s: %w", name, err)
}

// moment is a flag that takes a time, or a span that counts back from now.
type moment struct {
	time.Time
	text string
}

const momentHelp = "A WHEN is a span back from now, such as 90m, 24h or 7d; a date, such as 2026-03-01; or a time, such as\n" +
	"\"2026-03-01 14:30\" or 2026-03-01T14:30:00+01:00. Without an offset, it is UTC."

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return "WHEN" }

func (m *moment) Set(text string) (err error) {
	m.text = text
	m.Time, err = parseMoment(text, time.Now().UTC())
	return err
}

func parseMoment(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSuffix(strings.TrimSpace(text), " UTC")
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(n)), nil
		}
	}
	if span, err := time.ParseDuration(text); err == nil && span >= 0 && text != "0" {
		return now.Add(-span), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New(`give a span such as 90m, 24h or 7d, or a time such as 2026-03-01 or "2026-03-01 14:30"`)
}

// positional checks that a command has the arguments that its Use names, of
// which those in brackets are optional.
func positional(cmd *cobra.Command, args []string) error {
	names := slices.DeleteFunc(strings.Fields(cmd.Use)[1:], func(name string) bool { return name != strings.ToUpper(name) })
	switch {
	case len(args) > len(names):
		return fmt.Errorf("%q is one argument too many; put quotes round a flag's value that has spaces", args[len(names)])
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("%s is missing", names[len(args)])
	}
	if i := slices.Index(args, ""); i >= 0 {
		return fmt.Errorf("%s is empty", strings.Trim(names[i], "[]"))
	}
	return nil
}

// suggest makes the shell complete a flag with fixed words.
func suggest(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}
