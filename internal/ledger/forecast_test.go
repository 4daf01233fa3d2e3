package ledger

import (
	"testing"
	"time"

	"ttftproxy/internal/prompt"
)

// newForecaster knows an engine whose steps take 20 ms, and whose prompts have a token in 4 bytes and take 0.1 ms for each.
func newForecaster() *forecaster {
	f := new(forecaster)
	f.outlook.Store(&Outlook{Step: ms(20), Engines: 1, tariff: newPrices().tariff})
	return f
}

func (f *forecaster) At(now time.Duration, tokens int) Forecast {
	return f.at(now, ms(0.1*float64(tokens)))
}

// ofTokens is a prompt that was not read.
func ofTokens(tokens int) *prompt.Prompt {
	return &prompt.Prompt{Size: prompt.Unread(int64(4*tokens - 16))}
}

// send tells of a stream that the engine has from a time on. It returns a function that tells of its only token.
func send(f *forecaster, at time.Duration, tokens int) (answer func(at time.Duration)) {
	r := new(Request)
	r.Give(ofTokens(tokens))
	facts := Facts{Forwarded: at, Headers: at, Chunk: Forever, Token: Forever, End: Forever, Stream: true}
	f.tell(r, facts)
	return func(at time.Duration) {
		facts.Chunk, facts.Token, facts.End = at, at, at
		f.tell(r, facts)
	}
}

func TestNothingIsForecastBeforeTheCostsAreKnown(t *testing.T) {
	f := new(forecaster)
	send(f, 0, 100)
	if got := f.At(ms(1), 100); got != (Forecast{Pending: 1}) {
		t.Errorf("%+v", got)
	}
}

func TestAnIdleEngineTakesAStepAndThePrompt(t *testing.T) {
	near(t, "the forecast", newForecaster().At(0, 1000).P50, 120)
}

func TestALongPromptHoldsUpTheNextForWhatIsLeftOfIt(t *testing.T) {
	f := newForecaster()
	answer := send(f, 0, 10_000)
	near(t, "the forecast after 400 ms of its second", f.At(ms(400), 100).P50, 630)
	answer(ms(1020))
	near(t, "the forecast once it is done", f.At(ms(1100), 100).P50, 30)
}

func TestAStreamThatGetsNoRoomMakesTheNextExpectAsLongAWait(t *testing.T) {
	f := newForecaster()
	send(f, 0, 100)
	near(t, "the wait", f.At(ms(5000), 100).Ahead, 5000)
}

func TestAStreamThatLaterOnesGetPastIsLeftOut(t *testing.T) {
	f := newForecaster()
	send(f, 0, 100)
	send(f, ms(1000), 100)(ms(1030))
	if got := f.At(ms(5000), 100); got.Pending != 0 || got.Ahead != 0 {
		t.Errorf("%+v", got)
	}
}

func TestForecastsLearnFromTheirMisses(t *testing.T) {
	f := newForecaster()
	for i := range 50 {
		at := time.Duration(i) * time.Second
		send(f, at, 1000)(at + ms(240))
	}
	near(t, "the forecast of what took twice its price", f.At(time.Minute, 1000).P50, 240)
}
