package driver

import (
	"context"
	"sync"

	"example.com/execlayer/internal/engine/journal"
	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
)

// lease renews a claim for as long as its tool has not returned. Other
// processes then know that its owner is alive, and neither send nor count absence.
type lease struct {
	mu      sync.Mutex
	cancel  func() bool
	stopped bool
}

// keepLease starts the renewals. It calls lost if another attempt takes over.
func keepLease(p *process.Process, j *journal.Journal, claimed *machine.Record, lost func()) *lease {
	k := &lease{}
	id, token, serial := claimed.ID, claimed.Token, claimed.Serial
	var renew func()
	renew = func() {
		if !p.Enter(true) {
			return
		}
		defer p.Leave()
		r, _, err := j.ApplyTo(context.Background(), id, machine.Renewed{Token: token}, machine.Session{})
		wait := j.Lease
		switch {
		case err != nil:
			p.Complain("execlayer: cannot renew a lease", err)
		case r.Token == token:
			wait = r.Lease.Sub(p.Now())
		default:
			if r.Serial != serial || r.Disproved >= serial {
				lost()
			}
			return
		}
		k.schedule(func() func() bool { return p.Clock.AfterFunc(max(wait, j.Lease)/3, renew) })
	}
	k.schedule(func() func() bool { return p.Clock.AfterFunc(j.Lease/3, renew) })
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
