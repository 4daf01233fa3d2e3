package admin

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

	"ttftproxy/export"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/feed"
)

// A scrape with more than this much text is given to all who ask within this time.
const largeScrape, largeScrapeLasts = 1 << 20, time.Second

// metrics serves the proxy's series, and if asked the engine's, as text, OpenMetrics or protobuf.
func (p *Routes) metrics(audience export.Audience, withEngine bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := scrape{audience, withEngine && p.proxy.IncludeSeries, expfmt.NegotiateAccept(r.Header, expfmt.DefaultOpenMetricsAcceptedFormats()...), acceptsGzip(r.Header.Values("Accept-Encoding"))}
		body, lasts := p.scrapes.Lasting(fmt.Sprint(s))
		if !lasts {
			engine := p.fetchInTime(r)
			var err error
			if body, err = p.scrapes.Get(r.Context(), fmt.Sprint(s), func() ([]byte, time.Duration, error) { return p.render(s, engine) }); err != nil {
				return // the scraper has gone
			}
		}
		w.Header().Set("Content-Type", string(s.format))
		w.Header().Add("Vary", "Accept, Accept-Encoding")
		if s.zipped {
			w.Header().Set("Content-Encoding", "gzip")
		}
		p.outbox.Send(w, body)
	})
}

// scrape is what one asks for, and may see.
type scrape struct {
	audience   export.Audience
	withEngine bool
	format     expfmt.Format
	zipped     bool
}

// fetchInTime returns nil if the engine's metrics cannot be had, or not before the scraper gives up.
func (p *Routes) fetchInTime(r *http.Request) *feed.Metrics {
	ctx := r.Context()
	if limit, err := strconv.ParseFloat(r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds"), 64); err == nil && limit > 0 && limit < 3600 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(0.7*limit*float64(time.Second)))
		defer cancel()
	}
	m := p.proxy.Fetch(ctx)
	if m == nil {
		return nil
	}
	if _, err := m.Families(); err != nil {
		p.proxy.Log.Warn("cannot repeat the engine's metrics", zap.Error(err))
		return nil
	}
	return m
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
	budget.Rest()
	c.bytes += len(p)
	return c.Writer.Write(p)
}

// render is called by one scrape at a time. It writes to memory, which never fails.
func (p *Routes) render(s scrape, engine *feed.Metrics) (body []byte, lasting time.Duration, _ error) {
	own, err := p.proxy.Exporter.Gather(s.audience)
	if err != nil {
		p.proxy.Log.Error("some series could not be gathered, and are left out", zap.Error(err))
	}
	own = append(own, p.gauges(s.audience, engine != nil)...)
	var out pieces
	plain := &counter{Writer: &out}
	if s.zipped {
		if p.zipper == nil {
			p.zipper, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
		}
		p.zipper.Reset(&out)
		plain.Writer = p.zipper
	}
	buffered := bufio.NewWriterSize(budget.PacedWriter{Writer: plain}, 8<<10)
	if s.withEngine && engine != nil {
		p.writeEngine(buffered, s.format, engine)
	}
	encoder := expfmt.NewEncoder(buffered, s.format)
	for _, family := range own {
		p.encode(encoder, family)
	}
	if closer, ok := encoder.(expfmt.Closer); ok {
		_ = closer.Close()
	}
	if _ = buffered.Flush(); s.zipped {
		_ = p.zipper.Close()
	}
	if plain.bytes > largeScrape {
		lasting = largeScrapeLasts
	}
	return out.joined(), lasting, nil
}

func (p *Routes) encode(encoder expfmt.Encoder, family *dto.MetricFamily) {
	if err := encoder.Encode(family); err != nil {
		p.proxy.Log.Error("a family of series could not be written, and is left out", zap.String("family", family.GetName()), zap.Error(err))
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
		budget.Pause()
		body = append(body, piece...)
	}
	return body
}
