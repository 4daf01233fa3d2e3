package tape

import (
	"bytes"
	"testing"
)

func scoreOf(t *testing.T, tape *Tape) Schedule {
	t.Helper()
	return tape.ScoreSchedule(tape.Truths(), play(t, tape, Options{}).Records, nil)
}

func TestEveryTapesScheduleIsRebuilt(t *testing.T) {
	eachTape(t, func(t *testing.T, tape *Tape) {
		s := scoreOf(t, tape)
		switch tape.Name {
		case "fast": // the lag is a whole step
			if !s.WithFirstStep.AtLeast(80) {
				t.Errorf("with a first step: %v", s.WithFirstStep)
			}
		case "stream-interval":
			if s.WithFirstStep.Right > 0 {
				t.Errorf("%v have a first step, though no step can be seen", s.WithFirstStep)
			}
		default:
			if !s.Placed.AtLeast(90) {
				t.Errorf("placed: %v", s.Placed)
			}
		}
		culprits := 90.0
		if tape.Name == "small-cache" { // streams wait for several prompts of nearly one length
			culprits = 85
		}
		if !s.Prompts.AtLeast(90) || !s.AddUp.AtLeast(100) || !s.Near.AtLeast(95) || (s.Culprit.Of > 0 && !s.Culprit.AtLeast(culprits)) {
			t.Errorf("prompt work %v, adding up %v, near %v, culprits %v", s.Prompts, s.AddUp, s.Near, s.Culprit)
		}
	})
}

func TestTheClockIsPreciseUnderHardSettings(t *testing.T) {
	var all Schedule
	for _, name := range []string{"mixed", "agents", "fast", "speculative", "two-engines", "two-api-servers"} {
		all.Merge(scoreOf(t, named(t, name)))
	}
	if wait, step := Median(all.WaitErrors), Median(all.StepErrors); !(wait <= 1 && step <= 1) || !all.Near.AtLeast(97) {
		t.Errorf("median errors of %.2f and %.2f ms; near %v", wait, step, all.Near)
	}
}

func TestTheLedgerTakesLittleOfAFile(t *testing.T) {
	var ledger, all int
	for line := range bytes.Lines(play(t, named(t, "mixed"), Options{}).File) {
		if all += len(line); bytes.Contains(line, []byte(`"kind":"ledger"`)) {
			ledger += len(line)
		}
	}
	if ledger == 0 || ledger > all/4 {
		t.Errorf("%d of %d bytes", ledger, all)
	}
}
