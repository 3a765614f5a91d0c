package tool

import (
	"cmp"
	"errors"
	"slices"
	"sync"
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
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return infos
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
