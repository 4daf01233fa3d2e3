package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/config"
	"ttftproxy/internal/demo"
	"ttftproxy/internal/replay"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

func demoCommand() *cobra.Command {
	var duration time.Duration
	var engineOnly string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run the proxy in front of a simulated engine, with several teams' traffic",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if duration < 0 {
				return errors.New("--duration must not be negative")
			}
			if engineOnly != "" {
				return runEngine(cmd, engineOnly, duration)
			}
			return runDemo(cmd, duration)
		},
	}
	addSettingFlags(cmd, false)
	cmd.Flags().DurationVar(&duration, "duration", 0, "stop after this long (default: at Ctrl-C)")
	cmd.Flags().StringVar(&engineOnly, "engine", "", "run only the simulated engine, at this `address`, to stand in for vLLM")
	return cmd
}

// startEngine serves a simulated engine until stop is called.
func startEngine(address string) (ln net.Listener, stop func(), err error) {
	if ln, err = net.Listen("tcp", address); err != nil {
		return nil, nil, err
	}
	options := demo.Defaults()
	options.BodyMetrics = true
	engine := demo.New(options)
	server := &http.Server{Handler: engine, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(ln) }() // it ends with Close
	return ln, func() { server.Close(); engine.Close() }, nil
}

func runEngine(cmd *cobra.Command, address string, duration time.Duration) error {
	serving, _, release := untilSignal(cmd.Context())
	defer release()
	ln, stop, err := startEngine(address)
	if err != nil {
		return fmt.Errorf("--engine: %w", err)
	}
	defer stop()
	fmt.Fprintf(cmd.OutOrStdout(), "A simulated engine is at %s, with the model \"simulated\". No model runs, and its step costs are made up.\n", localURL(ln))
	replay.Sleep(serving, cmp.Or(duration, math.MaxInt64))
	return nil
}

func runDemo(cmd *cobra.Command, duration time.Duration) error {
	ln, stop, err := startEngine("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer stop()

	cfg, _, err := loadSettings(cmd, map[string]any{
		"upstream.url": ln.Addr().String(), "engine.metrics_url": "", "engine.poll_interval": "1s",
		"tls.cert_file": "", "tls.key_file": "", "log.level": "warn", "drain_timeout": "5s",
	})
	if err != nil {
		return err
	}
	if cfg.Labels == "" {
		cfg.Labels = "team=X-Team"
	}
	avoidTakenPorts(cmd, cfg)
	log, _, flush := newLogger(cfg, cmd.ErrOrStderr())
	defer flush()
	s, err := newService(cfg, log, cmd.OutOrStdout())
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if cfg.Record.Path == "-" {
		out = cmd.ErrOrStderr()
	}
	s.introduceDemo(out)

	running, draining, release := untilSignal(cmd.Context())
	defer release()
	if duration > 0 {
		var cancel context.CancelFunc
		running, cancel = context.WithTimeout(running, duration)
		defer cancel()
	}
	s.scraper.Fetch(running)
	var tasks sync.WaitGroup
	tasks.Go(func() { demoTraffic(running, localURL(s.main)) })
	tasks.Go(func() { s.narrateDemo(running, out) })
	err = s.run(running, draining)
	release()
	tasks.Wait()
	s.printDemo(out)
	return err
}

// avoidTakenPorts lets the demo start beside whatever has the default ports.
func avoidTakenPorts(cmd *cobra.Command, cfg *config.Config) {
	for flag, address := range map[string]*string{"listen": &cfg.Listen, "admin-listen": &cfg.Admin.Listen} {
		if *address == "" || cmd.Flag(flag).Changed {
			continue
		}
		if ln, err := net.Listen("tcp", *address); err != nil {
			*address = "127.0.0.1:0"
		} else {
			_ = ln.Close()
		}
	}
}

func localURL(ln net.Listener) string {
	address := *ln.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String()
}

func (s *service) introduceDemo(out io.Writer) {
	fmt.Fprintf(out, `This is the real proxy in front of a simulated engine: no model runs, and the step costs are made up.
Teams chat, agent and batch send steady traffic. Every 40 s, first after 10 s, team rag sends a burst of long prompts.
After 25 s, team support starts to put the time near the top of its system prompt, and so to miss the prefix cache.

Try a request, and look at its X-TTFT-Ms and Server-Timing headers:
  curl -iN %[1]s/v1/chat/completions -H 'Content-Type: application/json' -d '{"model":"simulated","stream":true,"max_tokens":5,"messages":[{"role":"user","content":"Hello"}]}'

Metrics:    %[1]s/metrics
`, localURL(s.main))
	if s.admin != nil {
		fmt.Fprintf(out, "Live page:  %s/?window=1m\n", localURL(s.admin))
	}
}

func (s *service) narrateDemo(ctx context.Context, out io.Writer) {
	for wait := 3500 * time.Millisecond; ; wait = 30 * time.Second {
		select {
		case <-time.After(wait):
			s.printDemo(out)
		case <-ctx.Done():
			return
		}
	}
}

func (s *service) printDemo(out io.Writer) {
	table, _ := s.memory.Table(time.Time{}, time.Time{}, nil)
	if r := analysis.Diagnose(table.Select(store.Query{}), analysis.Targets{}); r.TTFT != nil {
		fmt.Fprintf(out, "\n%d requests to the simulated engine so far:\n", r.TTFT.Count)
		report.Report{Report: r}.WriteSplit(out)
	} else {
		fmt.Fprintln(out, "\nNo request has finished yet.")
	}
}

const firstBurst, betweenBursts, firstTimestamp = 10 * time.Second, 40 * time.Second, 25 * time.Second

// supportChats are those of a team with a long system prompt, which in time gets a timestamp.
func supportChats(baseURL string) func(int, *rand.Rand) replay.Chat {
	random, began := rand.New(rand.NewPCG(2, 2)), time.Now()
	opening, rules := replay.Words(random, 80), replay.Words(random, 700)
	return func(_ int, random *rand.Rand) replay.Chat {
		system := opening + rules
		if time.Since(began) > firstTimestamp {
			system = opening + time.Now().Format(" It is now 15:04:05.000.") + rules
		}
		return replay.Chat{BaseURL: baseURL, Team: "support", System: system, Prompt: replay.Words(random, 15+random.IntN(15)), MaxTokens: 20 + random.IntN(20)}
	}
}

// demoTraffic sends four teams' steady requests, and a fifth's bursts of long prompts, until ctx ends.
func demoTraffic(ctx context.Context, baseURL string) {
	shared := replay.Words(rand.New(rand.NewPCG(1, 1)), 48)
	var teams sync.WaitGroup
	defer teams.Wait()
	send := func(seed uint64, team string, count int, perSecond float64, words, tokens int) {
		teams.Go(func() {
			// Requests fail when the demo ends, and any other failure shows in its figures.
			_ = replay.SendChats(ctx, seed, count, perSecond, func(_ int, random *rand.Rand) replay.Chat {
				return replay.Chat{
					BaseURL: baseURL, Team: team, Whole: team == "batch",
					Prompt: shared + replay.Words(random, words+random.IntN(words)), MaxTokens: tokens + random.IntN(tokens),
				}
			})
		})
	}
	send(1, "chat", math.MaxInt, 3, 15, 30)
	send(2, "agent", math.MaxInt, 0.7, 60, 50)
	send(3, "batch", math.MaxInt, 0.3, 40, 60)
	teams.Go(func() { _ = replay.SendChats(ctx, 0, math.MaxInt, 0.5, supportChats(baseURL)) })
	for seed, wait := uint64(4), firstBurst; ; seed, wait = seed+1, betweenBursts {
		select {
		case <-time.After(wait):
			send(seed, "rag", 7, 2, 1200, 20)
		case <-ctx.Done():
			return
		}
	}
}
