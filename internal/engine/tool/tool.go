// Package tool checks an application's declaration of a tool, erases its types
// so that the rest of the engine handles only JSON, and runs its functions safely.
package tool

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"example.com/execlayer/internal/engine/process"
	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

// MaxName bounds a tool's name, in bytes.
const MaxName = 256

// Tool is a declaration with its types erased. Its functions take stored
// arguments and decode them afresh, so one that changes its input cannot change
// what the next attempt sends.
type Tool struct {
	// Name is that of its records, and their IDs derive from it. A renamed tool keeps
	// its first, so that the releases before and after share their intents. Names
	// has all that it has had, oldest first. An undo's have a prefix; Info.Name does not.
	Name  string
	Names []string

	Info           Info
	Spec           *params.Spec
	Identity       records.Identity
	Terms          machine.Terms
	RepeatAfter    time.Duration
	ConfirmRepeats time.Duration
	Undo           *Tool // the tool that reverses this one, if any

	WorkerConcurrency int // zero: the worker's default

	Authorize, Validate Check
	Run, Lookup         Func // a lookup that finds nothing returns nil, nil
	ReadOutput          func(json.RawMessage) (remoteID string, err error)

	version  string
	versions map[string]string
}

// Info is the root package's ToolInfo.
type Info struct {
	Name        string
	Description string
	Schema      json.RawMessage

	ReadOnly     bool
	Irreversible bool
	Idempotent   bool
	Effects      []string
}

// Settings are the parts of a layer's configuration that shape its tools.
type Settings struct {
	Namespace string
	Versions  map[string]string
	HasKeys   bool // secret fields can be sealed
	Notify    bool // the application has a hook for notices
}

// Func is a tool's Run, Lookup or Undo.
type Func func(context.Context, secret.Input) (*Output, error)

// Output is what a tool returned.
type Output struct {
	Value    any             // a pointer to the tool's Out
	JSON     json.RawMessage // nil if it cannot be encoded
	RemoteID string
	Copies   []string // the remote id of each effect, if a lookup found more than one
}

// Check is a tool's Authorize or Validate. A nil one passes everything.
type Check func(context.Context, json.RawMessage) error

// Run runs the check. A panic in it is an error.
func (c Check) Run(ctx context.Context, args json.RawMessage) error {
	if c == nil {
		return nil
	}
	return process.Guard(func() error {
		err := c(ctx, args)
		mark.Of(err) // an error that panics when unwrapped, as a nil pointer does, does so here
		return err
	})
}

// NewRound returns a round of t with its evidence filled in: who asked, in
// what words, and under which versions. The known secrets are masked in those words.
func (t *Tool) NewRound(id string, a policy.Actor, r scope.Request, known secret.Values) machine.Record {
	return machine.Record{Terms: t.Terms, ConfirmRepeats: t.ConfirmRepeats, Record: ledger.Record{
		ID: id, Tool: t.Name, Actor: a, RequestID: r.ID, Conversation: r.Conversation,
		RequestText: machine.Clip(known.Scrub(r.Text), scope.MaxRequestText), Model: machine.Brief(r.Model),
		ToolVersion: t.version, Versions: t.versions,
	}}
}

// Title is Name as the application spells it today.
func (t *Tool) Title() string { return t.Names[len(t.Names)-1] }

// HadName reports whether t, or the tool that it undoes, has or had this name.
func (t *Tool) HadName(name string) bool {
	return slices.Contains(t.Names, name) || slices.Contains(t.Names, machine.UndoPrefix+name)
}

// Transaction returns the stand-in tool of transactions' own records. It has no functions.
func Transaction(s Settings) *Tool {
	return &Tool{Name: machine.TransactionTool, Names: []string{machine.TransactionTool}, Terms: Declaration[struct{}, struct{}]{}.withDefaults().terms(s), versions: s.Versions}
}

func set(s []string) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }
