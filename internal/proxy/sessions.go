package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/execlayer/internal/proxy/rpc"
)

const (
	maxSessions = 64 // each may be a process
	sessionIdle = 30 * time.Minute
	maxQueued   = 256 // messages that wait for a client to open its GET stream
)

// sessions are a listener's. A client that sends initialize gets one of its own,
// even if the server keeps none, so that its cancellations can be told from others'.
type sessions struct {
	p       *Proxy
	closing sync.WaitGroup

	mu     sync.Mutex
	byID   map[string]*httpSession // the shared one's id is ""
	closed bool
}

type httpSession struct {
	*session
	id    string
	queue chan *rpc.Message
	ended context.Context
	stop  context.CancelFunc

	// Under the lock of sessions.
	users int
	used  time.Time
}

// get returns a live session, which the caller releases, or nil.
func (ss *sessions) get(id string) *httpSession {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.use(id)
}

func (ss *sessions) use(id string) *httpSession {
	s := ss.byID[id]
	if s == nil || s.ended.Err() != nil {
		return nil
	}
	s.users++
	return s
}

func (ss *sessions) release(s *httpSession) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users, s.used = s.users-1, time.Now()
}

// open returns a new session, or the shared one. The caller releases it.
func (ss *sessions) open(shared bool) (*httpSession, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := &httpSession{users: 1}
	if !shared {
		s.id, s.queue = rand.Text(), make(chan *rpc.Message, maxQueued)
	} else if live := ss.use(""); live != nil {
		return live, nil
	}
	if ss.closed || !ss.makeRoom() {
		return nil, errors.New("it has no room for another session")
	}
	var err error
	if s.session, err = ss.p.newSession(s.enqueue, shared); err != nil {
		return nil, err
	}
	s.ended, s.stop = context.WithCancel(s.conn.Context())
	ss.byID[s.id] = s
	ss.closing.Go(func() {
		if <-s.ended.Done(); s.conn.Context().Err() != nil {
			ss.p.cfg.Logger.Warn("lost the server", "cause", context.Cause(s.conn.Context()))
			s.flush(context.Background())
		}
		s.close()
	})
	return s, nil
}

// makeRoom ends the sessions that clients have left behind, and if need be the
// one that has been idle longest. It reports whether there is room for another.
func (ss *sessions) makeRoom() bool {
	byAge := slices.SortedFunc(maps.Values(ss.byID), func(a, b *httpSession) int { return a.used.Compare(b.used) })
	for _, s := range byAge {
		if s.ended.Err() != nil || s.users == 0 && (len(ss.byID) >= maxSessions || time.Since(s.used) > sessionIdle) && s.attempt() == nil {
			s.stop()
			delete(ss.byID, s.id)
		}
	}
	return len(ss.byID) < maxSessions
}

func (ss *sessions) close() {
	ss.mu.Lock()
	ss.closed = true
	for _, s := range ss.byID {
		s.stop()
	}
	ss.mu.Unlock()
	ss.closing.Wait()
}

func (s *httpSession) enqueue(m *rpc.Message) error {
	select {
	case s.queue <- m:
		return nil
	default:
		return errors.New("the client is not listening")
	}
}
