//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

// longPrompts makes requests whose prompts are turns of 4 KB, drawn from the words of the README.
type longPrompts struct {
	turns  []string // as JSON
	random *rand.Rand
}

const turnBytes = 4000

func newLongPrompts() (*longPrompts, error) {
	source, err := os.ReadFile(rig.Root("README.md"))
	words, p := strings.SplitAfter(string(source), " "), &longPrompts{random: rand.New(rand.NewPCG(1, 1))}
	for len(p.turns) < 1300 && err == nil {
		var text strings.Builder
		for text.Len() < turnBytes {
			text.WriteString(words[p.random.IntN(len(words))])
		}
		p.turns = append(p.turns, `{"role":"user","content":`+strconv.Quote(text.String())+`}`)
	}
	return p, err
}

// writer returns a function that writes a request of about that many bytes. Each has a salt of its own, which is the
// most work, or none, so that it repeats the one before.
func (p *longPrompts) writer(bytes int, salted bool) func(io.Writer) error {
	messages := strings.Join(p.turns[:bytes/len(p.turns[0])], ",") + "]}"
	head, _, _ := strings.Cut(request("short"), "Content-Length")
	var mu sync.Mutex
	return func(w io.Writer) error {
		start := `{"model":"lab","stream":true,"messages":[`
		if mu.Lock(); salted {
			start = fmt.Sprintf(`{"cache_salt":"%d",%s`, p.random.Uint64(), start[1:])
		}
		mu.Unlock()
		_, err := fmt.Fprintf(w, "%sContent-Length: %d\r\n\r\n%s", head, len(start)+len(messages), start)
		if err == nil {
			_, err = io.WriteString(w, messages)
		}
		return err
	}
}

// sendLong sends requests one after another on a connection, at a rate.
func sendLong(t *target, write func(io.Writer) error, perSecond int, length time.Duration) (s sent, err error) {
	c, err := net.Dial("tcp", t.address)
	if err != nil {
		return s, err
	}
	defer c.Close()
	client, ticker, before := &shortClient{c, bufio.NewReader(c)}, time.NewTicker(time.Second/time.Duration(perSecond)), t.cpu()
	defer ticker.Stop()
	for end := time.Now().Add(length); err == nil && time.Now().Before(end); <-ticker.C {
		begun := time.Now()
		var ttft float64
		if err = write(c); err == nil {
			ttft, err = client.call("", begun)
		}
		s.ttfts = append(s.ttfts, ttft)
	}
	s.cpu = t.cpu() - before
	return s, err
}

// promptFigures are those of one proxy.
type promptFigures struct{ repeatedCPU, newCPU, ttft, p99, rate, peak float64 }

func (l *lab) measurePrompts(t *target, prompts *longPrompts, f *promptFigures) error {
	const megabyte, perSecond = 1_000_000, 20
	perRequest := func(s sent) float64 { return s.cpu.Seconds() * 1e3 / float64(len(s.ttfts)) }
	repeated, err := sendLong(t, prompts.writer(megabyte, false), perSecond, 2*time.Second)
	fresh, errFresh := sendLong(t, prompts.writer(megabyte, true), perSecond, 2*time.Second)
	s, errStreams := l.openStreams(t.address, 200)
	defer s.close()
	if err := errors.Join(err, errFresh, errStreams); err != nil {
		return err
	}
	const length = 5 * time.Second
	var large sent
	var sending sync.WaitGroup
	sending.Go(func() { large, errFresh = sendLong(t, prompts.writer(5*megabyte, true), perSecond, length) })
	delays, err := s.pace(40, false, length)
	sending.Wait()
	if err := errors.Join(err, errFresh); err != nil {
		return err
	}
	*f = promptFigures{perRequest(repeated), perRequest(fresh), summarize(fresh.ttfts).P50, summarize(delays).P99, float64(len(large.ttfts)) / length.Seconds(), t.peak()}
	return nil
}

// promptCosts sets a proxy that reads prompts against one that does not, in paired rounds.
func (l *lab) promptCosts(rounds int) error {
	prompts, err := newLongPrompts()
	read, unread := make([]promptFigures, rounds), make([]promptFigures, rounds)
	for i := 0; i < rounds && err == nil; i++ {
		err = errors.Join(
			l.with("ttftproxy", proxyCore, func(t *target) error { return l.measurePrompts(t, prompts, &read[i]) }),
			l.with("ttftproxy", proxyCore, func(t *target) error { return l.measurePrompts(t, prompts, &unread[i]) }, "TTFTPROXY_PROMPTS_READ=false"))
	}
	if err != nil {
		return err
	}
	fmt.Println("| | Unread | Read | Added | At most |\n|---|---|---|---|---|")
	for _, row := range []struct {
		name string
		of   func(promptFigures) float64
		most float64 // added; 0 is no bound
	}{
		{"CPU for 1 MB that repeats, ms", func(f promptFigures) float64 { return f.repeatedCPU }, 3},
		{"CPU for 1 MB that is new, ms", func(f promptFigures) float64 { return f.newCPU }, 3},
		{"TTFT of 1 MB, ms", func(f promptFigures) float64 { return f.ttft }, 1},
		{"p99 delay of 200 streams beside 5 MB prompts, ms", func(f promptFigures) float64 { return f.p99 }, 2},
		{"Those prompts a second", func(f promptFigures) float64 { return f.rate }, 0},
		{"Peak memory, MB", func(f promptFigures) float64 { return f.peak }, 300},
	} {
		var with, without, added stats.Times
		for i := range rounds {
			with.Add(stats.Value(row.of(read[i])))
			without.Add(stats.Value(row.of(unread[i])))
			added.Add(stats.Value(row.of(read[i]) - row.of(unread[i])))
		}
		fmt.Printf("| %s | %.2f | %.2f | %.2f | %s |\n", row.name, without.Quantile(0.5), with.Quantile(0.5), added.Quantile(0.5), strings.TrimPrefix(fmt.Sprint(row.most), "0"))
		if row.most > 0 && added.Quantile(0.5) > row.most {
			err = errors.Join(err, errors.New("missed: "+row.name))
		}
	}
	return err
}
