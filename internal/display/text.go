// Package display puts records and events into words for a person. The command
// and the console share it, so that both say the same.
//
// All that it returns is safe to display, as [Line] defines that. A page must
// still escape it as HTML.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
)

// JSON returns raw indented, with its members' order and its digits as they
// stand. Invisible characters are JSON escapes, so it means what raw means.
func JSON(raw json.RawMessage) string {
	var indented bytes.Buffer
	if doc, ok := plain(raw); !ok || json.Indent(&indented, doc, "", "  ") != nil {
		return Line(string(raw))
	}
	return Text(indented.String())
}

// CompactJSON is [JSON] on one line.
func CompactJSON(raw json.RawMessage) string {
	doc, _ := plain(raw)
	return Line(string(doc))
}

// Brief returns arguments as one line of name=value, cut to n characters.
func Brief(raw json.RawMessage, n int) string {
	v, err := parse(raw)
	if err != nil || v.Kind != canon.Object {
		return Clip(CompactJSON(raw), n)
	}
	var b []byte
	for _, member := range v.Items {
		if len(b) > n*utf8.UTFMax {
			break
		}
		if strings.ContainsAny(member.Name, ` ="`) { // or a name could pass for another field
			b = canon.AppendString(b, member.Name)
		} else {
			b = append(b, member.Name...)
		}
		b = append(member.Append(append(b, '=')), ' ')
	}
	return Clip(Line(strings.TrimSuffix(string(b), " ")), n)
}

// Clip cuts s to n characters, the last of which is then an ellipsis.
func Clip(s string, n int) string {
	count, end := 0, 0
	for i := range s {
		if count++; count == n {
			end = i
		} else if count > n {
			return s[:end] + "…"
		}
	}
	return s
}

// ShortID returns the start of an intent's ID, which is nearly always unique.
func ShortID(id string) string { return Line(id[:min(len(id), shortID)]) }

const shortID = 8

// Ago says roughly how long before now t was: "3m ago", or "in 2h".
func Ago(t, now time.Time) string {
	d, format := now.Sub(t), "%d%s ago"
	if d < 0 {
		d, format = t.Sub(now), "in %d%s"
	}
	switch {
	case d < time.Second:
		return "just now"
	case d < time.Minute:
		return fmt.Sprintf(format, d/time.Second, "s")
	case d < time.Hour:
		return fmt.Sprintf(format, d/time.Minute, "m")
	case d < 48*time.Hour:
		return fmt.Sprintf(format, d/time.Hour, "h")
	}
	return fmt.Sprintf(format, d/(24*time.Hour), "d")
}

// Stamp spells a time in UTC, as a service's logs do.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// SameJSON reports whether a and b mean the same, whatever their spacing and order.
func SameJSON(a, b json.RawMessage) bool {
	x, errX := parse(a)
	y, errY := parse(b)
	if errX != nil || errY != nil {
		return false
	}
	x.Normalize()
	y.Normalize()
	return bytes.Equal(x.Append(nil), y.Append(nil))
}

// parse bounds the depth too, since indenting costs its square.
func parse(raw json.RawMessage) (canon.Value, error) {
	return canon.Parse(raw, canon.Limits{Bytes: params.MaxOutput, Depth: params.MaxDepth, Values: params.MaxValues})
}

// plain returns raw compact and without needless escapes or, failing that, as it is.
func plain(raw json.RawMessage) (doc []byte, ok bool) {
	v, err := parse(raw)
	if err != nil {
		return raw, false
	}
	return v.Append(nil), true
}
