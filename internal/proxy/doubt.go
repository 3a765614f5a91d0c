package proxy

import (
	"regexp"
	"slices"
	"strings"

	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/internal/yamlfile"
)

// Most servers are thin fronts for an API or a database. When the reply from that
// backend is lost, the write may have happened, and all that reaches the proxy is
// an error in the words of the server's client library. testdata/errors.txt holds
// what real libraries print, and each phrase here is there to match some of it.
//
// A match is never cancelled because an argument has the same words: a ticket
// titled "timed out" must not make its own lost reply look like a refusal.
var lostReply = regexp.MustCompile(`(?im)` + strings.Join([]string{
	// Timeouts. The bare word is often the name of an argument.
	`\btimed[ _-]?out\b`, `\bETIMEDOUT\b`, `\bESOCKETTIMEDOUT\b`, `\bdeadline[ _]?(has been |was )?exceeded`,
	`\b(read|write|i/o|headers|body|socket|request|response|gateway|network|operation|connection|handshake)[ _]?time-?out( ?(error|exception))?\b($|[^\w ]| (of|after|while|exceeded|occurred|expired|reached|at|on)\b)`,
	`time-?out ?(error|exception)\b`, `\btime-?out (of \d+\w* )?(was |has )?(exceeded|expired|reached|occurred|awaiting|after|while)\b`,
	`\bdue to (\w+ )?timeout`, `\b(operation|request|call) (was |has been )?(aborted|cancell?ed)\b`, `\bAbortError\b`, `\bcontext cancell?ed\b`,

	// Broken connections.
	`\bE(CONNRESET|CONNABORTED|PIPE|NETRESET)\b`, `\bUND_ERR_(SOCKET|\w*TIMEOUT|ABORTED)\b`, `\bfetch failed\b`, `\bfailed to fetch\s*$`, `\bnetwork error\b`,
	`\bsocket hang ?up\b`, `\bother side closed\b`, `\bbroken pipe\b`, `\bpremature close\b`, `\bstream has been aborted\b`, `(^|: |")(terminated|aborted|canceled)("|\s*$)`,
	`\b(connection|conn|socket|stream)[ _](was |has been |is |unexpectedly |forcibly )*(reset|closed|aborted|broken|lost|terminated|ended|dropped|interrupted)\b`,
	`\b(closed|lost|reset|terminating|bad|dropped) (the |idle |network )?connection\b`, `\bserver disconnected\b`, `\bRemote(Disconnected|ProtocolError)\b`,
	`\b(Read|Write|ChunkedEncoding|ConnectionReset|ServerDisconnected)Error\b`, `\bIncompleteRead\b`, `\bresponse ended prematurely\b`,
	`\bunexpected EOF\b`, `(^|: )EOF\s*$`, `\bEOF detected\b`, `\bGOAWAY\b`, `\bstream error: `, `\bcould not receive data\b`,
	`\bpayload is not completed\b`,

	// A 5xx, where the number is plainly a status.
	`\b(status|http|response|error)[ _]?(code|status|error)?(/[\d.]+)?["']?[ :=(]+["']?5\d\d\b`, `\b(failed|responded|replied|answered) with 5\d\d\b`, `\b(returned|failed):? \(?5\d\d(\)|:| for\b|\s*$)`, `https?://\S+: 5\d\d\b`,
	`\b5\d\d server error\b`, `\binternal[ _]?server[ _]?error\b`, `\bbad gateway\b`, `\bservice (is )?(temporarily )?unavailable\b`, `\bcode = (Unavailable|Internal)\b`,
}, "|"))

// wordless matches an error with no words after the server's own preface. That is
// all that the timeouts and resets of Python's asynchronous clients print.
var wordless = regexp.MustCompile(`\A(.*:)?\s*\z`)

// soundsLost reports whether an error speaks of a timeout, a broken connection or a 5xx.
func soundsLost(r *rpc.Message) bool {
	words, details := errorText(r), slices.Concat(r.Error.Get("data"), r.Result.Get("structuredContent"))
	return lostReply.MatchString(words) || lostReply.Match(details) || len(details) == 0 && wordless.MatchString(words)
}

// errorPatterns is a tool's refusals, or its doubts.
type errorPatterns []errorPattern

type errorPattern struct {
	code int // zero: any
	text *regexp.Regexp
}

func (patterns errorPatterns) match(response *rpc.Message) bool {
	return slices.ContainsFunc(patterns, func(p errorPattern) bool {
		return (p.code == 0 || p.code == response.Code()) && (p.text == nil || p.text.MatchString(errorText(response)))
	})
}

func readDoubts(list yamlfile.Node) (doubts errorPatterns) {
	for _, item := range list.List() {
		doubts = append(doubts, readPattern(item, "doubt"))
	}
	return doubts
}

func readRefusals(list yamlfile.Node) (refusals errorPatterns) {
	for _, item := range list.List() {
		p := readPattern(item, "refusal")
		if refusals = append(refusals, p); p.text != nil && p.text.MatchString("") {
			fieldOf(item, "text").Failf(`"text" matches every error, and not every error proves that nothing happened: narrow it`)
		}
	}
	return refusals
}

func readPattern(n yamlfile.Node, kind string) (p errorPattern) {
	f := n.Fields("code", "text")
	if len(f) == 0 {
		n.Failf(`a %s needs a "code" or a "text"`, kind)
	}
	if p.code = int(f["code"].Int()); p.code == 0 {
		f["code"].Failf(`"code" is a JSON-RPC error's code, such as -32602`)
	}
	if f["text"].Present() {
		var err error
		if p.text, err = regexp.Compile(f["text"].Text()); err != nil {
			f["text"].Failf(`"text" is a regular expression: %v`, err)
		}
	}
	return p
}
