package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/policy"
)

// Ready reports whether a call could be recorded now. It tells nothing of any
// record, so it needs no actor.
func (d *Desk) Ready(ctx context.Context) error {
	if !d.Process.Enter(false) {
		return process.ErrClosed
	}
	defer d.Process.Leave()
	ctx, cancel := context.WithTimeout(ctx, process.Timeout)
	defer cancel()
	if err := d.Journal.DB.Ping(ctx); err != nil {
		return fmt.Errorf("execlayer: cannot read the ledger: %w", err)
	}
	if err := d.Journal.Failure(); err != nil {
		return fmt.Errorf("execlayer: cannot write the ledger: %w", err)
	}
	return nil
}

// Backlog is the root package's Backlog, which explains each field.
type Backlog struct {
	Tool  string
	Due   int
	Since time.Time
}

// Backlog returns, for each tool that has any, the work that is waiting for a worker.
func (d *Desk) Backlog(ctx context.Context) ([]Backlog, error) {
	byTool := map[string]Backlog{}
	err := d.operate(ctx, func(a policy.Actor) error {
		if a.Tenant != "" {
			return fmt.Errorf("%w: the backlog counts every tenant's work", machine.ErrForbidden)
		}
		now := d.Process.Now()
		for s, err := range d.Journal.DB.Due(ctx, time.Time{}, now, func(time.Time) {}) {
			if err != nil {
				return err
			}
			if at := s.Timers.Work; !at.IsZero() && !at.After(now) {
				b := byTool[s.Tool]
				if b.Due == 0 || at.Before(b.Since) {
					b.Since = at
				}
				byTool[s.Tool] = Backlog{Tool: s.Tool, Due: b.Due + 1, Since: b.Since}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(byTool), func(a, b Backlog) int { return strings.Compare(a.Tool, b.Tool) }), nil
}
