version: "2"
run:
  build-tags: [lab, jaeger]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
