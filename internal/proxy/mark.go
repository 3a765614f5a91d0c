package proxy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/yamlfile"
)

// marker puts a round's key into a text argument, so that a lookup can tell that
// round's effect from any other that looks like it.
type marker struct {
	path  []string       // of the argument; a list on the way has each of its items marked
	form  string         // with markKey where the key goes
	older *regexp.Regexp // nil if the form is the bare key, which users' own ids would look like
}

const (
	markKey     = "KEY"
	defaultMark = "[execlayer:KEY]"
	keyPattern  = `[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}`
)

func readMark(f map[string]yamlfile.Node) *marker {
	if !f["mark"].Present() {
		f["mark_as"].Failf(`"mark_as" needs "mark", the argument that takes the mark`)
		return nil
	}
	m := &marker{path: strings.Split(f["mark"].Text(), "."), form: cmp.Or(f["mark_as"].Text(), defaultMark)}
	if strings.Count(m.form, markKey) != 1 {
		f["mark_as"].Failf(`"mark_as" must have the word KEY once, as in "<!-- KEY -->"`)
	} else if m.form != markKey {
		m.older = regexp.MustCompile(`[ \n]?` + strings.Replace(regexp.QuoteMeta(m.form), markKey, keyPattern, 1))
	}
	return m
}

// remove returns args less the marks of other rounds. Left in, they would make
// this call's effect count as a second one of theirs.
func (m *marker) remove(args rpc.Value) rpc.Value {
	return editAt(args, m.path, func(v rpc.Value) rpc.Value {
		if m.older == nil || !m.older.MatchString(v.Text()) {
			return v
		}
		return rpc.Encode(m.older.ReplaceAllString(v.Text(), ""))
	})
}

// add returns args with key's mark. An argument that cannot take it is an error:
// sent unmarked, the effect would never be found, and would be sent again.
func (m *marker) add(args rpc.Value, key string) (_ rpc.Value, err error) {
	marked := editAt(m.remove(args), m.path, func(v rpc.Value) rpc.Value {
		if v.Given() && v[0] != '"' {
			err = fmt.Errorf("its argument %q must be text", strings.Join(m.path, "."))
			return v
		}
		// A last line break stays last, or the mark would run into the line that follows an edit.
		whole := v.Text()
		text := strings.TrimRight(whole, "\r\n")
		end := whole[len(text):]
		if strings.Contains(whole, "\n") {
			text += "\n"
		} else if text != "" {
			text += " "
		}
		return rpc.Encode(text + strings.Replace(m.form, markKey, key, 1) + end)
	})
	if err == nil && !m.isIn(marked, m.path) {
		err = fmt.Errorf("its arguments have no place for %q", strings.Join(m.path, "."))
	}
	return marked, err
}

// isIn reports whether there is text at path in v, and in every item of a list on the way.
func (m *marker) isIn(v rpc.Value, path []string) bool {
	if len(path) == 0 {
		return v.Text() != ""
	}
	if items := v.Items(); len(items) > 0 {
		return !slices.ContainsFunc(items, func(item rpc.Value) bool { return !m.isIn(item, path) })
	}
	return m.isIn(v.Get(path[0]), path[1:])
}

// editAt returns v with the values at path edited. An absent one is given as nil.
func editAt(v rpc.Value, path []string, edit func(rpc.Value) rpc.Value) rpc.Value {
	if len(path) == 0 {
		return edit(v)
	}
	if v.Given() && v[0] == '[' {
		items, changed := v.Items(), false
		for i, item := range items {
			items[i] = editAt(item, path, edit)
			changed = changed || string(items[i]) != string(item)
		}
		if changed {
			return rpc.Encode(items)
		}
	}
	if v.Given() && !v.IsObject() {
		return v
	}
	old := v.Get(path[0])
	if edited := editAt(old, path[1:], edit); string(edited) != string(old) {
		return v.With(edited, path[0])
	}
	return v
}
