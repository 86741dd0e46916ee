package job

import (
	"cmp"
	"strings"

	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Environment is what a controller tells the pod.
type Environment struct {
	// Plan, Version and Node are system-upgrade-controller's.
	Plan, Version, Node string

	planHash, jobUID, image string
}

// ReadEnvironment takes os.Getenv.
func ReadEnvironment(getenv func(string) string) Environment {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	return Environment{
		Plan: get("SYSTEM_UPGRADE_PLAN_NAME"), Version: get("SYSTEM_UPGRADE_PLAN_LATEST_VERSION"), Node: get("SYSTEM_UPGRADE_NODE_NAME"),
		planHash: get("SYSTEM_UPGRADE_PLAN_LATEST_HASH"), jobUID: get("OSUPGRADE_JOB_UID"),
		// Elemental's ISO versions have a uri in place of an image. Accept it, so that the host can explain why an ISO is
		// refused.
		image: cmp.Or(get("METADATA_UPGRADEIMAGE"), get("METADATA_URI")),
	}
}

// maxName limits the length of names, to keep jobs.json small.
const maxName = 1024

// Complete fills in what the command line left out of a request.
func (e Environment) Complete(r Request) (Request, error) {
	r.Format, r.Image = wireFormat, cmp.Or(r.Image, e.image)
	switch {
	case r.Image != "":
		r.Image = withDefaultTag(r.Image, e.Version)
	case strings.Contains(e.Version, "/"):
		r.Image = e.Version
	case e.Version != "":
		r.Tag = e.Version
	default:
		return r, fault.Usage.Errorf(reason.NoImage, "the job has no image: name one, set METADATA_UPGRADEIMAGE, or run it from a Plan with a version")
	}
	switch {
	case r.ID != "":
	case e.Plan != "":
		r.ID = "plan/" + e.Plan + "/" + cmp.Or(e.planHash, e.Version)
	case e.jobUID != "":
		r.ID = "job/" + e.jobUID
	}
	if max(len(r.ID), len(r.Image), len(r.Tag)) > maxName {
		return r, fault.Usage.Errorf(reason.Usage, "the name of the image or of the request is longer than %d bytes", maxName)
	}
	err := r.packFiles()
	return r, err
}

// withDefaultTag does what the controller does to the images of a Plan's containers.
func withDefaultTag(image, tag string) string {
	named, err := reference.ParseNormalizedNamed(strings.TrimPrefix(image, "docker://"))
	if tag == "" || err != nil || !reference.IsNameOnly(named) {
		return image
	}
	return image + ":" + tag
}

// retag returns the tracked image's name with another tag.
func retag(tracked, tag string) (string, error) {
	named, err := reference.ParseNormalizedNamed(strings.TrimPrefix(tracked, "docker://"))
	// "oci-archive:os.tar" parses too, as a tag of a repository on Docker Hub.
	if err != nil || !strings.Contains(tracked, "/") {
		return "", fault.Usage.Errorf(reason.NoImage, "the Plan gives only the version %s, and the node tracks no repository: name one as the job's argument", tag)
	}
	return named.Name() + ":" + tag, nil
}

// pin returns a reference by digest, which a moved tag does not affect.
func pin(image, digest string) string {
	return strings.TrimSuffix(image, "@"+digest) + "@" + digest
}
