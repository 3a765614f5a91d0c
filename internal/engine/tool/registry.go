package tool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
)

// Registry holds a layer's tools, and their undos, by every name that they have had.
// The zero value is empty, and it is safe for concurrent use.
type Registry struct {
	mu     sync.RWMutex
	byName map[string]*Tool
}

// Get returns the tool whose records have this name, or nil.
func (b *Registry) Get(name string) *Tool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byName[name]
}

// Callable is Get for a name that a caller gave. It never returns an undo,
// which only a rollback may run, and knows no former names.
func (b *Registry) Callable(name string) *Tool {
	if t := b.Get(name); t != nil && t.Info.Name == name {
		return t
	}
	return nil
}

// Infos describes the tools that can be called, by name. The result is the caller's own.
func (b *Registry) Infos() []Info {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var infos []Info
	for name, t := range b.byName {
		if info := t.Info; name == info.Name {
			info.Schema, info.Effects = t.Spec.Schema(), slices.Clone(info.Effects)
			if t.ConfirmRepeats > 0 {
				info.Schema = params.WithReceiptField(info.Schema)
			}
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return infos
}

// Nearest returns the callable name that a mistaken one most likely means, or "".
// Models add a prefix such as "functions.", change the case, or drop a letter.
func (b *Registry) Nearest(mistaken string) (nearest string) {
	plain := func(s string) string {
		s = strings.ToLower(s[strings.LastIndexAny(s, "./:")+1:])
		return strings.NewReplacer("_", "", "-", "", " ", "").Replace(s)
	}
	want := plain(mistaken)
	best := len(want)/3 + 1
	b.mu.RLock()
	defer b.mu.RUnlock()
	for name, t := range b.byName {
		if d := distance(want, plain(name)); !strings.HasPrefix(name, machine.UndoPrefix) && (d < best || d == best && t.Info.Name < nearest) {
			nearest, best = t.Info.Name, d
		}
	}
	return nearest
}

// distance returns how many bytes must be added, dropped or changed to make a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

var errWrapped = errors.New("this layer already has a tool of that name; wrap each tool once")

// Taken reports whether another tool has, or had, one of t's names.
func (b *Registry) Taken(t *Tool) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.taken(t)
}

func (b *Registry) taken(t *Tool) error {
	for _, name := range t.Names {
		if other := b.byName[name]; other != nil && other.Info.Name == t.Info.Name {
			return errWrapped
		} else if other != nil {
			return fmt.Errorf("it shares the name %q with the tool %q, counting FormerNames; a name can belong to only one tool", name, other.Info.Name)
		}
	}
	return nil
}

// Add adds t and its undo.
func (b *Registry) Add(t *Tool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.taken(t); err != nil {
		return err
	}
	if b.byName == nil {
		b.byName = map[string]*Tool{}
	}
	for i, name := range t.Names {
		if b.byName[name] = t; t.Undo != nil {
			b.byName[t.Undo.Names[i]] = t.Undo
		}
	}
	return nil
}
