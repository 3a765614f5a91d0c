package proxy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"example.com/execlayer/internal/proxy/rpc"
)

// A draft pairs each write with the read that is likeliest to show its effect. It
// goes by names alone, so all that it writes is a comment for a person to finish.

var (
	wordPattern   = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	listingVerbs  = []string{"list", "search", "query", "find"}
	readingVerbs  = append([]string{"get", "read", "open"}, listingVerbs...)
	creatingVerbs = []string{"create", "add", "insert", "post", "send", "append", "new"}
	changingVerbs = append([]string{"update", "edit", "set", "delete", "remove", "write", "put", "move"}, creatingVerbs...)
	// markable names the arguments that are free text, the likeliest first.
	markable = []string{"body", "description", "note", "notes", "memo", "comment", "message", "text"}
)

// wordsOf returns the words of a tool's name, in the singular.
func wordsOf(tool rpc.Value) (words []string) {
	for _, word := range wordPattern.FindAllString(tool.Get("name").Text(), -1) {
		if stem, plural := strings.CutSuffix(strings.ToLower(word), "ies"); plural {
			word = stem + "y"
		}
		words = append(words, strings.TrimSuffix(strings.ToLower(word), "s"))
	}
	return words
}

func nameHas(tool rpc.Value, verbs []string) bool {
	return slices.ContainsFunc(wordsOf(tool), func(word string) bool { return slices.Contains(verbs, word) })
}

// looksLikeRead goes by the name too, since many servers give no hints.
func looksLikeRead(tool rpc.Value) bool {
	return hintsOf(tool).readOnly || nameHas(tool, readingVerbs) && !nameHas(tool, changingVerbs)
}

// likelyRead returns the read whose name is most like a write's, or nil if none shares a word.
func likelyRead(write rpc.Value, reads []rpc.Value) (best rpc.Value) {
	wanted, top := wordsOf(write), 0
	for _, read := range reads {
		score := 0
		for _, word := range slices.Compact(slices.Sorted(slices.Values(wordsOf(read)))) {
			if slices.Contains(wanted, word) {
				score += 10
			} else {
				score--
			}
		}
		// A new thing has no id to get it by.
		if score > 0 && nameHas(read, listingVerbs) == nameHas(write, creatingVerbs) {
			score += 5
		}
		if score > top {
			best, top = read, score
		}
	}
	return best
}

// draftLookup writes a lookup by read. It leaves out lag, with which a lookup that
// is not yet right would have a write sent twice.
func draftLookup(b *strings.Builder, write, read rpc.Value) {
	theirs := write.Get("inputSchema", "properties")
	find := "'[]' # finish: the elements of result that only this call can have made"
	// A mark in an update would replace the text that it was not given.
	if i := slices.IndexFunc(markable, func(name string) bool {
		return theirs.Get(name, "type").Text() == "string"
	}); i >= 0 && nameHas(write, creatingVerbs) {
		fmt.Fprintf(b, "    # mark: %s # appends each call's key to this text, for the lookup to find\n", markable[i])
		find = fmt.Sprintf("result.filter(e, e.%s.contains(key)) # finish: where the list is in the result", markable[i])
	}
	var pairs []string
	for _, required := range read.Get("inputSchema", "required").Items() {
		if name := required.Text(); theirs.Get(name) != nil {
			pairs = append(pairs, fmt.Sprintf("%+q: args[%+q]", name, name))
		} else {
			pairs = append(pairs, fmt.Sprintf(`%+q: "FINISH"`, name))
		}
	}
	fmt.Fprintf(b, "    # lookup: # lets the proxy settle a lost reply by itself\n    #   tool: %s\n    #   args: '{%s}'\n    #   find: %s\n",
		scalar(read.Get("name").Text()), strings.ReplaceAll(strings.Join(pairs, ", "), "'", "''"), find)
	b.WriteString("    #   recheck: 1h\n    ##  lag: 2m # add once --try passes: the longest that a write takes to land and show\n")
}
