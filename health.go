package execlayer

import (
	"context"
	"time"
)

// Ready returns nil if the layer can take calls: it is not closed, its ledger
// answers, and its last background write did not fail. It makes one small read
// and no write, and needs no actor, so it suits a readiness probe.
func (l *Layer) Ready(ctx context.Context) error { return l.engine.Desk.Ready(ctx) }

// Backlog is the work for one tool that is due, and that no worker has done.
type Backlog struct {
	Tool  string
	Due   int       // intents that wait for an attempt, a lookup or a rollback
	Since time.Time // when the oldest fell due
}

// Backlog returns what is due in the whole ledger, by tool, leaving out tools with
// nothing due. Work that waits out a back-off, a pause or a limit is not due. It
// reads an index and no record, and needs an operator who spans all tenants.
func (l *Layer) Backlog(ctx context.Context) ([]Backlog, error) {
	tools, err := l.engine.Desk.Backlog(ctx)
	var backlog []Backlog
	for _, b := range tools {
		backlog = append(backlog, Backlog(b))
	}
	return backlog, err
}
