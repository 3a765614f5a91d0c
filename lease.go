package execlayer

import (
	"context"
	"sync"

	"example.com/execlayer/internal/machine"
)

// lease renews a claim for as long as its tool has not returned.
type lease struct {
	mu      sync.Mutex
	cancel  func() bool
	stopped bool
}

// keepLease starts the renewals. It calls lost if another attempt takes over.
func (l *Layer) keepLease(claimed *machine.Record, lost func()) *lease {
	k := &lease{}
	id, token, serial := claimed.ID, claimed.Token, claimed.Serial
	var renew func()
	renew = func() {
		if !l.enter(true) {
			return
		}
		defer l.leave()
		r, _, err := l.applyTo(context.Background(), id, machine.Renewed{Token: token}, machine.Session{})
		wait := l.cfg.Lease
		switch {
		case err != nil:
			l.complain("execlayer: cannot renew a lease", err)
		case r.Token == token:
			wait = r.Lease.Sub(l.now())
		default:
			if r.Serial != serial || r.Disproved >= serial {
				lost()
			}
			return
		}
		k.schedule(func() func() bool { return l.cfg.Clock.AfterFunc(max(wait, l.cfg.Lease)/3, renew) })
	}
	k.schedule(func() func() bool { return l.cfg.Clock.AfterFunc(l.cfg.Lease/3, renew) })
	return k
}

func (k *lease) schedule(start func() (cancel func() bool)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.stopped {
		k.cancel = start()
	}
}

func (k *lease) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopped = true
	k.cancel()
}
