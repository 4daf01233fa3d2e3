package feed

import (
	"bytes"
	"fmt"
	"strings"
)

func isOpenMetrics(text []byte) bool {
	text = bytes.TrimSpace(text)
	return string(text[bytes.LastIndexByte(text, '\n')+1:]) == "# EOF"
}

// fromOpenMetrics rewrites OpenMetrics in Prometheus's text format, with every sample's name, labels
// and value as they were. expfmt's own OpenMetrics parser runs a general grammar over each line,
// which is too slow for a reply that is read every two seconds beside the streams.
func fromOpenMetrics(text []byte) []byte {
	var out bytes.Buffer
	var family openFamily
	for raw := range lines(text) {
		line := strings.TrimRight(string(raw), "\r\n")
		comment, isComment := strings.CutPrefix(line, "# ")
		if !isComment {
			family.addSample(line)
			continue
		}
		keyword, rest, _ := strings.Cut(comment, " ")
		name, value, _ := strings.Cut(rest, " ")
		if name != family.name {
			family.writeTo(&out)
			family = openFamily{name: name}
		}
		switch keyword {
		case "TYPE":
			family.kind = value
		case "HELP":
			family.help = strings.NewReplacer(`\\`, `\\`, `\"`, `"`).Replace(value)
		}
	}
	family.writeTo(&out)
	return out.Bytes()
}

// openFamily is one family of an OpenMetrics reply.
type openFamily struct {
	name, kind, help string
	samples, created []string
}

// addSample drops the timestamp and the exemplar, which the text format has in another unit and not at all.
func (f *openFamily) addSample(line string) {
	series, rest := cutSeries(line)
	value, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	name, _, _ := strings.Cut(series, "{")
	switch {
	case line == "":
	case name == f.name+"_created":
		f.created = append(f.created, series+" "+value)
	default:
		f.samples = append(f.samples, series+" "+value)
	}
}

// cutSeries splits a sample at the first space that is not in a label's value.
func cutSeries(line string) (series, rest string) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] == '\\':
			i++
		case line[i] == '"':
			quoted = !quoted
		case line[i] == ' ' && !quoted:
			return line[:i], line[i:]
		}
	}
	return line, ""
}

// writeTo names the family as the text format does: after its samples, with the times of creation apart.
func (f *openFamily) writeTo(out *bytes.Buffer) {
	name, kind := f.name, f.kind
	switch kind {
	case "counter":
		if len(f.samples) > 0 && strings.HasPrefix(f.samples[0], name+"_total") {
			name += "_total"
		}
	case "info":
		name, kind = name+"_info", "gauge"
	case "stateset":
		kind = "gauge"
	case "gauge", "histogram", "summary":
	default:
		kind = "untyped"
	}
	writeFamily(out, name, kind, f.help, f.samples)
	writeFamily(out, f.name+"_created", "gauge", f.help, f.created)
}

func writeFamily(out *bytes.Buffer, name, kind, help string, samples []string) {
	if len(samples) == 0 {
		return
	}
	if help != "" {
		fmt.Fprintf(out, "# HELP %s %s\n", name, help)
	}
	if name != "" {
		fmt.Fprintf(out, "# TYPE %s %s\n", name, kind)
	}
	out.WriteString(strings.Join(samples, "\n") + "\n")
}
