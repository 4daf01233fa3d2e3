package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"io/fs"
	"maps"
	"math"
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
func SavedMemory() *store.Memory { return store.NewLines(savedRequests, savedBytes) }

// saved is all that the routes would answer, as web/saved.js reads it.
type saved struct {
	Status       *status       `json:"now"`
	Views        []view        `json:"views"` // the first is of all
	Timeline     *timeline     `json:"timeline"`
	Explanations []explanation `json:"explanations"`
	Costs        *costs        `json:"costs"`
}

// view is what some parameters get.
type view struct {
	Parameters url.Values `json:"parameters"`
	Overview   *overview  `json:"overview"`
}

// Save writes the page of records that do not change as one file that loads nothing else. r is their report, for where scripts are forbidden.
func (p *Routes) Save(ctx context.Context, w io.Writer, r *analysis.Report) error {
	data, err := p.gather(ctx, r)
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
		Terms: partTerms, Data: template.JS(encoded), Text: text.String(),
	})
}

// gather asks the routes ahead. Their figures and findings are of every request, even if not all are listed.
func (p *Routes) gather(ctx context.Context, r *analysis.Report) (*saved, error) {
	all, err := p.ask(ctx, route{}, url.Values{})
	if err != nil {
		return nil, err
	}
	s := new(saved)
	for questions := []question{all}; len(questions) > 0; questions = questions[1:] {
		o, err := p.overview(questions[0])
		if err != nil {
			return nil, err
		}
		if s.Views = append(s.Views, view{questions[0].parameters, o}); len(s.Views) > 1 {
			continue
		}
		s.Status = p.statusOf(r, p.reader.To)
		for _, parameters := range viewsOf(o) {
			if q, err := p.ask(ctx, route{}, parameters); err == nil {
				questions = append(questions, q)
			}
		}
	}
	if s.Timeline, err = p.timelineOf(all, 0, math.MaxInt); err != nil {
		return nil, err
	}
	if s.Costs, err = p.costs(all); err != nil {
		return nil, err
	}
	selected, held, err := p.selection(all)
	if err != nil {
		return nil, err
	}
	isHeld := heldAmong(held)
	for _, e := range analysis.ExplainAll(selected, held.Records()) {
		e.Warnings = []string{} // the overview has them
		s.Explanations = append(s.Explanations, newExplanation(e, isHeld))
	}
	return s, nil
}

// viewsOf returns the selections that a reader is likeliest to make: each incident, and each filter alone.
func viewsOf(whole *overview) (views []url.Values) {
	for _, in := range whole.Report.Incidents {
		instant := func(at time.Time) []string { return []string{at.UTC().Format("2006-01-02T15:04:05.000Z")} }
		view := url.Values{"since": instant(in.From), "until": instant(in.To)}
		if in.Instance != "" && len(in.Instances) < 2 {
			view.Set("where", store.ByInstance+"="+in.Instance)
		}
		views = append(views, view)
	}
	var filters []url.Values
	for _, outcome := range slices.Sorted(maps.Keys(whole.Report.Outcomes)) {
		filters = append(filters, url.Values{"outcome": {string(outcome)}})
	}
	// The names with the fewest values come first, so that one with many takes no other's place.
	names := slices.SortedFunc(maps.Keys(whole.Values), func(a, b string) int {
		return cmp.Or(len(whole.Values[a])-len(whole.Values[b]), strings.Compare(a, b))
	})
	for _, name := range names {
		for _, value := range whole.Values[name] {
			if count := len(whole.Values[name]); count > 1 && count <= savedViews {
				filters = append(filters, url.Values{"where": {name + "=" + value}})
			}
		}
	}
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
