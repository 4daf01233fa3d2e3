// Command ttftproxy is a transparent proxy for vLLM that measures and explains time to first token.
// This package holds the flags and the wiring, a file for each command.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"ttftproxy/internal/secret"

	"github.com/spf13/cobra"
)

// exitFailure is the status of every error. compare, plan and replay give 1 and 3 meanings of their own.
const exitFailure = 2

// version is set by release builds.
var version string

// exitStatus ends the program with a status and no message.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	// A reader of the records or the log that goes away must not take the proxy with it.
	signal.Ignore(syscall.SIGPIPE)
	log.SetOutput(io.Discard) // net/http would quote there what a peer sent unasked
	os.Exit(run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := serveCommand()
	root.Version, root.SilenceErrors, root.SilenceUsage = buildVersion(), true, true
	root.SetVersionTemplate("ttftproxy {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(demoCommand(), checkCommand(), reportCommand(), explainCommand(), planCommand(), replayCommand(), compareCommand(), loadCommand())
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(stderr, "ttftproxy:", secretsOf(args...).HideIn(err))
		return exitFailure
	}
	return 0
}

// secretsOf returns the credentials that a command holds: in its variables, and in the URLs among some arguments.
func secretsOf(args ...string) secret.Set {
	credentials := []string{os.Getenv(tokenVariable), os.Getenv(vllmKeyVariable), os.Getenv(openAIKeyVariable), os.Getenv(storePasswordVariable)}
	for _, arg := range args {
		credentials = append(credentials, secret.InURL(arg)...)
	}
	return secret.Of(credentials...)
}

// buildVersion falls back on what Go stamped: the tag or commit that was built.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// untilSignal returns a context that ends at the first SIGTERM or interrupt, and one that ends at the second.
func untilSignal(ctx context.Context) (first, second context.Context, release func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	first, endFirst := context.WithCancel(ctx)
	second, endSecond := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		for _, end := range []func(){endFirst, endSecond} {
			select {
			case <-signals:
				end()
			case <-second.Done():
			}
		}
	}()
	return first, second, func() {
		signal.Stop(signals)
		endFirst()
		endSecond()
	}
}
