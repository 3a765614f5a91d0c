package docs

var (
	billing       httpexec.Service
	refundsURL    string
	form          func(RefundArgs) io.Reader
	refundHandler http.Handler
	authenticate  func(http.Handler) http.Handler
)
