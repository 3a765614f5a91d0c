package docs

var (
	rules        policy.Policy
	postButtons  func(ctx context.Context, text, ref string) error
	page         func(context.Context, string, ledger.Flag) error
	tellUser     func(ctx context.Context, conversation, text string) error
	showWithdraw func(ctx context.Context, text, intent string, seen ledger.Ref) error
)
