package execlayer

import (
	"context"
	"errors"
	"sync"
)

// toolbox holds the wrapped tools, and their undos, by the name of their records.
type toolbox struct {
	mu     sync.RWMutex
	byName map[string]*tool
}

func (b *toolbox) get(name string) *tool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byName[name]
}

// all returns the tools that can be called.
func (b *toolbox) all() []*tool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var tools []*tool
	for _, t := range b.byName {
		if t.name == t.info.Name {
			tools = append(tools, t)
		}
	}
	return tools
}

var errWrapped = errors.New("this layer already has a tool of that name; wrap each tool once")

func (b *toolbox) add(t *tool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byName[t.name] != nil {
		return errWrapped
	}
	if b.byName == nil {
		b.byName = map[string]*tool{}
	}
	b.byName[t.name] = t
	if t.undo != nil {
		b.byName[t.undo.name] = t.undo
	}
	return nil
}

func (l *Layer) register(t *tool) error {
	if !l.enter(false) {
		return ErrClosed
	}
	defer l.leave()
	if l.tools.get(t.name) != nil {
		return errWrapped
	}
	if !t.info.ReadOnly {
		ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
		defer cancel()
		if err := l.pinIdentity(ctx, t.name, t.identity); err != nil {
			return err
		}
	}
	if err := l.tools.add(t); err != nil {
		return err
	}
	if k := t.terms; k.Dedupes > 0 && k.Dedupes <= k.Timeout+max(k.LookupLag, k.Timeout) {
		l.cfg.Logger.Warn("execlayer: ServiceDedupes is too short ever to allow a resend; shorten Timeout or LookupLag", "tool", t.name)
	}
	l.worker.wakeAt(l.now()) // an earlier process may have left work for this tool
	return nil
}
