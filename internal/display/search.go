package display

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// Fit is how well something matches a search.
type Fit int

// The fits, from the worst.
const (
	NoFit    Fit = iota
	PartFit      // some word is there only inside a longer one, as 4900 is in 24900
	WholeFit     // every word is there by itself
)

// Match reports whether r matches query at all: see [RecordFit].
func Match(r ledger.Record, query string) bool { return RecordFit(r, query) != NoFit }

// RecordFit looks for every word of query in r, in any case: in the arguments and
// remote IDs of its rounds, and its output, names, notes or errors. An ID or a key
// matches only by its first eight characters or more, since a short number is in many by chance.
func RecordFit(r ledger.Record, query string) Fit {
	if strings.TrimSpace(query) == "" {
		return WholeFit
	}
	ids := []string{r.ID, r.IdempotencyKey, r.Transaction, r.Undoes}
	texts := []string{r.Tool, r.Actor.ID, r.Actor.Tenant, r.RequestID, r.Conversation, r.RequestText,
		r.RemoteID, r.Rule, r.Reason, searchable(r.Args), searchable(r.Output)}
	texts = append(texts, r.RemoteIDs...)
	for _, e := range r.History {
		ids = append(ids, e.IdempotencyKey)
		if e.Kind == ledger.EventSuperseded {
			ids = append(ids, machine.RoundKey(r.ID, e.Round)) // a person can settle a round that was never sent
		}
		texts = append(texts, eventTexts(e)...)
	}
	return fit(query, ids, texts)
}

// EventFit is [RecordFit] for an event. A call that was refused has no record, so only this finds it.
func EventFit(e ledger.Event, query string) Fit {
	return fit(query, []string{e.IntentID, e.IdempotencyKey}, append(eventTexts(e), e.Tool, e.Tenant, e.Rule, e.Status))
}

func eventTexts(e ledger.Event) []string {
	if e.Kind == ledger.EventApprovalRequested || e.Kind == ledger.EventConfirmed {
		e.Detail = "" // an ID
	}
	return []string{e.Actor, e.RequestID, e.Detail, searchable(e.Args)}
}

// Words as a person pastes them, such as #48291 or "re_91", carry marks that the ledger lacks.
const leading, trailing = `#№"'“‘(`, `"'”’),.;:?!`

// Terms returns the words of a search, in lower case and without the marks round them.
func Terms(query string) []string {
	words := strings.Fields(strings.ToLower(query))
	for i, word := range words {
		words[i] = strings.TrimRight(strings.TrimLeft(word, leading), trailing)
	}
	if words = slices.DeleteFunc(words, func(word string) bool { return word == "" }); len(words) == 0 {
		return strings.Fields(query) // marks alone must not match everything
	}
	return words
}

func fit(query string, ids, texts []string) Fit {
	text, worst := strings.ToLower(strings.Join(texts, "\n")), WholeFit
	for _, word := range Terms(query) {
		if len(word) < shortID || !slices.ContainsFunc(ids, func(id string) bool { return strings.HasPrefix(id, word) }) {
			worst = min(worst, wordFit(text, word))
		}
	}
	return worst
}

func wordFit(text, word string) Fit {
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	best := NoFit
	for from := 0; ; from++ {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return best
		}
		from, best = from+i, PartFit
		before := text[:from]
		startsLine := strings.HasSuffix(before, `\n`) // of a string in JSON
		if (startsLine || !inWord(utf8.DecodeLastRuneInString(before))) && !inWord(utf8.DecodeRuneInString(text[from+len(word):])) {
			return WholeFit
		}
	}
}

// searchable returns JSON in which "R\u0026D" reads "R&D".
func searchable(raw json.RawMessage) string {
	if bytes.Contains(raw, []byte(`\u`)) {
		raw, _ = plain(raw)
	}
	return string(raw)
}
