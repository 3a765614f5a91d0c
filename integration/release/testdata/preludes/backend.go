package docs

var (
	openEmptyStore func(*testing.T) ledger.Store
	closeStore     func(ledger.Store)
)
