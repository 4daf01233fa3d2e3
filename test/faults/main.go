// Faults scores the diagnosis. It draws simulated engines and traffic with no fault, one or two, plays each through the proxy's
// own code in virtual time, and counts the first findings that are right, withheld and wrong. It exits 1 if a bound is missed.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

type verdict int

const (
	right verdict = iota
	withheld
	wrong
)

// result is one draw's.
type result struct {
	seed     uint64
	faults   []fault
	findings []analysis.Finding
	metrics  bool
}

var saveTo = flag.String("records", "", "write each draw's record file in this `folder`")

func save(recording *tape.Tape) error {
	played, err := recording.Play(tape.Options{})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*saveTo, recording.Name+".jsonl"), played.File, 0o600)
}

func play(seed uint64, faults ...fault) (result, error) {
	s := newScene(seed)
	for _, f := range faults {
		f.apply(s, f.name)
	}
	recording := s.tape(fmt.Sprint("scene-", seed))
	if *saveTo != "" {
		if err := save(recording); err != nil {
			return result{}, err
		}
	}
	selection, err := recording.Select(store.Query{})
	if err != nil {
		return result{}, err
	}
	return result{seed, faults, analysis.Diagnose(selection, analysis.Targets{}).Findings, !s.NoMetrics}, nil
}

// draw gives a fifth of the scenes no fault, and a fifth two.
func draw(seed uint64) (drawn []fault) {
	random := rand.New(rand.NewPCG(seed, 22))
	for _, i := range random.Perm(len(faults))[:[]int{0, 1, 1, 1, 2}[random.IntN(5)]] {
		drawn = append(drawn, faults[i])
	}
	return drawn
}

// verdict is on the first finding. One that names the cause without its sender is withheld.
func (r result) verdict() verdict {
	if len(r.findings) == 0 {
		return map[bool]verdict{true: right, false: withheld}[len(r.faults) == 0]
	}
	first, v := r.findings[0], wrong
	if first.Cause == "unexplained" && len(r.faults) > 0 {
		v = withheld
	}
	for _, f := range r.faults {
		switch {
		case !slices.Contains(f.causes, first.Cause):
		case !f.bySender || (len(first.CausedBy) > 0 && first.CausedBy[0].Labels["team"] == f.name):
			return right
		case len(first.CausedBy) == 0:
			v = withheld
		}
	}
	return v
}

// blamesSufferer reports whether any finding names a team that has no fault.
func (r result) blamesSufferer() bool {
	return slices.ContainsFunc(r.findings, func(f analysis.Finding) bool {
		return slices.ContainsFunc(f.CausedBy, func(p analysis.Party) bool {
			return !slices.ContainsFunc(r.faults, func(f fault) bool { return f.name == p.Labels["team"] })
		})
	})
}

func (r result) String() string {
	text := fmt.Sprintf("seed %d, metrics %v,", r.seed, r.metrics)
	for _, f := range r.faults {
		text += " " + f.name
	}
	text += ":"
	for _, f := range r.findings {
		text += fmt.Sprintf(" %s %.0f s", f.Cause, f.Explained/1e3)
		for _, p := range f.CausedBy {
			text += " by " + p.Labels["team"]
		}
		text += ";"
	}
	return text
}

// tally counts draws.
type tally struct {
	verdicts      [wrong + 1]int
	all, sufferer int
}

func (t tally) percent(v verdict) float64 { return 100 * float64(t.verdicts[v]) / float64(t.all) }

func playAll(first uint64, count int, faultsOf func(seed uint64) []fault) []result {
	results := make([]result, count)
	var playing sync.WaitGroup
	for worker := range runtime.GOMAXPROCS(0) {
		playing.Go(func() {
			for i := worker; i < count; i += runtime.GOMAXPROCS(0) {
				var err error
				if results[i], err = play(first+uint64(i), faultsOf(first+uint64(i))...); err != nil {
					panic(err)
				}
			}
		})
	}
	playing.Wait()
	return results
}

func main() {
	seed, draws := flag.Uint64("seed", 1, "of the first draw"), flag.Int("draws", 500, "how many")
	others, verbose := flag.Int("left-out", 60, "how many more, of the kinds that were left out"), flag.Bool("v", false, "print each draw that is not right")
	flag.Parse()
	tallies := map[string]tally{}
	add := func(r result, rows ...string) {
		if *verbose && (r.verdict() != right || r.blamesSufferer()) {
			fmt.Println([]string{"blames", "withheld", "wrong"}[r.verdict()], r)
		}
		for _, row := range rows {
			t := tallies[row]
			t.verdicts[r.verdict()]++
			if t.all++; r.blamesSufferer() {
				t.sufferer++
			}
			tallies[row] = t
		}
	}
	const faulty, healthy, apart = "All with a fault", "Healthy", "Kinds that were left out"
	for _, r := range playAll(*seed, *draws, draw) {
		metrics := map[bool]string{true: "Faulty, with the engine's metrics", false: "Faulty, without them"}[r.metrics]
		switch len(r.faults) {
		case 0:
			add(r, healthy)
		case 1:
			add(r, faulty, metrics, "`"+r.faults[0].name+"`")
		default:
			add(r, faulty, metrics, "Two faults")
		}
	}
	for _, r := range playAll(*seed, *others, func(seed uint64) []fault { return leftOut[seed%3:][:1] }) {
		add(r, apart, "left out: `"+r.faults[0].name+"`")
	}
	fmt.Println("| Draws | | Right | Withheld | Wrong | Blame a sufferer |\n|---|---|---|---|---|---|")
	for _, row := range slices.SortedFunc(maps.Keys(tallies), strings.Compare) {
		t := tallies[row]
		fmt.Printf("| %s | %d | %.1f%% | %.1f%% | %.1f%% | %d |\n", row, t.all, t.percent(right), t.percent(withheld), t.percent(wrong), t.sufferer)
	}
	if t := tallies[faulty]; t.percent(right) < 85 || t.percent(wrong) > 2 || t.sufferer > 0 || tallies[healthy].percent(wrong) > 2 || tallies[apart].percent(wrong) > 5 {
		fmt.Fprintln(os.Stderr, "faults: a bound is missed")
		os.Exit(1)
	}
}
