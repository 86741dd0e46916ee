// Package deployment turns an image's tree into one that osupgrade can boot,
// and reads back what it put there.
package deployment

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Paths below a deployment's root.
const (
	// Dir is ours, and never taken from an image.
	Dir    = ".osupgrade"
	Binary = Dir + "/osupgrade"
	Index  = Dir + "/index"

	infoFile     = Dir + "/deployment.json"
	manifestFile = Dir + "/manifest.json"
	configFile   = Dir + "/config.json"
)

// LatestDefaults numbers the defaults that only new nodes get. With 1 a node
// shares the UsualPaths, and has a host name of its own.
const LatestDefaults = 1

// Info describes a deployment, and never changes once it is written.
type Info struct {
	Format int `json:"format"`
	ID     int `json:"id"`
	Parent int `json:"parent,omitzero"`

	Image        string `json:"image"`
	Repository   string `json:"repository,omitempty"`
	Digest       string `json:"digest"`
	ConfigDigest string `json:"configDigest"`
	// Resolved is what the name led to, and a signature may cover: the index, if there was one.
	Resolved string `json:"resolved,omitempty"`
	// Pinned is a name that opens this very image again.
	Pinned  string   `json:"pinned,omitempty"`
	Signers []string `json:"signers,omitempty"`

	OS             string `json:"os"` // the ID in os-release
	Version        string `json:"version"`
	VersionFromTag bool   `json:"versionFromTag,omitzero"`
	Kernel         string `json:"kernel"`
	// Init is systemd's path below the root.
	Init string `json:"init"`

	// Arch is as Go names it, and Variant the processor's variant that the node keeps to.
	Arch    string `json:"arch,omitempty"`
	Variant string `json:"variant,omitempty"`
	// Family is a name in package family's table, and FamilyPaths what that row has the node share.
	Family      string   `json:"family,omitempty"`
	FamilyPaths []string `json:"familyPaths,omitempty"`
	// Labelled says that its files have the labels of its SELinux policy.
	Labelled bool `json:"labelled,omitzero"`

	// Unguarded says that its initramfs has no init for the early guard to start.
	Unguarded bool `json:"unguarded,omitzero"`

	// ImageArgs come from the image and its family, and go before the node's own KernelArgs.
	ImageArgs  []string `json:"imageArgs,omitempty"`
	KernelArgs []string `json:"kernelArgs,omitempty"`
	// Persist is what the configuration adds to the standard paths.
	Persist []string `json:"persist,omitempty"`
	// Defaults is LatestDefaults as it was when the node was installed.
	Defaults int `json:"defaults,omitzero"`
	// NodeIDs says that its accounts were given the node's numbers as of its staging.
	NodeIDs bool `json:"nodeIds,omitzero"`
	// RenamedIDs is set in its place if the node has renamed one of them, which an older init would take for a clash.
	RenamedIDs bool `json:"renamedIds,omitzero"`

	// Adopted says that it lives in a directory of an adopted machine.
	Adopted bool `json:"adopted,omitzero"`
	// Adopting says that it takes over from that machine's old system.
	Adopting bool `json:"adopting,omitzero"`

	Created time.Time      `json:"created"`
	Rest    record.Unknown `json:",embed"`
}

// SameImage matches the config digest too, which survives a recompression.
func (i Info) SameImage(other Info) bool {
	return i.Digest != "" && i.Digest == other.Digest || i.ConfigDigest != "" && i.ConfigDigest == other.ConfigDigest
}

// Same reports whether both would boot the same digest in the same way.
func (i Info) Same(other Info) bool {
	return i.Digest == other.Digest && slices.Equal(i.KernelArgs, other.KernelArgs) && slices.Equal(i.Persist, other.Persist)
}

// Read reads the description in the tree at root.
func Read(root string) (Info, error) { return record.Load[Info](filepath.Join(root, infoFile)) }

// VariantAt is Variant. An older osupgrade recorded none, so the image's own file is asked too.
func (i Info) VariantAt(root string) string {
	var config struct{ Variant string }
	if data, err := os.ReadFile(filepath.Join(root, configFile)); i.Arch == "" && root != "" && err == nil {
		_ = json.Unmarshal(data, &config) // verify reports a damaged one
	}
	return cmp.Or(i.Variant, config.Variant)
}

// HasNodeIDs reports whether its accounts had the node's numbers when it was staged.
func (i Info) HasNodeIDs() bool { return i.NodeIDs || i.RenamedIDs }
