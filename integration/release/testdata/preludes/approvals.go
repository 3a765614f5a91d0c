package docs

var (
	directory interface {
		Find(ctx context.Context, id string) (roles []string, token string, err error)
	}
	withToken func(context.Context, string) context.Context
)
