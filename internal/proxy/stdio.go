package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"example.com/execlayer/internal/proxy/rpc"
)

// ServeStdio serves one client until it goes, ctx ends or the server dies. It
// returns once the writes under way have their replies. A read of in cannot be
// interrupted, so one may outlive it, and is then ignored.
func (p *Proxy) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	p.warnUnguarded()
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	var writing sync.Mutex
	send := func(m *rpc.Message) error {
		writing.Lock()
		defer writing.Unlock()
		_, err := out.Write(append(slices.Clip(m.Raw), '\n'))
		if err != nil {
			lost()
		}
		return err
	}
	if len(p.cfg.Users) > 0 {
		return errors.New("users are told apart by their tokens, so they need a listener")
	}
	side := clientSide{user: p.users[p.cfg.Actor.ID], other: send, stays: true}
	if p.cfg.Person.ID != "" {
		side.person = &p.cfg.Person
	}
	s, err := p.newSession(side)
	if err != nil {
		return err
	}
	defer s.close()
	ended := make(chan error, 1)
	go func() { ended <- s.readLines(ctx, rpc.NewReader(in)) }()
	select {
	case err = <-ended:
		if s.finish(ctx); !errors.Is(err, io.EOF) && ctx.Err() == nil {
			return fmt.Errorf("cannot read from the client: %w", err)
		}
	case <-s.conn.Context().Done():
		s.flush(ctx)
		return context.Cause(s.conn.Context())
	case <-ctx.Done():
	}
	return nil
}

func (s *session) readLines(ctx context.Context, in *rpc.Reader) error {
	for {
		m, err := in.Line()
		switch bad, isFault := errors.AsType[*rpc.Fault](err); {
		case ctx.Err() != nil:
			return ctx.Err()
		case isFault:
			if _, ok := s.batch(context.Background(), bad, s.other); !ok {
				_ = s.other(s.reject(bad))
			}
		case err != nil:
			return err
		case m.IsRequest():
			s.request(context.Background(), m, s.other)
		default:
			s.pass(ctx, m, s.other)
		}
	}
}

// pass takes a notification or a response, for which the client awaits no word.
func (s *session) pass(ctx context.Context, m *rpc.Message, out outlet) {
	err := s.notify(ctx, m)
	if bad, ok := errors.AsType[*rpc.Fault](err); ok {
		_ = out(bad.Response())
	} else if err != nil {
		s.p.cfg.Logger.Warn("cannot pass on a message", "method", m.Method, "error", err)
	}
}

// reject returns the error for a client's bad message. If that was its answer
// to the server, the server is told too.
func (s *session) reject(bad *rpc.Fault) *rpc.Message {
	if bad.IsResponse {
		s.decline(bad.ID, "the client's answer cannot be read: "+bad.Reason)
	}
	return bad.Response()
}
