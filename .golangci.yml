version: "2"
run:
  build-tags: [containers_image_openpgp]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    rules:
      # A failed close of something that was only read, or a failed print,
      # leaves nothing to do. Written files are closed and checked by hand.
      - linters: [errcheck]
        source: 'defer .*\.Close\(|fmt\.Fprint'
      # The option is JSON v2's, and internal/base/record tests that it works.
      - linters: [staticcheck]
        text: 'unknown `embed` tag option'
      # It does not see that discard and newStatusError close the body.
      - linters: [bodyclose]
        path: internal/source/registry/endpoint.go
issues:
  max-same-issues: 0
formatters:
  enable: [gofmt]
