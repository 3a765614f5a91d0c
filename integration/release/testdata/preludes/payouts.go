package docs

type (
	PayoutArgs struct{ Invoice string }
	Payout     struct{}
)

var (
	saveIntentID  func(context.Context, string, string) error
	savedIntentID func(context.Context, string) (string, error)
	transfer      func(context.Context, PayoutArgs) (Payout, error)
)
