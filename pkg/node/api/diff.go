package api

// Diff is the answer of `osupgrade diff --json`. Its text comes from the images, and only Summary is escaped for a
// terminal.
type Diff struct {
	From System `json:"from"`
	To   System `json:"to"`
	// Summary is one line, for people.
	Summary           string   `json:"summary"`
	AddedKernelArgs   []string `json:"addedKernelArgs"`
	RemovedKernelArgs []string `json:"removedKernelArgs"`
	// PackageManager is "dpkg", "rpm", "apk" or "pacman". Without one, Note says why packages are not compared.
	PackageManager string          `json:"packageManager,omitempty"`
	Note           string          `json:"note,omitempty"`
	Packages       []PackageChange `json:"packages"`
	// Files is nil unless files were asked for, or packages could not be compared.
	Files []FileChange `json:"files,omitzero"`
}

// System is one side of a Diff: an image, and the deployment that holds it if one was named.
type System struct {
	Deployment int    `json:"deployment,omitempty"`
	Image      string `json:"image"`
	Digest     string `json:"digest"`
	Version    string `json:"version"`
	Kernel     string `json:"kernel"`
	// KernelArgs are the image's, and then the node's.
	KernelArgs []string `json:"kernelArgs"`
}

// The kinds that only a Diff has.
const (
	Removed    ChangeKind = "removed"
	Upgraded   ChangeKind = "upgraded"
	Downgraded ChangeKind = "downgraded"
)

// PackageChange is a package that is Added, Removed, Upgraded or Downgraded. From and To are versions.
type PackageChange struct {
	Name string     `json:"name"`
	Arch string     `json:"arch,omitempty"`
	Kind ChangeKind `json:"kind"`
	From string     `json:"from,omitempty"`
	To   string     `json:"to,omitempty"`
}

// FileChange is a path that is Added, Removed or Changed.
type FileChange struct {
	Path string     `json:"path"`
	Kind ChangeKind `json:"kind"`
	// Detail lists what has changed: type, content, target, mode, owner, attributes.
	Detail string `json:"detail,omitempty"`
}
