NODES ?= 5000

.PHONY: test-fleet
test-fleet: deps-test ## a rollout over NODES simulated nodes, against a real API server
	OSUPGRADE_VM=all $(VM_TEST) -timeout 2h -v ./tests/fleet -nodes $(NODES)
