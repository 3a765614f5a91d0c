package pgledger

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

const (
	separator       = '\x1f'
	listSeparator   = '\x1e' // within a column that is an array
	replacement     = "\uFFFD"
	maxSummaryField = 2048 // in bytes
)

// summarize returns the columns of the view "intents", in its order, or nil if
// c does not write a record. They are stored as bytes, so that no text can fail
// a write, and cleaned, so that none can fail a query of the view.
func summarize(c ledger.Change) []byte {
	if c.Value == nil {
		return nil
	}
	r, ok := records.Peek(c.Key, c.Value)
	if !ok {
		return nil
	}
	args, output := cleanJSON(r.Args), cleanJSON(r.Output)
	b := make([]byte, 0, 256+len(args)+len(output))
	for _, text := range []string{
		r.ID, r.Actor.Tenant, r.Tool, string(r.State), string(r.Flag), r.Actor.ID, r.RequestID, r.Conversation,
		strconv.Itoa(r.Round), r.RemoteID,
	} {
		b = append(appendText(b, text), separator)
	}
	for _, t := range []time.Time{r.Created.UTC(), r.Updated.UTC()} {
		if year := t.Year(); year > 1 && year < 10000 {
			b = t.Truncate(time.Microsecond).AppendFormat(b, time.RFC3339Nano) // the one layout with a fast path
		}
		b = append(b, separator)
	}
	b = append(append(append(b, args...), separator), output...)
	return appendRemoteIDs(b, &r)
}

// appendRemoteIDs adds the column remote_ids, unless the view can take it from remote_id.
func appendRemoteIDs(b []byte, r *ledger.Record) []byte {
	if len(r.RemoteIDs) == 0 {
		return b
	}
	ids := r.RemoteIDs
	if r.RemoteID != "" && !slices.Contains(ids, r.RemoteID) {
		ids = append([]string{r.RemoteID}, ids...)
	}
	before := byte(separator)
	for _, id := range ids {
		b, before = appendText(append(b, before), id), listSeparator
	}
	return b
}

func appendText(b []byte, s string) []byte {
	if len(s) > maxSummaryField {
		s = strings.ToValidUTF8(s[:maxSummaryField], "") + "…"
	}
	for _, r := range s { // invalid UTF-8 comes as U+FFFD
		if r == 0 || r == separator || r == listSeparator {
			r = utf8.RuneError
		}
		b = utf8.AppendRune(b, r)
	}
	return b
}

// jsonEscape matches a surrogate pair, a \u escape that PostgreSQL cannot turn
// into text, or the start of any other escape. Only the second has six bytes.
var jsonEscape = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|u0000|ud[89a-f]..|.)`)

// cleanJSON returns doc fit for the type json, or nil. Unlike jsonb, that type
// takes numbers of any size.
func cleanJSON(doc []byte) []byte {
	if len(doc) == 0 || len(doc) > maxSummaryField || !json.Valid(doc) {
		return nil
	}
	if !utf8.Valid(doc) {
		doc = bytes.ToValidUTF8(doc, []byte(replacement))
	}
	if !bytes.Contains(doc, []byte(`\u`)) {
		return doc
	}
	return jsonEscape.ReplaceAllFunc(doc, func(escape []byte) []byte {
		if len(escape) == len(`\u0000`) {
			return []byte(replacement)
		}
		return escape
	})
}
