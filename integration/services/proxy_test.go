//go:build linux

package services_test

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy relays TCP on loopback, and can lose the reply to a write after the
// service has given it.
type proxy struct {
	addr   string
	writes atomic.Int32 // that reached the service

	target string
	marker []byte // in what a client sends, shows a write
	next   atomic.Pointer[loss]
}

// loss is the fate of one reply.
type loss struct {
	stall    bool          // the client is left waiting, not cut off
	answered chan struct{} // closed when the service has answered
}

func newProxy(t *testing.T, target, marker string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{addr: listener.Addr().String(), target: target, marker: []byte(marker)}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.relay(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return p
}

// cutNext closes the next write's connection when the service answers.
func (p *proxy) cutNext() <-chan struct{} { return p.lose(false) }

// stallNext keeps the next write's answer from the client until it hangs up.
func (p *proxy) stallNext() <-chan struct{} { return p.lose(true) }

func (p *proxy) lose(stall bool) <-chan struct{} {
	l := &loss{stall: stall, answered: make(chan struct{})}
	p.next.Store(l)
	return l.answered
}

func (p *proxy) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	var doomed atomic.Pointer[loss]
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		defer server.Close()
		var sent []byte
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if sent = append(sent, data...); bytes.Contains(sent, p.marker) {
				sent = nil
				p.writes.Add(1)
				doomed.Store(p.next.Swap(nil))
			}
			return server.Write(data)
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
		l := doomed.Load()
		if l == nil {
			return client.Write(data)
		}
		if close(l.answered); l.stall {
			<-hungUp
		}
		return 0, io.ErrClosedPipe
	}), server)
	_ = client.Close()
	<-hungUp
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
