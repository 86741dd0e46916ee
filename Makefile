export CGO_ENABLED := 0
# The tag picks the pure Go OpenPGP code, which keeps the binary static.
# With -trimpath the binary is the same from any checkout, and checkouts share Go's build cache.
export GOFLAGS += -tags=containers_image_openpgp -trimpath

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X main.version=$(VERSION)

# Whatever installs, mounts or boots runs under this.
ISOLATE := $(CURDIR)/scripts/isolate

.PHONY: build
build: ## bin/osupgrade; set GOARCH=arm64 to cross-compile
	go build -ldflags '$(LDFLAGS)' -o bin/osupgrade ./cmd/osupgrade

include $(wildcard mk/*.mk)
