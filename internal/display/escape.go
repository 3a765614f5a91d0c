package display

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s as one line that hides nothing. Control characters, direction
// overrides and whatever else is invisible are spelt as escapes, such as \u202e,
// so that a terminal or a browser does not obey them.
func Line(s string) string { return escape(s, "") }

// Text is [Line] for prose: it keeps line breaks.
func Text(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n") }

func escape(s, keep string) string {
	var b strings.Builder
	b.Grow(len(s))
	for before := ' '; len(s) > 0; {
		r, size := utf8.DecodeRuneInString(s)
		switch flag := regionalFlag(r, s); {
		case flag != "":
			size = len(flag)
			b.WriteString(flag)
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case visible(r) || strings.ContainsRune(keep, r) || shapes(before, r, s[size:]):
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case r == '\t':
			b.WriteString(`\t`)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&b, `\u%04x`, unit)
			}
		}
		before, s = r, s[size:]
	}
	return b.String()
}

const (
	nonJoiner  = '\u200c'
	joiner     = '\u200d'
	textStyle  = '\ufe0e'
	emojiStyle = '\ufe0f' // part of many everyday emoji
	blackFlag  = '\U0001f3f4'
)

func visible(r rune) bool {
	if r < utf8.RuneSelf {
		return ' ' <= r && r <= '~'
	}
	return r == emojiStyle || unicode.IsGraphic(r) &&
		!unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// shapes reports whether r, though invisible, changes how its neighbours are
// drawn, as in a Persian word or an emoji of a family. Anywhere else, and in a
// run, it could only make two names look alike or carry a hidden message.
func shapes(before, r rune, rest string) bool {
	after, _ := utf8.DecodeRuneInString(rest)
	switch r {
	case textStyle:
		return pictorial(before) && before != emojiStyle
	case joiner:
		return pictorial(before) && pictorial(after) || joins(before)
	case nonJoiner:
		return joins(before)
	}
	return false
}

func pictorial(r rune) bool {
	return r == emojiStyle || r > unicode.MaxLatin1 && r != utf8.RuneError && unicode.In(r, unicode.So, unicode.Sk, unicode.Sm)
}

// joins reports whether r is a letter of a script whose spelling uses joiners.
func joins(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M) && unicode.In(r, unicode.Arabic, unicode.Syriac, unicode.Devanagari, unicode.Bengali,
		unicode.Gurmukhi, unicode.Gujarati, unicode.Oriya, unicode.Tamil, unicode.Telugu, unicode.Kannada, unicode.Malayalam,
		unicode.Sinhala, unicode.Khmer, unicode.Myanmar)
}

// regionalFlag returns the flag of England, Scotland or Wales if s, whose first
// rune is r, starts with one. The tag characters that spell those can hide any other text.
func regionalFlag(r rune, s string) string {
	if r != blackFlag {
		return ""
	}
	const tags, cancelTag = 0xe0000, "\U000e007f"
	for _, region := range []string{"gbeng", "gbsct", "gbwls"} {
		flag := string(blackFlag) + strings.Map(func(c rune) rune { return tags + c }, region) + cancelTag
		if strings.HasPrefix(s, flag) {
			return flag
		}
	}
	return ""
}
