package admin

import (
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"sync"

	"ttftproxy/internal/record"
)

//go:embed web/*.js web/page.css web/page.html
var web embed.FS

// policy allows nothing from outside, and no markup to be made from text. Sources of scripts and styles follow it.
const policy = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; "

var shellTemplate = sync.OnceValue(func() *template.Template { return template.Must(template.ParseFS(web, "web/page.html")) })

var partTerms = map[string][]record.Term{"phases": record.PhaseTerms[:], "causes": record.CauseTerms[:]}

// shell is what web/page.html is made with. Its last four fields are there only in a saved report.
type shell struct {
	Policy string
	Terms  map[string][]record.Term

	Style     template.CSS
	ImportMap template.HTML
	Data      template.JS
	Text      string // the report, for where scripts are forbidden
}

func serveShell(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	// It fails only if the browser has gone.
	_ = shellTemplate().Execute(w, shell{Terms: partTerms, Policy: policy + "connect-src 'self'; script-src 'self'; style-src 'self'"})
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-cache") // so that an upgrade never mixes two releases' modules
	assets, _ := fs.Sub(web, "web")
	http.ServeFileFS(w, r, assets, r.PathValue("name"))
}
