package boltledger

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// tick is how often the process that has the file considers letting go.
	tick = 4 * time.Millisecond
	// shortestTurn is how long a busy process keeps the file though others wait.
	// It spreads the cost of a handover over many commits.
	shortestTurn = 3 * tick
)

var errClosed = errors.New("the ledger is closed")

// turn is one spell of this process having the file. An operation joins the
// current turn, or starts one.
type turn struct {
	ready chan struct{} // closed once the file is open, or err is set
	err   error
	idle  chan struct{} // closed once the turn takes no more users and has none
	done  chan struct{} // closed once the file and the lock are let go

	// Guarded by Store.mu.
	users int
	used  bool // since the last tick
}

// read calls do with the latest durable view.
func (s *Store) read(ctx context.Context, do func(*view) error) error {
	return s.use(ctx, func() error { return s.file.read(do) })
}

// exclusively is read, with no commit under way or starting until do returns.
func (s *Store) exclusively(ctx context.Context, do func(*view) error) error {
	return s.use(ctx, func() error {
		s.file.writing.Lock()
		defer s.file.writing.Unlock()
		if _, err := s.file.usable(); err != nil {
			return err
		}
		return do(&s.file.view)
	})
}

// use calls do while this process has the file.
func (s *Store) use(ctx context.Context, do func() error) error {
	t, err := s.join()
	if err != nil {
		return err
	}
	defer s.leave(t)
	select {
	case <-t.ready:
	case <-ctx.Done():
		return fmt.Errorf("gave up waiting for a turn at the file, which another process may hold: %w", ctx.Err())
	}
	if t.err != nil {
		return t.err
	}
	err = do()
	if s.file.inDoubt() {
		s.end(t) // the next turn opens the file afresh
	}
	return err
}

func (s *Store) join() (*turn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.closed:
		return nil, errClosed
	default:
	}
	if s.turn == nil {
		previous := s.last
		t := &turn{ready: make(chan struct{}), idle: make(chan struct{}), done: make(chan struct{})}
		s.turn, s.last = t, t
		go s.serve(t, previous)
	} else {
		s.turn.used = true
	}
	s.turn.users++
	return s.turn, nil
}

func (s *Store) leave(t *turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.users--; t.users == 0 && s.turn != t {
		close(t.idle)
	}
}

// end makes later operations wait for another turn.
func (s *Store) end(t *turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turn == t {
		if s.turn = nil; t.users == 0 {
			close(t.idle)
		}
	}
}

// serve runs a turn from beginning to end. Close waits for the last one.
func (s *Store) serve(t, previous *turn) {
	defer close(t.done)
	if previous != nil {
		<-previous.done
	}
	if t.err = s.take(); t.err != nil {
		s.end(t)
		close(t.ready)
		return
	}
	close(t.ready)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for start := time.Now(); ; {
		select {
		case <-ticker.C:
			if s.unused(t) || time.Since(start) >= shortestTurn && s.lock.wanted() {
				s.end(t)
			}
		case <-t.idle:
			s.releaseErr = errors.Join(s.file.close(), s.lock.release())
			return
		}
	}
}

func (s *Store) take() error {
	if err := s.lock.acquire(s.closed); err != nil {
		return err
	}
	if err := s.file.open(); err != nil {
		return errors.Join(err, s.lock.release())
	}
	return nil
}

// unused reports whether t has had no users since the last call.
func (s *Store) unused(t *turn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	used := t.used || t.users > 0
	t.used = false
	return !used
}
