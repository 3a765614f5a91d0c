package console

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"example.com/execlayer/internal/display"
	"example.com/execlayer/ledger"
)

type span struct {
	name, label string
	length      time.Duration
}

// spans lists the spans that can be charted, longest first.
func spans() []span {
	const day = 24 * time.Hour
	return []span{{"30d", "30 days", 30 * day}, {"7d", "7 days", 7 * day}, {"24h", "24 hours", day},
		{"1h", "hour", time.Hour}, {"5m", "5 minutes", 5 * time.Minute}}
}

type outcomesPage struct {
	frame
	Spans []option
	Asked string // the label of the span asked for
	Shown string // and of the one counted, if any could be
	Total display.Counts
	Tools []toolCounts
	Chart chart
	Lacks string // what the counts leave out
}

type toolCounts struct {
	Tool string
	display.Counts
}

type cell struct {
	Label string
	Count int
}

// Cells returns the tool's row of the table.
func (t toolCounts) Cells() []cell {
	return []cell{{"Calls", t.Calls}, {"Succeeded", t.Succeeded}, {"Duplicates prevented", t.Prevented}, {"Doubled", t.Doubled},
		{"Accepted", t.Accepted}, {"Unknown", t.Unknown}, {"Failed", t.Failed}, {"Rejected", t.Rejected}, {"Undone", t.Undone}, {"Refused", t.Refused}}
}

func (h *handler) showOutcomes(w http.ResponseWriter, r *http.Request) error {
	f, err := h.frame(r, "outcomes", "Outcomes")
	if err != nil {
		return err
	}
	all, name := spans(), cmp.Or(r.URL.Query().Get("span"), "24h")
	asked := slices.IndexFunc(all, func(s span) bool { return s.name == name })
	if asked < 0 {
		return problem{http.StatusBadRequest, "There is no such span", "Choose 5m, 1h, 24h, 7d or 30d."}
	}
	page := outcomesPage{frame: f, Asked: all[asked].label}
	for _, s := range slices.Backward(all) {
		page.Spans = append(page.Spans, option{s.name, s.name, s.name == name})
	}
	// The trail reads oldest first, so a count that was cut off would lack the
	// newest events. A shorter span, counted whole, is more use.
	for _, s := range all[asked:] {
		tally, err := h.count(r.Context(), s.length)
		if err != nil {
			return err
		}
		if tally != nil {
			page.Shown, page.Total, page.Tools, page.Chart = s.label, tally.Total, busiest(tally), draw(tally)
			page.Lacks = tally.Warning()
			break
		}
	}
	return h.render(w, http.StatusOK, "outcomes", page)
}

// count returns the tally of the last length of time, or nil if that would take too long.
func (h *handler) count(ctx context.Context, length time.Duration) (*display.Tally, error) {
	timed, cancel := context.WithTimeout(ctx, h.search.time)
	defer cancel()
	end := h.now().Add(time.Nanosecond)
	tally, err := display.Count(timed, h.layer, ledger.AuditQuery{After: end.Add(-length), Before: end})
	if err != nil && outOfTime(ctx, timed) {
		return nil, nil
	}
	return tally, err
}

// busiest returns the tools with the most calls. A model can invent any number of names.
func busiest(t *display.Tally) []toolCounts {
	names := slices.SortedFunc(maps.Keys(t.Tools), func(a, b string) int {
		return cmp.Or(cmp.Compare(t.Tools[b].Calls, t.Tools[a].Calls), cmp.Compare(a, b))
	})
	var tools []toolCounts
	for _, name := range names[:min(len(names), pageRows)] {
		tools = append(tools, toolCounts{display.Clip(display.Line(name), 64), *t.Tools[name]})
	}
	return tools
}

// chart is stacked bars, placed in percent so that the picture can stretch while its text does not.
type chart struct {
	Top, Middle int // the scale
	Width       float64
	Bars        []bar
	Ticks       []tick
}

type bar struct {
	X     float64
	Title string
	Parts []barPart
}

type barPart struct {
	Class     string
	Y, Height float64
}

type tick struct {
	X     float64
	Label string
}

func draw(t *display.Tally) chart {
	most := 0
	for _, b := range t.Buckets {
		most = max(most, b.Outcomes()+b.Prevented)
	}
	slot := 100 / float64(len(t.Buckets))
	c := chart{Middle: roundUp((most + 1) / 2), Width: slot * 0.7}
	c.Top = 2 * c.Middle
	layout, every := "15:04", (len(t.Buckets)+4)/5
	if t.Step > time.Hour {
		layout = "Jan 2"
	}
	for i, b := range t.Buckets {
		start := b.Start.UTC()
		v := bar{X: slot * (float64(i) + 0.15), Title: fmt.Sprintf(
			"From %s: %d succeeded, %d failed or rejected, %d undone, %d accepted, %d unknown, %d duplicates prevented",
			start.Format("Jan 2 15:04 UTC"), b.Succeeded, b.Failed+b.Rejected, b.Undone, b.Accepted, b.Unknown, b.Prevented)}
		y := 100.0
		stack := func(class string, n int) {
			if height := 100 * float64(n) / float64(c.Top); n > 0 {
				y -= height
				v.Parts = append(v.Parts, barPart{class, y, height})
			}
		}
		stack("good", b.Succeeded)
		stack("bad", b.Failed+b.Rejected)
		stack("plain", b.Undone)
		stack("waiting", b.Accepted)
		stack("doubt", b.Unknown)
		stack("saved", b.Prevented)
		c.Bars = append(c.Bars, v)
		if i%every == every/2 {
			c.Ticks = append(c.Ticks, tick{slot * (float64(i) + 0.5), start.Format(layout)})
		}
	}
	return c
}

// roundUp returns the least round number that is positive and at least n.
func roundUp(n int) int {
	for unit := 1; ; unit *= 10 {
		for _, tenths := range []int{10, 15, 20, 30, 40, 50, 60, 80} {
			if round := unit * tenths / 10; round >= n {
				return round
			}
		}
	}
}
