package docs

// What any page's fragments may take for granted. The imports are supplied.

type RefundArgs struct {
	OrderID int64
	Cents   int64
	Reason  string
}

type Refund struct{ ID string }

var (
	ctx   context.Context
	err   error
	t     *testing.T
	layer *execlayer.Layer
	mux   *http.ServeMux

	createRefund func(context.Context, RefundArgs) (Refund, error)
	findRefund   func(context.Context, RefundArgs) (Refund, bool, error)
)
