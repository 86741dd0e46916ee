export PATH := $(shell scripts/tool-path)

# As root in another user's checkout git refuses to answer, and go build with it.
export GIT_CONFIG_COUNT ?= 1
export GIT_CONFIG_KEY_0 ?= safe.directory
export GIT_CONFIG_VALUE_0 ?= $(CURDIR)

# With -p 1 only one package, and so one VM, runs at a time.
VM_TEST := OSUPGRADE_BIN=$(CURDIR)/bin/osupgrade $(ISOLATE) go test -p 1 -count=1

.PHONY: demo test test-on-host test-in-guests test-vm test-soak test-faults test-power test-arm64 lint deps-demo deps-test deps-arm64 deps-lint
deps-demo deps-test deps-arm64: deps-%:
	@$(ISOLATE) scripts/deps $*
	@$(MAKE) --no-print-directory build
	@[ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" bin

deps-lint:
	@$(ISOLATE) scripts/deps lint

demo: deps-demo ## install, upgrade, refuse an ISO and fall back, on a real VM
	@cd tests/vm && $(VM_TEST) -timeout 40m -run '^TestDemo$$' -narrate

# A guest keeps one core busy. The tests that boot none run beside it, and yield that core to it.
test: deps-test ## all but the long stories
	@$(MAKE) --no-print-directory -j2 --keep-going test-on-host test-in-guests
	@scripts/deps report

# The server's root is built here, while the other job boots GRUB. If that
# fails, the test that needs the root tries again, and fails or says what it lacks.
test-on-host:
	-nice $(ISOLATE) go run ./tests/vm/cmd/debian-root server
	nice $(ISOLATE) go test -p 1 $$(go list ./... | grep -v /tests/)
	nice env $(VM_TEST) -timeout 60m $$(go list ./tests/... | grep -Ev '/tests/(grub|vm)')

test-in-guests:
	$(VM_TEST) -timeout 60m ./tests/grub/... ./tests/vm/...

test-vm: deps-test ## every story on real boots; RUN=regexp picks some
	OSUPGRADE_VM=all $(VM_TEST) -timeout 8h -v -run '$(RUN)' -skip '^TestPowerCuts|ARM64' ./tests/...

test-arm64: deps-arm64 bin/arm64/osupgrade ## make an arm64 disk on this host; upgrade and fall back on it
	OSUPGRADE_VM=all OSUPGRADE_ARM64_BIN=$(CURDIR)/bin/arm64/osupgrade $(VM_TEST) -timeout 2h -v -run ARM64 ./tests/vm

test-soak: deps-test ## 200 upgrades on each layout, and each command killed 8 times
	$(VM_TEST) -timeout 1h -v -run 'TestNodeDoesNotAge|CanBeKilled' ./tests/cli -upgrades 200 -kills 8

SEED ?= 1
STEPS ?= 2000
test-faults: deps-test ## STEPS commands and faults over both layouts, chosen by SEED
	$(VM_TEST) -timeout 2h -run TwoFaults ./tests/cli -steps $(STEPS) -seed $(SEED)

STATES ?= 300
test-power: deps-test ## at least STATES power cuts over both layouts, chosen by SEED; DURING=regexp picks steps
	OSUPGRADE_VM=all $(VM_TEST) -timeout 4h -v -run '^TestPowerCuts' ./tests/vm -states $(STATES) -seed $(SEED) -during '$(DURING)'

lint: deps-lint lint-api ## go vet, golangci-lint, and the API against the last release
	go vet ./...
	golangci-lint run ./...
