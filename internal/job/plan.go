package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/kube"
)

// Plans reads system-upgrade-controller's Plans in one namespace.
type Plans struct {
	Cluster   *rest.Config
	Namespace string
	Interval  time.Duration
}

// PlansOfPod reads those in the pod's namespace, as its service account.
func PlansOfPod() (Plans, error) {
	cluster, err := rest.InClusterConfig()
	namespace, errNamespace := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err := errors.Join(err, errNamespace); err != nil {
		return Plans{}, fault.Usage.Errorf("no-cluster", "--after needs a pod with a service account: %w", err)
	}
	return Plans{Cluster: cluster, Namespace: strings.TrimSpace(string(namespace)), Interval: 10 * time.Second}, nil
}

// Await returns once the Plan has brought all its nodes to this version. It
// outlasts an API server that is away, since that Plan is rebooting it.
func (p Plans) Await(ctx context.Context, name, version string) error {
	client, err := kube.NewClient(p.Cluster)
	if err != nil {
		return err
	}
	for told := ""; ; {
		body, err := client.Core.RESTClient().Get().SetHeader("Accept", "application/json").
			AbsPath("/apis/upgrade.cattle.io/v1").Namespace(p.Namespace).Resource("plans").Name(name).DoRaw(ctx)
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return fault.Usage.Errorf("no-plan", "--after: the Plan %s/%s must exist, and the pod's service account must be allowed to get it: %w", p.Namespace, name, err)
		}
		var plan plan
		if err == nil {
			err = json.Unmarshal(body, &plan)
		}
		if err == nil {
			err = plan.check(version)
		}
		if err == nil {
			return nil
		}
		if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			logrus.Infof("waiting for the Plan %s: %s", name, told)
		}
		select {
		case <-time.After(p.Interval):
		case <-ctx.Done():
			return fault.Later.Errorf("plan", "the pod was stopped while it waited for the Plan %s: %s", name, told)
		}
	}
}

type plan struct {
	Status struct {
		LatestVersion string      `json:"latestVersion"`
		Applying      []string    `json:"applying"`
		Conditions    []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

// check says what is still to come. A Plan that is complete at another version
// has only not seen the new one yet.
func (p plan) check(version string) error {
	s := p.Status
	var complete condition
	if i := slices.IndexFunc(s.Conditions, func(c condition) bool { return c.Type == "Complete" }); i >= 0 {
		complete = s.Conditions[i]
	}
	switch {
	case version != "" && s.LatestVersion != version:
		return fmt.Errorf("it is at version %q, and this one at %q", s.LatestVersion, version)
	case complete.Status != "True" && complete.Message != "":
		return errors.New(complete.Message)
	case len(s.Applying) > 0:
		return fmt.Errorf("it is upgrading %s", strings.Join(s.Applying, ", "))
	case complete.Status != "True":
		return errors.New("it is not complete")
	}
	return nil
}
