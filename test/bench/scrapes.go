//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"ttftproxy/test/rig"
)

const senders = 32

// measureScrapes scrapes every 50 ms: the serving port as llm-d does, and then the admin listener, which has each sender's
// series. A request for each scrape keeps the series changing, and its cost is counted too.
func measureScrapes(t *target, window time.Duration, out results) error {
	const period = 50 * time.Millisecond
	if err := fill(t, 10*senders, 1, senders); err != nil {
		return err
	}
	for row, address := range map[string]string{scrapeShare: t.address, adminScrapeShare: t.admin} {
		ctx, stop := context.WithTimeout(context.Background(), window)
		var scraping sync.WaitGroup
		var failure error
		before := t.cpu()
		scraping.Go(func() { failure = watcher{period, []string{"/metrics"}}.watch(ctx, address) })
		_, err := sendAtRate(t, request("short"), int(time.Second/period), 1, window)
		scraping.Wait()
		stop()
		if err := errors.Join(err, failure); err != nil {
			return err
		}
		out.add(row, t.name, 100*(t.cpu()-before).Seconds()/window.Seconds())
	}
	return nil
}

// measureFullCore takes the slowest scrape and the slowest health probe, each on a new connection, while clients
// send as fast as they are answered. Long prompts, and 50 tokens in one write, cost the proxy more than they do the load.
func measureFullCore(t *target, window time.Duration, out results) error {
	const clients, leastBusy = 256, 0.8
	if err := fill(t, 10*senders, 1, senders); err != nil {
		return err
	}
	texts := []string{requestWith("at once", bodyOf(5000)), requestWith("at once", bodyOf(40_000))}
	end, before := time.Now().Add(window), t.cpu()
	var running sync.WaitGroup
	errs := make([]error, clients)
	for i := range errs {
		running.Go(func() { errs[i] = sendUntil(t, texts[i%len(texts)], end) })
	}
	urls := []string{t.url() + "/metrics", "http://" + t.admin + "/metrics", t.url() + "/_ttft/healthz"}
	slowest, failures := make([]time.Duration, len(urls)), make([]error, len(urls))
	for i, url := range urls {
		running.Go(func() { slowest[i], failures[i] = slowestGet(url, end) })
	}
	time.Sleep(time.Until(end))
	busy := (t.cpu() - before).Seconds() / window.Seconds()
	if running.Wait(); busy < leastBusy {
		return fmt.Errorf("the load filled only %.0f%% of the core", 100*busy)
	}
	out.add(fullCoreScrape, t.name, max(slowest[0], slowest[1]).Seconds())
	out.add(fullCoreProbe, t.name, slowest[2].Seconds())
	return errors.Join(append(errs, failures...)...)
}

func sendUntil(t *target, text string, end time.Time) error {
	c, err := net.Dial("tcp", t.address)
	if err != nil {
		return err
	}
	defer c.Close()
	for client := (&shortClient{c, bufio.NewReader(c)}); err == nil && time.Now().Before(end); {
		_, err = client.call(text, time.Now())
	}
	return err
}

// slowestGet asks about once a second.
func slowestGet(url string, end time.Time) (slowest time.Duration, err error) {
	for time.Sleep(time.Second); err == nil && time.Now().Before(end); time.Sleep(time.Second) {
		begun := time.Now()
		_, err = rig.Get(url)
		slowest = max(slowest, time.Since(begun))
	}
	return slowest, err
}
