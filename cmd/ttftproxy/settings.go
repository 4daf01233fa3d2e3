package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"ttftproxy/internal/config"
)

// settingFlags are the flags that set a key of the configuration.
var settingFlags = []struct{ name, key, usage string }{
	{"upstream", "upstream.url", "vLLM's `URL`: http://, https://, unix:// or host:port (default http://127.0.0.1:8000)"},
	{"listen", "listen", "`address` for clients (default 127.0.0.1:8080)"},
	{"admin-listen", "admin.listen", "`address` for the live page, the API and spans; empty turns it off (default 127.0.0.1:8081)"},
	{"record", "record.path", "append a JSON line for each request to `file`; - is standard output"},
	{"store", "store.url", "also write the lines to this `URL`: clickhouse://HOST:PORT/DATABASE"},
	{"instance", "instance", "this proxy's `name` in its records (default the host's name and the listening port)"},
}

func addSettingFlags(cmd *cobra.Command, withUpstream bool) {
	cmd.Flags().String("config", "", "read settings from this YAML `file`; TTFTPROXY_* variables and flags override it")
	for _, f := range settingFlags {
		if withUpstream || f.name != "upstream" {
			cmd.Flags().String(f.name, "", f.usage)
		}
	}
	cmd.Flags().StringArray("label", nil, "take a label from a request header, as `NAME=HEADER`, such as team=X-Team; may be repeated")
}

// loadSettings reads the configuration. fixed holds the keys that the command sets itself.
func loadSettings(cmd *cobra.Command, fixed map[string]any) (*config.Config, []string, error) {
	src := config.Sources{File: cmd.Flag("config").Value.String(), Environ: os.Environ(), Flags: fixed}
	for _, f := range settingFlags {
		if flag := cmd.Flag(f.name); flag != nil && flag.Changed {
			src.Flags[f.key] = flag.Value.String()
		}
	}
	if labels, _ := cmd.Flags().GetStringArray("label"); len(labels) > 0 {
		src.Flags["labels"] = strings.Join(labels, ",")
	}
	return config.Load(src)
}
