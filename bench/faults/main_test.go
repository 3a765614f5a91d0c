package main

import (
	"os"
	"testing"
)

func TestTheProxyKeepsItsPromises(t *testing.T) {
	tallies := benchmark(t, os.Stdout)
	if tallies[rowName(noProxy, false)][doubledUnseen] == 0 {
		t.Error("nothing doubles without the proxy, so the faults prove nothing")
	}
}

func TestABrokenPromiseIsNoticed(t *testing.T) {
	list := services[1]
	for got, e := range map[verdict]episode{
		doubledUnseen:  {guardAlone, list, timeoutAfter, repeats},
		falselyDone:    {guardAlone, list, deliveredTwice, repeats},
		waits:          {withLookups, list, timeoutAfter, repeats},
		doubledFlagged: {withLookups, list, late, repeats},
	} {
		if e.promised(got) {
			t.Errorf("%v may not end as %q", e, got)
		}
	}
}
