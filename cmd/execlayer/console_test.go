package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConsoleNeedsItsTokenAndALoopbackName(t *testing.T) {
	t.Parallel()
	guarded := behindToken("TOKEN", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
	for address, allowed := range map[string]bool{
		"127.0.0.1:7070/TOKEN/":              true,
		"127.0.0.1:7070/TOKEN?view=search":   true,
		"LOCALHOST:9/TOKEN/":                 true, // through ssh -L
		"[::1]:9/TOKEN/":                     true,
		"127.0.0.1:7070/":                    false,
		"127.0.0.1:7070/TOKE/":               false,
		"127.0.0.1:7070/TOKENS/":             false,
		"127.0.0.1:7070/?asset=console.css":  false,
		"rebound.example:7070/TOKEN/":        false,
		"127.0.0.1.rebound.example:7/TOKEN/": false,
		"localhost.rebound.example/TOKEN/":   false,
	} {
		w := httptest.NewRecorder()
		guarded.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://"+address, nil))
		require.Equal(t, allowed, w.Code == http.StatusNoContent, address)
	}
}
