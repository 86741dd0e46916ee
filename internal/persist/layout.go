// Package persist names the places of everything that outlives an upgrade. The data
// partition holds one /etc for each deployment, and the directories that all deployments
// share, such as /var. The boot partition holds the node's records and a rescue copy of /etc.
//
// The packages below this one each do one job on those places.
package persist

import (
	"path/filepath"
	"strconv"
)

// Dir is the path where the data partition is mounted. The second state that a
// reset builds has the same layout, so it is a Dir too.
type Dir string

// Entry is a path on the data partition. Older releases use these names after a
// fallback, so none may change.
type Entry string

const (
	// Deployments has a DeploymentDir for each deployment, named by its number.
	Deployments Entry = "deployments"
	// SharedDirs has the shared directories, such as var and home.
	SharedDirs Entry = "state"
	// SharedOrigins records, for each path in SharedDirs, which image's version it came from.
	SharedOrigins Entry = "origins"
	// Spool holds downloads until their deployment is committed.
	Spool Entry = "spool"
	// Ledger lists every user and group that the node has had.
	Ledger Entry = "ids.json"
	// Labels records which SELinux policy has labelled the node's files.
	Labels Entry = "labels"
	// SeedList names the files that install put in /etc, and SeedCopies has copies of them.
	SeedList   Entry = "seeded.json"
	SeedCopies Entry = "seeded"
	// StagesMark exists if a configuration stage failed at the last boot.
	StagesMark Entry = "stages-failed"
	// PendingCopies lists what the next boot of an adopted machine copies from its old system.
	PendingCopies Entry = "carry.json"
	// LostFound is where e2fsck puts the files that have lost their directory.
	LostFound Entry = "lost+found"

	// SetAside holds the node's files that something else has replaced. It is outside
	// Deployments, because older releases delete whatever they do not recognise in there.
	SetAside Entry = "set-aside"
	// SetAsideCounter keeps a name in SetAside from being used twice.
	SetAsideCounter Entry = "set-aside.last"
	// SetAsideDraft is an entry of SetAside while it is being made.
	SetAsideDraft Entry = Deployments + "/set-aside" + Unfinished
	// Trash is a directory while it is being deleted.
	Trash Entry = Deployments + "/dropped" + Unfinished

	// ResetDraft is the fresh state of a reset while it is being built.
	ResetDraft Entry = "reset/draft"
	// ResetTrial is whichever of the old and the fresh state is not in use. Its SwapPlan tells which.
	ResetTrial Entry = "reset/trial"
	SwapPlan   Entry = "swap.json"
	// ResetDone is the old state after a reset has succeeded, until it is deleted.
	ResetDone Entry = "reset/done"
	// ResetFailed is the fresh state after a reset has failed. It is kept for its journal.
	ResetFailed Entry = "reset/failed"
)

// Unfinished ends each name in Deployments that a later run may delete.
const Unfinished = ".new"

// DeploymentDir holds everything on the data partition that belongs to one deployment.
type DeploymentDir string

// DeploymentFile is a name in a DeploymentDir.
type DeploymentFile string

const (
	// LiveEtc is the directory that is mounted at /etc.
	LiveEtc DeploymentFile = "etc"
	// ImageEtc is /etc as the image has it. With this copy a merge does not need the
	// parent's slot, which may be damaged.
	ImageEtc DeploymentFile = "etc.image"
	// EtcOrigins records, for each path in LiveEtc, which image's version it came from.
	EtcOrigins DeploymentFile = "origins"
	// EtcBeforeRollback is the /etc that the deployment had until a rollback replaced it.
	EtcBeforeRollback DeploymentFile = "etc.before"
	// TakeFrom has the number of the deployment whose /etc this one takes over at its next boot.
	TakeFrom DeploymentFile = "take-from"
	// CarriedMark says that another deployment has taken over the changes in this /etc.
	// It is removed when this deployment boots again.
	CarriedMark DeploymentFile = "carried"
	// GivenUpMark says that the deployment was removed on purpose.
	GivenUpMark DeploymentFile = "given-up"
	// PopulatedMark says that an older init has copied the image's files into the shared
	// directories. That init records no origins, and never updates or removes those files.
	PopulatedMark DeploymentFile = "populated"
	// InheritedMark says that the origins of those files have been recorded since.
	InheritedMark DeploymentFile = "inherited"
)

// Path returns the path of an entry, or of something below it.
func (d Dir) Path(entry Entry, below ...string) string {
	return filepath.Join(string(d), string(entry), filepath.Join(below...))
}

// Deployment returns the directory of a deployment.
func (d Dir) Deployment(id int) DeploymentDir {
	return DeploymentDir(d.Path(Deployments, strconv.Itoa(id)))
}

// Etc returns the directory that a deployment mounts at /etc.
func (d Dir) Etc(id int) string { return d.Deployment(id).Path(LiveEtc) }

// State returns where a path of the shared directories, such as /var/log, is stored.
func (d Dir) State(name string) string { return d.Path(SharedDirs, name) }

// Spool returns the directory of the downloads.
func (d Dir) Spool() string { return d.Path(Spool) }

// Path returns the path of a file in the deployment's directory.
func (d DeploymentDir) Path(file DeploymentFile) string {
	return filepath.Join(string(d), string(file))
}
