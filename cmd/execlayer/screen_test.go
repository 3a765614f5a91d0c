package main

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

func drawn(t *testing.T, width int, draw func(*screen)) string {
	var b strings.Builder
	s := &screen{Writer: bufio.NewWriter(&b), width: width}
	draw(s)
	require.NoError(t, s.Flush())
	return b.String()
}

func TestATableAlignsWideCharactersAndFitsTheTerminal(t *testing.T) {
	t.Parallel()
	got := drawn(t, 20, func(s *screen) {
		s.table("", [][]cell{{{text: "注文"}, {text: "short"}}, {{text: "a"}, {text: "返金返金返金返金返金"}}})
	})
	require.Equal(t, "注文  short\na     返金返金返金…\n", got)
}

func TestLongTextStaysRightOfItsLabel(t *testing.T) {
	t.Parallel()
	got := drawn(t, 26, func(s *screen) { s.hang("Note: ", "", "one two three four five "+strings.Repeat("x", 25)) })
	require.Equal(t, "Note: one two three four\n      five\n      xxxxxxxxxxxxxxxxxxxx\n      xxxxx\n", got)
}

func TestNoCellIsAFormulaWhicheverSeparatorIsAssumed(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "a;=1", `a;"=1`, "a; @b;;-c", "a\n=1", "a,=1"} {
		var row strings.Builder
		w := csv.NewWriter(&row)
		require.NoError(t, w.WriteAll([][]string{{"id", inert(text)}}))
		cells, err := csv.NewReader(strings.NewReader(row.String())).Read()
		require.NoError(t, err)
		for _, c := range append(cells, strings.Split(row.String(), ";")...) {
			require.NotRegexp(t, `^[\s"]*[-=+@＝]`, c, "%q", text)
		}
	}
	require.JSONEq(t, `{"a":"x;=1"}`, inert(`{"a":"x;=1"}`))
	require.Equal(t, "tea; no sugar", inert("tea; no sugar"))
}

func TestATimeIsASpanOrAnUnambiguousDate(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 8, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"90m": "2026-03-08 10:30:00", "7d": "2026-03-01 12:00:00", "2026-03-01": "2026-03-01 00:00:00",
		"2026-03-01 14:30": "2026-03-01 14:30:00", "2026-03-01 14:30:05 UTC": "2026-03-01 14:30:05", "2026-03-01T14:30:00+01:00": "2026-03-01 13:30:00",
	} {
		got, err := parseMoment(text, now)
		require.NoError(t, err, text)
		require.Equal(t, want+" UTC", stamp(got), text)
	}
	for _, text := range []string{"", "0", "30", "-1h", "-7d", "01/02/2026", "2026-02-30", "99999999d"} {
		_, err := parseMoment(text, now)
		require.Error(t, err, text)
	}
}

func TestJSONIsReadAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	const want = `{"name":"Müller","cents":249.00}`
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + want + "\r\n")) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	read := func(text string, limit int) (json.RawMessage, error) {
		return (&app{stdin: strings.NewReader(text)}).readJSON("args", "-", limit)
	}
	for _, text := range []string{"\ufeff" + want, "\r\n" + strings.ReplaceAll(want, ",", ",\r\n\t"), string(wide)} {
		got, err := read(text, 1<<20)
		require.NoError(t, err)
		require.JSONEq(t, want, string(got))
		require.Contains(t, string(got), "249.00")
	}
	for text, cause := range map[string]string{
		"{\n“a”: 1}": "input:2:", "{\"a\":\"M\xfcller\"}": "UTF-8", want + want: "input:1:", strings.Repeat(" ", 2<<20): "limit of 1 MiB",
	} {
		_, err := read(text, 1<<20)
		require.ErrorContains(t, err, cause)
		require.Equal(t, exitUsage, exitCode(err))
	}
}

func TestLinesOfANoteCannotPassForTheCommandsOwn(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	s := newScreen(&out)
	s.hang("  09:00  ", "", "ada approved it: first\n09:01  bo approved it")
	require.NoError(t, s.Flush())
	require.Equal(t, "  09:00  ada approved it: first\n         │ 09:01  bo approved it\n", out.String())
}
