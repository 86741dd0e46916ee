.PHONY: test-cluster
test-cluster: deps-test ## the job and the DaemonSet on a real kubelet and containerd, in a VM
	OSUPGRADE_VM=all $(VM_TEST) -timeout 1h -v -run '$(RUN)' ./tests/cluster
