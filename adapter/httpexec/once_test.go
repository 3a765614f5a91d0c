package httpexec_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/adapter/httpexec"
)

// HTTP/2's frame types and error codes.
const (
	headers, reset, settings, goAway = 1, 3, 4, 7
	protocolError, refusedStream     = 1, 7
)

// frame writes one HTTP/2 frame.
type frame func(kind, flags byte, stream []byte, payload ...byte)

// resetsAfterCommit answers its first request with the reset that a proxy sends when its upstream misbehaves.
func resetsAfterCommit(t *testing.T, effects *atomic.Int32) (*http.Client, string) {
	return serveFrames(t, effects, func(write frame, stream []byte) {
		effects.Add(1)
		write(reset, 0, stream, 0, 0, 0, protocolError)
	})
}

// serveFrames starts a cleartext HTTP/2 server that leaves its first request to
// first. Each later one is an effect, and gets 200.
func serveFrames(t *testing.T, effects *atomic.Int32, first func(write frame, stream []byte)) (*http.Client, string) {
	var requests atomic.Int32
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var conns sync.WaitGroup
	talk := func(c net.Conn) {
		defer c.Close()
		write := func(kind, flags byte, stream []byte, payload ...byte) {
			_, _ = c.Write(append(append([]byte{0, 0, byte(len(payload)), kind, flags}, stream...), payload...))
		}
		r := bufio.NewReader(c)
		_, _ = r.Discard(24) // the preface
		write(settings, 0, make([]byte, 4))
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(r, head); err != nil {
				return
			}
			_, _ = r.Discard(int(binary.BigEndian.Uint32(head) >> 8))
			if head[3] == headers && requests.Add(1) == 1 {
				first(write, head[5:])
			} else if head[3] == headers {
				effects.Add(1)
				write(headers, 5, head[5:], 0x88) // 200, and the end of the stream
			}
		}
	}
	conns.Go(func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			context.AfterFunc(t.Context(), func() { _ = c.Close() })
			conns.Go(func() { talk(c) })
		}
	})
	t.Cleanup(func() {
		require.NoError(t, ln.Close())
		conns.Wait()
	})
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: transport}, "http://" + ln.Addr().String()
}

func TestAWriteIsNotResentAfterAnHTTP2Reset(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"cents=1", ""} {
		var bare, effects atomic.Int32
		client, url := resetsAfterCommit(t, &bare)
		resp, err := client.Do(keyedPost(t, url, body))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.EqualValues(t, 2, bare.Load(), "net/http alone resends")

		client, url = resetsAfterCommit(t, &effects)
		require.Equal(t, execlayer.Unknown, post{service: httpexec.Service{Client: client}, url: url, body: body}.status(t))
		require.EqualValues(t, 1, effects.Load())
	}
}

func TestAWriteThatAnHTTP2ServerDidNotTakeIsSentAgain(t *testing.T) {
	t.Parallel()
	for name, decline := range map[string]func(frame, []byte){
		"GOAWAY":         func(write frame, _ []byte) { write(goAway, 0, make([]byte, 4), make([]byte, 8)...) },
		"REFUSED_STREAM": func(write frame, stream []byte) { write(reset, 0, stream, 0, 0, 0, refusedStream) },
	} {
		var effects atomic.Int32
		client, url := serveFrames(t, &effects, decline)
		require.Equal(t, execlayer.Succeeded, post{service: httpexec.Service{Client: client}, url: url, body: "cents=1"}.status(t), name)
		require.EqualValues(t, 1, effects.Load(), name)
	}
}

func TestAGoAwayThatIncludesTheWriteProvesNothing(t *testing.T) {
	t.Parallel()
	var effects atomic.Int32
	client, url := serveFrames(t, &effects, func(write frame, stream []byte) {
		effects.Add(1)
		write(goAway, 0, make([]byte, 4), stream[0], stream[1], stream[2], stream[3], 0, 0, 0, 0)
		write(reset, 0, stream, 0, 0, 0, protocolError)
	})
	require.Equal(t, execlayer.Unknown, post{service: httpexec.Service{Client: client}, url: url, body: "cents=1"}.status(t))
	require.EqualValues(t, 1, effects.Load())
}

func TestSendOnceResendsNoWriteAndRedirectsOnlyReads(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"cents=1", ""} {
		var effects atomic.Int32
		s := commitsAndCloses(t, false, &effects, func(*httptest.Server) {})
		_, err := httpexec.SendOnce(s.Client()).Do(keyedPost(t, s.URL, body)) //nolint:bodyclose // there is none
		require.Error(t, err)
		require.EqualValues(t, 1, effects.Load())
	}
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/moved" {
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		}
	})
	for method, want := range map[string]int{http.MethodGet: 200, http.MethodPost: 307} {
		req := keyedPost(t, s.URL, "")
		req.Method = method
		resp, err := httpexec.SendOnce(s.Client()).Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, want, resp.StatusCode)
	}
}
