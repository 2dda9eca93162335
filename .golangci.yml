version: "2"

run:
  tests: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing to a terminal

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
