package console_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"example.com/execlayer"
	"example.com/execlayer/console"
	"example.com/execlayer/ledger/memledger"
)

type operatorKey struct{}

func ExampleNew() {
	layer, err := execlayer.New(memledger.New(), execlayer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer layer.Close()

	pages, err := console.New(layer, console.Config{
		Identify: func(r *http.Request) (execlayer.Actor, error) {
			// Your own middleware has put the operator in the context.
			operator, ok := r.Context().Value(operatorKey{}).(execlayer.Actor)
			if !ok {
				return operator, errors.New("not an operator")
			}
			return operator, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/ops/", pages)

	stranger := httptest.NewRecorder()
	mux.ServeHTTP(stranger, httptest.NewRequest(http.MethodGet, "/ops/", nil))
	fmt.Println(stranger.Code)
	// Output: 403
}
