package docs

type user struct {
	OnCall        bool
	Email, Tenant string
	Roles         []string
}

var sessions interface {
	User(*http.Request) (user, error)
}
