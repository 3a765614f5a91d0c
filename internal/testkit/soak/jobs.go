package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
)

// job is a request that the service has accepted.
type job struct {
	id      string
	ends    time.Time
	receipt int // zero: it fails
}

// accept begins a job, and draws how it will end. Its caller holds the lock.
func (s *Service) accept(r Request, at time.Time) (id string) {
	j := &job{id: fmt.Sprintf("job %s %d", r.Key, at.UnixNano()), ends: at.Add(s.upTo(2 * timeout))}
	if s.rand.IntN(4) > 0 {
		j.receipt = s.addEffect(r, j.ends, false)
	}
	s.jobs[r.Key] = j
	// Some jobs get no webhook, and are left to the lookup. Some get two.
	for range s.rand.IntN(3) {
		s.unannounced = append(s.unannounced, j)
	}
	return j.id
}

// endedJob takes a job whose webhook is due, in no particular order.
func (s *Service) endedJob() *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unannounced) == 0 {
		return nil
	}
	i := s.rand.IntN(len(s.unannounced))
	j := s.unannounced[i]
	if now().Before(j.ends) {
		return nil
	}
	s.unannounced = slices.Delete(s.unannounced, i, i+1)
	return j
}

// sendWebhooks tells layer how jobs ended, racing the children's lookups, until stop is called.
func (s *Service) sendWebhooks(ctx context.Context, layer *execlayer.Layer) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stopped:
				result <- nil
				return
			case <-time.After(20 * time.Millisecond):
			}
			if j := s.endedJob(); j != nil {
				err = j.announce(ctx, layer)
			}
		}
		result <- err
	}()
	return func() error {
		close(stopped)
		return <-result
	}
}

// announce is a webhook's handler. It finds nothing if the job's id was never
// stored, as when its sender was killed. Once it was, the word must be taken.
func (j *job) announce(ctx context.Context, layer *execlayer.Layer) error {
	records, err := list(ctx, layer, ledger.Query{RemoteID: j.id})
	for _, r := range records {
		if j.receipt == 0 {
			err = errors.Join(err, layer.MarkFailed(ctx, r.Ref(), "the job failed"))
		} else {
			err = errors.Join(err, layer.MarkSucceeded(ctx, r.Ref(), []byte(strconv.Itoa(j.receipt)), ""))
		}
	}
	if err != nil {
		return fmt.Errorf("the webhook of %s: %w", j.id, err)
	}
	return nil
}
