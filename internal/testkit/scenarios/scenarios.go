// Package scenarios is the layer's behaviour as one suite of tests, which runs
// on any ledger backend. Each scenario counts effects at a fake service.
package scenarios

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"example.com/execlayer/ledger"
)

// opener returns an empty store, and closes it when the test ends.
type opener = func(*testing.T) ledger.Store

// Run runs every scenario, in parallel, each on a store of its own from open.
func Run(t *testing.T, open func(*testing.T) ledger.Store) {
	t.Helper()
	for _, topic := range []func(*testing.T, opener){
		identity, arguments, declarations, rounds, holds, twins, receipts, accepted, contested, rechecks,
		writeFirst, callers, doubt, resends, leases, backgroundWork, passingTime,
		chain, nesting, closing, bounds, overlap, operators, authority,
		operations, deploys,
	} {
		topic(t, open)
	}
}

// group runs scenarios as parallel subtests of name, each named after its function.
func group(t *testing.T, open opener, name string, scenarios ...func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		for _, scenario := range scenarios {
			function := runtime.FuncForPC(reflect.ValueOf(scenario).Pointer()).Name()
			t.Run(function[strings.LastIndex(function, ".")+1:], func(t *testing.T) {
				t.Parallel()
				scenario(t, newWorld(t, open))
			})
		}
	})
}
