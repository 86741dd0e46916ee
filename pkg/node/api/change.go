package api

// Change is a path in /etc or a shared directory at which the node departs from the image.
type Change struct {
	Path string `json:"path"`
	// Account is set if only one user's or group's line of the file is meant.
	Account string     `json:"account,omitempty"`
	Kind    ChangeKind `json:"kind"`
	// HeldBack says that the image has changed it too, and the node's version stays.
	HeldBack bool `json:"heldBack"`
}

// ChangeKind says what the node has done to a path, or in a Diff what has become of a path or a package.
type ChangeKind string

// The kinds. InUse is an image's file in an application's directory that the node has written to.
const (
	Added   ChangeKind = "added"
	Changed ChangeKind = "changed"
	Deleted ChangeKind = "deleted"
	InUse   ChangeKind = "in-use"
)

// String gives the path, and the account if there is one.
func (c Change) String() string {
	if c.Account == "" {
		return c.Path
	}
	return c.Path + " (" + c.Account + ")"
}
