export PATH := $(shell scripts/tool-path)

# As root in another user's checkout git refuses to answer, and go build with it.
export GIT_CONFIG_COUNT ?= 1
export GIT_CONFIG_KEY_0 ?= safe.directory
export GIT_CONFIG_VALUE_0 ?= $(CURDIR)

# With -p 1 only one package, and so one VM, runs at a time.
VM_TEST := OSUPGRADE_BIN=$(CURDIR)/bin/osupgrade $(ISOLATE) go test -p 1 -count=1

JOBS ?= 2
# The runner starts each story under $(ISOLATE).
STORIES = OSUPGRADE_BIN=$(CURDIR)/bin/osupgrade go run ./tests/cmd/stories -jobs $(JOBS) -run '$(value RUN)'

.PHONY: demo test test-all test-ci test-vm test-soak test-faults test-power test-arm64 lint deps-demo deps-test deps-arm64 deps-lint
deps-demo deps-test deps-arm64: deps-%:
	@$(ISOLATE) scripts/deps $*
	@$(MAKE) --no-print-directory build
	@[ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" bin

deps-lint:
	@$(ISOLATE) scripts/deps lint

demo: deps-demo ## install, upgrade, refuse an ISO and fall back, on a real VM
	@cd tests/vm && $(VM_TEST) -timeout 40m -run '^TestDemo$$' -narrate

test: deps-test ## all but the long stories; RUN=regexp picks some, JOBS=n run at a time
	@$(STORIES) short

test-all: deps-test deps-arm64 ## every story that has not yet passed on this commit; FRESH=1 for all of them
	@$(STORIES) $(if $(FRESH),-fresh) all

WITHIN ?= 45m
test-ci: deps-test deps-arm64 deps-lint ## lint, test, a boot for each promise, and other long stories until WITHIN has passed
	@$(STORIES) -within $(WITHIN) ci

test-vm: deps-test ## stories on real boots, one at a time and with their output; RUN=regexp picks them
	OSUPGRADE_VM=all $(VM_TEST) -timeout 8h -v -run '$(RUN)' -skip '^TestPowerCuts|ARM64' ./tests/...

test-arm64: deps-arm64 ## make an arm64 disk on this host; upgrade and fall back on it
	OSUPGRADE_VM=all $(VM_TEST) -timeout 2h -v -run ARM64 ./tests/vm

test-soak: deps-test ## 200 upgrades on each layout, and each command killed 8 times
	$(VM_TEST) -timeout 1h -v -run 'TestNodeDoesNotAge|CanBeKilled' ./tests/cli -upgrades 200 -kills 8

STEPS ?= 2000
test-faults: deps-test ## STEPS commands and faults over both layouts, chosen by SEED
	$(VM_TEST) -timeout 2h -run TwoFaults ./tests/cli -steps $(STEPS)

STATES ?= 300
test-power: deps-test ## at least STATES power cuts over both layouts, chosen by SEED; DURING=regexp picks steps
	OSUPGRADE_VM=all $(VM_TEST) -timeout 4h -v -run '^TestPowerCuts' ./tests/vm -sample=false -states $(STATES) -during '$(DURING)'

lint: deps-lint lint-api ## go vet, golangci-lint, and the API against the last release
	go vet ./...
	golangci-lint run ./...
