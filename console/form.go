package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/display"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// A browser can make each byte of a text three, and a line break six.
const (
	maxEditable = 1 << 20
	maxForm     = 8 << 20
)

// typed is what a person wrote in a form.
type typed struct {
	Note, Output string
	Args         string
	Edited       bool // Args is not what the form began with
	round        int  // that it was written for
}

// after returns t with what was typed earlier in a form that t's has replaced.
func (t typed) after(earlier typed) typed {
	t.Note = strings.TrimSpace(earlier.Note + "\n" + t.Note)
	t.Args, t.Edited = earlier.Args, earlier.Edited
	return t
}

// Any reports whether there is anything to lose.
func (t typed) Any() bool { return t.Note != "" || t.Output != "" || t.Edited }

func (t typed) size() int { return len(t.Note) + len(t.Output) + len(t.Args) }

func typedIn(r *http.Request) typed {
	field := func(name string) string {
		// A field can be a slice of the whole body, which keeping it would keep too.
		return strings.Clone(strings.TrimSpace(strings.ReplaceAll(r.PostForm.Get(name), "\r\n", "\n")))
	}
	t := typed{Note: field("note"), Output: field("output")}
	_, t.round, _ = machine.ParseRef(ledger.Ref(r.PostForm.Get("ref")))
	if r.PostForm.Has("args") && digest(field("args")) != field("unedited") {
		t.Args, t.Edited = field("args"), true
	}
	return t
}

// form is the actions that a record offers.
type form struct {
	Ref     ledger.Ref
	Flag    ledger.Flag
	At      int // the record's display.Position, which tells a repeat of this form from a new action
	Buttons []button
	Fields  typed // what goes in its fields
	Spare   typed // what was typed in fields that it no longer has, or for another round

	// Folded hides the buttons behind one more click. They are not what the person
	// came for, and one of them could be where the pointer has just pressed another.
	Folded bool

	Unedited  string   // the digest of a draft's arguments, if they can be edited
	TooLarge  bool     // it is a draft, but they cannot
	Keys      []string // the fields that an edit cannot change
	HasOutput bool
}

type button struct {
	Action                         display.Action
	Label, Imperative, Consequence string
	Primary                        bool
	Obstacle                       string // why this person cannot use it
}

func newForm(r ledger.Record, actor execlayer.Actor, args string, t typed) form {
	actions := display.Actions(r)
	var other typed
	if t.round != r.Round { // or Submit would send an amount that was meant for an earlier request
		other, t = t, typed{}
	}
	f := form{
		Ref: r.Ref(), Flag: r.Flag, At: display.Position(r), Spare: t, Folded: !r.NeedsPerson() && r.State != ledger.Unknown,
		HasOutput: slices.Contains(actions, display.Happened) && !display.IsTransaction(r) && r.Undoes == "",
	}
	for _, a := range actions {
		b := button{Action: a, Label: a.Label(r), Imperative: a.Imperative(r), Consequence: a.Consequence(r), Obstacle: a.Obstacle(r, actor)}
		// The page does not lean towards either answer to "did it happen?".
		b.Primary = b.Obstacle == "" && (a == display.Approve || a == display.Submit)
		f.Buttons = append(f.Buttons, b)
		f.Fields.Note, f.Spare.Note = t.Note, ""
	}
	if f.HasOutput {
		f.Fields.Output, f.Spare.Output = t.Output, ""
	}
	if slices.Contains(actions, display.Submit) {
		if f.TooLarge = len(args) > maxEditable; !f.TooLarge {
			f.Unedited, f.Fields.Args = digest(args), args
			if t.Edited {
				f.Fields.Args, f.Fields.Edited, f.Spare.Args, f.Spare.Edited = t.Args, true, "", false
			}
		}
	}
	f.Spare = cmp.Or(other, f.Spare)
	return f
}

// Deciding reports whether the form asks the person for a decision.
func (f form) Deciding() bool { return len(f.Buttons) > 0 && !f.Folded }
