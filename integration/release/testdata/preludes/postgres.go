package docs

type (
	CreditArgs struct{ Account, Cents int64 }
	Credit     struct{ Balance int64 }
)

var store *pgledger.Store
