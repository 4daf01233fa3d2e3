package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
)

// WriteSplit prints where the mean TTFT goes: by its causes, or by its phases if too few streams have those.
func (r Report) WriteSplit(out io.Writer) {
	writeTables(out, r.causes())
	if r.Phases || r.Causes == nil || r.Causes.Means[record.NoLedger.String()]+r.Causes.Means[record.Unexplained.String()] > r.Causes.TTFT/2 {
		writeTables(out, r.phases())
	}
}

func (r Report) causes() table {
	if r.Causes == nil {
		return nil
	}
	t, slowest := table{{"Why TTFT, ms (inferred)", "mean", "slowest 5%"}}, cmp.Or(r.SlowestCauses, new(analysis.Causes))
	for _, cause := range record.CauseTerms {
		if mean, known := r.Causes.Means[cause.Name]; known {
			t = append(t, []string{strings.ToLower(cause.Title), show("%.1f", &mean), show("%.1f", partOf(slowest.Means, cause.Name)), bar(mean, r.Causes.TTFT)})
		}
	}
	return t
}

func (r Report) phases() table {
	w := r.Waterfall
	if w == nil || len(w.Mean.Phases) == 0 {
		return nil
	}
	t, slowest := table{{"Phases of TTFT, ms", "mean", "slowest 5%", "known for"}}, cmp.Or(w.Slowest, new(analysis.Waterfall))
	for p := range record.PhaseCount {
		name := p.String()
		if mean, has := w.Mean.Phases[name]; has {
			known := fmt.Sprintf("%.0f%%", 100*w.Mean.Coverage[name])
			t = append(t, []string{phaseTitle(name), show("%.1f", &mean), show("%.1f", partOf(slowest.Phases, name)), known, bar(mean, w.Mean.TTFT)})
		}
	}
	return append(t, []string{"TTFT", show("%.1f", &w.Mean.TTFT), show("%.1f", &slowest.TTFT), ""})
}

func bar(part, whole float64) string {
	return strings.Repeat("█", int(30*min(1, max(0, part)/max(whole, 1e-3))+0.5))
}

func partOf(parts map[string]float64, name string) *float64 {
	if ms, known := parts[name]; known {
		return &ms
	}
	return nil
}
