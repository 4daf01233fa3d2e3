package export

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

// WriteText writes the series that Gather returns in Prometheus's text format, which routers scrape many times a second.
// With an error, it has written those that it could.
func (e *Exporter) WriteText(w io.Writer, audience Audience) error {
	gathered, err := e.registered(audience)
	for _, f := range gathered {
		_, failure := expfmt.MetricFamilyToText(w, f)
		err = errors.Join(err, failure)
	}
	var text []byte
	for _, f := range e.series.families {
		text = fmt.Appendf(text[:0], "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, strings.ToLower(f.kind().String()))
		for v, r := range f.read(audience, false) {
			text = f.appendSeries(text, v.text, r)
			if _, failure := w.Write(text); failure != nil {
				return failure
			}
			text = text[:0]
		}
	}
	return err
}

func (f *family) appendSeries(text []byte, labels string, r *reading) []byte {
	braced := ""
	if labels != "" {
		braced, labels = "{"+labels+"}", labels+","
	}
	if f.buckets == nil {
		return append(appendFloat(append(text, f.name+braced+" "...), r.sum), '\n')
	}
	var count uint64
	start := f.name + "_bucket{" + labels + `le="`
	for i, n := range r.classic {
		count += n
		text = append(append(append(text, start...), f.buckets.texts[i]...), `"} `...)
		text = append(strconv.AppendUint(text, count, 10), '\n')
	}
	text = append(appendFloat(append(text, f.name+"_sum"+braced+" "...), r.sum), '\n')
	return append(strconv.AppendUint(append(text, f.name+"_count"+braced+" "...), count, 10), '\n')
}

func appendFloat(text []byte, v float64) []byte { return strconv.AppendFloat(text, v, 'g', -1, 64) }

var valueEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)

func labelText(pairs []*dto.LabelPair) string {
	var parts []string
	for _, pair := range pairs {
		parts = append(parts, pair.GetName()+`="`+valueEscaper.Replace(pair.GetValue())+`"`)
	}
	return strings.Join(parts, ",")
}
