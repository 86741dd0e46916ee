// Package adopted makes a node of a machine that something else installed, and takes that back.
//
// Of the old system's files only GRUB's custom.cfg is ever changed, until Finish.
package adopted

import (
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

// Ours is osupgrade's directory: in the machine's root, in its /boot, and if need be on its ESP.
const Ours = "osupgrade"

// recordFile is written first and removed last.
const recordFile = Ours + "/adoption.json"

// Record says where an adopted machine has what.
type Record struct {
	Format int `json:"format"`
	// OldName is what the old system calls itself.
	OldName string `json:"oldName"`
	// Arch is the processor, as Go names it.
	Arch string `json:"arch"`

	Root volume.Volume `json:"root"`
	// RootOptions are those that the old system mounts it with, and RootArgs make it a kernel's root.
	RootOptions []string `json:"rootOptions,omitempty"`
	RootArgs    []string `json:"rootArgs"`
	// Boot is set if /boot is a filesystem of its own, and ESP if that is where GRUB counts tries.
	Boot *volume.Volume `json:"boot,omitempty"`
	ESP  *volume.Volume `json:"esp,omitempty"`
	// Menu is the machine's grub.cfg, below /boot. HadCustom says that a custom.cfg was beside it.
	Menu      string `json:"menu"`
	HadCustom bool   `json:"hadCustom,omitzero"`

	// Shares lists the old system's directories that a node has used in place.
	Shares []string `json:"shares,omitempty"`

	// Undone is set once the hook is gone for good, and Finished once the old system is no fallback.
	Undone   bool           `json:"undone,omitzero"`
	Finished bool           `json:"finished,omitzero"`
	Rest     record.Unknown `json:",embed"`
}

// Load reads the record below a machine's root. It fails with fs.ErrNotExist if that is not adopted.
func Load(root string) (Record, error) { return record.Load[Record](filepath.Join(root, recordFile)) }

// bootVolume gives the volume that holds /boot, and its directory there.
func (r Record) bootVolume() (v volume.Volume, dir string) {
	if r.Boot != nil {
		return *r.Boot, ""
	}
	return r.Root, "/boot"
}

// Filesystems lists the types that a node has to mount, to reach its boot order.
func (r Record) Filesystems() []string {
	boot, _ := r.bootVolume()
	if r.ESP != nil {
		return []string{boot.Type, r.ESP.Type}
	}
	return []string{boot.Type}
}
