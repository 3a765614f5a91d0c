package docs

type (
	ChargeArgs struct{}
	Charge     struct{}
)

var (
	key                []byte
	auditKey, mariaPub string
	keepElsewhere      func([]byte)
	createCharge       func(context.Context, ChargeArgs) (Charge, error)
)
