APIDIFF = $(shell go tool -modfile=api/go.mod -n apidiff)
PUBLIC := github.com/osupgrade/osupgrade/pkg
FROM ?= .

.PHONY: lint-api record-api
# apidiff exits with 0 whatever it finds.
lint-api: ## fail if pkg/ has changed incompatibly since the last release
	@changes=$$($(APIDIFF) -m -incompatible api/released.zip $(PUBLIC)) && [ -z "$$changes" ] || \
		{ echo "pkg/ must stay compatible with the last release:"; echo "$$changes"; exit 1; } >&2

record-api: ## record pkg/ as released; FROM=DIR reads another checkout
	cd '$(FROM)' && GOFLAGS='$(GOFLAGS) -trimpath' $(APIDIFF) -m -w '$(CURDIR)/api/released.zip' $(PUBLIC)
