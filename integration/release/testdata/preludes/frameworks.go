package docs

var (
	user            struct{ ID, Org string }
	message, thread struct{ ID string }
	call            struct {
		Name         string
		RawArguments []byte
	}
)
