package httpexec

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/params"
)

// fingerprint identifies a request by its very bytes. Ledgers hold its digest,
// so it must never change.
type fingerprint struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	SHA256 string `json:"sha256"` // of the query and the body
}

// summary is all that is stored of a request. The route's tool takes only the
// fingerprint, so Meaning is stored with the arguments and is no part of their digest.
type summary struct {
	fingerprint
	Meaning string `json:"meaning"` // a hash that is the same however the query and the body are encoded
}

// summarySchema lets a tool's arguments have a member that its input lacks.
const summarySchema = `{"type":"object"}`

func summarize(r *http.Request, body []byte) summary {
	return summary{
		fingerprint{Method: r.Method, Path: r.URL.EscapedPath(), SHA256: hash(r.URL.RawQuery, body)},
		hash(sortedForm(r.URL.RawQuery), meaning(r.Header.Get("Content-Type"), body)),
	}
}

// repeats reports whether s is the earlier request, encoded afresh.
func (s summary) repeats(earlier summary) bool {
	earlier.SHA256 = s.SHA256
	return s == earlier
}

func hash(head string, body []byte) string {
	h := sha256.New()
	fmt.Fprintf(h, "%q", head)
	h.Write(body)
	return fmt.Sprintf("%x", h.Sum(nil))
}

// meaning returns a body without what a client may choose anew each time that it
// encodes it. One of another type, or one that cannot be read, means its bytes.
func meaning(contentType string, body []byte) []byte {
	mediaType, options, _ := mime.ParseMediaType(contentType)
	label := func(kind string, data []byte) []byte { return append([]byte(kind+"\n"), data...) }
	switch {
	case mediaType == "application/x-www-form-urlencoded":
		return label(mediaType, []byte(sortedForm(string(body))))
	case mediaType == "application/json", strings.HasSuffix(mediaType, "+json"):
		if v, err := canon.Parse(body, canon.Limits{Bytes: len(body), Depth: params.MaxDepth, Values: params.MaxValues}); err == nil {
			v.Normalize()
			return v.Append(label(mediaType, nil))
		}
	case strings.HasPrefix(mediaType, "multipart/"):
		if parts, err := hashParts(multipart.NewReader(bytes.NewReader(body), options["boundary"])); err == nil {
			return label(mediaType, parts)
		}
	}
	return label("bytes", body)
}

// sortedForm orders a query or a form by name. Values of one name keep their order.
func sortedForm(form string) string {
	values, err := url.ParseQuery(form)
	if err != nil {
		return form
	}
	return values.Encode()
}

const maxParts = 10_000

// hashParts hashes each part's headers and content, and orders them as sortedForm would.
func hashParts(r *multipart.Reader) ([]byte, error) {
	type hashed struct{ name, sum string }
	var parts []hashed
	for len(parts) < maxParts {
		part, err := r.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives a wrapped EOF
			slices.SortStableFunc(parts, func(a, b hashed) int { return strings.Compare(a.name, b.name) })
			return fmt.Appendf(nil, "%q", parts), nil
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		parts = append(parts, hashed{part.FormName(), hash(url.Values(part.Header).Encode(), content)})
	}
	return nil, errors.New("too many parts")
}
