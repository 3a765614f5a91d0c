package frameworks

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"

	"example.com/execlayer"
)

// Offer is a layer's tools in a form that providers take. One tool that a
// provider dislikes makes it reject the whole request, for every tool.
type Offer struct {
	Tools []execlayer.ToolInfo

	layer *execlayer.Layer
	names map[string]string // from the name offered to the tool's own
}

// NewOffer describes the tools that layer has now. The layer still checks each
// call against the tool's own schema, so nothing that is left out here goes unenforced.
func NewOffer(layer *execlayer.Layer) (Offer, error) {
	o := Offer{Tools: layer.Tools(), layer: layer, names: map[string]string{}}
	own := slices.Clone(o.Tools)
	for i, tool := range own {
		name := portableName(tool.Name, func(name string) bool {
			return o.names[name] != "" || slices.ContainsFunc(own, func(t execlayer.ToolInfo) bool { return t.Name == name })
		})
		schema, rest, err := portableSchema(tool.Schema)
		if err != nil {
			return Offer{}, fmt.Errorf("the schema of %s: %w", tool.Name, err)
		}
		o.names[name], o.Tools[i].Name, o.Tools[i].Schema = tool.Name, name, schema
		o.Tools[i].Description = withRules(tool.Description, rest)
	}
	return o, nil
}

// Call runs a tool by the name that it was offered under. The layer answers for any other name.
func (o Offer) Call(ctx context.Context, name string, arguments json.RawMessage) execlayer.Reply {
	if own := o.names[name]; own != "" {
		name = own
	}
	return o.layer.Call(ctx, name, arguments)
}

var (
	goodName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`)
	badRunes = regexp.MustCompile(`[^a-zA-Z0-9_-]+`)
)

// portableName returns a name that OpenAI, Anthropic and Gemini all take.
func portableName(own string, taken func(string) bool) string {
	if goodName.MatchString(own) {
		return own
	}
	name := badRunes.ReplaceAllString(own, "_")
	if goodName.MatchString(name) && !taken(name) {
		return name
	}
	return fmt.Sprintf("_%.54s_%08x", name, crc32.ChecksumIEEE([]byte(own)))
}
