package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
)

// Plan is a prediction, and the way to show it. In JSON it is that prediction.
type Plan struct{ *plan.Plan }

// WriteText prints the plan for a terminal.
func (p Plan) WriteText(w io.Writer) error {
	var out strings.Builder
	check := fmt.Sprintf("Simulated as it was, the recording's mean TTFT is off by %+.1f%%", p.Error.TTFT)
	if p.Error.TPOT != nil {
		check += fmt.Sprintf(" and its mean TPOT by %+.1f%%", *p.Error.TPOT)
	}
	wrap(&out, "", "", check+". "+cmp.Or(p.Declined, p.headline()))
	writeTables(&out, p.latencies())
	for _, name := range slices.Sorted(maps.Keys(p.Groups)) {
		writeTables(&out, p.groups(name))
	}
	writeTables(&out, p.loads(), p.concurrencies(), p.sizes(), p.alternatives(), p.settings())
	return finish(w, &out, p.Warnings)
}

func (p Plan) headline() string {
	if p.Predicted == nil {
		return ""
	}
	text := fmt.Sprintf("The prediction is for %s, %.1f requests/s", p.paceText(), p.PredictedRate)
	for _, s := range p.Settings {
		if s.Was != nil {
			text += ", with " + s.Flag + " " + settingText(s.Flag, s.Value)
		}
	}
	if f := p.Fleet; f.Rerouted() || f.Replicas > 1 {
		text += ", on " + plan.ReplicasText(f.Replicas) + routingText(f)
	}
	sentences := []string{text + ".", p.highestLoad(), p.fewestReplicas(), p.dependence()}
	return strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
}

func (p Plan) paceText() (text string) {
	switch {
	case p.Concurrency > 0:
		text = plan.ClientsText(p.Concurrency) + " waiting for each reply"
	case p.Traffic > 0 && p.Load == 1:
		text = "their own rate"
	case p.Traffic > 0:
		text = fmt.Sprintf("%g times their rate", p.Load)
	case p.Load == 1:
		text = "the same load"
	default:
		text = fmt.Sprintf("%g times its load", p.Load)
	}
	if p.Traffic > 0 {
		return fmt.Sprintf("the %s requests of the other traffic, at %s", thousands(float64(p.Traffic)), text)
	}
	return text
}

// dependence says how far the answer depends on the limits that are assumed, if that is over a tenth.
func (p Plan) dependence() string {
	var spans []string
	add := func(format string, figure func(plan.Alternative) float64) {
		if low, high := p.Span(figure); high > 1.1*low {
			spans = append(spans, fmt.Sprintf(format, low, high))
		}
	}
	add("the mean TTFT is %.0f to %.0f ms", plan.Alternative.MeanTTFT)
	add("the mean TPOT is %.1f to %.1f ms", plan.Alternative.MeanTPOT)
	if p.MaxConcurrency != nil {
		add("the most clients are %.0f to %.0f", plan.Alternative.Highest)
	} else {
		add("the highest load is %.1f to %.1f requests/s", plan.Alternative.Highest)
	}
	if len(spans) == 0 {
		return ""
	}
	return "That depends on limits that the recording did not reach. Under vLLM's defaults for different GPUs, " + strings.Join(spans, ", and ") + "; --set your server's."
}

func routingText(f plan.Fleet) string {
	switch {
	case f.Replicas == 1:
		return ""
	case f.Rerouted():
		return " with " + string(f.Routing) + " routing"
	default:
		return ", each with the requests that it had"
	}
}

func (p Plan) highestLoad() string {
	switch c := p.Capacity; {
	case p.MaxConcurrency != nil && *p.MaxConcurrency == 0:
		return "Even one client misses the targets."
	case p.MaxConcurrency != nil:
		return "The targets are met with up to " + plan.ClientsText(*p.MaxConcurrency) + "."
	case p.Sustained == nil:
		return ""
	case c == nil:
		return fmt.Sprintf("Beyond load %.3g, or %.1f requests/s, the queue only grows.", *p.Sustained, *p.SustainedRate)
	case c.MaxLoad == 0:
		return "No load meets the targets."
	case c.Range.Low >= 64:
		return "The targets are still met at 64 times the load, where the recording is too short to tell more."
	default:
		return fmt.Sprintf("The targets are met up to load %g (%g to %g), or %.1f requests/s.", c.MaxLoad, c.Range.Low, c.Range.High, c.MaxLoad*p.Rate)
	}
}

func (p Plan) fewestReplicas() string {
	if p.Sizing == nil {
		return ""
	}
	f, at := p.SizedFleet(), fmt.Sprintf("At load %g", p.Load)
	if p.MaxConcurrency != nil {
		at = "With " + plan.ClientsText(p.Concurrency)
	}
	text := at + " they take " + plan.ReplicasText(f.Replicas)
	if p.MinReplicas == 0 {
		text = at + " they are missed even on " + plan.ReplicasText(f.Replicas)
	}
	if f.Rerouted() {
		text += routingText(f)
	}
	if p.MinReplicasByPrefix > 0 {
		text += fmt.Sprintf("; with prefix routing, %d would do", p.MinReplicasByPrefix)
	}
	return text + "."
}

// cells gives one figure of each of some summaries.
func cells(of func(*stats.Summary) float64, summaries ...*stats.Summary) (cells []string) {
	for _, s := range summaries {
		if s == nil {
			cells = append(cells, "–")
		} else {
			cells = append(cells, fmt.Sprintf("%.1f", of(s)))
		}
	}
	return cells
}

func mean(s *stats.Summary) float64   { return s.Mean }
func median(s *stats.Summary) float64 { return s.P50 }
func p99(s *stats.Summary) float64    { return s.P99 }

func (p Plan) tpotMark() string {
	return chunkMark(p.Recorded.TPOT != nil && p.Recorded.TPOT.InChunks > 0)
}

func (p Plan) latencies() table {
	a, b, c := p.Recorded, p.Simulated, cmp.Or(p.Predicted, new(plan.Latencies))
	row := func(name string, of func(*stats.Summary) float64, summaries ...*stats.Summary) []string {
		return append([]string{name}, cells(of, summaries...)...)
	}
	t := table{
		{"Latency, ms", "recorded", "simulated", "predicted"},
		row("TTFT mean", mean, a.TTFT, b.TTFT, c.TTFT), row("TTFT median", median, a.TTFT, b.TTFT, c.TTFT), row("TTFT p99", p99, a.TTFT, b.TTFT, c.TTFT),
		row("TPOT mean"+p.tpotMark(), mean, a.TPOT, b.TPOT, c.TPOT), row("TPOT p99"+p.tpotMark(), p99, a.TPOT, b.TPOT, c.TPOT), row("End-to-end mean", mean, a.E2E, b.E2E, c.E2E),
	}
	if a.CachedShare != nil || c.CachedShare != nil {
		t = append(t, []string{"Cached, % of prompts", cachedPercent(a), cachedPercent(b), cachedPercent(*c)})
	}
	if c.RefusedShare > 0 {
		t = append(t, []string{"Refused, % of requests", "–", "–", fmt.Sprintf("%.1f", 100*c.RefusedShare)})
	}
	return t
}

func cachedPercent(l plan.Latencies) string {
	return show("%.1f", stats.Figure(100*float64(stats.ValueOf(l.CachedShare))))
}

func (p Plan) groups(name string) table {
	t := table{{"By " + printable(name) + ", ms", "TTFT mean", "predicted", "TTFT p99", "predicted", "TPOT mean" + p.tpotMark(), "predicted"}}
	for _, g := range p.Groups[name] {
		a, b := g.Recorded, cmp.Or(g.Predicted, new(plan.Latencies))
		t = append(t, slices.Concat([]string{cmp.Or(printable(g.Value), "(none)")}, cells(mean, a.TTFT, b.TTFT), cells(p99, a.TTFT, b.TTFT), cells(mean, a.TPOT, b.TPOT)))
	}
	return t
}

func (p Plan) loads() table {
	if p.Capacity == nil {
		return nil
	}
	t := table{p.verdictHeading("Load", "requests/s")}
	for _, l := range p.Loads {
		t = append(t, verdictRow(l, fmt.Sprint(l.Load), fmt.Sprintf("%.1f", l.Load*p.Rate)))
	}
	return t
}

func (p Plan) concurrencies() table {
	if len(p.Concurrencies) == 0 {
		return nil
	}
	t := table{p.verdictHeading("Clients")}
	for _, l := range p.Concurrencies {
		t = append(t, verdictRow(l, strconv.Itoa(l.Concurrency)))
	}
	return t
}

func (p Plan) alternatives() table {
	if len(p.Alternatives) == 0 {
		return nil
	}
	highest, format := "most requests/s", "%.1f"
	if p.Sustained == nil {
		highest, format = "most clients", "%.0f"
	}
	t := table{{"If its budget is", "and sequences", "TTFT mean", "TPOT mean" + p.tpotMark(), highest}}
	for _, a := range p.Alternatives {
		limits := []string{strconv.Itoa(a.TokenBudget), strconv.Itoa(a.MaxSequences)}
		t = append(t, slices.Concat(limits, cells(mean, a.TTFT, a.TPOT), []string{show(format, stats.Figure(a.Highest()))}))
	}
	return t
}

func (p Plan) sizes() table {
	if p.Sizing == nil || len(p.Sizes) == 1 {
		return nil
	}
	t := table{p.verdictHeading("Replicas", "cached, %")}
	for _, s := range p.Sizes {
		t = append(t, verdictRow(s.LoadRow, strconv.Itoa(s.Replicas), cachedPercent(s.Latencies)))
	}
	return t
}

func (p Plan) verdictHeading(first ...string) []string {
	heading := slices.Concat(first, []string{"TTFT mean", "TPOT mean" + p.tpotMark()})
	for _, target := range p.Targets {
		heading = append(heading, printable(target.Name()))
	}
	return append(heading, "meets")
}

func verdictRow(l plan.LoadRow, first ...string) []string {
	row := slices.Concat(first, cells(mean, l.TTFT, l.TPOT))
	for _, ms := range l.Figures {
		row = append(row, fmt.Sprintf("%.1f", ms))
	}
	verdict := map[bool]string{true: "yes", false: "no"}[l.Meets]
	if l.RefusedShare > 0 {
		verdict += fmt.Sprintf(", and refuses %.1f%%", 100*l.RefusedShare)
	}
	return append(row, verdict)
}

func (p Plan) settings() table {
	t := table{{"Setting", "value", "from"}}
	for _, s := range p.Settings.Notable() {
		from := s.Source
		if s.Was != nil {
			from = "--set; was " + settingText(s.Flag, *s.Was)
		}
		t = append(t, []string{s.Flag, settingText(s.Flag, s.Value), from})
	}
	return append(t, fleetSettings(p.Fleet)...)
}

func fleetSettings(f plan.Fleet) table {
	replicas := []string{plan.Replicas, strconv.Itoa(f.Replicas), "records"}
	if f.Replicas != f.RecordedReplicas {
		replicas[2] = fmt.Sprint("--set; was ", f.RecordedReplicas)
	}
	switch {
	case f.Replicas == 1 && !f.Rerouted():
		return nil
	case f.Replicas == 1:
		return table{replicas}
	case f.RoutingIsSet():
		return table{replicas, {plan.Routing, string(f.Routing), "--set; was " + string(f.RecordedRouting)}}
	case f.Rerouted():
		return table{replicas, {plan.Routing, string(f.Routing), f.RoutingSource}}
	default:
		return table{replicas, {plan.Routing, string(f.RecordedRouting), "records"}}
	}
}

func settingText(flag string, value int) string {
	switch {
	case plan.IsSwitch(flag) && value == 0:
		return "off"
	case plan.IsSwitch(flag):
		return "on"
	case value == 0:
		return "none"
	default:
		return strconv.Itoa(value)
	}
}
