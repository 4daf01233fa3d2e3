version: 2
project_name: ttftproxy
builds:
  - main: ./cmd/ttftproxy
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
archives:
  - files: [LICENSE, README.md, CHANGELOG.md, config.yaml, docs/**, deploy/**]
checksum:
  name_template: checksums.txt
release:
  disable: true # the archives are left in dist/; remove this to upload them to the host of the git remote
