package page

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

const (
	// A saved report holds the latest requests and the slow ones before them, within these.
	savedRequests, savedBytes = 2000, 32 << 20
	// savedViews bounds the filters that are analysed ahead.
	savedViews = 24
)

// SavedMemory returns the Copy for a table that is to be saved.
func SavedMemory() *store.Memory { return store.NewMemory(savedRequests, savedBytes) }

// saved is all that the routes would answer, as web/saved.js reads it.
type saved struct {
	Status       *status       `json:"now"`
	Whole        *overview     `json:"whole"`
	Views        []view        `json:"views"`
	Timeline     *timeline     `json:"timeline"`
	Explanations []explanation `json:"explanations"`
	Costs        *costs        `json:"costs"`
}

// view is the overview that some parameters get.
type view struct {
	Parameters url.Values `json:"parameters"`
	Overview   *overview  `json:"overview"`
}

// Save writes the page of some files as one file that loads nothing else. t is the table that the page is
// of, and r its report: the figures and findings are of every request, even if not all are listed.
func (p *Page) Save(w io.Writer, t *store.Table, r *analysis.Report) error {
	data, err := p.gather(t, r)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(data) // which escapes <, so that no name can end the script
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := (report.Report{Report: r}).WriteText(&text); err != nil {
		return err
	}
	style, _ := web.ReadFile("web/page.css")
	modules := importMap()
	return shellTemplate().Execute(w, shell{
		Policy: policy + "script-src data: " + hashSource(modules) + "; style-src " + hashSource(style),
		Style:  template.CSS(style), ImportMap: template.HTML(`<script type="importmap">` + string(modules) + `</script>`),
		Data: template.JS(encoded), Text: text.String(),
	})
}

func (p *Page) gather(t *store.Table, r *analysis.Report) (*saved, error) {
	all, err := p.ask(nil)
	if err != nil {
		return nil, err
	}
	records := p.memory.All(nil).Records()
	s := &saved{Status: p.statusOfFiles(r), Whole: p.overviewOf(all), Views: []view{}, Timeline: p.timelineOf(all, 0, len(records))}
	s.Whole.Report, s.Whole.Delays = r, analysis.Delays(t)
	for _, parameters := range viewsOf(s.Whole) {
		if q, err := p.ask(parameters); err == nil {
			s.Views = append(s.Views, view{parameters, p.overviewOf(q)})
		}
	}
	for _, e := range analysis.ExplainAll(t, records) {
		e.Warnings = []string{} // the overview has them
		s.Explanations = append(s.Explanations, newExplanation(e))
	}
	if len(t.All) <= plannedRequests {
		s.Costs = costsOf(t, r, all)
	} else {
		s.Costs = p.latestCosts(all)
	}
	return s, nil
}

// viewsOf returns the selections that a reader is likeliest to make: each incident, and each filter alone.
func viewsOf(whole *overview) (views []url.Values) {
	for _, in := range whole.Report.Incidents {
		instant := func(at time.Time) []string { return []string{at.UTC().Format("2006-01-02T15:04:05.000Z")} }
		views = append(views, url.Values{"since": instant(in.From), "until": instant(in.To)})
	}
	var filters []url.Values
	for outcome := range whole.Report.Outcomes {
		filters = append(filters, url.Values{"outcome": {string(outcome)}})
	}
	for name, values := range whole.Values {
		for _, value := range values {
			if len(values) > 1 {
				filters = append(filters, url.Values{"where": {name + "=" + value}})
			}
		}
	}
	slices.SortFunc(filters, func(a, b url.Values) int { return strings.Compare(a.Encode(), b.Encode()) })
	return slices.Concat(views, []url.Values{{"outcome": {store.Failed}}}, filters[:min(len(filters), savedViews)])
}

// importMap holds the modules as they are. One in a data: URL cannot import by a relative path, so each gets a bare name.
func importMap() []byte {
	imports := map[string]string{}
	names, _ := fs.Glob(web, "web/*.js")
	for _, name := range names {
		source, _ := web.ReadFile(name)
		source = bytes.ReplaceAll(source, []byte(` from "./`), []byte(` from "page/`))
		imports["page/"+path.Base(name)] = "data:text/javascript;charset=utf-8;base64," + base64.StdEncoding.EncodeToString(source)
	}
	encoded, _ := json.Marshal(map[string]any{"imports": imports})
	return encoded
}

func hashSource(text []byte) string {
	sum := sha256.Sum256(text)
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
