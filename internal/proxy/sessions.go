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
	maxSessions = 64 // of one user; each may be a process
	sessionIdle = 30 * time.Minute
	maxQueued   = 256 // messages that wait for a client to open its GET stream
)

// sessions are a listener's. A client that sends initialize gets one of its own,
// even if the server keeps none, so that its cancellations can be told from others'.
type sessions struct {
	p       *Proxy
	closing sync.WaitGroup

	mu     sync.Mutex
	byID   map[sessionKey]*httpSession
	closed bool
}

// sessionKey keeps one user out of another's session. The id of a user's shared one is "".
type sessionKey struct {
	user *user
	id   string
}

type httpSession struct {
	*session
	id    string
	queue chan *rpc.Message
	ended context.Context
	stop  context.CancelFunc

	// Under the lock of sessions.
	requests int // under way
	used     time.Time
}

// get returns a live session, which the caller releases, or nil.
func (ss *sessions) get(u *user, id string) *httpSession {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.use(u, id)
}

func (ss *sessions) use(u *user, id string) *httpSession {
	s := ss.byID[sessionKey{u, id}]
	if s == nil || s.ended.Err() != nil {
		return nil
	}
	s.requests++
	return s
}

func (ss *sessions) release(s *httpSession) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.requests, s.used = s.requests-1, time.Now()
}

// open returns a new session, or the shared one. The caller releases it.
func (ss *sessions) open(u *user, shared bool) (*httpSession, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := &httpSession{requests: 1}
	if !shared {
		s.id, s.queue = rand.Text(), make(chan *rpc.Message, maxQueued)
	} else if live := ss.use(u, ""); live != nil {
		return live, nil
	}
	if ss.closed || !ss.makeRoom(u) {
		return nil, errors.New("it has no room for another session")
	}
	var err error
	side := clientSide{user: u, other: s.enqueue, shared: shared, anonymous: len(ss.p.cfg.Users) == 0}
	if s.session, err = ss.p.newSession(side); err != nil {
		return nil, err
	}
	s.ended, s.stop = context.WithCancel(s.conn.Context())
	ss.byID[sessionKey{u, s.id}] = s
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
// one of u's that has been idle longest. It reports whether u has room for another.
func (ss *sessions) makeRoom(u *user) bool {
	byAge := slices.SortedFunc(maps.Values(ss.byID), func(a, b *httpSession) int { return a.used.Compare(b.used) })
	held := len(slices.DeleteFunc(slices.Clone(byAge), func(s *httpSession) bool { return s.user != u }))
	for _, s := range byAge {
		crowds := s.user == u && held >= maxSessions
		if s.ended.Err() != nil || s.requests == 0 && (crowds || time.Since(s.used) > sessionIdle) && s.attempt() == nil {
			s.stop()
			if delete(ss.byID, sessionKey{s.user, s.id}); s.user == u {
				held--
			}
		}
	}
	return held < maxSessions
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
