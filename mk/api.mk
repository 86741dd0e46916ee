APIDIFF = $(shell go tool -modfile=api/go.mod -n apidiff)
PKG := github.com/osupgrade/osupgrade/pkg
# The packages that the manual shows, each with those below it. The rest of pkg/ is free to change.
PUBLIC := node image reboot
FROM ?= .

.PHONY: lint-api record-api
# apidiff exits with 0 whatever it finds.
lint-api: ## fail if the Go API in the manual has changed incompatibly since the last release
	@for name in $(PUBLIC); do \
		changes=$$($(APIDIFF) -m -incompatible api/$$name.zip $(PKG)/$$name) && [ -z "$$changes" ] || \
			{ echo "pkg/$$name must stay compatible with the last release:"; echo "$$changes"; exit 1; } >&2; \
	done

record-api: ## record that API as released; FROM=DIR reads another checkout
	cd '$(FROM)' && for name in $(PUBLIC); do $(APIDIFF) -m -w '$(CURDIR)'/api/$$name.zip $(PKG)/$$name || exit; done
