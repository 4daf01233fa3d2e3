package admin

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/feed"
)

// The proxy's own series are given to all who ask within this time, if they are more than this much text.
const largeScrape, largeScrapeLasts = 1 << 20, time.Second

// metrics serves the proxy's series, and if asked the engine's, as text, OpenMetrics or protobuf.
// The reply has two parts, so that the second is fresh even if the first is large, and shared.
func (p *Routes) metrics(audience export.Audience, withEngine bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := scrape{audience, withEngine && p.proxy.IncludeSeries, expfmt.NegotiateAccept(r.Header, expfmt.DefaultOpenMetricsAcceptedFormats()...), acceptsGzip(r.Header.Values("Accept-Encoding"))}
		engine := p.fetchInTime(r)
		own, err := p.ownSeries.Get(r.Context(), fmt.Sprint(s), func() ([]byte, time.Duration, error) { return p.renderOwn(s) })
		if err != nil {
			return // the scraper has gone
		}
		own, sofar := cutChecksum(own)
		key := fmt.Sprintf("%v %v %p", s, sofar, engine) // another scrape's fetch may be older
		rest, err := p.restOfScrapes.Get(r.Context(), key, func() ([]byte, time.Duration, error) { return p.renderRest(s, sofar, engine), 0, nil })
		if err != nil {
			return
		}
		w.Header().Set("Content-Type", string(s.format))
		w.Header().Add("Vary", "Accept, Accept-Encoding")
		if s.zipped {
			w.Header().Set("Content-Encoding", "gzip")
		}
		p.outbox.Send(w, own, rest)
	})
}

// scrape is what one asks for, and may see.
type scrape struct {
	audience   export.Audience
	withEngine bool
	format     expfmt.Format
	zipped     bool
}

func (s scrape) isText() bool { return s.format.FormatType() == expfmt.TypeTextPlain }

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
	if _, err := p.checkEngine(m); err != nil {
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

// renderOwn returns the first part of a reply, and after it its checksum.
func (p *Routes) renderOwn(s scrape) (body []byte, lasting time.Duration, _ error) {
	out := newBodyPart(s.zipped, checksum{})
	var err error
	if s.isText() {
		err = p.proxy.Exporter.WriteText(out, s.audience)
	} else {
		var families []*dto.MetricFamily
		families, err = p.proxy.Exporter.Gather(s.audience)
		encoder := expfmt.NewEncoder(out, s.format)
		for _, family := range families {
			p.encode(encoder, family)
		}
	}
	if err != nil {
		p.proxy.Log.Error("some series could not be gathered, and are left out", zap.Error(err))
	}
	body, size := out.endFirst()
	if size > largeScrape {
		lasting = largeScrapeLasts
	}
	return body, lasting, nil
}

// renderRest returns the second part: the gauges, and the engine's series.
func (p *Routes) renderRest(s scrape, sofar checksum, engine *feed.Metrics) []byte {
	out := newBodyPart(s.zipped, sofar)
	encoder := expfmt.NewEncoder(out, s.format)
	for _, family := range p.gauges(s.audience, engine != nil) {
		p.encode(encoder, family)
	}
	if s.withEngine && engine != nil {
		p.writeEngine(out, s, engine)
	}
	if closer, ok := encoder.(expfmt.Closer); ok {
		_ = closer.Close()
	}
	return out.endLast()
}

func (p *Routes) encode(encoder expfmt.Encoder, family *dto.MetricFamily) {
	if err := encoder.Encode(family); err != nil {
		p.proxy.Log.Error("a family of series could not be written, and is left out", zap.String("family", family.GetName()), zap.Error(err))
	}
}
