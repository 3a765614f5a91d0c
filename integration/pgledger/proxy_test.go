package pgledger_test

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy stands between a client and the test's server, and can take over a
// connection at a chosen request.
type proxy struct {
	addr string
	trap atomic.Pointer[trap]
}

type trap struct {
	marker []byte
	caught chan caught
}

// caught is a request that the proxy has not passed on. The server's
// replies now go to the test.
type caught struct {
	request        []byte
	replies        chan []byte
	client, server net.Conn
}

// cancelRequest marks the message by which a client that gave up stops its
// statement. The proxy drops it, as a broken network would.
const cancelRequest = "\x04\xd2\x16\x2e"

func newProxy(t *testing.T, target string) *proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{addr: l.Addr().String()}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(t, client, target) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return p
}

func (p *proxy) serve(t *testing.T, client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	var muted atomic.Bool
	replies := make(chan []byte, 64)
	go func() { // ends when server is closed
		_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
			if muted.Load() {
				replies <- bytes.Clone(b)
				return len(b), nil
			}
			return client.Write(b)
		}), server)
	}()
	buf := make([]byte, 64<<10)
	for {
		n, err := client.Read(buf)
		if err != nil || n >= 8 && string(buf[4:8]) == cancelRequest {
			return
		}
		if trap := p.trap.Load(); trap != nil && bytes.Contains(buf[:n], trap.marker) && p.trap.CompareAndSwap(trap, nil) {
			muted.Store(true)
			trap.caught <- caught{buf[:n], replies, client, server}
			<-t.Context().Done()
			return
		}
		if _, err := server.Write(buf[:n]); err != nil {
			return
		}
	}
}

// intercept starts call, and catches its first request that contains marker.
func (p *proxy) intercept(t *testing.T, marker string, call func() error) (caught, <-chan error) {
	trap := &trap{[]byte(marker), make(chan caught, 1)}
	p.trap.Store(trap)
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case c := <-trap.caught:
		return c, done
	case err := <-done:
		t.Fatalf("the call ended without sending %q: %v", marker, err)
		return caught{}, nil
	}
}

func (c caught) deliver(t *testing.T, bytes []byte) {
	_, err := c.server.Write(bytes)
	require.NoError(t, err)
}

func (c caught) cut() { _ = c.client.Close() }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }
