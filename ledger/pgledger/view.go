package pgledger

import "example.com/execlayer/ledger"

func summarize(ledger.Change) []byte { return nil }
