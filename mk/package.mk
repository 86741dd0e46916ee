PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
DIST ?= dist

.PHONY: install package test-packages
# sudo may hide Go. Then what make build left is installed.
install: $(if $(shell command -v go),build) ## the program, units, man pages and completions, below DESTDIR and PREFIX
	$(ISOLATE) packaging/install bin/osupgrade '$(DESTDIR)$(PREFIX)'

package: build $(ARCHES:%=bin/%/osupgrade) ## deb, rpm and tarball for ARCHES, and the job's image, into DIST
	packaging/package '$(VERSION)' '$(DIST)' $(ARCHES)

# Go knows best whether it is up to date.
bin/%/osupgrade: build
	GOOS=linux GOARCH=$* go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/osupgrade

test-packages: deps-test ## build the packages, install them, and boot an image that ships one
	OSUPGRADE_VM=all $(VM_TEST) -timeout 1h -v -run '$(RUN)' ./tests/packages
