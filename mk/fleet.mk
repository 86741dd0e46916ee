NODES ?= 5000
SEED ?= 1

.PHONY: test-fleet
test-fleet: deps-test ## a rollout over NODES simulated nodes, against a real API server
	OSUPGRADE_FLEET=$(NODES) OSUPGRADE_SEED=$(SEED) $(ISOLATE) go test -count=1 -timeout=2h -v ./tests/fleet
