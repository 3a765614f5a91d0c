package proxy

import (
	"context"
	"errors"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

// farewell bounds each wait for a client that has finished sending, and may still be reading.
const farewell = 5 * time.Second

var errLeft = errors.New("the client has closed its side")

// finish sees out the calls of a client that has closed its side. Nobody can
// tell whether it still reads, so writes are answered and count as unheard.
func (s *session) finish(ctx context.Context) {
	s.leave()
	tools := s.open(func(c *call) bool { return c.request.Method == rpc.CallTool })
	await(ctx, tools, func(c *call) <-chan struct{} { return c.begun })
	for _, c := range tools {
		if c.isWrite() {
			c.cancel(errLeft)
		}
	}
	s.flush(ctx)
}

// flush gives the calls under way a moment to be answered.
func (s *session) flush(ctx context.Context) {
	finite := s.open(func(c *call) bool { return c.request.Method != "subscriptions/listen" })
	await(ctx, finite, func(c *call) <-chan struct{} { return c.answered })
}

func await(ctx context.Context, calls []*call, event func(*call) <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	for _, c := range calls {
		select {
		case <-event(c):
		case <-ctx.Done():
		}
	}
}

func (s *session) isLeaving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leaving
}

// leave declines the server's requests, and the worker's, from now on.
func (s *session) leave() {
	s.mu.Lock()
	asked := s.asked
	if !s.leaving {
		close(s.gone)
	}
	s.leaving, s.asked = true, map[string]rpc.Value{}
	s.mu.Unlock()
	s.p.mu.Lock()
	delete(s.p.routes, s)
	s.p.mu.Unlock()
	for _, id := range asked {
		s.decline(id, "the client has gone")
	}
}

// close ends the session, but first waits for the replies to its writes.
func (s *session) close() {
	s.leave()
	for _, c := range s.open(func(*call) bool { return true }) {
		c.cancel(nil)
	}
	limit := time.After(patience)
	for a := s.attempt(); a != nil; a = s.attempt() {
		select {
		case <-a.done:
			a.recorded()
		case <-limit:
			s.conn.Close()
		}
	}
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.conn.Close()
	s.work.Wait()
}

// attempt returns any write that is under way on the session's connection.
func (s *session) attempt() *attempt {
	return s.p.findAttempt(func(a *attempt) bool { return a.s == s })
}
