package export

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"go.uber.org/zap"

	"ttftproxy/internal/polite"
)

// A scrape with more than this much text is given to all who ask within this time.
const largeScrape, largeScrapeLasts = 1 << 20, time.Second

// Scrape configures a /metrics handler.
type Scrape struct {
	// Fetch returns vLLM's metrics, as sent and as parsed, or nothing. They are shared and not changed.
	Fetch func(context.Context) (text []byte, families map[string]*dto.MetricFamily)
	// EngineSeries repeats vLLM's series.
	EngineSeries bool
	// Exemplars adds timing ids, each of which is the key to a request's record.
	Exemplars bool
	// Senders keeps the operator's labels. Without it the series of all senders are added up.
	Senders bool
}

// MetricsHandler serves vLLM's series and the proxy's, as text, OpenMetrics or protobuf.
func (e *Exporter) MetricsHandler(s Scrape) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		format := expfmt.NegotiateAccept(r.Header, expfmt.DefaultOpenMetricsAcceptedFormats()...)
		zipped := acceptsGzip(r.Header.Values("Accept-Encoding"))
		key := fmt.Sprint(format, zipped, s.EngineSeries, s.Exemplars, s.Senders)
		body, lasts := e.scrapes.Lasting(key)
		if !lasts {
			text, engine := fetchInTime(r, s)
			var err error
			body, err = e.scrapes.Get(r.Context(), key, func() ([]byte, time.Duration, error) {
				body, lasting := e.render(s, format, zipped, text, engine)
				return body, lasting, nil
			})
			if err != nil { // the scraper has gone
				return
			}
		}
		w.Header().Set("Content-Type", string(format))
		w.Header().Add("Vary", "Accept, Accept-Encoding")
		if zipped {
			w.Header().Set("Content-Encoding", "gzip")
		}
		e.outbox.Send(w, body)
	})
}

func fetchInTime(r *http.Request, s Scrape) ([]byte, map[string]*dto.MetricFamily) {
	ctx := r.Context()
	if limit, err := strconv.ParseFloat(r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds"), 64); err == nil && limit > 0 && limit < 3600 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(0.7*limit*float64(time.Second)))
		defer cancel()
	}
	return s.Fetch(ctx)
}

// acceptsGzip reads Accept-Encoding, in which a weight of 0 refuses a coding (RFC 9110, section 12.5.3).
func acceptsGzip(headers []string) bool {
	for option := range strings.SplitSeq(strings.ToLower(strings.Join(headers, ",")), ",") {
		coding, parameters, _ := strings.Cut(option, ";")
		if coding = strings.TrimSpace(coding); coding == "gzip" || coding == "x-gzip" {
			_, weight, _ := strings.Cut(parameters, "=")
			q, err := strconv.ParseFloat(strings.TrimSpace(weight), 64)
			return err != nil || q > 0
		}
	}
	return false
}

// counter counts the bytes that pass, and lets their encoder rest.
type counter struct {
	io.Writer
	bytes int
}

func (c *counter) Write(p []byte) (int, error) {
	polite.Rest()
	c.bytes += len(p)
	return c.Writer.Write(p)
}

// render is called by one scrape at a time. It writes to memory, which never fails.
func (e *Exporter) render(s Scrape, format expfmt.Format, zipped bool, text []byte, engine map[string]*dto.MetricFamily) (body []byte, lasting time.Duration) {
	own, err := e.registry.Gather()
	if err != nil {
		e.opts.Log.Error("some series could not be gathered, and are left out", zap.Error(err))
	}
	own = append(own, engineUp(engine != nil))
	if !s.Exemplars {
		dropExemplars(own)
	}
	if !s.Senders && len(e.opts.Labels) > 0 {
		withoutLabels(own, e.opts.Labels)
	}
	if !s.EngineSeries {
		text, engine = nil, nil
	}
	var out pieces
	plain := &counter{Writer: &out}
	if zipped {
		if e.zipper == nil {
			e.zipper, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
		}
		e.zipper.Reset(&out)
		plain.Writer = e.zipper
	}
	buffered := bufio.NewWriterSize(polite.Writer{Writer: plain}, 8<<10)
	e.writeEngine(buffered, format, text, engine)
	encoder := expfmt.NewEncoder(buffered, format)
	for _, family := range own {
		e.encode(encoder, family)
	}
	if closer, ok := encoder.(expfmt.Closer); ok {
		_ = closer.Close()
	}
	if _ = buffered.Flush(); zipped {
		_ = e.zipper.Close()
	}
	if plain.bytes > largeScrape {
		lasting = largeScrapeLasts
	}
	return out.joined(), lasting
}

func (e *Exporter) encode(encoder expfmt.Encoder, family *dto.MetricFamily) {
	if err := encoder.Encode(family); err != nil {
		e.opts.Log.Error("a family of series could not be written, and is left out", zap.String("family", family.GetName()), zap.Error(err))
	}
}

// pieces collects a body without copying all of it at once, as a growing slice would.
type pieces struct {
	all   [][]byte
	bytes int
}

func (p *pieces) Write(piece []byte) (int, error) {
	p.all, p.bytes = append(p.all, bytes.Clone(piece)), p.bytes+len(piece)
	return len(piece), nil
}

func (p *pieces) joined() []byte {
	body := make([]byte, 0, p.bytes)
	for _, piece := range p.all {
		polite.Pause()
		body = append(body, piece...)
	}
	return body
}

func engineUp(up bool) *dto.MetricFamily {
	return &dto.MetricFamily{
		Name: new(prefix + "engine_up"), Help: new("Whether vLLM's /metrics could be read for this scrape."),
		Type: dto.MetricType_GAUGE.Enum(), Metric: []*dto.Metric{{Gauge: &dto.Gauge{Value: new(float64(flag(up)))}}},
	}
}

func dropExemplars(families []*dto.MetricFamily) {
	for _, family := range families {
		for i, m := range family.GetMetric() {
			polite.Each(i)
			if h := m.GetHistogram(); h != nil {
				h.Exemplars = nil
				for _, b := range h.GetBucket() {
					b.Exemplar = nil
				}
			}
		}
	}
}
