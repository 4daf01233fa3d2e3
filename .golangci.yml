version: "2"
run:
  build-tags: [lab, jaeger]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    # The floors of docs/contributing.md. A package imports only from those below its own.
    depguard:
      rules:
        floor-1:
          files: ["${config-path}/internal/budget/*", "${config-path}/internal/engine/*", "${config-path}/internal/record/*", "${config-path}/internal/secret/*", "${config-path}/sse/*", "!$test"]
          list-mode: lax
          deny: &own [{pkg: ttftproxy/, desc: it is not on a lower floor}]
        floor-2:
          files: ["${config-path}/internal/config/*", "${config-path}/internal/model/*", "${config-path}/internal/otlp/*", "${config-path}/internal/prompt/*", "${config-path}/internal/stats/*", "${config-path}/export/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse]
        floor-3:
          files: ["${config-path}/internal/demo/*", "${config-path}/internal/ledger/*", "${config-path}/internal/store/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse, ttftproxy/internal/config, ttftproxy/internal/model, ttftproxy/internal/otlp, ttftproxy/internal/prompt, ttftproxy/internal/stats, ttftproxy/export]
        floor-4:
          files: ["${config-path}/internal/clickhouse/*", "${config-path}/internal/plan/*", "${config-path}/internal/replay/*", "${config-path}/timing/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse, ttftproxy/internal/config, ttftproxy/internal/model, ttftproxy/internal/otlp, ttftproxy/internal/prompt, ttftproxy/internal/stats, ttftproxy/export, ttftproxy/internal/demo, ttftproxy/internal/ledger, ttftproxy/internal/store]
        floor-5:
          files: ["${config-path}/internal/analysis/*", "${config-path}/internal/feed/*", "${config-path}/internal/foreign/*", "${config-path}/proxy/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse, ttftproxy/internal/config, ttftproxy/internal/model, ttftproxy/internal/otlp, ttftproxy/internal/prompt, ttftproxy/internal/stats, ttftproxy/export, ttftproxy/internal/demo, ttftproxy/internal/ledger, ttftproxy/internal/store, ttftproxy/internal/plan, ttftproxy/internal/replay, ttftproxy/timing]
        floor-6:
          files: ["${config-path}/internal/report/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse, ttftproxy/internal/config, ttftproxy/internal/model, ttftproxy/internal/otlp, ttftproxy/internal/prompt, ttftproxy/internal/stats, ttftproxy/export, ttftproxy/internal/demo, ttftproxy/internal/ledger, ttftproxy/internal/store, ttftproxy/internal/plan, ttftproxy/internal/replay, ttftproxy/timing, ttftproxy/internal/analysis, ttftproxy/internal/feed, ttftproxy/internal/foreign, ttftproxy/proxy]
        floor-7:
          files: ["${config-path}/internal/admin/*", "!$test"]
          list-mode: lax
          deny: *own
          allow: [ttftproxy/internal/budget, ttftproxy/internal/engine, ttftproxy/internal/record, ttftproxy/internal/secret, ttftproxy/sse, ttftproxy/internal/config, ttftproxy/internal/model, ttftproxy/internal/otlp, ttftproxy/internal/prompt, ttftproxy/internal/stats, ttftproxy/export, ttftproxy/internal/demo, ttftproxy/internal/ledger, ttftproxy/internal/store, ttftproxy/internal/plan, ttftproxy/internal/replay, ttftproxy/timing, ttftproxy/internal/analysis, ttftproxy/internal/feed, ttftproxy/internal/foreign, ttftproxy/proxy, ttftproxy/internal/report]
        without-io: # so that tapes can drive them in virtual time
          files: ["${config-path}/sse/*", "${config-path}/timing/*", "${config-path}/internal/engine/*", "${config-path}/internal/ledger/*", "${config-path}/internal/model/*", "${config-path}/internal/record/*", "!$test"]
          deny: [{pkg: net}, {pkg: os}, {pkg: log}, {pkg: github.com/}, {pkg: go.}, {pkg: ttftproxy/export}]
        relay:
          files: ["${config-path}/proxy/*", "!$test"]
          deny: [{pkg: ttftproxy/export}, {pkg: ttftproxy/internal/store}, {pkg: github.com/prometheus}]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
