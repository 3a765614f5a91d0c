package docs

var (
	refundTool   execlayer.Tool[RefundArgs, Refund]
	newPaidOrder func(*testing.T) int64
	countRefunds func(context.Context) (int, error)
)
