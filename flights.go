package execlayer

import (
	"slices"
	"sync"
)

// flights are the intents that this process is driving.
type flights struct {
	mu   sync.Mutex
	byID map[string][]*flight
}

// add registers f whatever else is flying; the ledger decides between them.
func (fs *flights) add(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.addLocked(f)
}

func (fs *flights) addLocked(f *flight) {
	if fs.byID == nil {
		fs.byID = map[string][]*flight{}
	}
	fs.byID[f.id] = append(fs.byID[f.id], f)
}

// addFirst registers f, unless its intent has a flight, which it returns.
func (fs *flights) addFirst(f *flight) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if others := fs.byID[f.id]; len(others) > 0 {
		return others[0]
	}
	fs.addLocked(f)
	return nil
}

func (fs *flights) remove(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byID[f.id] = slices.DeleteFunc(fs.byID[f.id], func(o *flight) bool { return o == f }); len(fs.byID[f.id]) == 0 {
		delete(fs.byID, f.id)
	}
	close(f.done)
}

func (fs *flights) first(id string) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if others := fs.byID[id]; len(others) > 0 {
		return others[0]
	}
	return nil
}

// awaited reports whether the call that began an intent is still waiting for it here.
func (fs *flights) awaited(id string) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.ContainsFunc(fs.byID[id], func(f *flight) bool { return f.began && f.ctx.Err() == nil })
}
