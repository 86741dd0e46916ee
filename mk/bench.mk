GROUP ?= .
ROUNDS ?= 5

.PHONY: bench
bench: deps-test ## speed and memory beside the peers; GROUP=regexp picks groups, CHART=FILE draws one
	OSUPGRADE_BIN=$(CURDIR)/bin/osupgrade $(ISOLATE) go test ./tests/bench -run '^$$' -bench '$(GROUP)' -benchtime 1x -timeout 3h \
		-rounds $(ROUNDS) $(if $(CHART),-chart $(abspath $(CHART)))
