package api

// Change is a path in /etc or a shared directory where the node differs from the image.
type Change struct {
	Path string `json:"path"`
	// Account is set if the change concerns only the line of one user or group in the file.
	Account string     `json:"account,omitempty"`
	Kind    ChangeKind `json:"kind"`
	// HeldBack says that the image has changed it too, and the node's version stays.
	HeldBack bool `json:"heldBack"`
	// Rights says that only the image's owner or wider permissions are held back, and not its content.
	Rights bool `json:"rights,omitempty"`

	// The remaining fields are for the kind InUse. Differs says that the image's files differ from those that the
	// node's copy started from. From names the release of those older files, if it is known.
	Differs bool   `json:"differs,omitempty"`
	From    string `json:"from,omitempty"`
	// Withheld counts the image's new files that the node does not get. Follow is the configuration line that would
	// let the node get them.
	Withheld int    `json:"withheld,omitempty"`
	Follow   string `json:"follow,omitempty"`
}

// ChangeKind says what the node has done to a path. In a Diff it says how a path or a package has changed.
type ChangeKind string

// The kinds. InUse is an application's directory or a database that the node has written to, and that images leave alone.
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

// LocalDiff is the answer of `osupgrade diff --local`.
type LocalDiff struct {
	Changes []Change `json:"changes"`
	// Texts is set if paths were named.
	Texts []Text `json:"texts,omitempty"`
}

// Text compares the node's version of a path with the image's.
type Text struct {
	Path string `json:"path"`
	// Node and Image give each side's type, size and rights, for people.
	Node  string `json:"node"`
	Image string `json:"image"`
	// Diff is a unified diff from the image's text to the node's, unless NotShown says why there is none.
	Diff     string `json:"diff,omitempty"`
	NotShown string `json:"notShown,omitempty"`
}
