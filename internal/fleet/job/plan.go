package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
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
		return Plans{}, fault.Usage.Errorf(reason.NoCluster, "--after needs a pod with a service account: %w", err)
	}
	return Plans{Cluster: cluster, Namespace: strings.TrimSpace(string(namespace)), Interval: 10 * time.Second}, nil
}

// Await returns once the Plan has brought all its nodes to this version. It
// keeps trying while the API server is down, since that Plan may be rebooting it.
func (p Plans) Await(ctx context.Context, name, version string) error {
	client, err := kube.NewClient(p.Cluster)
	if err != nil {
		return err
	}
	var pending error
	err = poll(ctx, p.Interval, func() (string, error) {
		err := p.check(ctx, client, name, version)
		switch {
		case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			return "", fault.Usage.Errorf(reason.NoPlan, "--after: the Plan %s/%s must exist, and the pod's service account must be allowed to get it: %w", p.Namespace, name, err)
		case err == nil || ctx.Err() != nil:
			return "", err
		}
		pending = err
		return fmt.Sprintf("waiting for the Plan %s: %v", name, err), nil
	})
	if err != nil && ctx.Err() != nil {
		return fault.Later.Errorf(reason.Plan, "the pod was stopped while it waited for the Plan %s: %v", name, cmp.Or(pending, err))
	}
	return err
}

// check describes what the Plan has still to do. A Plan that is complete at another version has not started on the
// new one.
func (p Plans) check(ctx context.Context, client *kube.Client, name, version string) error {
	body, err := client.Core.RESTClient().Get().SetHeader("Accept", "application/json").
		AbsPath("/apis/upgrade.cattle.io/v1").Namespace(p.Namespace).Resource("plans").Name(name).DoRaw(ctx)
	if err != nil {
		return err
	}
	var plan struct {
		Status struct {
			LatestVersion string
			Applying      []string
			Conditions    []struct{ Type, Status, Message string }
		}
	}
	if err := json.Unmarshal(body, &plan); err != nil {
		return err
	}
	s, complete, why := plan.Status, false, ""
	for _, c := range s.Conditions {
		if c.Type == "Complete" {
			complete, why = c.Status == "True", c.Message
		}
	}
	switch {
	case version != "" && s.LatestVersion != version:
		return fmt.Errorf("it is at version %q, and this one at %q", s.LatestVersion, version)
	case !complete && why != "":
		return errors.New(why)
	case len(s.Applying) > 0:
		return fmt.Errorf("it is upgrading %s", strings.Join(s.Applying, ", "))
	case !complete:
		return errors.New("it is not complete")
	}
	return nil
}
