package report

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// thousands writes a number rounded to a whole one, as in 1,646.
func thousands(v float64) string { return message.NewPrinter(language.English).Sprintf("%.0f", v) }

func millis(v float64) string { return thousands(v) + " ms" }

// counted writes "one stream", "two streams" or "12 streams".
func counted(n int, noun string) string {
	if n == 1 {
		return "one " + noun
	}
	if words := []string{2: "two", 3: "three", 4: "four", 5: "five"}; n > 1 && n < len(words) {
		return words[n] + " " + noun + "s"
	}
	return thousands(float64(n)) + " " + noun + "s"
}

// listed joins items as in "a, b and c".
func listed(items []string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}

// shortID is enough of a timing id for explain to find it by.
func shortID(id string) string {
	const length = 8
	if len(id) <= length {
		return id
	}
	return strings.ToValidUTF8(id[:length], "") + "…"
}

// partiesText is empty if naming them would tell nothing.
func partiesText(parties []analysis.Party) string {
	var names []string
	for _, p := range parties {
		_, onlyModel := p.Labels[store.ByModel]
		if len(parties) == 1 && (len(p.Labels) == 0 || (onlyModel && len(p.Labels) == 1)) {
			return ""
		}
		if p.Share >= 0.02 {
			names = append(names, fmt.Sprintf("%s (%.0f%%)", cmp.Or(store.LabelText(p.Labels), "others"), 100*p.Share))
		}
	}
	return listed(names)
}

// who says who caused something, who suffered, and which requests to look at.
func who(causedBy, sufferedBy []analysis.Party, culprits []analysis.Culprit, events []record.Event) string {
	var sentences []string
	for _, e := range events {
		sentences = append(sentences, fmt.Sprintf("It followed a call of %s at %s.", e.Call, e.Time.UTC().Format(time.TimeOnly)))
	}
	if text := partiesText(causedBy); text != "" {
		sentences = append(sentences, "Caused by "+text+".")
	}
	if text := partiesText(sufferedBy); text != "" {
		sentences = append(sentences, "Suffered by "+text+".")
	}
	var worst []string
	for _, c := range culprits {
		worst = append(worst, fmt.Sprintf("%s (%s)", shortID(c.ID), duration(c.Ms)))
	}
	if worst != nil {
		sentences = append(sentences, "Others waited longest for "+listed(worst)+".")
	}
	return printable(strings.Join(sentences, " "))
}

// weight says how much a finding took.
func weight(f analysis.Finding) string {
	if f.TTFTShare >= 0.005 {
		return fmt.Sprintf("%.0f%% of all TTFT", 100*f.TTFTShare)
	}
	return duration(f.Explained) + " of requests' time, none of it TTFT"
}

func incidentTitle(in analysis.Incident) string {
	title := fmt.Sprintf("%s for %s", in.From.Format(time.RFC3339), duration(in.To.Sub(in.From).Seconds()*1e3))
	if in.Instance != "" {
		title += " on " + printable(in.Instance)
	}
	return title + ": " + in.Cause
}

func incidentText(in analysis.Incident) string {
	return strings.TrimSpace(fmt.Sprintf("%s streams had a median TTFT of %s and at worst %s, where %s is usual. %s",
		thousands(float64(in.Victims)), millis(in.TTFT.P50), millis(in.TTFT.Max), millis(in.Usual), who(in.CausedBy, in.SufferedBy, in.Culprits, in.Events)))
}

// printable writes out control and direction characters, so that a name cannot drive a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, c := range text {
		if unicode.IsGraphic(c) {
			out.WriteRune(c)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))
		}
	}
	return out.String()
}

func show(format string, v *float64) string {
	if v == nil {
		return "–"
	}
	text := fmt.Sprintf(format, *v)
	if rest, negative := strings.CutPrefix(text, "-"); negative && !strings.ContainsAny(rest, "123456789") {
		return fmt.Sprintf(format, 0.0)
	}
	return text
}

func duration(ms float64) string {
	switch {
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 120_000:
		return fmt.Sprintf("%.1f s", ms/1e3)
	default:
		return (time.Duration(ms/1e3) * time.Second).String()
	}
}

// chunkMark follows a TPOT for which chunks were taken as tokens.
func chunkMark(inChunks bool) string {
	if inChunks {
		return " (chunks)"
	}
	return ""
}

func phaseTitle(name string) string {
	if name == "step_wait" {
		return name + " (inferred)"
	}
	return name
}
