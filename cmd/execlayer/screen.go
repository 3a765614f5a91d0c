package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"example.com/execlayer/internal/display"
)

// screen lays text out for one stream. It trusts what it is given: pass whatever
// came from the ledger through package display first. Errors wait for Flush.
type screen struct {
	*bufio.Writer
	width int // zero: not a terminal, so nothing is wrapped or cut
	color bool
}

func newScreen(w io.Writer) *screen {
	width := terminalWidth(w)
	return &screen{bufio.NewWriter(w), width, width > 0 && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// terminalWidth returns the width of stream, or zero if it is not a terminal.
func terminalWidth(stream any) int {
	f, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// style is the parameter of an SGR escape sequence; empty is plain.
type style string

const (
	bold  style = "1"
	faint style = "2"
	cyan  style = "36"
)

func toned(t display.Tone) style {
	switch t {
	case display.Good:
		return "32"
	case display.Bad:
		return "31"
	case display.Doubt:
		return "33"
	case display.Waiting:
		return cyan
	default:
		return ""
	}
}

func (s *screen) paint(st style, text string) string {
	if !s.color || st == "" || text == "" {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func (s *screen) heading(title string) { fmt.Fprintf(s, "\n%s\n", s.paint(bold, title)) }

// block writes lines as they are, indented.
func (s *screen) block(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		fmt.Fprintln(s, " ", line)
	}
}

// hang writes lead and then text, wrapped so that no line starts left of lead's
// end. Long text can thus never pass for a line of the command's own. For that
// reason too, what follows a line break in text is marked with a bar.
func (s *screen) hang(lead string, st style, text string) {
	const bar = "│ "
	indent := uniseg.StringWidth(lead)
	lead, under := s.paint(faint, lead), strings.Repeat(" ", indent)
	for paragraph := range strings.SplitSeq(text, "\n") {
		for _, line := range wrap(paragraph, min(s.width, maxProse)-indent) {
			fmt.Fprintln(s, lead+s.paint(st, line))
			lead = under
		}
		if !strings.HasSuffix(under, bar) {
			under, indent = under+bar, indent+uniseg.StringWidth(bar)
		}
		lead = under
	}
}

// Prose is wrapped between these widths.
const minProse, maxProse = 20, 110

// roomy is the width from which a terminal gets every column.
const roomy = 100

// wrap breaks text at spaces, and inside a word only if that is too long for a line.
func wrap(text string, width int) (lines []string) {
	for width >= minProse {
		head := fitting(text, width)
		if head == text {
			break
		}
		if i := strings.LastIndexByte(text[:len(head)+1], ' '); i > 0 {
			head = text[:i]
		}
		lines, text = append(lines, head), strings.TrimPrefix(text[len(head):], " ")
	}
	return append(lines, text)
}

// fitting returns the longest start of text that fits in width columns.
func fitting(text string, width int) string {
	for rest, state := text, -1; rest != ""; {
		var next string
		var w int
		_, next, w, state = uniseg.FirstGraphemeClusterInString(rest, state)
		if width -= w; width < 0 {
			return text[:len(text)-len(rest)]
		}
		rest = next
	}
	return text
}

type cell struct {
	text  string
	style style
}

func headers(names ...string) []cell {
	row := make([]cell, len(names))
	for i, name := range names {
		row[i] = cell{name, faint}
	}
	return row
}

// table aligns rows of equal length. On a terminal, it cuts the last column to fit.
func (s *screen) table(indent string, rows [][]cell) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], uniseg.StringWidth(c.text))
		}
	}
	for _, row := range rows {
		line, room := indent, s.width-len(indent)
		for i, c := range row[:len(row)-1] {
			line += s.paint(c.style, c.text) + strings.Repeat(" ", widths[i]+2-uniseg.StringWidth(c.text))
			room -= widths[i] + 2
		}
		last := row[len(row)-1]
		if room = max(room, 9); s.width > 0 && uniseg.StringWidth(last.text) > room {
			last.text = fitting(last.text, room-1) + "…"
		}
		fmt.Fprintln(s, strings.TrimRight(line+s.paint(last.style, last.text), " "))
	}
}

// stamp spells a time as the command always does: in UTC, as services' logs are.
func stamp(t time.Time) string { return display.Stamp(t) }

// plural returns "1 intent" or "2 intents".
func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// jsonLine returns v as one line of JSON, with invisible characters escaped.
func jsonLine(v any) ([]byte, error) {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return []byte(display.Text(strings.ToValidUTF8(b.String(), "\uFFFD"))), err
}

// writeJSON writes v as one line of JSON.
func writeJSON(w io.Writer, v any) error {
	line, err := jsonLine(v)
	if err == nil {
		_, err = w.Write(line)
	}
	return err
}

// result writes a command's answer: v with --json, and otherwise what draw draws.
func (a *app) result(v any, draw func(*screen)) error {
	s := newScreen(a.stdout)
	if !a.json {
		draw(s)
		return s.Flush()
	}
	line, err := jsonLine(v)
	if err != nil {
		return err
	}
	if s.width > 0 {
		line = []byte(display.JSON(bytes.TrimSpace(line)) + "\n")
	}
	_, err = a.stdout.Write(line)
	return err
}

// done is result for an answer that is one sentence.
func (a *app) done(v any, format string, args ...any) error {
	return a.result(v, func(s *screen) { s.hang("", "", display.Line(fmt.Sprintf(format, args...))) })
}

// remark tells the person something that is no part of the answer.
func (a *app) remark(format string, args ...any) {
	s := newScreen(a.stderr)
	s.hang("", "", display.Line(fmt.Sprintf(format, args...)))
	_ = s.Flush()
}

// confirm shows what is about to happen and, unless yes is set, asks.
func (a *app) confirm(ctx context.Context, yes bool, question string, preview func(*screen)) error {
	if yes && a.json {
		return nil
	}
	s := newScreen(a.stderr)
	if !a.json || s.width > 0 {
		preview(s)
		fmt.Fprintln(s)
	}
	if err := s.Flush(); err != nil || yes {
		return err
	}
	if s.width == 0 || terminalWidth(a.stdin) == 0 {
		return fail(exitDeclined, "nothing was changed: there is no terminal to ask on; give --yes to go ahead")
	}
	fmt.Fprint(a.stderr, s.paint(bold, display.Line(question)), " [y/N] ")

	// A read of a terminal cannot be interrupted. After a signal, the process's exit ends it.
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(a.stderr)
	} else if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line))) {
		return nil
	}
	return fail(exitDeclined, "nothing was changed")
}
