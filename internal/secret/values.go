package secret

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"example.com/execlayer/internal/params"
)

// Masked stands where a secret was.
const Masked = "[secret]"

// Values are the values of a call's secret fields.
type Values []string

// In returns the values of a document's secret fields.
func In(doc json.RawMessage, fields []string) Values {
	_, values := params.Mask(doc, fields)
	return values
}

// Scrub masks the secrets in free text, such as an error that quotes its request.
func (v Values) Scrub(text string) string {
	if len(v) == 0 || text == "" {
		return text
	}
	// Escaping a secret 49 ways is dear, and a call may hold thousands. Nearly
	// all can be seen to be absent without it.
	var forms []string
	seen := newSieve(text)
	for _, secret := range v {
		if !seen.mayHoldEscaped(secret) {
			continue
		}
		for _, once := range escapings(secret) {
			if !seen.mayHoldEscaped(once) {
				continue
			}
			for _, twice := range escapings(once) { // JSON inside an error, a URL or more JSON
				if seen.mayHold(twice) {
					forms = append(forms, twice)
				}
			}
		}
	}
	if len(forms) == 0 {
		return text
	}
	slices.Sort(forms)
	forms = slices.Compact(forms)
	// The longest goes first, or a secret that begins with another would be left half shown.
	slices.SortStableFunc(forms, func(a, b string) int { return len(b) - len(a) })
	pairs := []string{Masked, Masked}
	for _, form := range forms {
		if form != "" {
			pairs = append(pairs, form, Masked)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// escapings returns s as it is, and as it stands in a URL or in a Go or a JSON string.
func escapings(s string) []string {
	if !strings.ContainsFunc(s, mayBeEscaped) {
		return []string{s}
	}
	forms := []string{s, url.QueryEscape(s), url.PathEscape(s), (&url.URL{Path: s}).EscapedPath()}
	if strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
		forms = append(forms, quotings(s)...)
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// mayBeEscaped reports whether any of the escapings changes r.
func mayBeEscaped(r rune) bool {
	kept := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '.' || r == '_' || r == '~'
	return !kept
}

func quotings(s string) (forms []string) {
	escaped, _ := json.Marshal(s)
	var plain bytes.Buffer
	enc := json.NewEncoder(&plain)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(s) // a string always encodes
	for _, quoted := range []string{strconv.Quote(s), string(escaped), strings.TrimSuffix(plain.String(), "\n")} {
		forms = append(forms, quoted[1:len(quoted)-1])
	}
	return forms
}

// Text returns an error's scrubbed text. Unlike err.Error, it cannot panic.
func (v Values) Text(err error) string { return v.Scrub(fmt.Sprint(err)) }
