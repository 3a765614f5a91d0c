package tool

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"example.com/execlayer/internal/params"
)

// Registry holds a layer's tools, and their undos, by the name of their records.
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
// which only a rollback may run.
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
		if d := distance(want, plain(name)); name == t.Info.Name && (d < best || d == best && name < nearest) {
			nearest, best = name, d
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

// ErrWrapped means that a name is taken.
var ErrWrapped = errors.New("this layer already has a tool of that name; wrap each tool once")

// Add adds t and its undo.
func (b *Registry) Add(t *Tool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byName[t.Name] != nil {
		return ErrWrapped
	}
	if b.byName == nil {
		b.byName = map[string]*Tool{}
	}
	b.byName[t.Name] = t
	if t.Undo != nil {
		b.byName[t.Undo.Name] = t.Undo
	}
	return nil
}
