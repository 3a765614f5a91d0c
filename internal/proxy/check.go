package proxy

import (
	"cmp"
	"encoding/json"
	"log/slog"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/ledger/memledger"
)

// IsFile reports whether the file at path is a proxy's, and not a policy alone.
func IsFile(path string) bool {
	root, _ := yamlfile.Read(path)
	return fieldOf(root, "server").Present() || fieldOf(root, "tools").Present() || fieldOf(root, "guard").Present()
}

// CheckFile reads a file, and refuses all that a proxy would refuse at start. It reaches no server.
func CheckFile(path string) (File, error) {
	f, err := ReadFile(path)
	if err == nil {
		err = f.checkEffects()
	}
	if err != nil {
		return f, err
	}
	p, err := New(memledger.New(), Config{
		Server: upstream.Command{Args: []string{"none"}}, Name: cmp.Or(f.server, "server"), File: f,
		SealKeys: [][]byte{make([]byte, 32)}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return f, err
	}
	return p.cfg.File, p.Close()
}

// Tool returns what the file declares of a tool, with no name and no function.
func (f File) Tool(name string) execlayer.Tool[json.RawMessage, json.RawMessage] {
	return f.tools[f.short(name)].Tool
}
