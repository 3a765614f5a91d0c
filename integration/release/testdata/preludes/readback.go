package docs

var (
	queuePayout func(context.Context, RefundArgs) (string, error)
	findRefunds func(context.Context, RefundArgs) ([]Refund, error)
)
