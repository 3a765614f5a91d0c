package docs

type (
	ChargeArgs struct{}
	Charge     struct{}
)

var (
	key          []byte
	createCharge func(context.Context, ChargeArgs) (Charge, error)
)
